"""The memory of this process. Linux only."""

from pathlib import Path


def megabytes(field: str = "VmHWM") -> float:
    """The peak resident memory, or with "VmRSS" the present."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return int(next(line for line in lines if line.startswith(field)).split()[1]) * 1024 / 1e6


def restart_peak() -> float:
    """Forgets the peak so far, and returns the present memory."""
    Path("/proc/self/clear_refs").write_text("5")
    return megabytes("VmRSS")
