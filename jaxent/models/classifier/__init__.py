"""Conditional models of a class given an input. Only `estimator` imports scikit-learn."""
