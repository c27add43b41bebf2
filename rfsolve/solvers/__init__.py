"""`solve` and `eigs`, and each formulation's drivers."""
