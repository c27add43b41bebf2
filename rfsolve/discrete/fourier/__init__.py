"""The Fourier pseudospectral method, for semilinear evolutions in a periodic box."""
