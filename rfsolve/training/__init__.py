"""Losses, optimisers and ``train``."""
