"""Turns rows into matrices. Only the training rows set any statistic, so no new row affects another."""

import json
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

Matrix = Any  # A numpy array or a scipy sparse matrix.
EPOCH = pd.Timestamp("1970-01-01", tz="UTC").as_unit("s")  # In nanoseconds, far dates would overflow.
MARKS = (r"\S+", "[A-Z]", r"\d", ",", "[.;:]", "[!?]")  # Counted in each text, for its style.
MANY_LEVELS = 20
# What a person would take from a code or a name: the B of B-17, and the Mrs of "Smith, Mrs. Ann".
PARTS = (r"^\W*([^\W\d]+|\d\d)", r"([^\W\d]+)\W*$", r"[,/|_:-]\s*([^\W\d]+)")
NUMBER = r"(\d{1,15}(?:\.\d+)?)"


def read_columns() -> dict[str, Any]:
    return dict(json.loads(Path("data/columns.json").read_text(encoding="utf-8")))


def read_rows(columns: dict[str, Any], split: str) -> Any:
    types = {name: float if kind == "number" else str for name, kind in columns["features"].items()}
    types |= dict.fromkeys([columns["id"], *columns["targets"]], str)
    return pd.read_csv(f"data/{split}.csv", dtype=types, keep_default_na=False, na_values=[""])


class Encoding:
    """What the training rows have taught about the features. It is saved with the model."""

    def __init__(self, columns: dict[str, Any], pictures: Sequence[str] = ()) -> None:
        self.columns = columns
        self.pictures = pictures
        self.learnt: dict[Any, Any] = {}

    def named(self, kind: str) -> list[str]:
        """The features of one kind. A group is left out, as the rows to predict belong to other groups."""
        features = self.columns["features"].items()
        return [name for name, its in features if its == kind and name != self.columns["group"]]


