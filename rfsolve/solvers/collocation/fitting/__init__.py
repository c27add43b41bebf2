"""Inverse problems: fitting observations, subject to the equations."""
