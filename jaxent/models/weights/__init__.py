"""Weights for a sample: raking, entropy balancing, reports and standard errors."""
