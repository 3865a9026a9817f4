"""Networks, their routing, and what link counts determine about flows."""
