"""Minimising an energy, and telling its minima from its saddles."""
