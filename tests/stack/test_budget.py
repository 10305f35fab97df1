"""The clock here is a count that only members move, so no result depends on the machine's load."""

from dataclasses import dataclass, field

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import rung
from rung.core.data import Data
from rung.core.model import Model
from rung.models.linear.multinomial import MultinomialModel
from rung.models.stack import large, model
from rung.models.stack.members import Member
from rung.models.stack.model import StackModel
from rung.runtime import deadline
from tests.support import SHORT_RUNS, graded_table

X, Y = graded_table(80)
pytestmark = SHORT_RUNS


class Clock:
    seconds = 0.0

    def now(self):
        return self.seconds


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(deadline, "CLOCK", Clock())
    return deadline.CLOCK


@dataclass(frozen=True)
class Costly(Model):
    """A linear model that takes `pace` seconds for each thousand rows."""

    pace: float
    prior_scale: float = 1.0
    sizes: list = field(default_factory=list)

    def memory(self, data):
        return 0

    def fit(self, rng, data):
        self.sizes.append(len(data.y))
        fit = MultinomialModel(self.prior_scale).fit(rng, data)
        for _ in range(100):
            deadline.CLOCK.seconds += self.pace * len(data.y) / 1e5
            deadline.check()
        return fit


def rows(n, **more):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n, 2))
    y = 1 * (2 * x[:, 0] > rng.logistic(size=n))
    return Data(x, y, np.ones(n), np.zeros(2, int), 2, **more).merged()


def fit(members, data, seconds):
    return StackModel(False, members, 1, seconds, n_jobs=1).fit(np.random.default_rng(0), data)


def test_a_member_that_overruns_is_left_out_and_named(clock):
    result = fit({"quick": Costly(1), "slow": Costly(500), "last": Costly(1)}, rows(1000), 10)
    assert [each.name for each in result.posterior.scores] == ["quick", "last"]
    assert result.diagnostics.notes == ("To keep to max_seconds, the stack left out slow.",)
    assert clock.seconds <= 10


@pytest.mark.parametrize("n_rows", [1000, 12_000])
def test_one_member_overruns_where_none_could_finish(clock, n_rows):
    result = fit({"gp": Costly(500), "linear": Costly(500)}, rows(n_rows), 10)
    assert [each.name for each in result.posterior.scores] == ["linear"]
    assert "left out gp" in result.diagnostics.notes[0]


def test_a_member_that_can_stop_early_spares_a_slow_one_from_overrunning(clock):
    result = fit({"gp": Costly(500), "mars": Costly(1)}, rows(1000), 10)
    assert [each.name for each in result.posterior.scores] == ["mars"] and clock.seconds <= 10


def test_on_a_large_table_the_best_member_of_the_trial_gets_the_time(clock):
    members = {"poor": Costly(0.2, prior_scale=1e-3), "good": Costly(0.2)}
    result = fit(members, rows(60_000), 10)
    assert clock.seconds <= 10 and 10_000 < members["good"].sizes[1] < 55_000
    assert members["poor"].sizes[-1] < members["good"].sizes[1]
    assert "good" in result.diagnostics.notes[0] and "fewer rows" in result.diagnostics.notes[0]
    assert [each.weight for each in result.posterior.scores] == [0, 1]


def test_without_a_budget_a_trial_drops_members_whatever_the_clock(clock, monkeypatch):
    poor, good = Costly(1e6, prior_scale=1e-3), Costly(1e6)
    members = {"poor": Member(poor, on_trial=True), "good": Member(good, 8000, on_trial=True)}
    monkeypatch.setattr(model, "default_members", lambda *_: members)
    result = fit(None, rows(12_000), None)
    assert len(poor.sizes) == 1 and good.sizes[1] == pytest.approx(8000, abs=2)
    assert not result.diagnostics.notes and "held-out" in result.posterior.scores[1].method
    ample, x = fit(None, rows(12_000), 1e12), rows(9).x
    assert_array_equal(ample.posterior.proba(x), result.posterior.proba(x))


@pytest.mark.parametrize("group", [None, np.arange(12_000) // 8])
def test_the_held_part_keeps_groups_whole_and_no_label_from_training(group):
    data = rows(12_000, group=group)
    y = data.y.copy()
    y[-40:] = 2 + np.arange(40)
    data = Data(data.x, y, data.weight, data.n_levels, 42, group=data.group)
    held = large.held_part(np.random.default_rng(0), data)
    assert 1000 < held.sum() < 1400 and not held[-40:].any()
    if group is not None:
        assert not {*data.group[held > 0]} & {*data.group[held == 0]}


@pytest.mark.parametrize("kind", [rung.StackClassifier, rung.OrdinalStack])
def test_no_time_at_all_still_gives_a_model_that_says_so(kind, tmp_path):
    with pytest.warns(rung.RungWarning, match="left out mars.*; stopped forest early"):
        stack = kind(max_seconds=1e-9, random_state=0).fit(X, Y.factorize()[0])
    stack.save(tmp_path / "m.rung")
    assert stack.weights_ == {"forest": 1}
    assert "left out" in str(rung.load(tmp_path / "m.rung").diagnostics_)
    with pytest.raises(rung.RungError, match="max_seconds cannot be -1"):
        kind(max_seconds=-1).fit(X, Y.factorize()[0])


@pytest.mark.parametrize(
    ("kind", "options", "n_towns", "given"),
    [
        (rung.OrdinalStack, {"monotone": {"size": 1}}, 1, {}),
        (rung.StackClassifier, {"monotone": {"size": 1}}, 1, {"groups": np.arange(240) // 3}),
        (rung.StackClassifier, {}, 120, {"sample_weight": np.linspace(0.5, 2, 240)}),
        (rung.OrdinalStack, {"models": ["gp", "svm"]}, 1, {}),
    ],
    ids=["monotone", "groups", "pooled categories", "no quick member"],
)
def test_no_time_at_all_gives_a_useful_model_of_any_table(kind, options, n_towns, given):
    x, y = graded_table(240)
    x = x.assign(region=x["region"] + (x.index % n_towns).astype(str))
    with pytest.warns(rung.RungWarning) as caught:
        stack = kind(max_seconds=1e-9, random_state=0, **options).fit(x, y == "high", **given)
    assert any("To keep to max_seconds" in str(each.message) for each in caught)
    assert stack.score(x, y == "high") > 0.8 and stack.predict_set(x).any(axis=1).all()


def test_an_ample_budget_and_other_threads_change_nothing():
    plain = rung.StackClassifier(effort=1e-4, random_state=0, n_jobs=1).fit(X, Y == "low")
    ample = rung.StackClassifier(effort=1e-4, random_state=0, n_jobs=2, max_seconds=1e6)
    assert_array_equal(ample.fit(X, Y == "low").sample_proba(X[:5]), plain.sample_proba(X[:5]))
    assert list(plain.weights_) == ["mars", "linear", "forest", "kernel", "boosted"]


def test_compiling_takes_nothing_from_a_budget(monkeypatch):
    times = Clock()
    monkeypatch.setattr(deadline, "time", type("time", (), {"monotonic": times.now}))
    monkeypatch.setattr(deadline, "CLOCK", deadline._Clock())
    with deadline.within(10):
        for step in (deadline.CLOCK.stop,) * 2 + (deadline.CLOCK.resume,) * 2:
            times.seconds += 3
            step()
        times.seconds += 1
        assert deadline.left() == 6
