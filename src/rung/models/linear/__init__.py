"""The proportional-odds model and its kin (McCullagh, 1980)."""
