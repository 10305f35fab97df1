"""Generated tables with a known truth, and single simulated studies of what Rung says about them.

A study takes a random generator and returns named figures, most of them 0 or 1. The tests average
a few repetitions, and the benchmarks hundreds. Both import this package, which imports neither.
"""

Figures = dict[str, float]
