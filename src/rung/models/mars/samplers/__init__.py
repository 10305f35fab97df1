"""The samplers. Each is an object that holds its moves' arrays, with a kernel that makes them."""
