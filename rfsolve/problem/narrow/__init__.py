"""Features that no node may land on: bumps, pulses and small regions, however they are spelled."""
