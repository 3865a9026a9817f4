"""The Jacobians of solvers' steps, and their spectra."""
