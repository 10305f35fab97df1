"""Whether two samples share out their cases among the same bins alike, however sparse they are.

If both come from one population, each bin's cases fall in the second sample as by tosses of one
coin. That gives the stability index that chance would give, and a test of all the bins at once.
"""

import numpy as np
from scipy.special import gammaln, logsumexp, rel_entr, softmax

# A bin's count is followed over so many values each side of its mean, which span eight deviations.
_REACH, _STEPS_A_DEVIATION = 32, 4
_TILTS = np.geomspace(1e-3, 0.49, 30)


def index_terms(then: np.ndarray, now: np.ndarray, n_then: float, n_now: float) -> np.ndarray:
    """Each bin's part of the population stability index, from its shares of the two samples.

    An empty bin gets half a case, or the other side's share if that is less.
    """
    old = np.maximum(then, np.minimum(0.5 / n_then, now)).clip(1e-300)
    new = np.maximum(now, np.minimum(0.5 / n_now, then)).clip(1e-300)
    return (new - old) * np.log(new / old)


class TwoSamples:
    """`then` and `now` count independent cases in each bin, and are rounded.

    Categories have a bin only if `then` has the `fewest` cases of them. If that is given, the last
    bin is of all the others, and counts only towards the samples' sizes.
    """

    def __init__(self, then: np.ndarray, now: np.ndarray, fewest: int = 0) -> None:
        then, now = np.round(then), np.round(now)
        self.sizes = max(then.sum(), 1), max(now.sum(), 1)
        self.coin = self.sizes[1] / sum(self.sizes)
        used = np.append(then[:-1] >= fewest, False) if fewest else then + now > 0
        self.now, self.total = now[used], (then + now)[used]
        # The arrays below are (distinct total, value): what `now` could be, and how probably.
        totals, self.which, self.repeats = np.unique(
            self.total, return_inverse=True, return_counts=True
        )
        self.totals = totals[:, None]
        mean = self.totals * self.coin
        step = np.ceil(np.sqrt(mean * (1 - self.coin)) / _STEPS_A_DEVIATION)
        values = np.maximum(np.round(mean) - _REACH * step, 0) + step * np.arange(2 * _REACH + 1)
        self.values = np.minimum(values, self.totals - fewest)
        log_odds = np.log(self.sizes[1] / self.sizes[0])
        log_mass = values * log_odds - gammaln(values + 1) - gammaln(self.totals - self.values + 1)
        self.mass = softmax(np.where(values == self.values, log_mass, -np.inf), axis=1)

    def index(self) -> float:
        return float(self._index(self.now, self.total).sum())

    def chance_index(self) -> float:
        """The mean of the index, were both samples from one population."""
        return float(self.repeats @ self._mean(self._index(self.values, self.totals)))

    def p_value(self) -> float:
        """Chernoff's upper bound on the chance of so large a deviance.

        The coin lets the second sample's size vary, where in truth it is fixed. So the part of the
        deviance that goes with that size is taken out.
        """
        means = self._mean(self.values)
        gaps = self.values - means[:, None]
        deviance = self._deviance(self.values, self.totals)
        variance = max(self.repeats @ self._mean(gaps**2), 1e-12)
        slope = self.repeats @ self._mean(deviance * gaps) / variance
        found = self._deviance(self.now, self.total) - slope * (self.now - means[self.which])
        log_bounds = [
            self.repeats @ logsumexp(tilt * (deviance - slope * gaps), axis=1, b=self.mass)
            - tilt * found.sum()
            for tilt in _TILTS
        ]
        return float(np.exp(min(*log_bounds, 0)))

    def _mean(self, values: np.ndarray) -> np.ndarray:
        return np.sum(self.mass * values, axis=1)

    def _index(self, now: np.ndarray, total: np.ndarray) -> np.ndarray:
        return index_terms((total - now) / self.sizes[0], now / self.sizes[1], *self.sizes)

    def _deviance(self, now: np.ndarray, total: np.ndarray) -> np.ndarray:
        expected = total * self.coin
        return 2 * (rel_entr(now, expected) + rel_entr(total - now, total - expected))
