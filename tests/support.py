"""Generated tables, quick estimators, and comparisons in Monte Carlo standard errors."""

import numpy as np
import pandas as pd
import pytest

import rung
from rung.fitted import as_fitted
from rung.report.verdict import evaluate

ORDER = ["low", "mid", "high"]
# A few hundred comparisons are made in all; a right sampler fails one about once in fifty runs.
MOST_STANDARD_ERRORS = 4.5
SHORT = {"n_chains": 2, "n_warmup": 30, "n_draws": 60}

ESTIMATORS = {
    "hme-linear": (rung.OrdinalHME, {}),
    "hme-rbf": (rung.OrdinalHME, {"gate": "rbf"}),
    "hme-mcmc": (rung.OrdinalHME, {"inference": "mcmc", **SHORT}),
    "hme-gp": (rung.OrdinalHME, {"gate": "gp"}),
    "hme-mars": (rung.OrdinalHME, {"gate": "mars", **SHORT}),
    "gp": (rung.OrdinalGP, {}),
    "gp-ep": (rung.OrdinalGP, {"inference": "ep", "length_scale": "per_input", "n_inducing": 30}),
    "svm": (rung.OrdinalSVM, {"n_folds": 3}),
    "linear": (rung.OrdinalLinear, {}),
    "regression": (rung.OrdinalRegression, {"n_chains": 2, "n_warmup": 40, "n_draws": 400}),
    "stack": (
        rung.OrdinalStack,
        {"models": ["linear", "gp", rung.OrdinalMARS(**SHORT | {"n_draws": 150})]},
    ),
    "mars": (rung.MARSClassifier, SHORT),
    "multinomial": (rung.LinearClassifier, {}),
    "stack-unordered": (rung.StackClassifier, {"models": ["linear"]}),
    "ordinal-mars": (rung.OrdinalMARS, SHORT),
}


def expecting(*starts):
    """Marks tests in which warnings that start so are beside the point. Any other is an error."""
    return pytest.mark.filterwarnings(*(f"ignore:{start}:rung.RungWarning" for start in starts))


# Tests of all estimators run short chains, on small tables with gaps.
SHORT_RUNS = expecting(
    "Not converged. the predicted",
    "Not converged. the worst",
    "Taken alone",
    "The tree was chosen by",
    "Some cases lack",
    "The rows do not settle",
)


def evidence(model, x, y, weight=None, groups=None):
    """The held-out predictions that a report would use."""
    fitted = as_fitted(model)
    return evaluate(fitted, x, fitted.labelled(x, fitted.encode(x), y, weight, groups))


def make(name, order=None, **options):
    kind, fixed = ESTIMATORS[name]
    ordered = {"order": order} if "order" in kind().get_params() else {}
    return kind(**{"random_state": 0} | ordered | fixed | options)


def graded_table(n=150, seed=0):
    """Numbers, text, a boolean and gaps, with labels that follow `size` and `region`."""
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(
        {
            "size": rng.normal(size=n),
            "region": rng.choice(["north", "south", "None"], n),
            "noise": rng.normal(size=n),
            "flag": rng.random(n) < 0.5,
        }
    )
    score = 2 * x["size"] + 1.5 * (x["region"] == "north") + rng.logistic(size=n) / 2
    x.loc[rng.random(n) < 0.1, "noise"] = np.nan
    return x, pd.Series(np.array(ORDER)[np.digitize(score, [-0.5, 1.5])], name="grade")


def mean_and_error(samples, n_batches=50):
    """Each column's mean and its standard error, by batch means."""
    samples = np.asarray(samples, dtype=float)
    size = len(samples) // n_batches
    batches = samples[: size * n_batches].reshape(n_batches, size, -1).mean(axis=1)
    return batches.mean(axis=0), batches.std(axis=0, ddof=1) / np.sqrt(n_batches)


def assert_same_means(samples, expected, expected_error=0.0):
    mean, error = mean_and_error(samples)
    distance = np.abs(mean - expected) / np.sqrt(error**2 + expected_error**2 + 1e-14)
    assert distance.max() < MOST_STANDARD_ERRORS, f"standard errors apart: {distance.round(1)}"
    # A chain that hardly moves has wide errors, and would pass whatever it sampled.
    assert (error <= 0.1 * np.std(samples, axis=0) + 1e-9).all(), "too few effective draws"
