"""Equations on regions, checked, and their residual and Jacobian rows."""
