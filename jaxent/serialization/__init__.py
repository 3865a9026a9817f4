"""Atomic writes, versioned archives and the encoding of pytrees."""
