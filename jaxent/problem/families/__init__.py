"""The families G, which map scores to masses."""
