"""The public fitting functions, which validate their input, solve, and raise or report failures."""
