"""What is worth trying on a table of a given shape, and roughly what each idea costs."""

from typing import Any, NamedTuple

PICTURES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp")
WIDTHS = {"number": 1, "category": 4, "date": 8, "text": 47}  # Matrix columns made from one feature.
PICTURE_WIDTH = 43  # Matrix columns made from a row's picture.
START_S = 1.2  # Starting Python and importing the libraries.

# What each family's first idea is.
FAMILIES = {
    "lookup": "Look each label up by the most telling column",
    "boosting": "Gradient-boosted trees with early stopping",
    "linear": "Linear model with a smooth curve for each number",
    "discriminant": "Linear discriminant analysis with a shrunk covariance",
    "kernel": "Gaussian process that learns how much each column matters",
    "forest": "Extremely randomised trees",
    "network": "Small neural network",
    "neighbours": "Nearest neighbours",
    "margin": "Linear model on TF-IDF of words and word pairs",
    "bayes": "Naive Bayes on TF-IDF of words and word pairs",
    "stack": "Stack the models on their out-of-fold predictions",
}


class Shape:
    def __init__(self, columns: dict[str, Any]) -> None:
        kinds = list(columns["features"].values())
        self.kind: str = columns["kind"]
        self.rows: int = max(1, columns["train_rows"])
        self.test_rows: int = columns["test_rows"]
        self.targets = len(columns["targets"])
        self.classes = max(map(len, columns["classes"].values()), default=0)
        self.texts = kinds.count("text")
        self.pictures = [pattern for pattern in columns["assets"] if pattern.lower().endswith(PICTURES)]
        picture_width = PICTURE_WIDTH if self.pictures else 0
        self.width = max(1, sum(WIDTHS[kind] for kind in kinds) + picture_width)
        self.mostly_text = self.texts > 0 and len(kinds) <= 3 * self.texts
        self.cells = self.rows * self.width

    def reading_s(self, rows: int) -> float:
        row_s = 4e-7 * self.width + 5e-5 * self.texts
        if self.pictures:
            row_s += 2e-3
        return START_S + (rows + self.test_rows) * row_s


class Idea(NamedTuple):
    name: str
    family: str
    model: str  # A function of solution/models.py.
    arguments: str
    fit_s: float  # To fit every setting once, on all rows and one core.
    setup_s: float = 0  # Work that does not grow with the number of folds.
    rank: int = 0  # Among all ideas, the lowest go first.

    def seconds(self, folds: int) -> float:
        return self.setup_s + self.fit_s * (0.8 * folds + 0.6)


def catalogue(shape: Shape) -> list[Idea]:
    """The ideas that suit the table, in order of what they add to a stack for their time."""
    if shape.kind == "label":
        return [Idea("lookup", "lookup", "", "", 2e-7 * shape.cells)]
    if shape.mostly_text:
        return text_ideas(shape) + linear_ideas(shape)[:1] + boosting_ideas(shape)[:2]
    groups = (boosting_ideas, linear_ideas, kernel_ideas, text_ideas, other_ideas)
    return sorted((idea for group in groups for idea in group(shape)), key=lambda idea: idea.rank)


def boosting_ideas(shape: Shape) -> list[Idea]:
    outputs = shape.classes if shape.classes > 2 else 1
    if shape.rows < 20 * outputs:  # Each class gets trees of its own, grown from its few rows.
        return []
    if shape.rows < 3000:
        leaves = 8
    elif shape.rows < 20_000:
        leaves = 31
    else:
        leaves = 63
    # Large tables use every round allowed, so there the limit sets the cost.
    most = 1000 if shape.rows < 20_000 else 300
    fit_s = outputs * (0.02 + shape.rows * (shape.width + 20) * 1.5e-7 * leaves**0.5)
    dense = 'most=1000, view="dense"'
    smooth = f"{dense}, extra_trees=True, feature_fraction=0.8, logs=True"
    variants = [
        ("", f"rate=0.1, leaves={leaves}, most={most}", 1, 0),
        (
            "-random",
            f"rate=0.07, leaves={max(24, leaves)}, {smooth}",
            2,
            1,
        ),
        (
            "-deep",
            f"rate=0.04, leaves={max(48, 2 * leaves)}, {dense}, feature_fraction=0.4, min_data_in_leaf=4",
            3.5,
            3,
        ),
        ("-shallow", f"rate=0.08, leaves={leaves // 2}, {dense}, feature_fraction=0.3, logs=True", 1.7, 4),
    ]
    if shape.rows >= 3000:
        variants.append(("-slow", f"rate=0.03, leaves={leaves}, most=5000, feature_fraction=0.4", 6, 5))
    return [
        Idea(f"boosting{name}", "boosting", "boosting", arguments, times * fit_s, rank=rank)
        for name, arguments, times, rank in variants
    ]


