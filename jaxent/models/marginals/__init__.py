"""Joint distributions that are too large to list, fitted to marginals on a junction tree."""
