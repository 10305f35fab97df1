from itertools import islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import softmax
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.tree import ExtraTreeRegressor

from rung.core.data import Data
from rung.models.committees import forest, kernel
from rung.models.committees.boosted import BoostedModel, boost
from rung.models.committees.committee import (
    choose_setting,
    committee_folds,
)
from rung.models.committees.histogram_trees import BinnedFeatures, TreeGrower, TreeSettings
from rung.models.committees.trees import Trees
from rung.runtime import deadline

MODELS = {
    "forest": forest.ForestModel(ordered=False),
    "ordinal forest": forest.ForestModel(ordered=True),
    "kernel": kernel.KernelModel(),
    "boosted": BoostedModel(n_jobs=1),
}


@pytest.fixture(autouse=True, scope="module")
def few_trees():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(forest, "_MOST_TREES", 50)
        patch.setattr(forest, "_FEWEST_TREES", 50)
        yield


def table(x, y, n_classes, weight=None, **more):
    weight = np.ones(len(y)) if weight is None else weight
    return Data(x, y, weight, np.zeros(x.shape[1], int), n_classes, **more).merged()


def rings(n, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, 3))
    return x, np.digitize(np.hypot(x[:, 0], x[:, 1]) + rng.normal(size=n) / 4, [0.9, 1.5])


def test_stored_trees_predict_as_scikit_learns():
    x, y = rings(900, 0)
    x = x.astype(np.float32).astype(float)
    tree = ExtraTreeRegressor(random_state=0).fit(x[:600], np.eye(3)[y[:600]])
    nodes = tree.tree_
    ours = Trees.one(nodes.feature, nodes.threshold, nodes.children_right, nodes.value[:, :, 0])
    assert_allclose(Trees.joined([ours, ours]).sums(x, 3), 2 * tree.predict(x))


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("weighted", [False, True])
def test_boosted_trees_are_those_of_scikit_learns_booster(n_classes, weighted):
    x, y = rings(900, 0)
    x, y = x.round(1).astype(np.float32), np.minimum(y, n_classes - 1)
    weight = np.random.default_rng(0).uniform(0.5, 2, 900) if weighted else np.ones(900)
    theirs = HistGradientBoostingClassifier(
        max_iter=8, max_leaf_nodes=6, min_samples_leaf=30, l2_regularization=1.0
    ).fit(x, y, weight)
    grower = TreeGrower(BinnedFeatures.of(x), TreeSettings(0.1, 6, 30, 1.0), weight > 0)
    base = np.log(np.bincount(y, weight))
    rounds = islice(boost(np.random.default_rng(0), grower, y, weight, base), 8)
    logits = base + Trees.joined([tree for trees in rounds for tree in trees]).sums(x, n_classes)
    assert_allclose(softmax(logits, axis=1), theirs.predict_proba(x), atol=1e-5)


def test_boosted_trees_are_the_same_on_any_number_of_threads():
    x, y = rings(500, 0)
    one, three = (
        BoostedModel(n_jobs=n_jobs).fit(np.random.default_rng(0), table(x, y, 3)).posterior.proba(x)
        for n_jobs in (1, 3)
    )
    assert (one == three).all()


def test_boosting_without_time_grows_one_round():
    with deadline.within(0):
        fit = BoostedModel(n_jobs=1).fit(np.random.default_rng(0), table(*rings(500, 0), 3))
    assert [len(trees.roots) for trees in fit.posterior.trees] == [3] * 5


@pytest.mark.parametrize("name", MODELS)
def test_left_out_scores_are_those_of_new_rows(name):
    data, (x, y) = table(*rings(500, 1), 3), rings(3000, 2)
    fit = MODELS[name].fit(np.random.default_rng(0), data)
    p = fit.posterior.proba(x)
    new = -np.log(p[np.arange(len(y)), y]).mean()
    assert new < 0.7 and -0.06 < -fit.log_score.mean() - new < 0.12
    draws = fit.posterior.draws(x[:40])
    assert_allclose(draws.mean(axis=(0, 1)), p[:40], atol=0.02)
    assert np.median(draws.std(axis=(0, 1)).max(axis=1)) > 0.03


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_a_groups_labels_do_not_leak_into_its_scores(name):
    rng = np.random.default_rng(0)
    person = np.repeat(np.arange(60), 4)
    x = rng.normal(size=(60, 3))[person] + rng.normal(size=(240, 3)) / 100
    y = rng.integers(3, size=60)[person]
    leaky, fair = (
        -MODELS[name].fit(rng, table(x, y, 3, group=group)).log_score.mean()
        for group in (None, person)
    )
    assert leaky < 0.7 and fair > np.log(3) - 0.05


def test_choosing_among_settings_of_pure_noise_gains_nothing():
    rng = np.random.default_rng(0)
    folds = committee_folds(table(*rings(2000, 0), 3))
    scores = [rng.normal(size=(500, np.count_nonzero(held))) for held in folds.held]
    best, log_score = choose_setting(folds, scores)
    assert np.hstack(scores)[best].mean() > 0.055 > abs(log_score.mean())


def test_the_low_rank_kernel_on_every_row_is_the_exact_one():
    x, y = rings(120, 0)
    data = table(x, y, 3, 1.0 + np.arange(120) % 3)
    folds, base = committee_folds(data), np.full((5, 3), 1 / 3)
    setting = kernel._Setting(False, 2.0, 0.1)
    gram = kernel.similarity(data.x, data.x, False, 2.0)
    for fold, (_, found) in enumerate(kernel._solutions(folds, data.x, data.x, base, setting)):
        kept = folds.kept(fold)[:, None]
        exact = np.linalg.solve(kept * gram + 0.1 * np.eye(120), kept * (np.eye(3)[data.y] - 1 / 3))
        assert_allclose(found, gram[folds.held[fold] > 0] @ exact, atol=1e-6)


@pytest.mark.slow
@pytest.mark.libraries
@settings(max_examples=8)
@given(
    st.integers(2, 25),
    st.integers(2, 5),
    st.sampled_from(["plain", "counts", "sampling", "groups"]),
    st.integers(0, 99),
)
def test_tiny_and_awkward_tables_give_sound_probabilities(n_rows, n_classes, kind, seed):
    rng = np.random.default_rng(seed)
    x = rng.choice([np.nan, 0, 1, 1e300, -5], (n_rows, 2))
    x[:2] = [[0, 1], [1, 0]]
    weight = {"counts": rng.integers(1, 10**6, n_rows), "sampling": rng.lognormal(size=n_rows)}
    more = {"sampling": kind == "sampling", "group": None}
    more |= {"group": np.arange(n_rows) % 2} if kind == "groups" else {}
    y = rng.integers(n_classes, size=n_rows)
    data = table(x, y, n_classes, 1.0 * weight.get(kind, np.ones(n_rows)), **more)
    for model in MODELS.values():
        fit = model.fit(rng, data)
        fit.posterior.check(data.n_levels, n_classes)
        assert np.isfinite(fit.log_score).all()
        assert_allclose(fit.posterior.proba(x).sum(axis=1), 1)
        assert_allclose(fit.posterior.draws(x).sum(axis=-1), 1)
