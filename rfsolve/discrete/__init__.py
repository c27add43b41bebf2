"""The discrete problem: mesh, cells, space, the weak form, and its factorisation."""
