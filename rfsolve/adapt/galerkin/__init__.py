"""The rounds of the weak form: its start, its estimate and refinement."""
