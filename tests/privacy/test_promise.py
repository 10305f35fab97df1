"""A model file holds no training row, nothing that confirms one, and no one person's text."""

import base64
import os
import pickle
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline

import rung
from rung.core.points import means_of_rows
from rung.fitted import as_fitted
from rung.models.committees.trees import LEAF
from rung.report.provenance import _settings
from rung.runtime import checkpoints
from rung.runtime.files import atomic_write
from rung.tables.origin import without_places
from tests.privacy.marked import NUMBERS, hashes_in, people, rows_in, stored, values_in
from tests.support import ESTIMATORS, ORDER, SHORT_RUNS, expecting, make

X, Y = people()
FIXTURES = Path(__file__).parents[1] / "fixtures"
pytestmark = [SHORT_RUNS, expecting("Column .* is left out")]
DEFAULTS = {"models": "auto", "effort": 1e-4}
MODELS = [(name, {}) for name in ESTIMATORS] + [("stack", DEFAULTS), ("stack-unordered", DEFAULTS)]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "options"), MODELS)
def test_no_marked_row_is_in_any_array_or_string(name, options, tmp_path, monkeypatch):
    monkeypatch.setattr("rung.models.stack.mixture._LIGHT", 0)  # So that every member is searched.
    monkeypatch.setattr("rung.models.stack.mixture._NEGLIGIBLE", 0)
    model = make(name, ORDER, **options).fit(X, Y)
    model.save(tmp_path / "m.rung")
    (text, arrays), fitted = stored(tmp_path / "m.rung"), as_fitted(model)
    assert "secret" not in text and "town 3" in text
    assert rows_in(arrays, X[NUMBERS]) == hashes_in(arrays, fitted, X, Y) == 0
    assert values_in(arrays, X["patient_id"]) == 0
    # The ends and the median. Each of two MARS gates has the median of its own rows too.
    has_mars_gates = name == "hme-mars" or (name, options) == ("stack", DEFAULTS)
    assert values_in(arrays, X["income"]) <= 3 + 2 * has_mars_gates
    again = rung.load(tmp_path / "m.rung")
    pd.testing.assert_frame_equal(again.predict_table(X[6:30]), model.predict_table(X[6:30]))
    if fitted.posterior.has_draws:  # The draws for a row would give it away too.
        traces = again.diagnostics_.traces["probability"][0, :20].T
        draws = fitted.draws(fitted.encode(X))[0, :20].reshape(20, -1).T
        assert np.abs(traces[:, None] - draws).max(axis=2).min() > 1e-6


def test_the_search_finds_rows_that_are_kept_and_save_asks_before_keeping_them(tmp_path):
    path, model = tmp_path / "m.rung", make("svm", ORDER, C=100, gamma=30).fit(X, Y)
    with pytest.raises(rung.RungError, match="keep_rows=True"):
        model.save(path)
    assert not list(tmp_path.iterdir())
    model.save(path, keep_rows=True)
    assert rows_in(stored(path)[1], X[NUMBERS]) > 100
    np.testing.assert_array_equal(rung.load(path).predict_proba(X), model.predict_proba(X))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gp", "svm", "hme-gp"])
def test_a_kernel_moves_off_the_rows_only_within_a_hundredth(name, monkeypatch):
    moved = make(name, ORDER).fit(X, Y)
    monkeypatch.setattr("rung.fitting.off_rows.TOLERANCE", 0)
    exact = make(name, ORDER).fit(X, Y)
    assert as_fitted(exact).posterior.holds_rows and not as_fitted(moved).posterior.holds_rows
    for rows in (X, people(seed=1)[0]):
        for a, b in zip(
            *(m.predict_table(rows).filter(like="p_").T.values for m in (moved, exact)), strict=True
        ):
            np.testing.assert_allclose(a, b, atol=0.01)


@pytest.mark.usefixtures("without_sets")
def test_the_published_centres_are_saved_only_if_each_is_a_mean_of_five(tmp_path):
    with pytest.raises(rung.RungError, match="keep_rows=True"):
        rung.OrdinalHME.paquet("rbf", order=ORDER, random_state=0).fit(X, Y).save(tmp_path / "m")
    x = 1000 * np.random.default_rng(0).random((900, 2))
    rung.OrdinalHME.paquet("rbf", random_state=0).fit(x, x.sum(axis=1) > 1000).save(tmp_path / "m")
    assert rows_in(stored(tmp_path / "m")[1], pd.DataFrame(x), 2) == 0


@pytest.mark.usefixtures("without_sets")
def test_a_gate_over_a_few_cases_knows_nothing_of_their_rows():
    y = np.append([4, 5, 5], rung.to_ranks(Y, ORDER)[3:])
    model = make("hme-linear", tree=((1, 2), (3, (4, 5)))).fit(X, y)
    p = model.predict_proba(X)
    np.testing.assert_allclose(p[:, 4] / p[:, 3], (2 + 1) / (1 + 1))
    draws = model.sample_proba(X[20:21])[0, :, 0]
    assert np.mean(draws[:, 4] / draws[:, 3:].sum(axis=1)) == pytest.approx(0.6, abs=0.03)
    assert np.isfinite(rung.leave_one_out(model, X, y).log_loss)


