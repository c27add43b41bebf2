"""Parameters fitted to observations."""
