"""The GPU targets: ``python -m gpu`` measures them; ``python -m gpu.transfers`` needs no GPU."""
