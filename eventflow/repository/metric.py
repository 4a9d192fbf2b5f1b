"""Finding a named number in what a command prints."""

import math
import re

from eventflow.compute.output import ESCAPE
from eventflow.core.units import headline

_LONGEST_LINE = 1 << 20
_NAMES_KEPT = 30
_SAMPLED_BYTES = 1 << 16
_NUMBER = r"[-+\u2212]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|(?:nan|inf|infinity|null|none)\b)"
# After the name: `: 1.2`, `=1.2`, `": 1.2`, `': tensor(1.2)` or `: 95%`.
_VALUE = (
    rf"""["']?[ \t]*[:=][ \t]*(?:[a-z][\w.]*\(\[?|["'])?(?P<number>(?i:{_NUMBER}))"""
    r"(?P<comma>,\d[\d,.]*)?(?P<unit>[ ]?%|[ ]?[nuµm]?s\b)?"
)
_NOT_PART_OF_A_NAME = r"(?<![\w/@.-])"
_ANY_NAME = re.compile(rf"{_NOT_PART_OF_A_NAME}(?P<name>[^\W\d][\w/@.-]{{0,60}}){_VALUE}")


class MetricError(Exception):
    """The message completes "the command ..."."""


class MetricReader:
    """Reads all of a stream, of which only the start and the end are ever kept."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._pattern = re.compile(f"{_NOT_PART_OF_A_NAME}{re.escape(name)}{_VALUE}")
        self._rest = b""
        self._end = b""
        self._last: re.Match[str] | None = None
        self._by_unit: dict[str, str] = {}

    def add(self, chunk: bytes) -> None:
        text = self._rest + chunk
        cut = max(text.rfind(b"\n"), text.rfind(b"\r")) + 1
        self._rest = text[cut:][-_LONGEST_LINE:]
        self._end = (self._end + chunk)[-_SAMPLED_BYTES:]
        self._read(text[:cut])

    def _read(self, lines: bytes) -> None:
        text = _plain(lines)
        if self._name in text:
            for match in self._pattern.finditer(text):
                self._last = match
                self._by_unit[(match["unit"] or "").strip()] = match[0]

    def value(self) -> float:
        """The last one that was printed. Call it once the stream has ended."""
        self._read(self._rest)
        last = self._last
        if last is None:
            raise MetricError(f"printed no `{self._name}: NUMBER`. {self._other_names()}")
        if len(self._by_unit) > 1:
            forms = " and ".join(f"`{headline(form, 60)}`" for form in self._by_unit.values())
            raise MetricError(f"printed {self._name} in different units, as {forms}. Give each its own name.")
        if last["comma"]:
            raise MetricError(
                f"printed `{headline(last[0], 60)}`, which is ambiguous. Print it with no comma."
            )
        number = last["number"].replace("\u2212", "-")
        value = math.nan if number.lower().endswith(("null", "none")) else float(number)
        if not math.isfinite(value):
            raise MetricError(f"printed {self._name} as {number}, which is not a finite number.")
        return value

    def _other_names(self) -> str:
        names = list(dict.fromkeys(match["name"] for match in _ANY_NAME.finditer(_plain(self._end))))
        if not names:
            return "It printed no named number at all."
        return f"The names that it did print: {', '.join(names[-_NAMES_KEPT:])}."


def _plain(raw: bytes) -> str:
    return ESCAPE.sub(b"", raw).decode(errors="replace")
