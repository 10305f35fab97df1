"""Contracts and numerical tools that every model shares."""
