"""What a file's fingerprint can tell of a later table, and what it cannot."""

import numpy as np
import pandas as pd
import pytest

import rung
from rung.core.data import Data
from rung.tables.origin import Fingerprint, Overlap, RowHashes
from tests.support import ORDER, evidence, graded_table, make

N_TRIALS = 300


def marks(values):
    return RowHashes(np.sort(values).astype(np.uint32), np.ones(len(values)))


def recognitions(n_trained, n_old, n_new):
    rng = np.random.default_rng(0)
    for _ in range(N_TRIALS):
        hashes = rng.choice(2**32, n_trained + n_new, replace=False)
        overlap = Overlap(Fingerprint.of(marks(hashes[:n_trained])), None, 0, n_trained)
        overlap.parts = [marks(hashes[n_trained - n_old :])]
        yield overlap.recognition()


def test_a_table_is_known_again_from_parts_of_any_size():
    rng = np.random.default_rng(0)
    x = rng.integers(20, size=(500, 2)).astype(float)
    data = Data(x, np.arange(500) % 2, np.ones(500), np.zeros(2, int), 2)
    overlap = Overlap(Fingerprint.of(RowHashes.of(data)), None, 0, 500)
    for rows in np.split(np.arange(500), [3, 200, 210, 220, 450, 499]):
        overlap.add(data.take(rows))
    assert overlap.recognition() == (True, 0)


@pytest.mark.parametrize(
    ("n_old", "n_new", "least", "most"),
    [(0, 500, 0, 0.03), (0, 10, 0, 0.03), (300, 0, 0.99, 1), (500, 500, 0.98, 1), (1, 0, 0, 0.06)],
)
def test_a_large_overlap_is_told_and_a_single_row_is_not(n_old, n_new, least, most):
    assert least <= np.mean([each.holds for each in recognitions(1000, n_old, n_new)]) <= most


@pytest.mark.parametrize(("n_old", "n_new"), [(20, 0), (70, 0), (60, 240), (200, 800)])
def test_the_share_that_could_go_unnoticed_is_seldom_understated(n_old, n_new):
    share = n_old / (n_old + n_new)
    misled = [not r.holds and r.unnoticed < share for r in recognitions(1000, n_old, n_new)]
    assert np.mean(misled) <= 0.03


@pytest.mark.usefixtures("without_sets")
def test_the_report_of_a_saved_model_says_what_its_file_can_tell(tmp_path):
    (x, y), (new, fresh) = graded_table(400), graded_table(400, seed=1)
    make("linear", ORDER).fit(x, y).save(tmp_path / "m.rung")
    model = rung.load(tmp_path / "m.rung")
    assert len(modelled := rung.modelfile.read(tmp_path / "m.rung").origin.fingerprint.sums) == 50
    assert modelled.any()
    assert "this table holds training rows" in evidence(model, x[::-1], y[::-1]).source
    mixed = pd.concat([x, new[:100]]), pd.concat([y, fresh[:100]])
    assert "very likely holds training rows" in evidence(model, *mixed).source
    assert "400 new cases, as far as" in evidence(model, new, fresh).source
    few = evidence(model, x[:10], y[:10])
    assert few.unchecked and "new" not in few.source
