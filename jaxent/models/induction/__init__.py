"""Greedy selection of features by their gain in likelihood, and the usual candidates."""
