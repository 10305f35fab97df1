"""A killed fit resumes, with the draws of an unbroken one."""

import errno
import subprocess
import sys
import time
from itertools import count

import numpy as np
import pytest
from sklearn.base import clone

import rung
from rung.models.mars import schedule
from rung.models.mars.chain import MarsChain
from rung.runtime import checkpoints
from tests.support import ORDER, SHORT_RUNS, graded_table, make

X, Y = graded_table()
pytestmark = SHORT_RUNS


class Killed(BaseException):
    pass


@pytest.fixture
def dying(monkeypatch):
    """Checkpoints are written at every chance, and the fit dies after every `n`-th."""
    monkeypatch.setattr(checkpoints, "SECONDS_BETWEEN", 0)
    monkeypatch.setattr(checkpoints, "_WRITING_SHARE", np.inf)
    write, written = checkpoints.Checkpoint.write, count(1)

    def every(n):
        def write_and_die(checkpoint, content):
            write(checkpoint, content)
            if checkpoint.path and next(written) % n == 0:
                raise Killed

        monkeypatch.setattr(checkpoints.Checkpoint, "write", write_and_die)

    return every


def fit_until_done(model):
    """The fitted model, and how often it died. Without resuming, it would never get there."""
    for deaths in range(100):
        try:
            return clone(model).fit(X, Y), deaths
        except Killed:
            pass
    raise AssertionError("no progress")


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        make("mars"),
        make("mars", shared_terms=True, coef_prior="laplace"),
        make("mars", sampler="holmes"),
        make("hme-mcmc", ORDER),
        make("hme-mars", ORDER),
        make("stack", ORDER, n_jobs=1),
    ],
    ids=["mars", "shared", "holmes", "hme-mcmc", "hme-mars", "stack"],
)
def test_resumed_draws_are_those_of_an_unbroken_run(model, dying, tmp_path):
    unbroken = clone(model).fit(X, Y)
    dying(23)
    resumed, deaths = fit_until_done(clone(model).set_params(checkpoint=tmp_path))
    assert deaths >= 3 and not any(tmp_path.iterdir())
    np.testing.assert_array_equal(resumed.sample_proba(X), unbroken.sample_proba(X))
    assert resumed.diagnostics_ == unbroken.diagnostics_


@pytest.mark.slow
def test_an_automatic_run_resumes_through_its_pilot_and_every_extension(
    dying, tmp_path, monkeypatch, without_sets
):
    monkeypatch.setattr(schedule, "_FEWEST_STRIDED_ROWS", 10)
    sizes, move = [], MarsChain.on_more_rows
    monkeypatch.setattr(
        MarsChain,
        "on_more_rows",
        lambda c, m: sizes.append(len(c.problem.rows.weight)) or move(c, m),
    )
    model = rung.OrdinalMARS(order=ORDER, n_chains=2, effort=0.03, random_state=0)
    unbroken = clone(model).fit(X, Y)
    assert sizes == [32, 32] and unbroken.score(X, Y) > 0.75
    dying(19)
    resumed, deaths = fit_until_done(model.set_params(checkpoint=tmp_path))
    assert deaths > 10
    np.testing.assert_array_equal(resumed.sample_proba(X), unbroken.sample_proba(X))
    resumed.save(tmp_path / "m.rung")
    assert rung.load(tmp_path / "m.rung").checkpoint is None


def test_a_fit_without_a_seed_resumes(dying, tmp_path):
    dying(23)
    assert fit_until_done(make("mars", random_state=None, checkpoint=tmp_path))[1] >= 3


def test_foreign_damaged_and_impossible_checkpoints(dying, tmp_path):
    model = make("mars", checkpoint=tmp_path)
    dying(5)
    with pytest.raises(Killed):
        model.fit(X, Y)
    dying(10**9)
    other = clone(model).fit(X[1:], Y[1:]).sample_proba(X)
    np.testing.assert_array_equal(other, make("mars").fit(X[1:], Y[1:]).sample_proba(X))
    file = max(tmp_path.glob("*/*.npz"), key=lambda path: path.stat().st_size)
    file.write_bytes(file.read_bytes()[:-50])
    with pytest.raises(rung.RungError, match="damaged"):
        model.fit(X, Y)
    with pytest.raises(rung.RungError, match="path of a folder"):
        model.set_params(checkpoint=True).fit(X, Y)


@pytest.mark.parametrize("from_the_start", [True, False])
def test_a_checkpoint_that_cannot_be_written_does_not_end_the_fit(
    from_the_start, tmp_path, monkeypatch
):
    savez, calls = np.savez, count()

    def full(*arguments, **arrays):
        if next(calls):
            raise OSError(errno.ENOSPC, "No space left on device")
        savez(*arguments, **arrays)

    monkeypatch.setattr(np, "savez", full)
    if from_the_start:
        (tmp_path / "kept").touch()
    with pytest.warns(rung.RungWarning, match="checkpoint cannot be written in .*kept"):
        model = make("mars", checkpoint=tmp_path / "kept").fit(X, Y)
    np.testing.assert_array_equal(model.sample_proba(X), make("mars").fit(X, Y).sample_proba(X))


@pytest.mark.slow
def test_the_same_command_resumes_after_a_real_kill(tmp_path):
    X.assign(grade=Y).to_csv(tmp_path / "t.csv", index=False)
    eager = (
        "import rung.cli, rung.runtime.checkpoints as c; c.SECONDS_BETWEEN = 0.1; rung.cli.main()"
    )
    line = "fit t.csv --target grade --model mars --set n_draws=600 --set n_chains=2 --out"
    command = [sys.executable, "-c", eager, *line.split()]
    resumable = [*command, "b.rung", "--checkpoint", "saved"]
    subprocess.run([*command, "a.rung"], cwd=tmp_path, check=True, capture_output=True)
    with subprocess.Popen(resumable, cwd=tmp_path, stderr=subprocess.DEVNULL) as first:
        while len(list(tmp_path.glob("saved/*/*.npz"))) < 2 and first.poll() is None:
            time.sleep(0.01)
        first.kill()
    assert not (tmp_path / "b.rung").exists()
    second = subprocess.run(resumable, cwd=tmp_path, check=True, capture_output=True, text=True)
    assert "Resuming" in second.stderr
    a, b = (rung.load(tmp_path / f"{name}.rung").sample_proba(X[:9]) for name in "ab")
    np.testing.assert_array_equal(a, b)
