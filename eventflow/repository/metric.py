"""Finding a named number in what a command prints."""

import math
import re
from decimal import Decimal

from eventflow.compute.output import ESCAPE
from eventflow.core.units import headline

_LONGEST_LINE = 1 << 20
_NAMES_KEPT = 30
_SAMPLED_BYTES = 1 << 16
_NUMBER = r"[-+\u2212]?(?:(?:\d+(?:_\d{3})*\.?\d*|\.\d+)(?:e[-+]?\d+)?|(?:nan|inf|infinity|null|none)\b)"
# Programs scale these units to suit the number, so 900 ms must not lose to 5 s. Each is a power of ten.
_SECONDS = {"ns": -9, "us": -6, "\u00b5s": -6, "\u03bcs": -6, "ms": -3, "s": 0}
_POWERS = {"": 0, "k": 3, "K": 3, "M": 6, "G": 9, "T": 12}
_UNITS = {
    "%": ("percent", Decimal(1)),
    **{name + end: ("time", Decimal(10) ** power) for name, power in _SECONDS.items() for end in ("", "ec")},
    **{name: ("", Decimal(10) ** power) for name, power in _POWERS.items()},
    **{f"{name}B": ("size", Decimal(10) ** power) for name, power in _POWERS.items()},
    **{f"{name}iB": ("size", Decimal(1024) ** (power // 3)) for name, power in _POWERS.items() if name},
}
# After the name: `: 1.2`, `=1.2`, `": 1.2`, `': tensor(1.2)` or `: 95%`.
_VALUE = (
    rf"""["']?[ \t]*[:=][ \t]*(?:[A-Za-z][\w.]*\(\[?|["'])?(?P<number>(?i:{_NUMBER}))"""
    r"(?P<more>(?:[,:]|[hm] ?)\d[\d,.:hms]*)?"
    rf"(?:(?! [kKMGT]\b) ?(?P<unit>{'|'.join(filter(None, _UNITS))})(?![\w=:]))?"
)
# As in `val loss: 1.2` and `"train": {"loss": 1.2`.
_SPLIT = re.compile(r"""\b(train(?:ing)?|val(?:id|idation)?|eval|dev|test)(?: |["']: ?\{["'])$""", re.I)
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
        self._by_split: dict[str, str] = {}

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
                self._by_unit[_UNITS[match["unit"] or ""][0]] = match[0]
                if split := _SPLIT.search(text[max(match.start() - 20, 0) : match.start()]):
                    self._by_split[split[1].lower()[:3]] = split[0] + self._name

    def value(self) -> float:
        """The last one printed, in seconds or bytes if it has such a unit. Call it after the stream's end."""
        self._read(self._rest)
        last = self._last
        if last is None:
            raise MetricError(f"printed no `{self._name}: NUMBER`. {self._other_names()}")
        if len(self._by_unit) > 1:
            forms = " and ".join(f"`{headline(form, 60)}`" for form in self._by_unit.values())
            raise MetricError(f"printed {self._name} in different units, as {forms}. Give each its own name.")
        if len(self._by_split) > 1:
            forms = " and ".join(f"`{form}`" for form in self._by_split.values())
            raise MetricError(f"printed both {forms}. Give --metric the whole name, or each one of its own.")
        if last["more"]:
            raise MetricError(
                f"printed `{headline(last[0], 60)}`, which is ambiguous. Print one number, with no comma."
            )
        number = last["number"].replace("\u2212", "-")
        value = math.nan if number.lower().endswith(("null", "none")) else float(number)
        if not math.isfinite(value):
            raise MetricError(f"printed {self._name} as {number}, which is not a finite number.")
        return float(Decimal(number) * _UNITS[last["unit"] or ""][1])

    def _other_names(self) -> str:
        end = _plain(self._end)
        if bare := re.search(rf"{_NOT_PART_OF_A_NAME}{re.escape(self._name)}[ \t]+{_NUMBER}", end):
            return f"It printed `{bare[0]}`: put a colon after the name."
        names = list(dict.fromkeys(match["name"] for match in _ANY_NAME.finditer(end)))
        if not names:
            return "It printed no named number at all."
        return f"The names that it did print: {', '.join(names[-_NAMES_KEPT:])}."


def _plain(raw: bytes) -> str:
    return ESCAPE.sub(b"", raw).decode(errors="replace")
