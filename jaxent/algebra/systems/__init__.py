"""Polynomial systems, and their complex solutions."""
