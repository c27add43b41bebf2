"""Least squares on random features: the strong form, its cells, rows and factorisation."""
