"""Progress bars and notices on standard error, shown only when a caller asks for them."""

import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Update = Callable[[float], None]
_SECONDS_BETWEEN_LINES = 10.0

_shown: ContextVar[bool | None] = ContextVar("shown", default=None)
_in_task: ContextVar[bool] = ContextVar("in_task", default=False)
_said: set[str] = set()


@contextmanager
def shown(wanted: bool | str) -> Iterator[None]:
    """Turns the display on or off. "auto" follows an outer choice, or else the terminal."""
    if wanted == "auto":
        outer = _shown.get()
        wanted = (_on_terminal() or "ipykernel" in sys.modules) if outer is None else outer
    token = _shown.set(bool(wanted))
    try:
        yield
    finally:
        _shown.reset(token)


def notice(message: str) -> None:
    """Logs `message`, and shows it once in a process."""
    logging.getLogger("rung").info(message)
    if _shown.get() and message not in _said:
        _said.add(message)
        print(message, file=sys.stderr, flush=True)


@contextmanager
def task(title: str) -> Iterator[Update]:
    """Yields a function that takes the share done. A task inside another is not shown."""
    if not _shown.get() or _in_task.get():
        yield lambda share: None
        return
    token = _in_task.set(True)
    try:
        with (_bar if _on_terminal() else _lines)(title) as update:
            yield update
    finally:
        _in_task.reset(token)


def _on_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()


@contextmanager
def _bar(title: str) -> Iterator[Update]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

    columns = (title, BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    console = Console(stderr=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        line = bar.add_task(title, total=1)
        yield lambda share: bar.update(line, completed=share)


@contextmanager
def _lines(title: str) -> Iterator[Update]:
    """A thread writes them, so that they go on through a long step."""
    start, finished, done = time.monotonic(), threading.Event(), 0.0

    def update(share: float) -> None:
        nonlocal done
        done = min(share, 1)

    def write() -> None:
        while not finished.wait(_SECONDS_BETWEEN_LINES):
            seconds = time.monotonic() - start
            print(f"{title}: {done:.0%} after {seconds:.0f} s", file=sys.stderr, flush=True)

    writer = threading.Thread(target=write, daemon=True)
    writer.start()
    try:
        yield update
    finally:
        finished.set()
        writer.join()
