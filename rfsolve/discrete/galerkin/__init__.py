"""The hybridised weak form: meshes, cut cells, traces, assembly and factorisation."""
