"""Tells a table file and its format by its name."""

import re
from pathlib import Path

PACKED = r"(?:\.(?:zip|gz|bz2|xz|zst))?"
SUFFIX = rf"\.(?:(?:csv|tsv|tab|psv|json|jsonl|ndjson){PACKED}|parquet|pq|xlsx|xlsm)"
FORMS = {"jsonl": "json", "ndjson": "json", "pq": "parquet", "xlsm": "xlsx"}


def is_table_file(path: Path) -> bool:
    return re.search(SUFFIX + "$", path.name, re.IGNORECASE) is not None


def table_form(path: Path) -> str:
    """The file's format, such as csv or json. Any other extension is taken for a table in text."""
    suffix = re.search(SUFFIX + "$", path.name.lower())
    form = suffix.group().split(".")[1] if suffix else "text"
    return FORMS.get(form, form)
