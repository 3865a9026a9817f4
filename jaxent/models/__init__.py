"""Front ends for contingency tables, survey weights, samples, classifiers and spin models."""
