"""Solutions: evaluating and integrating them."""
