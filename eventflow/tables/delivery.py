"""The columns in which the user gets predictions."""

import pandas as pd

from eventflow.tables.reading import listing
from eventflow.tables.submission import Form, as_text

Delivered = list[tuple[str, str | None, int | None]]


def own_form(id_column: str | None, targets: list[str], classes: dict[str, list[str]]) -> Delivered:
    delivered: Delivered = [(id_column, None, None)] if id_column else []
    for name in targets:
        delivered.append((name, name, None))
        delivered += [(f"{name}_proba_{label}", name, i) for i, label in enumerate(classes.get(name, ()))]
    return delivered


def formula_notices(form: Form, copied: pd.DataFrame) -> list[str]:
    """A notice if an id or a class will be delivered with a quote in front."""
    texts = [label for classes in form.classes.values() for label in classes]
    for _, cells in copied.select_dtypes(exclude="number").items():
        texts += cells[cells.str.lstrip().str.startswith(("=", "+", "@", "-"))].tolist()
    formulas = [text for text in texts if as_text(text) != text]
    if not formulas or not form.escapes_formulas:
        return []
    return [
        f"A spreadsheet would run {listing(formulas, 3)} as a formula, so the output has a ' before each."
    ]
