"""Scores of a monitor's estimates against known flows."""
