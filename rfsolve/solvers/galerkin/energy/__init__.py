"""Minima of energies."""
