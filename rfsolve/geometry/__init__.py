"""Shapes, set operations, regions, sampling and quadrature."""
