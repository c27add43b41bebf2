"""An evolution on cells of features in space: its rows at any time, and their factors."""
