"""Threads, clusters, checkpoints, progress, memory, files and the Numba decorators."""
