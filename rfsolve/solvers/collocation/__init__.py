"""The drivers of least squares, one for each kind of problem."""
