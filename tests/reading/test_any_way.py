"""A table written one way and scored from another gives the clean table's predictions."""

import io
import os
import random

import numpy as np
import pandas as pd
import pytest

import rung
from rung.io import reader
from tests.reading.ways import GRADES, Way, loans

N_TRIALS = int(os.environ.get("RUNG_TRIALS", 40))


def settled(rung_command, line, way, marks):
    """The result of a command. If it stops, the option that it names must settle it."""
    result = rung_command(line, *marks)
    if result.status:
        assert result.status == 2 and not result.out
        assert "--decimal" in result.err or "--dates" in result.err, (way, result.err)
        result = rung_command(line, *marks, *way.options)
    assert result.status == 0, (way, result.err)
    return result


@pytest.mark.slow
@pytest.mark.libraries
@pytest.mark.parametrize("seed", range(N_TRIALS))
def test_any_way_to_any_other(seed, rung_command, monkeypatch):
    chance, rng = random.Random(seed), np.random.default_rng(seed)
    first, second = Way.drawn(chance), Way.drawn(chance)
    training, new = loans(rng, 60), loans(rng, chance.choice([3, 130]), doubtful=True)
    # Only the last row, in a later chunk, may show how the file is written.
    new.loc[len(new) - 1, ["debt", "opened"]] = [2.5, pd.Timestamp("2020-03-25")]
    monkeypatch.setattr(reader, "CHUNK_CELLS", 1)
    fit = f"fit {first.write(training, 'training')} --target grade --drop id --out m.rung"
    fit += " --order low,mid,high --model linear --set prior_scale=0.1"
    settled(rung_command, fit, first, first.marks)
    remembered = first.gap == "-999" or first.kind == "sav"
    predict = f"predict m.rung {second.write(new, 'new')} --keep id"
    result = settled(rung_command, predict, second, [] if remembered else second.marks)

    clean = rung.OrdinalLinear(order=GRADES, prior_scale=0.1, random_state=0)
    clean.fit(training.drop(columns=["id", "grade"]), training["grade"])
    table = pd.read_csv(io.StringIO(result.out), dtype={"id": str})
    assert list(table["id"]) == list(new["id"])
    columns = [f"p_{grade}" for grade in GRADES]
    np.testing.assert_allclose(table[columns], clean.predict_table(new)[columns], atol=1e-6)
    assert f"On the {len(new)} rows with a true label" in result.err
