"""The drivers of the weak form, one for each kind of problem."""
