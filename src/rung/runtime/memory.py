"""How much more memory this process can take."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

# So many bytes are taken to be free without asking the system.
_ALWAYS_FREE = 5e7
_CONTAINER = Path("/sys/fs/cgroup")
# A container's limit and its statistics, with the entry for memory that cannot be reclaimed.
_CGROUPS = (
    ("memory.max", "memory.stat", "anon"),
    ("memory/memory.limit_in_bytes", "memory/memory.stat", "total_rss"),
)


def available() -> float:
    """Bytes: the least that the machine, its container and `ulimit -v` leave. inf if unknown."""
    return max(min(_limits(), default=math.inf), 0)


def lacks(needed: float) -> bool:
    return needed > _ALWAYS_FREE and needed > available()


def shortage(what: str, needed: float) -> str:
    return f"{what} would need about {size(needed)} of memory, and {size(available())} is free."


def size(n_bytes: float) -> str:
    return f"{n_bytes / 1e9:,.1f} GB" if n_bytes >= 1e9 else f"{n_bytes / 1e6:.0f} MB"


def _limits() -> Iterator[float]:
    with suppress(AttributeError, ValueError, OSError):
        yield os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(OSError, ValueError):
        yield 1024 * _entry(Path("/proc/meminfo"), "MemAvailable:")
    with suppress(OSError, ValueError):
        limit = _entry(Path("/proc/self/limits"), "Max address space")
        yield limit - 1024 * _entry(Path("/proc/self/status"), "VmSize:")
    for limit_file, statistics, used in _CGROUPS:
        with suppress(OSError, ValueError):
            yield int((_CONTAINER / limit_file).read_text()) - _entry(_CONTAINER / statistics, used)


def _entry(file: Path, name: str) -> int:
    found = re.search(rf"^{name}\s+(\d+)", file.read_text(), re.MULTILINE)
    if found is None:
        raise ValueError(f"no number for {name}")
    return int(found[1])
