"""Turns data/ into matrices: training rows first, then test rows. Only training rows set any statistic."""

import json
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

Matrix = Any  # A numpy array or a scipy sparse matrix.
EPOCH = pd.Timestamp("1970-01-01", tz="UTC").as_unit("s")  # In nanoseconds, far dates would overflow.
MARKS = (r"\S+", "[A-Z]", r"\d", ",", "[.;:]", "[!?]")  # Counted in each text, for its style.


class FeatureTable:
    def __init__(self, rows: int | None, pictures: Sequence[str], seed: int) -> None:
        self.columns = json.loads(Path("data/columns.json").read_text(encoding="utf-8"))
        kinds = self.columns["features"]
        types = {name: float if kind == "number" else str for name, kind in kinds.items()}
        types |= dict.fromkeys([self.columns["id"], *self.columns["targets"]], str)
        self.train, self.test = (
            pd.read_csv(f"data/{split}.csv", dtype=types, keep_default_na=False, na_values=[""])
            for split in ("train", "test")
        )
        if rows and rows < len(self.train):
            self.train = self.train.sample(rows, random_state=seed).sort_index().reset_index(drop=True)
        self.size = len(self.train)
        self.pictures = pictures
        self.rows = pd.concat([self.train, self.test], ignore_index=True)

    def named(self, kind: str) -> list[str]:
        """The features of one kind. A group is left out, as the rows to predict belong to other groups."""
        features = self.columns["features"].items()
        return [name for name, its in features if its == kind and name != self.columns["group"]]

    @cached_property
    def numbers(self) -> Matrix:
        """Every feature that is a quantity, with NaN for missing values."""
        found = [self.rows[name] for name in self.named("number")]
        for name in self.named("date"):
            date = pd.to_datetime(self.rows[name], format="ISO8601", errors="coerce", utc=True)
            found += [(date - EPOCH).dt.total_seconds() / 86_400, date.dt.dayofweek]
            found += [date.dt.day, date.dt.hour]
            for turn in (date.dt.dayofyear / 365.25, date.dt.dayofweek / 7, date.dt.hour / 24):
                found += [np.sin(2 * np.pi * turn), np.cos(2 * np.pi * turn)]
        for name in self.named("text"):
            text = self.rows[name].fillna("")
            found += [np.log1p(text.str.len())]
            found += [text.str.count(mark) / (text.str.len() + 1) for mark in MARKS]
        # Levels are numbered by frequency, so the number says how rare a level is.
        found += [np.log1p(code) for code in self.codes.T if code[: self.size].max() > 20]
        if self.pictures:
            from .images import describe_all

            found += list(describe_all(self.pictures, self.rows, self.size).T)
        frame = pd.DataFrame(np.column_stack([np.zeros(len(self.rows)), *found]).astype(float))
        frame = frame.replace([np.inf, -np.inf], np.nan)
        varies = frame[: self.size].nunique(dropna=False) > 1
        varies[0] = not varies.any()  # Models need one column at least.
        return frame.loc[:, varies].to_numpy()

    @cached_property
    def codes(self) -> Matrix:
        """Categories as numbers, the commonest first. Levels seen once or never share the last number."""
        codes = np.zeros((len(self.rows), len(self.named("category"))), dtype=int)
        for index, name in enumerate(self.named("category")):
            values = self.rows[name].fillna("")
            counts = values[: self.size].value_counts()
            levels = counts.index[counts > 1]
            codes[:, index] = levels.get_indexer(values) % (len(levels) + 1)
        return codes

    def indicators(self, levels: int) -> Matrix:
        """One sparse column for each of the commonest levels of each category."""
        blocks = [sparse.csr_matrix((len(self.rows), 0))]
        for code in self.codes.T:
            top = min(levels, code[: self.size].max() + 1)
            blocks.append(sparse.identity(top + 1, format="csr")[np.minimum(code, top)][:, :top])
        return sparse.hstack(blocks, format="csr")

    def scaled(self, unskew: bool = False) -> Matrix:
        """The numbers with unit variance and clipped outliers, and a flag for each column with gaps."""
        frame = pd.DataFrame(self.numbers)
        gaps = frame.isna().loc[:, frame[: self.size].isna().any()]
        frame = frame.fillna(frame[: self.size].median()).fillna(0)
        if unskew:
            low = frame[: self.size].min()
            skewed = frame.columns[frame[: self.size].skew() > 0.75]
            frame[skewed] = np.sqrt((frame - low).clip(lower=0)[skewed])
        frame = (frame - frame[: self.size].mean()) / frame[: self.size].std().replace(0, 1)
        return np.hstack([frame.fillna(0).clip(-8, 8), gaps]).astype(float)

    def dense(self, unskew: bool = False) -> Matrix:
        return np.hstack([self.scaled(unskew), self.indicators(20).toarray(), self.topics])

    def grams(self, analyzer: str, longest: int, **options: Any) -> Matrix:
        """TF-IDF of each text column. Punctuation counts as words, because it carries style."""
        from sklearn.feature_extraction.text import TfidfVectorizer

        blocks = [sparse.csr_matrix((len(self.rows), 1), dtype=np.float32)]
        if analyzer == "word":
            options["token_pattern"] = r"\w+|[^\w\s]"
        options = {"sublinear_tf": True, "max_features": 500_000, "dtype": np.float32} | options
        for name in self.named("text"):
            text = self.rows[name].fillna("").str[:5000]
            if text[: self.size].str.strip().str.len().any():
                counter = TfidfVectorizer(analyzer=analyzer, ngram_range=(1, longest), **options)
                known = counter.fit_transform(text[: self.size])
                blocks.append(sparse.vstack([known, counter.transform(text[self.size :])]))
        return sparse.hstack(blocks, format="csr")

    @cached_property
    def topics(self) -> Matrix:
        """A few SVD components of the text, for models that cannot take a column for each word."""
        if not self.named("text") or (words := self.grams("word", 1)).shape[1] < 3:
            return np.zeros((len(self.rows), 0))
        from sklearn.decomposition import TruncatedSVD

        svd = TruncatedSVD(min(40, words.shape[1] - 1), random_state=0).fit(words[: self.size])
        return 5 * svd.transform(words)
