"""Bayesian MARS by reversible jump (Denison, Holmes, Mallick and Smith, 2002)."""
