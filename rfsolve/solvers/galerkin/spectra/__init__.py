"""Eigenvalues and their modes."""
