"""Expressions, their derivatives and their evaluation."""
