"""Numbers as people type them: with either decimal mark, thousands separators, currency or percent."""

import numpy as np
import pandas as pd

from eventflow.tables.columns import filled, where
from eventflow.tables.conventions import Votes

MARKS = (".", ",")
PATTERNS = {
    ".": r"[+-]?((\d+|[1-9]\d{0,2}(,\d\d)*(,\d{3})+)(\.\d*)?|\.\d+)([eE][+-]?\d+)?",
    ",": r"[+-]?((\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d*)?|,\d+)([eE][+-]?\d+)?",
}
# Most columns are all of one of these two forms, and skip the slower steps.
PLAIN = r"-?(0|[1-9]\d{0,14})(\.\d+)?([eE][+-]?\d\d?)?"
WHOLE = r"0|-?[1-9]\d{0,14}"
CURRENCY = "[$€£¥₹]|USD|EUR|GBP|JPY|CNY|INR|CHF|CAD|AUD"


def bare(values: pd.Series) -> pd.Series:
    """Numbers without currency or spaces between thousands. A percentage is a fraction, as in a workbook."""
    if not values.str.contains(r"[^0-9.,eE+-]|-$").any():
        return values
    values = values.str.normalize("NFKC").str.replace("\u2212", "-")
    values = values.str.replace(r"^\((.+)\)$", r"-\1", regex=True).str.replace(r"^(.+)-$", r"-\1", regex=True)
    is_percent = values.str.contains("%")
    values = values.str.replace(f" *(%|{CURRENCY}) *", "", regex=True)
    grouped = values.str.fullmatch("[+-]?\\d{1,3}([ '\u2019]\\d{3})+([.,]\\d*)?")
    values = values.mask(grouped, values.str.replace(r"[^\d.,+-]", "", regex=True))
    return values.mask(is_percent, values + "e-2")


def is_number(values: pd.Series) -> pd.Series:
    return values.str.fullmatch(PATTERNS["."]) | values.str.fullmatch(PATTERNS[","])


def votes(values: pd.Series) -> Votes:
    point = values.str.fullmatch(PATTERNS["."])
    comma = values.str.fullmatch(PATTERNS[","])
    return Votes({".": point & ~comma, ",": comma & ~point}, point & comma & values.str.contains("[.,]"))


def read(values: pd.Series, mark: str) -> pd.Series:
    """The values that are numbers with this decimal mark, each in its shortest spelling."""
    values = values[values.str.fullmatch(PATTERNS[mark])]
    return shortest(values.str.replace("," if mark == "." else ".", "").str.replace(",", "."))


def read_either_mark(values: pd.Series) -> pd.Series:
    """As `read`, with a decimal point where that is possible, and otherwise with a comma."""
    return read(values, ".").combine_first(read(values, ","))


def shortest(values: pd.Series) -> pd.Series:
    """Of numbers with a decimal point and no other marks. One that is too large for a float is left out."""
    floats = values.astype("float64[pyarrow]")
    floats = where(floats, floats.abs() < np.inf)
    texts = floats.astype("large_string[pyarrow]").astype(str)
    # Arrow is fast, but it would give an exponent to a number such as a timestamp.
    is_extreme = ((floats != 0) & ~floats.abs().between(1e-4, 1e9)).astype(bool)
    if not is_extreme.any():
        return texts
    return texts.mask(is_extreme, floats[is_extreme].astype(str).str.removesuffix(".0"))


def are_whole(values: pd.Series) -> bool:
    return bool(values.head(100).str.fullmatch(WHOLE).all() and values.str.fullmatch(WHOLE).all())


def as_floats(clean: pd.Series) -> pd.Series:
    """Clean numbers as floats, without the empty cells. Arrow makes no Python object for each."""
    return filled(clean).astype("float64[pyarrow]").astype(float)


def are_codes(values: pd.Series) -> bool:
    """Whether digits are codes: a float would lose leading zeros or a 16th digit. A rare one is a typo."""
    padded = values.str.fullmatch(r"0\d+")
    is_fixed_width = padded.any() and (values.str.len() == values[padded].str.len().max()).mean() > 0.99
    return bool(is_fixed_width or (padded | values.str.fullmatch(r"\d{16,}")).mean() > 0.05)
