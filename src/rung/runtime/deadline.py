"""The time left of a budget, for all the work done inside `within`, on any of our threads.

Work that is of use when cut short asks whether the deadline has `passed`. Other work calls `check`
now and then, which gives it up only if it is `optional`. So `OutOfTime` never reaches a user.
Without a budget, neither depends on the clock.
"""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

_ends: ContextVar[float] = ContextVar("ends", default=math.inf)
_cut: ContextVar[threading.Event | None] = ContextVar("cut", default=None)
_optional: ContextVar[bool] = ContextVar("optional", default=False)


class OutOfTime(Exception):
    """The deadline passed."""


class _Clock:
    """It stands still while Numba compiles, which one thread does at a time. Stops may nest."""

    def __init__(self) -> None:
        self.depth = 0
        # The seconds lost so far, and the time shown. One pair, so that threads read both at once.
        self.state = (0.0, math.inf)

    def now(self) -> float:
        lost, stopped_at = self.state
        return min(time.monotonic() - lost, stopped_at)

    def stop(self) -> None:
        self.depth += 1
        self.state = (self.state[0], self.now())

    def resume(self) -> None:
        self.depth -= 1
        if not self.depth:
            self.state = (time.monotonic() - self.state[1], math.inf)


CLOCK = _Clock()


@contextmanager
def within(seconds: float | None) -> Iterator[None]:
    """An earlier deadline still holds."""
    token = _ends.set(min(_ends.get(), math.inf if seconds is None else CLOCK.now() + seconds))
    try:
        yield
    finally:
        _ends.reset(token)


@contextmanager
def share(fraction: float) -> Iterator[None]:
    """Allows this much of the time that is left."""
    with within(fraction * left()):
        yield


def is_set() -> bool:
    return _ends.get() < math.inf


def left() -> float:
    return max(_ends.get() - CLOCK.now(), 0.0)


@contextmanager
def watched() -> Iterator[threading.Event]:
    """Yields an event that is set if any work inside is cut short."""
    token = _cut.set(event := threading.Event())
    try:
        yield event
    finally:
        _cut.reset(token)


def note_cut() -> None:
    if event := _cut.get():
        event.set()


def passed() -> bool:
    """A caller that is told so must stop."""
    if left() > 0:
        return False
    note_cut()
    return True


@contextmanager
def optional() -> Iterator[None]:
    """Work that the caller can do without. If time runs out, the block ends there."""
    token = _optional.set(True)
    try:
        with suppress(OutOfTime):
            yield
    finally:
        _optional.reset(token)


def check() -> None:
    if _optional.get() and passed():
        raise OutOfTime
