"""Files from which a killed fit goes on.

A fit has a folder named after its data and options, and each sampling run within it has a file
named after its generator. Everything else in a fit is simply done again, with the same result.
"""

import hashlib
import json
import math
import os
import shutil
import time
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

import numpy as np

from rung.errors import RungError, warn
from rung.runtime import progress
from rung.runtime.files import atomic_write, tidy_if_terminated

Arrays = dict[str, np.ndarray]

SECONDS_BETWEEN = 10.0
# Writing takes at most about this share of the time.
_WRITING_SHARE = 0.05
_PREFIX = "rung-fit-"

_folder: ContextVar[Path | None] = ContextVar("folder", default=None)


class Checkpoint:
    """The file of one run. `due` is when to write it next, by `time.monotonic`."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self.due = math.inf if path is None else time.monotonic() + SECONDS_BETWEEN

    @classmethod
    def of_run(cls, rng: np.random.Generator) -> "Checkpoint":
        """The checkpoint of the run that starts with `rng`. Outside `kept_in`, it does nothing."""
        folder = _folder.get()
        name = hashlib.sha256(generator_state(rng).tobytes()).hexdigest()
        return cls(None if folder is None else folder / f"{name[:16]}.npz")

    def read(self) -> Arrays | None:
        if self.path is None or not self.path.exists():
            return None
        try:
            with self.path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
                return dict(arrays)
        except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
            raise RungError(
                f"The checkpoint {self.path} is damaged ({error}). Delete it to start again."
            ) from None

    def write(self, content: Callable[[], Arrays]) -> None:
        """A failure is only warned about, since the fit is worth more than its checkpoint."""
        if self.path is None:
            return
        start = time.monotonic()
        arrays = content()
        try:
            self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
            with atomic_write(self.path, private=True) as file:
                np.savez(file, **arrays)  # type: ignore[arg-type]
        except (OSError, RungError) as error:
            number = getattr(error, "errno", None)
            warn(
                f"A checkpoint cannot be written in {self.path.parents[1]}: "
                f"{os.strerror(number) if number else 'permission denied'}. The fit goes on, but "
                "if it is killed, its work since the last checkpoint is lost."
            )
        now = time.monotonic()
        self.due = now + max(SECONDS_BETWEEN, (now - start) / _WRITING_SHARE)


@contextmanager
def kept_in(parent: Path, key: str, rng: np.random.Generator) -> Iterator[np.random.Generator]:
    """Turns checkpoints on, and yields the generator to fit with.

    That is `rng`, which must be unused, or the generator of the killed fit that is resumed.
    """
    folder = parent / f"{_PREFIX}{key}"
    first = Checkpoint(seed_file := folder / "seed.npz")
    if (saved := first.read()) is not None:
        progress.notice(f"Resuming from the checkpoint in {parent}.")
        rng = np.random.default_rng(json.loads(str(saved["entropy"])))
    else:
        if any(parent.glob(f"{_PREFIX}*")):
            progress.notice(f"The checkpoints in {parent} are of other data or options: not used.")
        entropy = json.dumps(np.asarray(rng.bit_generator.seed_seq.entropy).tolist())  # type: ignore[attr-defined]
        first.write(lambda: {"entropy": np.array(entropy)})
    # Without the seed, no other checkpoint could be resumed.
    token = _folder.set(folder if seed_file.exists() else None)
    try:
        with tidy_if_terminated():
            yield rng
    finally:
        _folder.reset(token)


def discard(parent: Path, key: str) -> None:
    """Removes a finished fit's checkpoints."""
    shutil.rmtree(parent / f"{_PREFIX}{key}", ignore_errors=True)


def generator_state(rng: np.random.Generator) -> np.ndarray:
    return np.array(json.dumps(rng.bit_generator.state))


def restored_generator(state: np.ndarray) -> np.random.Generator:
    rng = np.random.default_rng(0)
    rng.bit_generator.state = json.loads(str(state))
    return rng


def nested(prefix: object, arrays: Mapping[str, np.ndarray]) -> Arrays:
    """The arrays, with `prefix` and a dot before each name."""
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def under(prefix: object, arrays: Arrays) -> Arrays:
    """The arrays that `nested` put under `prefix`, by their own names."""
    start = f"{prefix}."
    return {name.removeprefix(start): a for name, a in arrays.items() if name.startswith(start)}
