"""Activations, and the features built from them."""
