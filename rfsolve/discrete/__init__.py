"""The two formulations: their forms, spaces and factorisations."""
