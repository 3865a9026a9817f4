"""Pairwise models: Ising models of spins, and Potts models of symbols."""
