"""Reading a CSV file."""

from collections.abc import Collection

import pandas as pd

from rung.core.errors import RungError
from rung.core.files import PathLike

MISSING_MARKS = ("", "?", "NA", "N/A", "NaN", "nan")


def read_table(path: PathLike, text: Collection[str] = ()) -> pd.DataFrame:
    """A frame of numbers and text. The columns in `text` stay text."""
    try:
        return pd.read_csv(
            path,
            dtype=dict.fromkeys(text, str),
            keep_default_na=False,
            na_values=MISSING_MARKS,
            index_col=False,
            low_memory=False,
        )
    except (OSError, ValueError) as error:
        raise RungError(f"Cannot read {path}: {error}. Give a CSV file in UTF-8.") from None
