"""The adaptive loop and Newton's method, and each formulation's estimate and refinement."""
