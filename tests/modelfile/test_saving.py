import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rung
from rung.fitted import as_fitted
from rung.modelfile import archive
from rung.models.mars.posterior import MarsPosterior
from tests.modelfile.edits import rewritten
from tests.support import ORDER, SHORT_RUNS, graded_table, make

X, Y = graded_table(40)
pytestmark = SHORT_RUNS


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "m.rung"
    make("ordinal-mars", ORDER, n_draws=8).fit(X, Y).save(path)
    return path


def test_foreign_and_newer_files(saved, tmp_path):
    (tmp_path / "text").write_text("a,b\n")
    np.savez(tmp_path / "other.npz", a=[1])
    for name in ("text", "other.npz"):
        with pytest.raises(rung.RungError, match="not a Rung model"):
            rung.load(tmp_path / name)
    with pytest.raises(rung.RungError, match="Cannot open"):
        rung.load(tmp_path / "absent")
    with pytest.raises(rung.RungError, match="newer Rung"):
        rung.load(rewritten(saved, lambda m: m["header.json"].update(version=99), tmp_path / "m"))


def test_a_pickle_inside_is_refused(saved, tmp_path):
    payload = {"0.npy": np.array([print], dtype=object)}
    with pytest.raises(rung.RungError, match="damaged"):
        rung.load(rewritten(saved, lambda members: members.update(payload), tmp_path / "m"))


def test_a_file_that_unpacks_too_large_is_refused(saved, monkeypatch):
    monkeypatch.setattr(archive, "MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(rung.RungError, match="limit"):
        rung.load(saved)


@given(st.floats(0, 1, exclude_max=True), st.integers(0, 7))
def test_a_flipped_bit_is_caught_or_harmless(saved, place, bit):
    content = bytearray(saved.read_bytes())
    content[int(place * len(content))] ^= 1 << bit
    saved.with_suffix(".flipped").write_bytes(content)
    try:
        model = rung.load(saved.with_suffix(".flipped"))
    except rung.RungError:
        return
    np.testing.assert_array_equal(model.predict_proba(X), rung.load(saved).predict_proba(X))


def test_a_failed_save_leaves_the_old_file(saved, tmp_path, monkeypatch):
    model, path = rung.load(saved), tmp_path / "m.rung"
    path.write_text("old")

    def disk_full(*args, **kwargs):
        raise OSError("No space left on device")

    monkeypatch.setattr(archive.npy, "write_array", disk_full)
    with pytest.raises(OSError, match="space"):
        model.save(path)
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]


def test_a_fault_of_ours_is_not_blamed_on_the_file(saved, monkeypatch):
    monkeypatch.setattr(MarsPosterior, "check", lambda self, *sizes: self.renamed_field)
    with pytest.raises(RuntimeError, match="may well be sound.*fault in Rung"):
        rung.load(saved)


def test_a_model_that_could_not_be_opened_is_not_written(tmp_path):
    model = make("linear", ORDER).fit(X, Y)
    as_fitted(model).posterior.mean[-1] = np.nan
    with pytest.raises(RuntimeError, match="fault in Rung"):
        model.save(tmp_path / "m")
    assert not any(tmp_path.iterdir())


def test_options_survive(tmp_path):
    costs = pd.DataFrame([[0, 1, 9], [1, 0, 1], [2, 1, 0]], [1, 2, 3], [1, 2, 3])
    model = rung.OrdinalHME(order=np.array([1, 2, 3]), tree=(1, (2, 3)), costs=costs)
    model.fit(X, rung.to_ranks(Y, ORDER)).save(tmp_path / "m")
    loaded = rung.load(tmp_path / "m")
    assert loaded.tree == loaded.tree_ == (1, (2, 3)) and loaded.costs[1][3] == 9
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))
