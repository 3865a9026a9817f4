"""The convex problem that every model reduces to: features, families and penalties."""
