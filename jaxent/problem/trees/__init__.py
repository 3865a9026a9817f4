"""Junction trees: their construction on the host, and the index arrays that traverse them."""
