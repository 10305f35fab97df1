"""A verdict says what was checked, and a bad one follows the model."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import rung
from rung.core.data import Data
from rung.core.diagnostics import SeedGap, sampled, watched_rows
from rung.models.gp import model as hyper
from rung.models.mars.model import MarsModel
from simulations.truths import TRUTHS
from tests.support import ORDER, graded_table, make

X, Y = graded_table()


def test_a_stack_without_a_sampler_speaks_of_no_chains():
    verdict = make("stack", ORDER, models=["linear", "gp"]).fit(X, Y).diagnostics_
    assert verdict.converged and "chain" not in str(verdict) and "search settled" in str(verdict)


@pytest.mark.parametrize("model", [make("gp", ORDER), make("stack", ORDER, models=["gp"])])
def test_a_failed_optimiser_is_not_converged(model, monkeypatch):
    minimize = hyper.minimize

    def failing(depth, start, **options):
        return minimize(lambda point: (depth(point)[0], -depth(point)[1]), start, **options)

    monkeypatch.setattr(hyper, "minimize", failing)
    with pytest.warns(rung.ConvergenceWarning, match="before it had settled"):
        assert not model.fit(X, Y).diagnostics_.converged


def test_an_unconverged_model_warns_at_its_fit_and_when_its_file_is_opened(rung_command):
    with pytest.warns(rung.ConvergenceWarning):
        make("mars", n_draws=5).fit(X, Y).save("m.rung")
    with pytest.warns(rung.ConvergenceWarning) as caught:
        model = rung.load("m.rung")
        for use in (model.predict, model.predict_table, model.sample_proba):
            use(X)
    assert len(caught) == 1
    assert rung_command("predict m.rung grades.csv").err.count("Not converged") == 1


def chains(seed, between, within, drift=0.0):
    """Four chains of draws for 300 rows of two classes."""
    rng = np.random.default_rng(seed)
    p = 0.5 + between * rng.normal(size=(4, 1, 300)) + within * rng.normal(size=(4, 400, 300))
    p += np.linspace(-drift, drift, 400)[:, None]
    return np.stack([p, 1 - p], axis=-1)


@pytest.mark.parametrize(("between", "within"), [(0, 0.1), (0.03, 0.05), (0.004, 0.001)])
def test_the_stated_gap_is_that_of_a_rerun(between, within):
    first, second = (chains(seed, between, within) for seed in (0, 1))
    moved = np.abs(first.mean(axis=(0, 1)) - second.mean(axis=(0, 1)))[:, 0]
    gap = SeedGap.of(first)
    assert [gap.typical, gap.worst] == pytest.approx(np.quantile(moved, [0.5, 0.99]), rel=0.3)


def test_the_verdict_is_on_how_far_predictions_would_move():
    stuck_but_close = sampled(chains(0, 0.002, 0.001), "Raise effort.")
    assert stuck_but_close.converged and stuck_but_close.rhat["probability"] > 1.5
    assert "effort" not in stuck_but_close.verdict
    assert sampled(chains(0, 0, 0.1), "").converged
    assert not sampled(chains(0, 0.04, 0.1), "").converged
    assert not sampled(chains(0, 0, 0.05, drift=0.1), "").converged
    unequal_widths = 0.5 + (chains(0, 0, 0.02) - 0.5) * np.array([1, 1, 6, 6])[:, None, None, None]
    assert not sampled(unequal_widths, "").converged


@pytest.mark.slow
def test_two_seeds_of_the_default_agree():
    x, y = TRUTHS["five ranks"].table(rng := np.random.default_rng(0), 300)
    new, _ = TRUTHS["five ranks"].rows(rng, 500)
    first, second = (rung.OrdinalStack(random_state=s).fit(x, y).predict_proba(new) for s in (0, 1))
    assert 0 < np.quantile(np.abs(first - second).max(axis=1), 0.95) < 0.03


def test_an_interrupted_fit_replaces_no_file(rung_command, monkeypatch):
    fit = MarsModel.fit

    def interrupted(*arguments):
        found = fit(*arguments)
        return replace(found, diagnostics=replace(found.diagnostics, interrupted=True))

    monkeypatch.setattr(MarsModel, "fit", interrupted)
    Path("m.rung").write_text("good")
    for number in (1, 2):
        run = rung_command(
            "fit grades.csv --target grade --model mars --set n_draws=5 --out m.rung"
        )
        assert run.status == 130 and f"Saved m-interrupted-{number}.rung" in run.out
    with (
        pytest.raises(rung.RungError, match="does not replace"),
        pytest.warns(rung.ConvergenceWarning),
    ):
        rung.load("m-interrupted-1.rung").save("m.rung")
    assert Path("m.rung").read_text() == "good"


def test_stand_in_rows_are_new_but_keep_indicators_and_near_copies_together():
    rng = np.random.default_rng(0)
    free = rng.normal(size=(500, 5))
    copy = free[:, 0] + 0.05 * rng.normal(size=500)
    x = np.column_stack([np.eye(4)[rng.integers(4, size=500)], copy, free])
    rows = watched_rows(Data(x, np.arange(500) // 250, np.ones(500), np.zeros(10, int), 2))
    assert (rows[:, :4].sum(axis=1) == 1).all() and np.abs(rows[:, 4] - rows[:, 5]).max() < 0.25
    assert 0.3 < np.mean(~(rows[:, None] == x).all(axis=2).any(axis=1)) < 0.6
