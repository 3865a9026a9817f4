"""Certified enclosures and proofs of exact solutions."""
