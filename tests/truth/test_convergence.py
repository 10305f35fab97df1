"""A verdict says what was checked, and a bad one follows the model."""

from dataclasses import replace
from pathlib import Path

import pytest

import rung
from rung.models.gp import model as hyper
from rung.models.mars.model import MarsModel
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


def test_an_unconverged_model_warns_when_it_is_used(rung_command):
    with pytest.warns(rung.ConvergenceWarning):
        make("mars", n_draws=5).fit(X, Y).save("m.rung")
    model = rung.load("m.rung")
    for use in (model.predict, model.predict_table, model.sample_proba):
        with pytest.warns(rung.ConvergenceWarning):
            use(X)
    assert rung_command("predict m.rung grades.csv").err.count("Not converged") == 1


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
    with pytest.raises(rung.RungError, match="does not replace"):
        rung.load("m-interrupted-1.rung").save("m.rung")
    assert Path("m.rung").read_text() == "good"
