import gc
import warnings
from types import SimpleNamespace

import pytest
from hypothesis import settings

from rung.cli import main
from tests.support import graded_table

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture
def without_sets(monkeypatch):
    """For tests of many fits: each skips the left-out scores that only prediction sets need."""
    monkeypatch.setattr("rung.fitting.fit._held_out", lambda *_: None)


@pytest.fixture
def rung_command(tmp_path, monkeypatch, capsys):
    """Runs `rung` in a folder that holds grades.csv."""
    monkeypatch.chdir(tmp_path)
    x, y = graded_table()
    x.assign(grade=y).to_csv("grades.csv", index=False)

    def run(line, *more):
        with pytest.raises(SystemExit) as exit:
            main([*line.split(), *more])
        out, err = capsys.readouterr()
        return SimpleNamespace(status=exit.value.code, out=out, err=err)

    return run


def pytest_collection_finish():
    """Otherwise each full collection of garbage searches all the libraries and all the tests."""
    gc.freeze()
    gc.set_threshold(10_000)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes():
    """ArviZ 0.x writes a file at its first import of a day, and workers that race to it crash."""
    with warnings.catch_warnings(action="ignore"):
        import arviz  # noqa: F401
