"""Ranking support vector machines (Shashua and Levin, 2003; Chu and Keerthi, 2007)."""
