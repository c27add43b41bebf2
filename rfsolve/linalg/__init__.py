"""The implicit step: dense, by row blocks, and over a tree of cells."""
