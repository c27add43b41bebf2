"""Fits in which the equations are solved for each trial of some controls, which may be Fields."""
