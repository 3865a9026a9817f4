"""The `jaxent monitor` command, with one module for each mode: scoring, estimation, streaming."""
