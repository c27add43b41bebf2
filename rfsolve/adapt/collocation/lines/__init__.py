"""Least squares on random features under the time stepper."""
