"""Contingency tables: proportional fitting, log-linear models and integer tables."""
