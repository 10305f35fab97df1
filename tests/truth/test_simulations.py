"""Quick seeded versions of the `truth` benchmark, held to its targets."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

import rung
from simulations import claims, verdicts
from simulations.worlds import WORLDS, World
from tests.support import assert_covers, expecting

pytestmark = expecting("Some declared levels", "Column 'town' has categories")
SMALL = ["300 rows", "a 3% label, 500 rows", "counts, 500 cases", "sampling weights, 400 rows"]
LARGE = [WORLDS["3,000 rows"], World(2000, weights="sampling")]
GROUPED = "40 groups of 10 rows"


def trials(claim, n_trials, *arguments):
    rng = np.random.default_rng(0)
    return pd.DataFrame([claim(*arguments, rng) for _ in range(n_trials)])


@pytest.mark.slow
def test_noise_is_seldom_called_better():
    model = rung.OrdinalHME(tree="balanced", random_state=0, n_jobs=1)
    found = pd.concat([trials(verdicts.noise, 12, model, WORLDS[w]) for w in [*SMALL, GROUPED]])
    assert (found.mean() <= 0.05).all()


@pytest.mark.slow
@pytest.mark.parametrize("world", WORLDS)
def test_the_calibration_verdict_is_seldom_wrong(world):
    shares = trials(verdicts.known_errors, 40, WORLDS[world]).mean()
    wrong = ["shifted is calibrated", "too sure is calibrated", "true is miscalibrated"]
    assert (shares[wrong] <= 0.1).all()
    if ",000 rows" in world:
        assert shares["true is calibrated"] > 0.9 and shares["shifted is caught"] > 0.9


def test_a_right_model_is_better_and_not_miscalibrated():
    model = rung.OrdinalHME(tree="balanced", random_state=0, n_jobs=1)
    plain, grouped = (
        trials(verdicts.right_model, 15, model, WORLDS[world]) for world in ("300 rows", GROUPED)
    )
    assert plain["fitted is better"].all()
    assert pd.concat([plain, grouped])["fitted is miscalibrated"].mean() <= 0.1


@pytest.mark.slow
@pytest.mark.parametrize("world", LARGE, ids=["plain", "weighted"])
def test_bands_cover(world, without_sets):
    # The bands of one trial are worth about three independent intervals.
    quick_bands = partial(claims.bands, n_averaged=10)
    shares = trials(quick_bands, 70, rung.OrdinalLinear(random_state=0), world)["bands cover"]
    assert_covers(shares)
    assert shares.mean() <= 0.97


@pytest.mark.slow
def test_useless_inputs_are_not_clear(without_sets):
    model = rung.OrdinalLinear(random_state=0)
    found = pd.concat([trials(claims.useless_inputs, 25, model, world) for world in LARGE])
    assert found["a useless input is clear"].mean() <= 0.1


@pytest.mark.slow
@pytest.mark.parametrize("model", [rung.OrdinalGP(), rung.OrdinalHME(gate="rbf", tree="balanced")])
def test_left_out_scores_of_few_noisy_rows_are_not_optimistic(model, without_sets):
    world = World(40, (-1.4, -0.4, 0.4, 1.4))
    bias = trials(claims.left_out_bias, 25, model.set_params(random_state=0), world)["bias"]
    assert bias.mean() > -0.03


@pytest.mark.slow  # And its peer needs a newer scikit-learn than `make oldest` has.
@pytest.mark.parametrize("n_levels", [600, 5000])
def test_pooling_is_as_good_as_target_encoding(n_levels):
    losses = trials(claims.many_categories, 1, rung.OrdinalLinear(), n_levels).mean()
    assert losses["pooled"] <= losses["target encoding"]
