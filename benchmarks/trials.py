"""`OrdinalRegression`'s sampler and `PlainSampler`, run on the same rows."""

import numpy as np
import pandas as pd

import rung
from benchmarks.plain_sampler import PlainSampler
from rung.estimators.base import fitted_of
from rung.estimators.summaries import regression_of
from rung.models.regression.fit import rows_of
from rung.models.regression.problem import RegressionRows
from simulations.trials import in_plain_terms
from simulations.trials import small_study as small_study


def both_samplers(
    model: rung.OrdinalRegression, x: pd.DataFrame, y: np.ndarray, n_sweeps: int
) -> tuple[np.ndarray, np.ndarray]:
    """(chain, draw, parameter), of the model fitted to these rows, and of `PlainSampler`."""
    fitted = fitted_of(model.fit(x, y))
    posterior = regression_of(fitted)
    data = fitted.schema.data(fitted.encode(x), y, np.ones(len(y)), y.max() + 1).merged()
    rows: RegressionRows = rows_of(data, posterior.terms)
    plain = PlainSampler(rows, model.link, np.random.default_rng(1), n_chains=50)
    return in_plain_terms(posterior), plain.run(n_sweeps // 4, n_sweeps)
