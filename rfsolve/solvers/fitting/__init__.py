"""Parameters fitted to observations, with the equations solved for each trial of them."""
