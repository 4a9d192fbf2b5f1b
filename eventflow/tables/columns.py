"""Takes rows from a long column without copying more than is needed."""

import pandas as pd
import pyarrow as pa

SAMPLE_ROWS = 2000


def sample(cells: pd.Series) -> pd.Series:
    """Evenly spaced rows: all of a short column, and a few thousand of a long one."""
    return cells.iloc[:: max(1, len(cells) // SAMPLE_ROWS)]


def where(cells: pd.Series, is_wanted: pd.Series) -> pd.Series:
    return cells if is_wanted.all() else cells[is_wanted]


def filled(cells: pd.Series) -> pd.Series:
    return where(cells, cells != "")


def in_one_piece(cells: pd.Series) -> pd.Series:
    """A column is read in chunks, which Arrow would join anew each time that it takes some rows."""
    return pd.Series(pa.chunked_array(pa.array(cells)).combine_chunks(), cells.index, dtype=str)


def is_unique(cells: pd.Series) -> bool:
    """By sorting, which takes far less memory than a hash table of all the texts."""
    ordered = cells.sort_values(ignore_index=True).array
    return not (ordered[1:] == ordered[:-1]).any()
