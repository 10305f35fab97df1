import queue
import sys
import threading
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from rung.runtime import parallel, progress


@pytest.fixture
def displayed(monkeypatch):
    """The shares that each task on display has shown, by its title."""
    shares = {}

    @contextmanager
    def record(title):
        yield shares.setdefault(title, []).append

    monkeypatch.setattr(progress, "_lines", record)
    monkeypatch.setattr(progress, "_bar", record)
    with progress.shown(True):
        yield shares


def half_done(item):
    with progress.task("Sampling") as update:
        update(0.5)
        with progress.task("Deeper") as deeper:
            deeper(0.99)


def test_a_log_gets_lines_while_one_step_lasts(monkeypatch):
    written, threads = queue.SimpleQueue(), set(threading.enumerate())
    log = SimpleNamespace(write=written.put, flush=lambda: None, isatty=lambda: False)
    monkeypatch.setattr(sys, "stderr", log)
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", 0.01)
    with progress.shown(True), progress.task("Fitting") as update:
        assert written.get(timeout=60).startswith("Fitting: 0% after ")
        update(0.5)
        assert any(written.get(timeout=60).startswith("Fitting: 50%") for _ in range(1000))
    assert set(threading.enumerate()) <= threads


def test_a_task_of_parts_moves_with_the_tasks_inside_them(displayed):
    parallel.each(half_done, range(2), 1, "Fitting")
    assert displayed == {"Fitting": [0.25, 0.5, 0.75, 1]}


def test_parts_inside_a_part_do_not_count_for_it(displayed):
    parallel.each(lambda _: parallel.each(half_done, range(3), 1, "Gates"), range(2), 1, "Fitting")
    assert displayed == {"Fitting": [0.5, 1]}


def test_a_part_counts_while_an_earlier_one_goes_on(displayed):
    last_begun = threading.Event()

    def work(item):
        if item == 0:
            assert last_begun.wait(60)
        seen = list(displayed["Fitting"])
        if item == 2:
            last_begun.set()
        return seen

    assert parallel.each(work, range(3), 2, "Fitting")[2] == [1 / 3]


def test_work_without_a_title_leaves_the_display_to_its_own_tasks(displayed):
    parallel.each(half_done, range(1), 1)
    assert displayed == {"Sampling": [0.5]}
