"""The solvers, which update the multipliers of a `Dual`."""
