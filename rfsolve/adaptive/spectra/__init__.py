"""Eigenvalues and eigenfunctions."""
