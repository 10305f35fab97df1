"""Whether effects differ between the cut points, after Brant (1990).

Each cut point gets a logistic regression of its own, for how the rows depart from what a cumulative
model expects. Where that model is right, the departures are the same at every cut point.
"""

from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve, helmert
from scipy.special import chdtrc, chdtri, expit, fdtrc, logit

from rung.core.cumulative import sums_with_offset
from rung.core.data import Data, effective_size
from rung.core.links import LOGIT
from rung.inference.importance import MOST_LEVERAGE
from rung.inference.newton import find_mode

# A cut point is examined if it has so many cases on either side, and since the last such one.
_FEWEST_CASES = 10
_MOST_CUTS = 6
# A wide prior keeps a departure finite where an input separates the two sides.
_WIDE_SD = 1.0
# For the Bayes factor: the prior SD of the departures of a standardised column, if it has any.
_TYPICAL_SD = 0.25


class DepartureTest(NamedTuple):
    """That some columns' effects differ between cut points.

    `spread` is how far apart the least and the greatest effect are, in the column numbered
    `widest`. It is in log odds, for two standard deviations.
    """

    p_value: float
    log_bayes_factor: float
    spread: float
    spread_sd: float
    widest: int


class Departures(NamedTuple):
    """`estimate` is (cut, column), and each covariance is (cut, column, cut, column).

    `clustered` allows for the independent sets of rows, if there are any, which are worth
    `n_clusters` of equal weight.
    """

    estimate: np.ndarray
    covariance: np.ndarray
    clustered: np.ndarray | None
    n_clusters: float

    def evidence(self, columns: np.ndarray) -> DepartureTest:
        """With clusters it is the weaker of two, since a sandwich of few can be far too small."""
        differences = np.kron(helmert(len(self.estimate)), np.eye(len(columns)))
        estimate = self.estimate[:, columns]
        found = differences @ estimate.ravel()
        size = len(differences)
        widest = np.ptp(estimate, axis=0).argmax()
        apart = np.zeros(estimate.size)
        ends = np.argsort(estimate[:, widest])[[0, -1]]
        apart[ends * len(columns) + widest] = -1, 1
        results = []
        for whole in (self.covariance, self.clustered):
            if whole is None:
                continue
            own = whole[:, columns][..., columns].reshape(differences.shape[1], -1)
            variances, axes = np.linalg.eigh(differences @ own @ differences.T)
            variances = np.maximum(variances, 1e-12)
            along = found @ axes
            statistic = np.sum(along**2 / variances)
            free = self.n_clusters - size
            if whole is self.covariance:
                p = chdtrc(size, statistic)
            else:  # Hotelling's T squared.
                p = fdtrc(size, free, statistic * free / size / self.n_clusters) if free > 0 else 1
                # The Bayes factor takes the variances at which a normal test would give this.
                variances *= max(statistic / max(chdtri(size, max(p, 1e-300)), 1e-9), 1)
            kept = _TYPICAL_SD**2 / (_TYPICAL_SD**2 + variances)
            log_factor = np.sum(kept * along**2 / variances + np.log1p(-kept)) / 2
            error = np.sqrt(max(apart @ own @ apart, 0))
            spread = 2 * apart @ estimate.ravel()
            results.append(DepartureTest(p, log_factor, spread, 2 * error, columns[widest]))
        least = min(each.log_bayes_factor for each in results)
        return max(results)._replace(log_bayes_factor=least)


def departures(data: Data, phi: np.ndarray, above: np.ndarray) -> Departures | None:
    """`phi` is standardised, and `above` is the (row, cut) probability of a higher rank.

    None if fewer than two cut points have enough cases.
    """
    cuts = _examined_cuts(data)
    if len(cuts) < 2:
        return None
    width = phi.shape[1] + 1
    columns = np.column_stack([-np.ones(len(phi)), phi])
    precisions = np.append(1e-4, np.full(width - 1, _WIDE_SD**-2))
    estimate = []
    influence = []
    probability = []
    leverage = []
    for cut in cuts:
        offset = logit(np.clip(above[:, cut], 1e-9, 1 - 1e-9))
        higher = 1 * (data.y > cut)
        sums = partial(sums_with_offset, LOGIT, np.column_stack([phi, offset]), higher, data.weight)
        mode = find_mode(sums, precisions, np.zeros(width))
        estimate.append(mode.point[1:])
        solved = cho_solve((mode.factor, True), columns.T) * data.weight
        influence.append(solved[1:])
        probability.append(p := expit(columns @ mode.point + offset))
        leverage.append(np.sum(solved * columns.T, axis=0) * p * (1 - p))
    covariance = np.empty((len(cuts), width - 1) * 2)
    for a, b in product(range(len(cuts)), repeat=2):
        together = np.minimum(probability[a], probability[b]) - probability[a] * probability[b]
        covariance[a, :, b] = influence[a] * (together / data.cases) @ influence[b].T
    if data.clusters is None:
        return Departures(np.array(estimate), covariance, None, 0)
    cluster = np.unique(data.clusters, return_inverse=True)[1]
    # A cluster pulls the fit towards itself, and its residuals are too small by so much.
    kept = [1 - np.minimum(np.bincount(cluster, each), MOST_LEVERAGE) for each in leverage]
    totals = np.array(
        [
            np.bincount(cluster, of_column * ((data.y > cut) - p)) / np.sqrt(share)
            for cut, p, of_cut, share in zip(cuts, probability, influence, kept, strict=True)
            for of_column in of_cut
        ]
    )
    clustered = (totals @ totals.T).reshape(covariance.shape)
    return Departures(
        np.array(estimate), covariance, clustered, effective_size(data.weight, cluster)
    )


def _examined_cuts(data: Data) -> list[int]:
    below = np.cumsum(np.bincount(data.y, data.cases))
    cuts = []
    last = 0.0
    for cut, count in enumerate(below):
        if min(count - last, below[-1] - count) >= _FEWEST_CASES:
            cuts.append(cut)
            last = count
    evenly = np.linspace(0, len(cuts) - 1, min(len(cuts), _MOST_CUTS)).round().astype(int)
    return [cuts[place] for place in evenly]
