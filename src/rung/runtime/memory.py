"""How much more memory this process can take."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

# So many bytes are taken to be free without asking the system.
_ALWAYS_FREE = 5e7
_CONTAINER = Path("/sys/fs/cgroup")
# A container's limit and its statistics, with the entry for memory that cannot be reclaimed.
_CGROUPS = (
    ("memory.max", "memory.stat", "anon"),
    ("memory/memory.limit_in_bytes", "memory/memory.stat", "total_rss"),
)


def available() -> float:
    """Bytes: the least that the machine, its container and `ulimit -v` leave."""
    return max(min(_limits()), 0)


def lacks(needed: float) -> bool:
    return needed > _ALWAYS_FREE and needed > available()


def shortage(what: str, needed: float) -> str:
    return f"{what} would need about {size(needed)} of memory, and {size(available())} is free."


def size(n_bytes: float) -> str:
    return f"{n_bytes / 1e9:,.1f} GB" if n_bytes >= 1e9 else f"{n_bytes / 1e6:.0f} MB"


def _limits() -> Iterator[float]:
    yield psutil.virtual_memory().available
    process = psutil.Process()
    if hasattr(psutil, "RLIMIT_AS") and (limit := process.rlimit(psutil.RLIMIT_AS)[0]) >= 0:
        yield limit - process.memory_info().vms
    # psutil knows nothing of containers.
    for limit_file, statistics, used in _CGROUPS:
        with suppress(OSError, ValueError, KeyError):
            entries = dict(map(str.split, (_CONTAINER / statistics).read_text().splitlines()))
            yield int((_CONTAINER / limit_file).read_text()) - int(entries[used])
