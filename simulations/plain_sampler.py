"""A second sampler of `OrdinalRegression`'s posterior, written from its definition alone.

It takes random-walk Metropolis steps, one parameter at a time, in many chains side by side. It has
none of the first one's coordinates, gradients or kernels.
"""

from itertools import combinations

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import expit, logit, ndtr

import rung
from rung.analysis.coefficients import regression_of
from rung.fitted import as_fitted
from rung.models.regression import problem
from rung.models.regression.fit import rows_of
from rung.models.regression.problem import RegressionRows
from simulations.trials import in_plain_terms

_CDF = {"logit": expit, "probit": ndtr, "cloglog": lambda z: -np.expm1(-np.exp(np.minimum(z, 50)))}
_VARIANCE = {"logit": np.pi**2 / 3, "probit": 1.0, "cloglog": np.pi**2 / 6}


def both_samplers(
    model: rung.OrdinalRegression, x: pd.DataFrame, y: np.ndarray, n_sweeps: int
) -> tuple[np.ndarray, np.ndarray]:
    """(chain, draw, parameter), of the model fitted to these rows, and of `PlainSampler`."""
    fitted = as_fitted(model.fit(x, y))
    posterior = regression_of(fitted)
    data = fitted.schema.data(fitted.encode(x), y, np.ones(len(y)), y.max() + 1).merged()
    rows = rows_of(data, posterior.terms)
    plain = PlainSampler(rows, model.link, np.random.default_rng(1), n_chains=50)
    return in_plain_terms(posterior), plain.run(n_sweeps // 4, n_sweeps)


class PlainSampler:
    """`shared` is (chain, parameter): the cut points, effects, nominal and scale effects, and
    for each block its SDs and then its correlations. `normals` are (chain, group, component).
    """

    def __init__(
        self, rows: RegressionRows, link: str, rng: np.random.Generator, n_chains: int
    ) -> None:
        self.rows, self.cdf, self.rng, self.n_cuts = rows, _CDF[link], rng, int(rows.y.max())
        below = [np.average(rows.y <= r, weights=rows.weight) for r in range(self.n_cuts)]
        middle = brentq(lambda z: self.cdf(z) - min(below, key=lambda p: abs(p - 0.5)), -40, 40)
        self.to_log_odds = (logit(self.cdf(middle + 1e-5)) - logit(self.cdf(middle))) / 1e-5
        self.numeric = rows.effects * [
            len(set(each)) > problem.FEW_VALUES for each in rows.effects.T
        ]
        self.noise_variance = _VARIANCE[link]
        widths = [block.loadings.shape[1] for block in rows.group_terms]
        sizes = [self.n_cuts, rows.effects.shape[1], self.n_cuts * rows.nominal.shape[1]]
        sizes += [rows.scale.shape[1], *(n for d in widths for n in (d, d * (d - 1) // 2))]
        self.ends = np.cumsum(sizes)[:-1]
        self.shared = np.zeros((n_chains, sum(sizes)))
        cuts, _, _, _, *spreads = np.split(self.shared, self.ends, axis=1)
        cuts += np.arange(self.n_cuts) - self.n_cuts / 2
        for sd in spreads[::2]:
            sd += 0.5
        self.normals = [
            np.zeros((n_chains, block.group.max() + 1, d))
            for block, d in zip(rows.group_terms, widths, strict=True)
        ]
        self.steps = np.full(sum(sizes), 0.5)
        self.of_rows, self.of_prior = self._terms(self.shared, self.normals)

    def run(self, n_warmup: int, n_sweeps: int) -> np.ndarray:
        """(chain, draw, parameter)."""
        draws = []
        for sweep in range(n_warmup + n_sweeps):
            for k in range(len(self.steps)):
                accepted = self._move_shared(k)
                self.steps[k] *= np.exp((accepted - 0.44) * (sweep < n_warmup))
            for index, normals in enumerate(self.normals):
                for component in range(normals.shape[2]):
                    self._move_groups(index, component)
            draws.append(self.shared.copy())
        return np.stack(draws[n_warmup:], axis=1)

    def _move_shared(self, k: int) -> float:
        trial = self.shared.copy()
        step = self.steps[k] * self.rng.normal(size=len(trial))
        # The first step moves all cut points together, and the others one each.
        trial[:, : self.n_cuts if k == 0 else 0] += step[:, None]
        trial[:, k] += step * (k > 0)
        of_rows, of_prior = self._terms(trial, self.normals)
        gain = of_rows.sum(axis=1) + of_prior - self.of_rows.sum(axis=1) - self.of_prior
        take = np.log(self.rng.random(len(trial))) < gain
        self.shared[take], self.of_rows[take] = trial[take], of_rows[take]
        self.of_prior[take] = of_prior[take]
        return float(take.mean())

    def _move_groups(self, index: int, component: int) -> None:
        group, now = self.rows.group_terms[index].group, self.normals[index]
        trial = now.copy()
        trial[..., component] += self.rng.normal(size=now.shape[:2]) * self.rng.uniform(0.3, 2)
        others = [trial if each is now else each for each in self.normals]
        of_rows, _ = self._terms(self.shared, others)
        gain = (of_rows - self.of_rows) @ (group[:, None] == np.arange(now.shape[1]))
        take = np.log(self.rng.random(gain.shape)) < gain + np.sum(now**2 - trial**2, axis=2) / 2
        now[take] = trial[take]
        self.of_rows = np.where(take[:, group], of_rows, self.of_rows)

    def _terms(self, shared: np.ndarray, normals: list[np.ndarray]) -> tuple[np.ndarray, ...]:
        """Each (chain, row)'s log likelihood, and each chain's log prior of `shared`."""
        rows, n_chains = self.rows, len(shared)
        cuts, effects, nominal, scale, *spreads = np.split(shared, self.ends, axis=1)
        normal_priors = [(scale, problem.SCALE_SD)]
        normal_priors += [(effects, problem.EFFECT_SD), (nominal, problem.EFFECT_SD)]
        prior = -sum(np.sum((values / sd) ** 2, axis=1) for values, sd in normal_priors) / 2
        added = np.average((effects @ self.numeric.T) ** 2, axis=1, weights=rows.weight)
        added += sum(np.sum(sd**2, axis=1) for sd in spreads[::2])
        unit = self.to_log_odds / np.sqrt(1 + added[:, None] / self.noise_variance)
        below = expit(cuts * unit)
        shares = np.maximum(np.diff(below, prepend=0, append=1), 1e-300)
        prior += (problem.PRIOR_CASES / (self.n_cuts + 1) - 1) * np.log(shares).sum(axis=1)
        prior += np.log(np.maximum(unit * below * (1 - below), 1e-300)).sum(axis=1)
        score, valid = effects @ rows.effects.T, (np.diff(cuts) > 0).all(axis=1)
        for block, sd, pairs, z in zip(
            rows.group_terms, spreads[::2], spreads[1::2], normals, strict=True
        ):
            valid &= (sd > 0).all(axis=1)
            prior -= sd.sum(axis=1) / problem.GROUP_SD_MEAN
            if pairs.size:
                matrix = np.tile(np.eye(sd.shape[1]), (n_chains, 1, 1))
                places = combinations(range(sd.shape[1]), 2)
                for values, (a, b) in zip(pairs.T, places, strict=True):
                    matrix[:, a, b] = matrix[:, b, a] = values
                valid &= np.linalg.eigvalsh(matrix)[:, 0] > 1e-12
                matrix[~valid] = np.eye(sd.shape[1])
                prior += (problem.LKJ_SHAPE - 1) * np.log(np.linalg.det(matrix))
                z = z @ np.linalg.cholesky(matrix).transpose(0, 2, 1)
            own = z * sd[:, None]
            score += np.sum(own[:, block.group] * block.loadings, axis=2)
        ends = cuts[:, :, None] + nominal.reshape(n_chains, self.n_cuts, -1) @ rows.nominal.T
        if rows.nominal.shape[1]:
            distinct = np.unique(rows.nominal, axis=0, return_index=True)[1]
            gaps = np.diff(ends[:, :, distinct], axis=1)
            valid &= (gaps > 0).all(axis=(1, 2))
            inverses = np.mean(np.diff(cuts)[valid, :, None] / gaps[valid], axis=2)
            prior[valid] -= np.log(inverses).sum(axis=1)
        ends = np.pad(ends, ((0, 0), (1, 1), (0, 0)), constant_values=(-np.inf, np.inf))
        index, noise = np.arange(len(rows.y)), np.exp(scale @ rows.scale.T)
        upper, lower = (self.cdf((ends[:, y, index] - score) / noise) for y in (rows.y + 1, rows.y))
        of_rows = rows.weight * np.log(np.maximum(upper - lower, 1e-300))
        return of_rows, np.where(valid, prior, -np.inf)
