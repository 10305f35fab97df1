"""Progress bars and notices on standard error, shown only when a caller asks for them."""

import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import partial

Update = Callable[[float], None]
_SECONDS_BETWEEN_LINES = 10.0

_shown: ContextVar[bool | None] = ContextVar("shown", default=None)
# While a task is on display, this is where the tasks inside it report.
_outer: ContextVar[Update | None] = ContextVar("outer", default=None)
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
    if not _may_display():
        outer = _outer.get()
        with _if_on_display(_ignore):
            yield outer or _ignore
        return
    with _reporting_to(_ignore), (_bar if _on_terminal() else _lines)(title) as update:
        yield update


@contextmanager
def parts(title: str, n_parts: int) -> Iterator[Callable[[int], AbstractContextManager[None]]]:
    """A task of equal parts, which may run side by side. Yields the context for a part's work.

    A part is as far along as the task inside it. Without a `title`, nothing is shown.
    """
    shares = [0.0] * n_parts
    with task(title) if title and _may_display() else nullcontext(_ignore) as update:

        def report(index: int, share: float) -> None:
            shares[index] = min(share, 1)
            update(sum(shares) / n_parts)

        @contextmanager
        def part(index: int) -> Iterator[None]:
            with _if_on_display(partial(report, index)):
                yield
            report(index, 1)

        yield part


def _may_display() -> bool:
    return bool(_shown.get()) and _outer.get() is None


def _if_on_display(update: Update) -> AbstractContextManager[None]:
    """The tasks inside report to `update`. With no task on display, they may show themselves."""
    return _reporting_to(update) if _outer.get() else nullcontext()


@contextmanager
def _reporting_to(update: Update) -> Iterator[None]:
    token = _outer.set(update)
    try:
        yield
    finally:
        _outer.reset(token)


def _ignore(share: float) -> None:
    pass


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
    start = time.monotonic()
    finished = threading.Event()
    done = 0.0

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
