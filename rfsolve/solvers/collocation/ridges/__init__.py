"""Solving past three space dimensions, with sparse products along axes and learned directions."""