@pytest.mark.parametrize("group", [None, np.arange(60) // 6])
def test_a_mean_has_five_rows_of_its_own_from_three_groups(group):
    shares = means_of_rows(np.random.default_rng(0), np.eye(60), group, 100)
    assert len(shares) >= 10 and shares.max() < 0.26
    assert ((shares > 0).sum(axis=1) == 5).all() and (shares > 0).sum(axis=0).max() == 1
    assert group is None or all(len(set(group[each > 0])) >= 3 for each in shares)


def test_no_leaf_stands_for_fewer_than_three_rows():
    from rung.models.committees.boosted import BoostedModel
    from rung.models.committees.forest import ForestModel
    from rung.tables.training import encode_training

    data = encode_training(X[NUMBERS], Y, None, ORDER, True).data
    for model in (ForestModel(True), BoostedModel()):
        posterior = model.fit(np.random.default_rng(0), data).posterior
        phi = posterior.features(data.x).astype(np.float32)
        for trees in posterior.trees:
            node, row = np.repeat(trees.roots, len(phi)), np.tile(range(len(phi)), len(trees.roots))
            while (splits := trees.feature[node] != LEAF).any():
                left = phi[row, trees.feature[node]] <= trees.threshold[node]
                node = np.where(splits, np.where(left, node + 1, trees.right[node]), node)
            assert np.bincount(node, minlength=len(trees.feature))[trees.feature == LEAF].min() >= 3


@pytest.mark.parametrize("columns", [["a"], ["a", "b"], ["b", "c"], ["a", "b", "c"]])
def test_no_background_row_is_a_real_one_that_few_share(columns):
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"a": rng.integers(40, size=80), "b": rng.integers(9, size=80)})
    x = x.assign(c=rng.choice(list("uvwxyz"), 80))[columns]
    fitted = as_fitted(rung.OrdinalLinear().fit(x, rng.integers(3, size=80)))
    n_equal = (fitted.reference.background[:, None] == fitted.encode(x)).all(axis=2).sum(axis=1)
    assert not np.isin(n_equal, [1, 2]).any() and np.isfinite(fitted.reference.background).all()


def test_left_out_scores_are_too_coarse_to_confirm_a_row():
    model = make("linear", ORDER).fit(X, Y)
    scores = as_fitted(model).reference.conformal.proba
    steps = 32 * np.log(scores / (1 - scores))
    np.testing.assert_allclose(steps, steps.round(), atol=1e-6)


def test_a_pickle_has_no_hashes_either():
    model = make("linear", ORDER).fit(X, Y)
    marks = as_fitted(model).origin.hashes
    assert marks.values[:3].tobytes() not in pickle.dumps(model) and len(marks.values) == len(X)


@expecting("Column 'debt' has extreme")
def test_a_notice_names_no_extreme_value_but_the_end_of_the_range(tmp_path):
    x = X.assign(debt=[987654, 876543, 765432, *X["debt"][3:]])
    make("linear", ORDER).fit(x, Y).save(tmp_path / "m.rung")
    text = stored(tmp_path / "m.rung")[0]
    assert "987654 and 2 more" in text and "876543" not in text and "765432" not in text


@pytest.mark.parametrize("formula", ["income + height + (1 | name)", "income + C(name)"])
def test_the_groups_of_a_formula_stay_and_saving_says_so(formula, tmp_path):
    visits = X.assign(name=np.repeat(X["name"][:30], 4).to_numpy())
    visits["height"] = np.repeat([np.nan] * 4 + list(X["age"][4:30]), 4)
    model = make("regression", ORDER, formula=formula).fit(visits, Y, groups=visits["name"])
    with pytest.warns(rung.RungWarning, match="holds every value of 'name'"):
        model.save(tmp_path / "m.rung")
    assert "secret 0-29" in stored(tmp_path / "m.rung")[0]
    for filler in (
        as_fitted(model).posterior.unwrapped().fillers
    ):  # But not heights that need no filling.
        assert np.isnan(filler.of_groups).sum() == 26


@expecting("command.rows.csv", "Not converged", "This model was fitted by an earlier")
@pytest.mark.parametrize("name", ["format-1/linear", "format-7/mars", "format-8/linear-pooled"])
def test_saving_an_old_file_again_removes_its_hashes_and_traces(name, tmp_path):
    old = rung.load(FIXTURES / f"{name}.rung")
    old.save(tmp_path / "m.rung")
    marks = as_fitted(old).origin.hashes.values
    assert values_in(stored(FIXTURES / f"{name}.rung")[1], marks) == len(marks)
    assert values_in(stored(tmp_path / "m.rung")[1], marks) == 0
    before, after = (
        m.diagnostics_.traces["probability"] for m in (old, rung.load(tmp_path / "m.rung"))
    )
    assert not np.array_equal(before, after)


