"""Fits of initial-value problems, by marching with sensitivities: single shooting."""
