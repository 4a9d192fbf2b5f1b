"""What is worth trying on a table of a given shape, and roughly what each idea costs."""

from typing import Any, NamedTuple

PICTURES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp")
WIDTHS = {"number": 1, "category": 6, "date": 8, "text": 47}  # Matrix columns made from one feature.
PICTURE_WIDTH = 43  # Matrix columns made from a row's picture.
START_S = 1.2  # Starting Python and importing the libraries.

# Each idea's family and summary.
IDEAS = {
    "lookup": ("lookup", "Look each label up by the most telling column"),
    "linear": ("linear", "Linear model with a tuned penalty"),
    "discriminant": ("linear", "Linear discriminant analysis with a shrunk covariance"),
    "splines": ("linear", "Linear model with a smooth curve for each number"),
    "boosting": ("boosting", "Gradient-boosted trees with early stopping"),
    "boosting-tuned": ("boosting", "Boost more slowly, and tune the size of the trees"),
    "boosting-random": ("boosting", "Boost with random split points, for a smoother fit"),
    "extra-trees": ("forest", "Extremely randomised trees"),
    "random-forest": ("forest", "Random forest, whose split points are searched and not drawn"),
    "process": ("kernel", "Gaussian process that learns how much each column matters"),
    "process-unskewed": ("kernel", "Gaussian process on the square roots of skewed columns"),
    "radial": ("kernel", "Radial kernel machine with a tuned width and cost"),
    "neighbours": ("kernel", "Nearest neighbours"),
    "network": ("network", "Small neural network"),
    "margin-words": ("margin", "Linear model on TF-IDF of words and word pairs"),
    "margin-letters": ("margin", "Linear model on TF-IDF of runs of up to five characters"),
    "bayes-words": ("bayes", "Naive Bayes on TF-IDF of words and word pairs"),
    "bayes-letters": ("bayes", "Naive Bayes on TF-IDF of runs of up to five characters"),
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
        # On a small table a trial is mostly overhead, and extra trials mostly fit noise.
        self.small = self.rows * self.width < 20_000

    def reading_s(self, rows: int) -> float:
        row_s = 4e-7 * self.width + 5e-5 * self.texts
        if self.pictures:
            row_s += 2e-3
        return START_S + (rows + self.test_rows) * row_s


class Idea(NamedTuple):
    name: str
    model: str  # A function of solution/models.py.
    arguments: str
    fit_s: float  # To fit every setting once, on all rows and one core.
    setup_s: float = 0  # Work that does not grow with the number of folds.
    draft: bool = True  # Otherwise it is tried only if its family leads.

    @property
    def family(self) -> str:
        return IDEAS[self.name][0]

    @property
    def theme(self) -> tuple[str, bool]:
        return self.family, self.draft


def catalogue(shape: Shape) -> list[Idea]:
    """The ideas that suit the table, the quickest route to a good result first."""
    if shape.kind == "label":
        return [Idea("lookup", "", "", 2e-7 * shape.rows * shape.width)]
    if shape.mostly_text:
        return text_ideas(shape) + linear_ideas(shape)[:1] + boosting_ideas(shape)
    groups = (boosting_ideas, linear_ideas, text_ideas, kernel_ideas, other_ideas)
    return [idea for group in groups for idea in group(shape)]


def linear_ideas(shape: Shape) -> list[Idea]:
    cells = shape.rows * shape.width
    cell_s = 2e-7 * (4 + shape.classes**0.7) if shape.classes else 1e-7
    fit_s = cells * cell_s + 8e-5 * shape.rows * shape.texts
    ideas = [
        Idea("linear", "linear", "", fit_s),
        Idea("splines", "linear", "curves=True", 8 * fit_s, draft=False),
    ]
    if shape.classes > 2 and shape.width < 2000:
        fit_s = 2e-7 * cells + shape.classes * (2e-3 + 5e-8 * shape.width**2)
        ideas.append(Idea("discriminant", "discriminant", "", fit_s))
    return ideas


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
    rows = shape.rows + shape.test_rows
    fit_s = outputs * (0.05 + rows * (shape.width + 20) * 2e-7 * leaves**0.5)
    tuned = f"rate=0.04, leaves=({leaves // 2}, {leaves * 2}), most={most * 4}, feature_fraction=0.4"
    smooth = f"rate=0.05, leaves=({leaves * 2},), most={most * 3}, extra_trees=True, feature_fraction=0.9"
    return [
        Idea("boosting", "boosting", f"rate=0.1, leaves=({leaves},), most={most}", fit_s),
        Idea("boosting-tuned", "boosting", tuned, (4 if most > 300 else 7) * fit_s, draft=False),
        Idea("boosting-random", "boosting", smooth, 4 * fit_s, draft=False),
    ]


def kernel_ideas(shape: Shape) -> list[Idea]:
    pairs = shape.rows**2
    ideas = []
    if shape.rows <= 6000:  # These models hold a matrix of all pairs of rows.
        fit_s = 4e-8 * pairs + 1e-11 * shape.rows**3
        setup_s = min(1, shape.rows / 700) ** 2
        ideas.append(Idea("process", "process", "", fit_s, setup_s))
        ideas.append(Idea("radial", "radial", "", 2e-7 * pairs, draft=not shape.small))
        ideas.append(Idea("process-unskewed", "process", "unskew=True", fit_s, setup_s, draft=False))
    if shape.rows <= 50_000 and not shape.small:
        ideas.append(Idea("neighbours", "neighbours", "", 0.05 + 1e-10 * pairs * (shape.width + 20)))
    return ideas


def other_ideas(shape: Shape) -> list[Idea]:
    fit_s = 0.1 + 4e-5 * shape.rows * shape.width**0.5 * (1 + shape.classes / 100)
    examples = min(60 * shape.rows, max(300_000, 8 * shape.rows))
    ideas = [
        Idea("extra-trees", "forest", "", fit_s),
        Idea("random-forest", "forest", "extra=False", 1.5 * fit_s, draft=False),
    ]
    if not shape.small:
        ideas.append(Idea("network", "network", "", 3e-8 * examples * (200 + shape.width)))
    return ideas


def text_ideas(shape: Shape) -> list[Idea]:
    texts = shape.rows * shape.texts
    if not texts:
        return []
    models = [("margin", 1.2e-5)]
    if shape.classes:
        models.append(("bayes", 2e-6))
    ideas = []
    for model, row_s in models:
        for unit, analyzer, longest, size in (("words", "word", 2, 1), ("letters", "char", 5, 7)):
            arguments = f'analyzer="{analyzer}", longest={longest}'
            fit_s = row_s * size * texts * max(1, shape.classes - 1)
            ideas.append(Idea(f"{model}-{unit}", model, arguments, fit_s, 8e-5 * size * texts))
    return ideas