class FeatureTable:
    """Each matrix must be asked of the training rows before it is asked of any others."""

    def __init__(self, encoding: Encoding, rows: Any, split: str) -> None:
        self.encoding = encoding
        self.named = encoding.named
        self.rows = rows
        self.split = split
        self.matrices: dict[tuple[Any, ...], Matrix] = {}

    def view(self, name: str, *arguments: Any) -> Matrix:
        """The matrix that the method of this name makes."""
        if (key := (name, *arguments)) not in self.matrices:
            self.matrices[key] = getattr(self, name)(*arguments)
        return self.matrices[key]

    def learn(self, key: Any, statistic: Callable[[], Any]) -> Any:
        if self.split == "train" and key not in self.encoding.learnt:
            self.encoding.learnt[key] = statistic()
        return self.encoding.learnt[key]

    @cached_property
    def numbers(self) -> Matrix:
        """Every feature that is a quantity, with NaN for missing values."""
        found = list(self.rows[self.named("number")].to_numpy(float).T)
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
        for name in self.learn("numbered", self.numbered_categories):
            found += [np.log1p(self.rows[name].str.extract(NUMBER, expand=False).astype(float))]
        # Levels are numbered by frequency, so the number says how rare a level is.
        found += list(np.log1p(self.codes[:, self.level_counts > MANY_LEVELS]).T)
        if self.encoding.pictures:
            from .images import describe_all

            found += list(describe_all(self.encoding.pictures, self.rows, self.split).T)
        matrix = np.column_stack([np.zeros(len(self.rows)), *found]).astype(float)
        matrix[np.isinf(matrix)] = np.nan
        # Models need one column at least.
        varying = self.learn(
            "varying", lambda: np.flatnonzero(pd.DataFrame(matrix).nunique(dropna=False) > 1)
        )
        return matrix[:, varying if len(varying) else [0]]

    def numbered_categories(self) -> list[str]:
        """Those whose values mostly hold a number, as `18-24` and `B17` do."""
        levels = {name: self.rows[name].dropna().drop_duplicates() for name in self.named("category")}
        return [name for name, its in levels.items() if len(its) > 3 and its.str.contains(r"\d").mean() > 0.6]

    def categories(self) -> list[tuple[str, str | None]]:
        """Each category, and each part of a code or a short text that sorts the rows into fewer groups."""
        found: list[tuple[str, str | None]] = [(name, None) for name in self.named("category")]
        for name in (*self.named("category"), *self.named("text")):
            values = self.rows[name].dropna()[:5000]
            levels = values.nunique()
            if levels <= MANY_LEVELS or values.str.len().mean() > 40:
                continue
            groupings = []
            for pattern in PARTS:
                counts = values.str.extract(pattern, expand=False).value_counts()
                is_new = counts.tolist() not in groupings
                if is_new and 1 < len(counts) < levels / 2 and counts[counts >= 5].sum() > len(values) / 2:
                    found.append((name, pattern))
                    groupings.append(counts.tolist())
        return found

    @cached_property
    def codes(self) -> Matrix:
        """Categories as numbers, the commonest first. Levels seen once or never share the last number."""
        categories = self.learn("categories", self.categories)
        codes = np.zeros((len(self.rows), len(categories)), dtype=int)
        for index, (name, part) in enumerate(categories):
            values = self.rows[name].str.extract(part, expand=False) if part else self.rows[name]
            codes[:, index] = self.encode((name, part), values.to_numpy(object, na_value=""))
        return codes

    def encode(self, key: Any, values: Matrix) -> list[int]:
        def number_levels() -> dict[str, int]:
            counts = pd.Series(values).value_counts()
            return {level: code for code, level in enumerate(counts.index[counts > 1])}

        levels = self.learn(key, number_levels)
        return [levels.get(value, len(levels)) for value in values]

    @property
    def level_counts(self) -> Matrix:
        return self.learn("level counts", lambda: self.codes.max(axis=0) + 1)

    def indicators(self, levels: int) -> Matrix:
        """One sparse column for each of the commonest levels of each category. Two levels need only one."""
        widths = np.where(self.level_counts <= 2, 1, np.minimum(self.level_counts, levels))
        rows, places = np.nonzero(self.codes < widths)
        columns = (widths.cumsum() - widths)[places] + self.codes[rows, places]
        return sparse.csr_matrix((np.ones(len(rows)), (rows, columns)), (len(self.rows), widths.sum()))

    def scaled(self, unskew: bool = False) -> Matrix:
        """The numbers with unit variance and clipped outliers, and a flag for each column with gaps."""
        gaps = np.isnan(self.numbers)
        medians = self.learn("medians", lambda: pd.DataFrame(self.numbers).median().fillna(0).to_numpy())
        matrix = np.where(gaps, medians, self.numbers)
        if unskew:
            low = self.learn("lowest", lambda: matrix.min(axis=0))
            skewed = self.learn("skewed", lambda: (pd.DataFrame(matrix).skew() > 0.75).to_numpy())
            matrix[:, skewed] = np.sqrt((matrix - low)[:, skewed].clip(min=0))
        mean, spread = self.learn(("scale", unskew), lambda: (matrix.mean(axis=0), matrix.std(axis=0)))
        matrix = np.nan_to_num((matrix - mean) / np.where(spread > 0, spread, 1)).clip(-8, 8)
        return np.hstack([matrix, gaps[:, self.learn("gaps", lambda: gaps.any(axis=0))]])

    def dense(self, unskew: bool = False) -> Matrix:
        return np.hstack([self.view("scaled", unskew), self.view("indicators", 30).toarray(), self.topics])

    def raw(self) -> Matrix:
        """For trees that take categories and gaps as they are."""
        return np.hstack([self.codes, self.numbers, self.topics])

    def wide(self, curves: bool = False) -> Matrix:
        """For linear models: every level and word, and with `curves` a few bends in each number."""
        blocks = [self.view("scaled", curves)]
        if curves:
            bent, knots = self.learn("knots", lambda: _knots(blocks[0]))
            blocks += [np.tanh(1.5 * (blocks[0][:, bent] - knot)) for knot in knots]
        blocks.append(self.view("indicators", 20_000))
        if self.named("text"):
            blocks.append(4 * self.view("grams", "word", 1))
        matrix = sparse.hstack(list(map(sparse.csr_matrix, blocks)), format="csr")
        is_dense = self.learn(("is dense", curves), lambda: matrix.nnz > 0.1 * np.prod(matrix.shape))
        return matrix.toarray() if is_dense else matrix

    def mostly_grams(self, analyzer: str, longest: int) -> Matrix:
        others = [sparse.csr_matrix(0.05 * self.view("scaled")), 0.3 * self.view("indicators", 20_000)]
        return sparse.hstack([self.view("grams", analyzer, longest), *others], format="csr")

    def grams(self, analyzer: str, longest: int, lowercase: bool = True) -> Matrix:
        """TF-IDF of each text column. Punctuation counts as words, because it carries style."""
        from sklearn.feature_extraction.text import TfidfVectorizer

        options = {"sublinear_tf": True, "max_features": 500_000, "dtype": np.float32, "lowercase": lowercase}
        if analyzer == "word":
            options["token_pattern"] = r"\w+|[^\w\s]"
        blocks = [sparse.csr_matrix((len(self.rows), 1), dtype=np.float32)]
        for name in self.named("text"):
            text = self.rows[name].fillna("").str[:5000]
            key = (name, analyzer, longest, lowercase)
            if key in self.encoding.learnt:
                blocks.append(self.encoding.learnt[key].transform(text))
            elif self.split == "train" and text.str.strip().str.len().any():
                counter = TfidfVectorizer(analyzer=analyzer, ngram_range=(1, longest), **options)
                blocks.append(counter.fit_transform(text))
                self.encoding.learnt[key] = counter
        return sparse.hstack(blocks, format="csr")

    @cached_property
    def topics(self) -> Matrix:
        """A few SVD components of the text, for models that cannot take a column for each word."""
        if not self.named("text") or (words := self.view("grams", "word", 1)).shape[1] < 3:
            return np.zeros((len(self.rows), 0))
        from sklearn.decomposition import TruncatedSVD

        count = min(40, words.shape[1] - 1, 2 + len(self.rows) // 50)
        svd = self.learn("topics", lambda: TruncatedSVD(count, random_state=0).fit(words))
        return 5 * svd.transform(words)


def _knots(matrix: Matrix) -> tuple[Matrix, Matrix]:
    """The columns with enough values to bend, and where each does."""
    bent = (pd.DataFrame(matrix[:5000]).nunique() > 3).to_numpy()
    return bent, np.quantile(matrix, [0.1, 0.35, 0.65, 0.9], axis=0)[:, bent]
