"""Mixing models by their leave-one-out scores (Yao, Vehtari, Simpson and Gelman, 2018)."""
