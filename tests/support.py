"""Generated tables, quick estimators, and comparisons in Monte Carlo standard errors."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import rung
from rung.fitted import as_fitted
from rung.report.verdict import evaluate

ORDER = ["low", "mid", "high"]
# A few hundred comparisons are made in all; a right sampler fails one about once in fifty runs.
MOST_STANDARD_ERRORS = 4.5
# No test of coverage may pass intervals that hold the truth this seldom.
POOR_COVERAGE = 0.75
SHORT = {"n_chains": 2, "n_warmup": 30, "n_draws": 60}

ESTIMATORS = {
    "hme-linear": (rung.OrdinalHME, {}),
    "hme-rbf": (rung.OrdinalHME, {"gate": "rbf"}),
    "hme-mcmc": (rung.OrdinalHME, {"inference": "mcmc", "tree": "best", **SHORT}),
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


def assert_covers(shares, level=0.9, n_independent=None):
    """Fails unless coverage is surely above 75%, and could be `level` or more.

    `shares` has, for each independent trial, the share of its intervals that held the truth. With
    under 30 trials, `n_independent` may say how many independent intervals they are worth in all.

    The bounds are Clopper and Pearson's, at the effective sample size of Korn and Graubard (1998).
    Whatever that size, intervals that cover 75% pass only about one time in a hundred. For right
    ones to pass as surely, it must be 150 or more at a level of 90%, and 60 or more at 95%.
    """
    shares = np.asarray(shares, dtype=float)
    mean = shares.mean()
    n = n_independent or _effective_size(shares)
    held = n * mean
    missed = n - held
    low = stats.beta.ppf(0.01, held, missed + 1) if held else 0
    high = stats.beta.ppf(0.998, held + 1, missed) if missed else 1
    found = f"{mean:.1%} of what is worth {n:.0f} independent intervals held the truth"
    assert high >= level, found
    assert low > POOR_COVERAGE, f"{found}, which does not rule out {POOR_COVERAGE:.0%}"


def _effective_size(shares):
    """The number of independent intervals whose share would vary as much as the mean of these."""
    n_trials = len(shares)
    if n_trials < 30 or np.ptp(shares) == 0:  # Their variance cannot be trusted.
        return n_trials
    n = n_trials * shares.mean() * (1 - shares.mean()) / shares.var()
    # The variance is itself an estimate, but no trial is worth less than one interval.
    return max(n_trials, n * (stats.norm.ppf(0.99) / stats.t.ppf(0.99, n_trials - 1)) ** 2)
