"""The mathematics of each model, on plain arrays."""
