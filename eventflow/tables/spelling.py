"""One value in several spellings: matches what is plainly the same, and finds what is nearly so."""

import difflib
from collections.abc import Sequence

import pandas as pd

from eventflow.tables.columns import filled

FLAGS = {"true": "1", "yes": "1", "1": "1", "false": "0", "no": "0", "0": "0"}
FLAG_LETTERS = {"t": "1", "y": "1", "f": "0", "n": "0"}
MAX_COMPARED_LEVELS = 5000


def composed(values: pd.Series) -> pd.Series:
    """With each accent and its letter as one character. macOS writes them as two."""
    is_foreign = values.str.contains(r"[^\x00-\x7f]")
    return values.mask(is_foreign, values[is_foreign].str.normalize("NFC")) if is_foreign.any() else values


def _key(values: pd.Series) -> pd.Series:
    """What stays when a tool takes a code for a number, or someone types it again.

    One or two letters keep their case, since Aa and AA, or mW and MW, are different things.
    """
    keys = composed(values).str.replace("[\u200b\ufeff]", "", regex=True).str.replace(r"\s+", " ", regex=True)
    keys = keys.str.replace(r"^0*(\d+)(?:\.0)?$", r"\1", regex=True)
    keys = keys.str.replace(r"^(-\d+)\.0$", r"\1", regex=True)
    lower = keys.str.lower()
    return lower.where((keys.str.len() > 2) | (lower == "no"), keys)


def _loose_key(values: pd.Series) -> pd.Series:
    keys = _key(values).str.lower().str.replace(r"^(\d+)[.,]00?$", r"\1", regex=True)
    return keys.str.replace(r"^(-?\d+\.\d*[1-9])0+$", r"\1", regex=True)


def _near_key(values: pd.Series) -> pd.Series:
    keys = _loose_key(values).str.normalize("NFKD").str.replace("[\u0300-\u036f]", "", regex=True)
    return keys.str.replace(r"([a-z])[ ._'-]+|\.$", r"\1", regex=True).where(keys.str.len() > 2, keys)


def merges(values: pd.Series) -> dict[str, str]:
    """For each rarer spelling among a column's own values, the commonest one."""
    levels = pd.Series(filled(values).value_counts().index, dtype=str)
    keys = _key(levels)
    if keys.isin(FLAGS).all():
        # Both flags keep their words, so that they stay a pair.
        keys = keys[keys.str.isdigit().argsort(stable=True)].map(FLAGS)
    keys = keys[keys.duplicated(keep=False)]
    levels = levels[keys.index]
    usual = levels.groupby(keys).transform("first")
    return dict(zip(levels[levels != usual], usual[levels != usual], strict=True))


def lookalikes(values: pd.Series) -> list[list[str]]:
    """Sets of a column's values that differ only in case, accents or punctuation."""
    levels = pd.Series(filled(values).unique(), dtype=str)
    if len(levels) > MAX_COMPARED_LEVELS:
        return []
    keys = _near_key(levels)
    return [sorted(alike) for _, alike in levels[keys.duplicated(keep=False)].groupby(keys)]


def replaced(values: pd.Series, spellings: dict[str, str]) -> pd.Series:
    if not spellings:
        return values
    is_odd = values.isin(list(spellings))
    return values.mask(is_odd, values[is_odd].map(spellings))


def respelled(values: pd.Series, levels: Sequence[str]) -> pd.Series:
    """A value that is another spelling of exactly one of the levels becomes that level."""
    known = pd.Series(levels, dtype=str)
    new = pd.Series(values.unique(), dtype=str)
    new = new[(pd.Index(known).get_indexer(new) < 0) & (new != "")]
    if new.empty:
        return values
    known_keys = _loose_key(known)
    new_keys = _loose_key(new)
    flags = FLAGS | FLAG_LETTERS
    if known_keys.isin(flags).all() and known_keys.map(flags).is_unique:
        known_keys = known_keys.map(flags)
        new_keys = new_keys.map(flags)
    is_clear = ~known_keys.duplicated(keep=False)
    found = new_keys.map(known[is_clear].set_axis(known_keys[is_clear])).dropna()
    return replaced(values, dict(zip(new[found.index], found, strict=True)))


def closest(value: str, levels: Sequence[str]) -> str | None:
    """The level that an unknown value may be a slip for."""
    if len(levels) > MAX_COMPARED_LEVELS:
        return None
    *keys, key = _near_key(pd.Series([*levels, value], dtype=str)).str[:100]
    close = difflib.get_close_matches(key, keys, n=1, cutoff=0.8)
    return levels[keys.index(close[0])] if close else None
