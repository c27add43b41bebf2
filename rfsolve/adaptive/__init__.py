"""`solve`: scaling, cells, refinement, time slabs and the error estimate."""
