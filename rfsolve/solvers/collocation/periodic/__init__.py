"""Semilinear evolution in a periodic box, marched in the box's own waves."""
