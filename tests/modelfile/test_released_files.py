"""Files of every released format open whole, and no edit to one gives a wrong kind of failure."""

import random
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import rung
from rung import modelfile
from rung.analysis.coefficients import regression_of
from rung.analysis.structure import term_table, tree_table
from rung.report import methods
from tests.modelfile.edits import HEADER, edits_of, members_of, rewritten
from tests.support import expecting

FIXTURES = Path(__file__).parents[1] / "fixtures"
FILES = sorted(FIXTURES.glob("format-*/*.rung"))
PRESENT = [path for path in FILES if path.parent.name == f"format-{max(modelfile.FORMATS)}"]
# An older format is edited only in the records that it does not share with the present one.
OLDER = ["format-1/linear", "format-1/gp", "format-1/command", "format-2/command"]
EDITED = PRESENT + [FIXTURES / f"{name}.rung" for name in OLDER]
N_EDITS = 32
pytestmark = expecting("command.rows.csv", "Not converged")


def rows_for(path):
    source = next(path.parent.glob(f"{path.stem}.rows.*"), path.with_name("rows.json"))
    if source.suffix == ".csv":
        return rung.read_table(source, model=rung.load(path))
    return pd.read_json(source)


def test_every_format_has_its_fixtures():
    assert {path.parent.name for path in FILES} == {f"format-{v}" for v in modelfile.FORMATS}


@pytest.mark.slow
@pytest.mark.libraries
@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_every_released_file_predicts_as_it_did_even_when_saved_again(path, tmp_path):
    expected = pd.read_csv(path.with_suffix(".csv"))
    rows = rows_for(path)
    model = rung.load(path)
    pd.testing.assert_frame_equal(model.predict_table(rows), expected, atol=1e-5)
    if path not in PRESENT:
        model.save(tmp_path / "again.rung", keep_rows=True)
        again = rung.load(tmp_path / "again.rung")
        pd.testing.assert_frame_equal(again.predict_table(rows), expected, atol=1e-5)


def content_of(path):
    """With each array in the place of its name."""
    members = members_of(path)

    def filled(entry):
        if isinstance(entry, list):
            # The oldest fixtures do not name this option, and so have its default.
            return [filled(item) for item in entry if item != ["checkpoint", None]]
        if not isinstance(entry, dict):
            return entry
        if list(entry) == ["array"]:
            array = members[entry["array"]]
            fields = [array[name] for name in array.dtype.names] if array.dtype.names else [array]
            return array.dtype, array.shape, [field.tobytes() for field in fields]
        return {key: filled(item) for key, item in entry.items()}

    return filled(members[HEADER]["content"])


@pytest.mark.slow
@pytest.mark.parametrize("path", PRESENT, ids=lambda path: path.stem)
def test_saving_a_released_file_again_changes_nothing_in_it(path, tmp_path):
    rung.load(path).save(tmp_path / "again.rung", keep_rows=True)
    assert content_of(tmp_path / "again.rung") == content_of(path)


def refused_or_sound(path, rows):
    """Whether the file was refused. If it was not, it must work in every way."""
    try:
        model = rung.load(path)
    except rung.RungError as error:
        assert "is damaged: " in str(error)
        return True
    fitted = modelfile.read(path)
    term_table(fitted, 5), tree_table(fitted), repr(model)
    try:
        table = model.predict_table(rows)
    except rung.RungError as error:  # The file is sound, but is for other columns or prices.
        assert any(word in str(error) for word in ("olumn", "features", "costs", "n_jobs"))
        return False
    assert np.isfinite(table.select_dtypes("number")).all(axis=None)
    for p in (model.predict_proba(rows), fitted.draws(fitted.encode(rows))):
        assert p.min() >= 0 and np.allclose(p.sum(axis=-1), 1, atol=1e-3)
    if fitted.reference is not None:
        assert np.isfinite(fitted.proba(fitted.reference.background[:4])).all()
        assert rung.drift(model, rows)["psi"].ge(0).all()
        assert not fitted.reference.conformal or model.predict_set(rows).any(axis=1).all()
    return False


@pytest.mark.slow
@pytest.mark.parametrize("path", EDITED, ids=lambda path: path.stem)
def test_an_edited_file_is_refused_or_gives_probabilities(path, tmp_path):
    rows = rows_for(path)
    warnings.simplefilter("ignore", rung.RungWarning)
    edits = list(edits_of(path))
    to_arrays = [edit for edit in edits if "/array " in edit[0] and "/array =" not in edit[0]]
    rng = random.Random(path.name)
    n_refused = 0
    for description, change in rng.sample(edits, N_EDITS // 2) + rng.sample(
        to_arrays, N_EDITS // 2
    ):
        print(description)  # The last one printed is the one that failed.
        n_refused += refused_or_sound(rewritten(path, change, tmp_path / "edited.rung"), rows)
    assert n_refused > N_EDITS / 2


@pytest.mark.parametrize(
    ("name", "edit", "reason"),
    [
        ("linear", "posterior/mean/array first set to nan", "cannot be nan"),
        ("linear", "posterior/root/array cut on axis 0", "should have shape"),
        ("linear", "posterior/link = x", "link"),
        ("gp", "posterior/cuts/array reversed on axis 0", "out of order"),
        ("mars", "posterior/stored/factors/array input all set to 7", "input"),
        ("stack", "posterior/members/tuple longer", "do not match"),
    ],
)
def test_a_refusal_says_what_is_wrong(name, edit, reason, tmp_path):
    path = FIXTURES / "format-1" / f"{name}.rung"
    with pytest.raises(rung.RungError, match=f"is damaged: .*{reason}.*Copy it again"):
        rung.load(rewritten(path, dict(edits_of(path))[edit], tmp_path / "edited.rung"))


def test_a_negative_leaf_is_refused_in_a_forest_that_was_never_refined(tmp_path):
    path = FIXTURES / "format-8" / "stack-committees.rung"
    leaves = "posterior/members/tuple/2/trees/tuple/0/value/array"
    edit = dict(edits_of(path))[f"{leaves} first set to -1"]
    with pytest.raises(rung.RungError, match="is damaged: .*a leaf's share cannot be -1"):
        rung.load(rewritten(path, edit, tmp_path / "edited.rung"))


@pytest.mark.parametrize(("version", "prior"), [(7, "normal priors"), (8, "Dirichlet")])
def test_the_methods_name_the_prior_that_the_saved_regression_had(version, prior, tmp_path):
    rung.load(FIXTURES / f"format-{version}" / "regression.rung").save(tmp_path / "again.rung")
    sentences = methods.priors(regression_of(modelfile.read(tmp_path / "again.rung")))
    assert prior in next(each for each in sentences if each.startswith("Cut points"))
