"""Precision, compilation and batching: the only package that knows devices."""
