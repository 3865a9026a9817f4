"""The exact solver, the Kullback-Csiszár iteration and error bounds for numerical fits."""
