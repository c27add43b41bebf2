"""The rounds of least squares: Gauss-Newton, the estimate, the check and refinement."""
