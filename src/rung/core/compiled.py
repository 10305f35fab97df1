"""The Numba decorators, with their cache made safe."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache

from rung.core import progress
from rung.core.linking import KernelCompiler, make_callable_from_kernels

Function = TypeVar("Function", bound=Callable[..., Any])

# Full fastmath would make tests for NaN false. No kernel allocates, so reference counting, which
# would cost more than the arithmetic on small tables, is off.
_OPTIONS: dict[str, Any] = {
    "fastmath": {"reassoc", "contract", "nsz"},
    "error_model": "numpy",
    "_nrt": False,
}


_ENTRY: dict[str, Any] = {"nogil": True, "no_cfunc_wrapper": True, "pipeline_class": KernelCompiler}


def compiled(function: Function) -> Function:
    """A kernel that Python calls. It releases the GIL and is cached on disk where possible."""
    # Numba's cache watches only this function's own file, and would miss a change to a callee.
    function.__qualname__ += f"_{_source_hash(Path(__file__).parents[1])}"
    kernel = numba.njit(**_ENTRY, **_OPTIONS)(function)
    if hasattr(kernel, "_cache"):
        with suppress(RuntimeError):  # No folder is writable.
            kernel._cache = _ForgivingCache(function)
    return cast(Function, kernel)


def inner(function: Function) -> Function:
    """A function that kernels call. Called from Python, it runs as plain Python."""
    make_callable_from_kernels(function, _OPTIONS)
    return function


def inlined(function: Function) -> Function:
    """As `inner`, but always merged into its caller, so that the caller's loop can vectorise."""
    make_callable_from_kernels(function, _OPTIONS | {"forceinline": True})
    return function


@cache
def _source_hash(package: Path) -> str:
    sources = (file.read_bytes() for file in sorted(package.rglob("*.py")))
    kernels = [source for source in sources if b"rung.core.compiled" in source]
    own = [Path(__file__).with_name(name).read_bytes() for name in ("compiled.py", "linking.py")]
    return hashlib.sha256(b"".join(kernels + own)).hexdigest()[:12]


class _ForgivingCache(FunctionCache):
    """Compiles again when the cache is damaged, and goes on when it cannot be written."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            found = super().load_overload(signature, context)
        except Exception:
            found = None
            with suppress(OSError):
                self.flush()
        if found is None:
            progress.notice(
                "Compiling for this machine. It happens once, and takes under a minute."
            )
        return found

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(OSError):
            super().save_overload(signature, result)
