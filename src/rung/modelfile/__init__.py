"""Writing and opening model files. docs/model-file.md describes the format."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from rung.core.posterior import traced_at
from rung.core.soundness import Unsound
from rung.errors import ConvergenceWarning, RungError, warn
from rung.fitted import Fitted
from rung.modelfile import (
    archive,
    format_1,
    format_2,
    format_3,
    format_4,
    format_5,
    format_6,
    format_7,
    format_8,
    format_9,
    format_10,
    format_11,
    format_12,
    format_13,
)
from rung.modelfile.codecs import Codec
from rung.runtime.files import PathLike
from rung.tables.personal import without_skipped_cases

# Each version's table reads its files into today's records. Files are written in the last.
FORMATS: Mapping[int, Codec] = {
    1: format_1.CONTENT,
    2: format_2.CONTENT,
    3: format_3.CONTENT,
    4: format_4.CONTENT,
    5: format_5.CONTENT,
    6: format_6.CONTENT,
    7: format_7.CONTENT,
    8: format_8.CONTENT,
    9: format_9.CONTENT,
    10: format_10.CONTENT,
    11: format_11.CONTENT,
    12: format_12.CONTENT,
    13: format_13.CONTENT,
}


def write(path: PathLike, fitted: Fitted) -> None:
    """The options of its recipe must be plain values."""
    saved = _without_private_parts(fitted)
    try:
        saved.check()
    except Unsound as fault:
        raise RuntimeError(
            f"This model cannot be saved, since {fault}. That is a fault in Rung; please report it."
        ) from fault
    version = max(FORMATS)
    arrays = archive.Arrays()
    archive.write(path, version, FORMATS[version].write(saved, arrays), arrays)


def read(path: PathLike) -> Fitted:
    """Only `Unsound` is blamed on the file. Any other exception is a fault of ours."""
    try:
        with archive.opened(path, max(FORMATS)) as file:
            saved: Fitted = FORMATS[file.version].read(file.content, file, "content")
        saved.check()
    except Unsound as fault:
        raise RungError(
            f"The model file {path} is damaged: {str(fault)[:300]}. "
            "Copy it again, or fit the model again."
        ) from fault
    except (RungError, MemoryError):
        raise
    except Exception as error:
        raise RuntimeError(
            f"Rung failed while opening {path}. The file may well be sound, so keep it. "
            "This is a fault in Rung; please report it."
        ) from error
    if not saved.diagnostics.converged:  # Whoever opens the file may not have seen the fit.
        advice = "Until it is fitted again, treat its results with care."
        warn(f"{saved.diagnostics} {advice}", ConvergenceWarning)
    return saved


def _without_private_parts(fitted: Fitted) -> Fitted:
    """A model from an older file also loses here what it can without predicting otherwise."""
    written = {name: replace(each, captions=()) for name, each in fitted.origin.written.items()}
    reference = fitted.reference
    if reference is not None and reference.conformal is not None:
        reference = replace(reference, conformal=reference.conformal.rounded())
    diagnostics = fitted.diagnostics
    if not fitted.schema.screened:
        gaps = np.full((1, len(fitted.schema.columns)), np.nan)
        made_up_rows = reference.background if reference else gaps
        diagnostics = traced_at(diagnostics, fitted.posterior, made_up_rows)
    return replace(
        fitted,
        schema=without_skipped_cases(fitted.schema),
        origin=replace(fitted.origin, written=written),
        diagnostics=diagnostics,
        reference=reference,
    )
