"""Strategies for computing an exact solution.

Each maps an `Enclosure` to a verified `Representation`, or to None if it fails.
"""
