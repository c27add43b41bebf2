"""The adaptive loop: Newton's method, the estimate, marking and refinement."""
