"""The storage formats of a feature matrix."""
