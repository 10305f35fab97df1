import queue
import sys
import threading
from types import SimpleNamespace

from rung.runtime import progress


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