def linear_ideas(shape: Shape) -> list[Idea]:
    cell_s = 2e-7 * shape.classes**0.7 if shape.classes else 1e-7
    fit_s = 0.02 + shape.cells * cell_s + 2e-5 * shape.rows * shape.texts * (1 + shape.classes)
    ideas = [
        Idea("curves", "linear", "linear", "curves=True", 2.5 * fit_s),
        Idea("linear", "linear", "linear", "", fit_s, rank=1),
    ]
    if not shape.classes:
        ideas.append(Idea("lasso", "linear", "lasso", "", 2 * fit_s, rank=2))
    elif shape.width < 2000:
        fit_s = 1e-7 * shape.cells + shape.classes * (1e-3 + 2e-8 * shape.width**2)
        rank = -1 if shape.rows < 20 * shape.classes and shape.classes > 2 else 2
        ideas.append(Idea("discriminant", "discriminant", "discriminant", "unskew=True", fit_s, rank=rank))
        if shape.classes > 2:
            ideas.append(Idea("discriminant-plain", "discriminant", "discriminant", "", fit_s, rank=rank + 1))
    return ideas


def kernel_ideas(shape: Shape) -> list[Idea]:
    """These models hold a matrix of all pairs of rows. The Gaussian process takes a sample of many."""
    if shape.rows > 8000:
        return []
    fit_s = 0.02 + 1.5e-4 * min(shape.rows, 3500) * (1 + shape.width / 400)
    ideas = [
        Idea("process", "kernel", "process", "", fit_s),
        Idea("process-plain", "kernel", "process", "plain=True", fit_s, rank=4),
    ]
    if shape.rows <= 4000:
        fit_s = 0.01 + 7e-8 * shape.rows**2 * (1 + shape.width / 200)
        ideas.append(Idea("radial", "kernel", "radial", "", fit_s, rank=3))
    return ideas


def other_ideas(shape: Shape) -> list[Idea]:
    forest_s = 0.06 + 2e-6 * shape.cells * (1 + shape.classes / 100) * (1 + shape.rows / 100_000)
    example_s = 5e-6 * (1 + shape.width / 300)
    examples = min(60 * shape.rows, max(100_000, 8 * shape.rows))
    ideas = [
        Idea("extra-trees", "forest", "forest", "", forest_s, rank=1),
        Idea("random-forest", "forest", "forest", "extra=False, leaf=3", 1.2 * forest_s, rank=5),
        Idea("network", "network", "network", "", 0.05 + example_s * examples, rank=2),
    ]
    if shape.rows >= 3000:
        examples = min(60 * shape.rows, max(600_000, 8 * shape.rows))
        arguments = "size=192, examples=600_000"
        ideas.append(Idea("network-large", "network", "network", arguments, 3 * example_s * examples, rank=6))
    if shape.rows <= 50_000:
        fit_s = 0.01 + 5e-11 * shape.rows**2 * (shape.width + 20)
        ideas.append(Idea("neighbours", "neighbours", "neighbours", "", fit_s, rank=4))
    return ideas


def text_ideas(shape: Shape) -> list[Idea]:
    texts = shape.rows * shape.texts
    if not texts:
        return []
    models = [("margin", 1.2e-5)]
    if shape.classes:
        models.append(("bayes", 2e-6))
    ideas = []
    for unit, analyzer, longest, size, rank in (("words", "word", 2, 1, 1), ("letters", "char", 5, 7, 3)):
        for model, row_s in models:
            arguments = f'analyzer="{analyzer}", longest={longest}'
            fit_s = 0.01 + row_s * size * texts * max(1, shape.classes - 1)
            ideas.append(Idea(f"{model}-{unit}", model, model, arguments, fit_s, 8e-5 * size * texts, rank))
    return ideas
