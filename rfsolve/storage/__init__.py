"""Saving and loading solutions. The format is described in docs/format.md."""
