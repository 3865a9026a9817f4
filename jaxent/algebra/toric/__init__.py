"""Toric models: lattices, polytope faces, Markov bases, ideals and the exact test of fit."""
