"""The Numba decorators.

On the versions of Numba in `TESTED_VERSIONS` they use its internals, through `linking.py`. On any
other they use only its public interface, on which MARS takes twice as long to compile, and about a
fifth longer to sample a small table.
"""

import hashlib
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event
from numba.extending import register_jitable

from rung.runtime import deadline, progress

Function = TypeVar("Function", bound=Callable[..., Any])

TESTED_VERSIONS = ("0.68.",)
USES_INTERNALS = numba.__version__.startswith(TESTED_VERSIONS)
if USES_INTERNALS:
    from rung.runtime import linking

_OPTIONS: dict[str, Any] = {
    "fastmath": {"reassoc", "contract", "nsz"},  # All of it would make tests for NaN false.
    "error_model": "numpy",
    # No kernel allocates, so reference counting can be off, as `register_jitable` documents. On
    # small tables it would cost more than the arithmetic.
    "_nrt": False,
}
_PACKAGE = Path(__file__).parents[1]


def compiled(function: Function) -> Function:
    """A kernel that Python calls. It releases the GIL and is cached on disk where possible."""
    # Numba's cache watches only this function's own file, and would miss a change to a callee.
    function.__qualname__ += _cache_suffix(function.__module__)
    if USES_INTERNALS:
        return cast(Function, linking.kernel(function, _OPTIONS))
    with suppress(RuntimeError):  # No folder is writable.
        return cast(Function, numba.njit(nogil=True, cache=True, **_OPTIONS)(function))
    return cast(Function, numba.njit(nogil=True, **_OPTIONS)(function))


def inner(function: Function) -> Function:
    """A function that kernels call. Called from Python, it runs as plain Python.

    Several files may pass it the same function.
    """
    _make_callable_from_kernels(function, inline=False)
    return function


def inlined(function: Function) -> Function:
    """As `inner`, but always merged into its caller, so that the caller's loop can vectorise."""
    _make_callable_from_kernels(function, inline=True)
    return function


@cache
def _make_callable_from_kernels(function: Callable[..., Any], inline: bool) -> None:
    options = _OPTIONS | {"forceinline": inline}
    if USES_INTERNALS:
        linking.make_callable_from_kernels(function, options)
    else:
        register_jitable(**options)(function)


@cache
def _cache_suffix(module: str) -> str:
    """A hash of a kernel's file, and of those from which it takes functions or constants."""
    files = {Path(__file__), Path(__file__).with_name("linking.py")}
    unread = [module]
    while unread:
        file = _PACKAGE.parent / f"{unread.pop().replace('.', '/')}.py"
        if file.exists() and file not in files:
            files.add(file)
            text = file.read_text("utf-8")
            if __name__ in text:  # Only files of kernels pass on what they import.
                for source, names in re.findall(r"^from (rung\S*) import (.*)", text, re.M):
                    unread += [source, *(f"{source}.{name}" for name in re.findall(r"\w+", names))]
    digest = hashlib.sha256(b"".join(file.read_bytes() for file in sorted(files))).hexdigest()
    return f"_{'linked' if USES_INTERNALS else 'public'}_{digest[:12]}"


class _CompilingNotice(event.Listener):
    """Says why the first fit is slow, and keeps that time out of any budget."""

    def on_start(self, happening: Any) -> None:
        deadline.CLOCK.stop()
        if happening.data["dispatcher"].py_func.__module__.startswith("rung."):
            progress.notice("Compiling for this machine. It happens once, and may take a minute.")

    def on_end(self, happening: Any) -> None:
        deadline.CLOCK.resume()


event.register("numba:compile", _CompilingNotice())
