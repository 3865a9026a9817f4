"""Linear algebra that is accurate and safe under `jit` and `vmap`."""
