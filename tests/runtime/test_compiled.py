"""The disk cache, tried on a copy of the package with two small kernels added."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import rung
from rung.runtime.compiled import USES_INTERNALS

CALLEE = "from rung.runtime.compiled import inner\n@inner\ndef value():\n    return {}\n"
CALLER = """from rung.runtime.compiled import compiled
from rung.callee import value
@compiled
def kernel():
    return value()
"""
MAIN = """from rung.runtime import progress
from rung.caller import kernel
with progress.shown(True):
    print(kernel())
"""
UNTESTED = "import numba; numba.__version__ = '0.999.0'\n"
both_ways = pytest.mark.parametrize("first", ["", UNTESTED], ids=["installed", "untested"])
needs_internals = pytest.mark.skipif(not USES_INTERNALS, reason="It is about linking.py.")


@pytest.fixture
def package(tmp_path):
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(rung.__file__).parent, tmp_path / "rung", ignore=ignored)
    (tmp_path / "rung/callee.py").write_text(CALLEE.format(1))
    (tmp_path / "rung/caller.py").write_text(CALLER)
    return tmp_path / "rung"


def run(package, first="", **variables):
    env = {k: v for k, v in os.environ.items() if k != "NUMBA_CACHE_DIR"} | variables
    command = [sys.executable, "-B", "-c", first + MAIN]
    done = subprocess.run(command, cwd=package.parent, env=env, capture_output=True, text=True)
    return done.stdout.strip(), "Compiling" in done.stderr


@pytest.mark.slow
@pytest.mark.libraries
@both_ways
def test_the_cache_is_used_until_a_callee_changes(package, first):
    assert run(package, first) == ("1", True)
    assert run(package, first) == ("1", False)
    (package / "callee.py").write_text(CALLEE.format(2))
    assert run(package, first) == ("2", True)


def test_an_untested_numba_never_reaches_the_internals(package):
    (package / "runtime/linking.py").write_text("raise ImportError")
    assert run(package, UNTESTED) == ("1", True)


@pytest.mark.slow
@needs_internals
def test_a_damaged_cache_is_rebuilt(package):
    run(package)
    (index,) = package.glob("__pycache__/*.nbi")
    index.write_bytes(index.read_bytes()[:40])
    assert run(package) == ("1", True)
    assert run(package) == ("1", False)


@both_ways
def test_no_writable_cache_folder(package, first):
    blocker = package / "__pycache__"
    blocker.write_text("")
    assert run(package, first, HOME=str(blocker), XDG_CACHE_HOME=str(blocker))[0] == "1"


@needs_internals
def test_a_kernel_leaves_no_symbol_that_other_compiled_code_could_bind_to(package):
    """LLVM changes the arguments of a kernel's own functions, so an outside call would crash."""
    code = """import numba, numpy as np
from rung.runtime.compiled import compiled
from rung.models.mars.algebra import combine
def twice(columns, coef, k, out):
    combine(columns, coef, k, 0, out)
    combine(columns, coef, k - 1, 0, out[1:])
for kernel in (compiled(twice), numba.njit(twice)):
    out = np.zeros(8, np.float32)
    kernel(np.ones((5, 8), np.float32), np.ones(5), 5, out)
    assert list(out[:2]) == [5, 4]
"""
    (package.parent / "both.py").write_text(code)
    subprocess.run([sys.executable, "-B", "both.py"], cwd=package.parent, check=True)


@pytest.mark.slow
@needs_internals
@pytest.mark.parametrize("folder", ["", "cache"])
def test_a_cache_that_cannot_be_written_is_still_read(package, folder):
    """Root can write anywhere, so the second process is refused where Numba tries a folder."""
    place = {"NUMBA_CACHE_DIR": str(package.parent / folder)} if folder else {}
    refusing = "import tempfile\ndef no(**_): raise PermissionError\ntempfile.TemporaryFile = no\n"
    assert run(package, **place) == ("1", True)
    assert run(package, refusing, **place) == ("1", False)
