"""Classifies boundary and infeasible problems on the host, and builds their exceptions."""
