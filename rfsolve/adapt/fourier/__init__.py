"""A Fourier space as the lines of the time stepper: its first grid, its errors, and its next."""