@pytest.mark.parametrize(
    "name", ["gp", "svm", "hme-rbf", "hme-gp", "stack-neighbours", "stack-committees"]
)
def test_an_old_file_that_holds_rows_is_not_saved_again_unasked(name, tmp_path):
    with pytest.raises(rung.RungError, match="earlier Rung.*keep_rows=True"):
        rung.load(FIXTURES / "format-8" / f"{name}.rung").save(tmp_path / "m.rung")


def page_text(path):
    page = Path(path).read_text("utf-8")
    pictures = re.findall(r"base64,([\w+/=]+)", page)
    return page + "".join(base64.b64decode(each).decode() for each in pictures)


@pytest.mark.slow
def test_neither_the_file_nor_the_report_has_cases_or_folders(rung_command, tmp_path):
    (folder := tmp_path / "secret-ward").mkdir()
    lines = X.assign(grade=Y).to_csv(index=False).splitlines()
    lines.insert(1, "refused,unknown,unknown,town 3,secret Jane,a secret of her own,none,high")
    lines.append(lines[-1].replace("secret", "SECRET"))
    (folder / "t.csv").write_text("\n".join(["Made for secret Dr Who", *lines]))
    flags = f"--model linear --skip-rows 1 --out={folder}/m.rung --report {folder}/fit.html"
    fit = rung_command(f"fit {folder}/t.csv --target grade --order low,mid,high {flags}")
    assert fit.status == 0 and "secret Dr Who" in fit.err and "Likewise 'patient_id'" in fit.err
    text = stored(folder / "m.rung")[0]
    assert "rung fit t.csv" in text and "refused" not in text
    page = page_text(folder / "fit.html")
    assert "holds training rows" in page and "secret" not in (text + page).lower()
    new, labels = people(seed=1)
    new.drop(columns=["name", "note"]).assign(grade=labels).to_csv("new.csv", index=False)
    assert rung_command(f"report {folder}/m.rung new.csv --out new.html").status == 0
    assert "secret" not in page_text("new.html")
    assert "reason_2" in rung_command(f"predict {folder}/m.rung new.csv --reasons 2").out


def test_the_command_stops_before_a_long_fit_that_could_not_be_saved(rung_command, monkeypatch):
    monkeypatch.setattr("rung.cli.fit._TRIAL_ROWS", (99, 99))
    sizes, fit = [], rung.OrdinalSVM.fit
    monkeypatch.setattr(
        rung.OrdinalSVM, "fit", lambda m, x, *a, **k: (sizes.append(len(x)), fit(m, x, *a, **k))[1]
    )
    line = "fit grades.csv --target grade --order low,mid,high --model svm --set C=99 --set gamma=3"
    stopped = rung_command(line)
    assert stopped.status == 2 and "--keep-rows" in stopped.err and sizes == [99]
    assert rung_command(f"{line} --keep-rows").status == 0 and sizes == [99, 150]


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ("rung fit /home/ann/a.csv --target a/b --out=/x/m", "rung fit a.csv --target a/b --out=m"),
        (
            r"rung fit --unordered 'C:\ann\a b.csv' --costs ../c.csv",
            "rung fit --unordered 'a b.csv' --costs c.csv",
        ),
        (
            "rung fit - --costs n/a=2,b=1 --checkpoint /x --scheduler=h:1",
            "rung fit - --costs n/a=2,b=1",
        ),
        ("rung fit a --set checkpoint=/x --set effort=2", "rung fit a --set effort=2"),
    ],
)
def test_a_command_is_kept_without_places(given, kept):
    assert without_places(given) == kept


def test_a_checkpoints_folder_is_in_neither_the_file_nor_the_settings(tmp_path):
    model = make("mars", checkpoint=tmp_path / "secret").fit(X[NUMBERS], Y)
    model.save(tmp_path / "m.rung")
    assert "secret" not in stored(tmp_path / "m.rung")[0]
    stack = make_pipeline(rung.OrdinalStack(models={"own": model}))
    settings = _settings(stack)
    assert "checkpoint=None" in settings and "secret" not in settings
    assert model.checkpoint == tmp_path / "secret"


@pytest.mark.skipif(os.name != "posix", reason="Windows has no such permissions.")
def test_drafts_and_checkpoints_are_their_owners_alone(tmp_path):
    before, path = os.umask(0o022), tmp_path / "m.rung"
    try:
        with atomic_write(path) as file:
            assert os.fstat(file.fileno()).st_mode & 0o777 == 0o600
        with checkpoints.kept_in(tmp_path, "key", np.random.default_rng(0)):
            modes = [each.stat().st_mode & 0o777 for each in sorted(tmp_path.rglob("*"))]
    finally:
        os.umask(before)
    assert modes == [0o644, 0o700, 0o600]
