"""Benchmarks of Rung against its peers. Run `python -m benchmarks --help`."""
