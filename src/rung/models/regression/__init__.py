"""Cumulative regression with group, nominal and scale effects. See docs/regression.md."""
