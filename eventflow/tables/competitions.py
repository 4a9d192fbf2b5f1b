"""Works out what a competition asks for, from its sample submission and its description."""

import re

from eventflow.core.errors import EventflowError
from eventflow.tables.reading import TextTable, listing
from eventflow.tables.sources import Source

# The metrics of MLE-bench Lite. Any other competition's is read from its description.
LITE = {
    "roc_auc": (
        "aerial-cactus-identification detecting-insults-in-social-commentary "
        "histopathologic-cancer-detection "
        "jigsaw-toxic-comment-classification-challenge mlsp-2013-birds plant-pathology-2020-fgvc7 "
        "random-acts-of-pizza ranzcr-clip-catheter-line-classification siim-isic-melanoma-classification "
        "tabular-playground-series-may-2022 the-icml-2013-whale-challenge-right-whale-redux"
    ),
    "log_loss": (
        "dog-breed-identification dogs-vs-cats-redux-kernels-edition leaf-classification "
        "spooky-author-identification"
    ),
    "accuracy": (
        "tabular-playground-series-dec-2021 text-normalization-challenge-english-language "
        "text-normalization-challenge-russian-language"
    ),
    "rmse": "denoising-dirty-documents new-york-city-taxi-fare-prediction",
    "rmsle": "nomad2018-predict-transparent-conductors",
    "qwk": "aptos2019-blindness-detection",
}
# Competitions whose rows come in groups that a split must keep whole.
GROUPS = {
    "ranzcr-clip-catheter-line-classification": "PatientID",
    "siim-isic-melanoma-classification": "patient_id",
    "text-normalization-challenge-english-language": "sentence_id",
    "text-normalization-challenge-russian-language": "sentence_id",
}
PHRASES = {
    "rmsle": r"root mean squared? log|\brmsle\b",
    "rmse": r"root mean squared? error|\b(mc)?rmse\b",
    "mae": r"(?<!log of the )mean absolute error",
    "wape": r"weighted (mean )?absolute percent|\bwm?ape\b",
    "mape": r"(?<!symmetric )(?<!weighted )mean absolute percent|\bmape\b",
    "pearson": r"\bpearson",
    "spearman": r"\bspearman",
    "mcc": r"matthews correlation",
    "average_precision": r"area under the precision",
    "word_jaccard": r"word level jaccard",
    "r2": r"coefficient of determination|\br\^?2\b",
    "log_loss": r"(?<!weighted )log(arithmic)? ?loss",
    "roc_auc": r"area under the (roc|receiver)|(?<!weighted )\bauc\b",
    "qwk": r"quadratic weighted kappa",
    "f1": r"macro f ?1",
    "accuracy": r"\baccuracy\b",
}


def no_label_table(source: Source, cause: str) -> EventflowError:
    return EventflowError(
        f"Cannot run {source.name} as a table: {cause}. If a column holds the labels, give --target. "
        f"Otherwise make a task package: eventflow task new DIR --from {source.competition or source.folder}"
    )


def known_group(source: Source, train: TextTable, test: TextTable | None) -> str | None:
    """The column that groups a known competition's rows, if there is one."""
    group = train.find(GROUPS[source.name]) if source.competition and source.name in GROUPS else None
    if group == "sentence_id" and test and group in test.cells:
        # Both files number their sentences from 0, and kept-back sentences will stand among the test ones.
        first_free = train.cells[group].astype("int64[pyarrow]").max() + 1
        test.cells[group] = (test.cells[group].astype("int64[pyarrow]") + first_free).astype(str)
    return group


def lite_metric(source: Source) -> str | None:
    return next((metric for metric, names in LITE.items() if source.name in names.split()), None)


def described_metric(source: Source) -> str:
    if known := lite_metric(source):
        return known
    section = re.search(r"(?ims)^#+ *(?:evaluation|metric).*?\n(.{1,1500})", source.description())
    text = re.sub(r"[-_*\s]+", " ", section[1].lower()) if section else ""
    found = {match.start(): name for name, phrase in PHRASES.items() if (match := re.search(phrase, text))}
    if not found:
        raise EventflowError(
            f"The description of {source.name} names no built-in metric. Choose one with --metric, or make a "
            f"package with its own evaluator: eventflow task new DIR --from {source.competition}"
        )
    return found[min(found)]


def sample_keys(sample: TextTable, test: TextTable | None) -> list[str]:
    """The sample's columns that say which row is meant. The others are to be predicted."""
    shared = [name for name in sample.cells if test and test.find(name)]
    if 0 < len(shared) < len(sample.cells.columns):
        return shared
    return [sample.cells.columns[0]]


def sample_targets(source: Source, train: TextTable, predicted: list[str]) -> list[str]:
    """The label columns: those that the sample names, or the one whose values are the sample's columns."""
    if predicted and all(name in train.cells for name in predicted):
        return predicted
    for name, cells in train.cells.items():
        if len(predicted) > 1 and set(cells.str.strip().unique()) - {""} <= set(predicted) and cells.any():
            return [str(name)]
    raise no_label_table(source, f"no column of {train.path.name} gives the sample's {listing(predicted, 3)}")
