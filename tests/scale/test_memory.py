import numpy as np
import pytest

import rung
from rung.fitted import as_fitted
from rung.models.mars.predict import places_of
from rung.runtime import memory
from tests.support import SHORT, SHORT_RUNS, graded_table

RNG = np.random.default_rng(0)
X, Y = RNG.random((100_000, 3)), RNG.integers(3, size=100_000)


@pytest.mark.parametrize(
    "model",
    [
        rung.OrdinalMARS(),
        rung.OrdinalGP(),
        rung.OrdinalSVM(),
        rung.OrdinalStack(),
        rung.OrdinalHME(gate="gp"),
    ],
    ids=repr,
)
def test_a_fit_too_large_is_refused_and_names_one_that_fits(model, monkeypatch):
    monkeypatch.setattr(memory, "available", lambda: 6e7)
    with pytest.raises(
        rung.RungError, match=r"60 MB is free\. OrdinalHME \(--model hme\) would fit"
    ):
        model.fit(X, Y)


def test_other_refusals_name_their_cures(monkeypatch):
    monkeypatch.setattr(memory, "available", lambda: 5e8)
    with pytest.raises(rung.RungError, match="n_chains=1, shared_terms=True"):
        rung.MARSClassifier().fit(X, Y)
    with pytest.raises(rung.RungError, match='thin="auto" would fit'):
        rung.MARSClassifier(n_draws=10**8, thin=1).fit(X[:99], Y[:99])
    with pytest.raises(rung.RungError, match="n_jobs=1"):
        rung.compare(X, Y, models=["mars"], n_jobs=5)
    with pytest.raises(rung.RungError, match="Encoding this table.*Dask DataFrame"):
        rung.OrdinalLinear().fit(np.broadcast_to(X[:, :1], (len(X), 500)), Y)


def test_a_container_limit_counts(monkeypatch, tmp_path):
    monkeypatch.setattr(memory, "_CONTAINER", tmp_path)
    (tmp_path / "memory.stat").write_text("anon 3000\nfile 5000\n")
    (tmp_path / "memory.max").write_text("max\n")
    assert memory.available() > 1e6
    (tmp_path / "memory.max").write_text("10000\n")
    assert memory.available() == 7000


@SHORT_RUNS
def test_prediction_computes_each_term_once():
    model = rung.MARSClassifier(random_state=0, **SHORT).fit(*graded_table())
    draws = as_fitted(model).posterior.stored
    place, fresh = places_of(draws.term, draws.count)
    assert sorted(draws.term[fresh]) == list(range(len(draws.factors))) and not fresh.all()
    holder = np.full(place.max() + 1, -1)
    for entries in np.split(np.arange(len(place)), np.cumsum(draws.count.sum(axis=1))):
        holder[place[entries[fresh[entries]]]] = draws.term[entries[fresh[entries]]]
        np.testing.assert_array_equal(holder[place[entries]], draws.term[entries])
