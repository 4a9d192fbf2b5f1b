"""Durations, sizes, counts and scores, as people type and read them."""

import math
import re

from eventflow.core.errors import EventflowError

MAX_WORKERS = 1024
MAX_REPEATS = 100

_NUMBER = r"\d{1,12}(?:\.\d{1,12})?"
_UNIT_MS = {"ms": 1, "s": 1000, "m": 60_000, "min": 60_000, "h": 3_600_000, "d": 86_400_000}
_SPAN = re.compile(rf"({_NUMBER})\s*(ms|min|[smhd])\s*")
_SIZE = re.compile(rf"({_NUMBER})\s*(?:([kmgt])i?b?|b)")


def parse_duration_ms(text: str) -> int:
    """Read `90s`, `45m`, `24h` or `1h30m`. A bare number is refused, as it could be any of them."""
    typed = text.strip().lower()
    total = round(sum(float(number) * _UNIT_MS[unit] for number, unit in _SPAN.findall(typed)))
    if _SPAN.sub("", typed) or total <= 0:
        raise EventflowError(f"{text!r} is not a duration. Give a positive number and a unit: 90s, 45m, 24h.")
    return total


def parse_size_bytes(text: str) -> int:
    """Read `512M` or `8G`, in powers of 1024."""
    match = _SIZE.fullmatch(text.strip().lower())
    total = round(float(match[1]) * 1024 ** "bkmgt".index(match[2] or "b")) if match else 0
    if total <= 0:
        raise EventflowError(f"{text!r} is not a size. Give a positive number and a unit: 512M, 8G.")
    return total


def format_duration(ms: float) -> str:
    if ms < 9_950:
        return f"{ms / 1000:.1f}s"
    minutes, seconds = divmod(round(ms / 1000), 60)
    if minutes == 0:
        return f"{seconds}s"
    return f"{minutes}m{seconds:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"


def format_size(size_bytes: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if size_bytes < 1024:
            return f"{size_bytes:.0f} B" if unit == "B" else f"{size_bytes:.1f} {unit}"
        size_bytes /= 1024
    return f"{size_bytes:.1f} TiB"


def format_score(score: float) -> str:
    return f"{score:.0f}" if 1e6 <= abs(score) < 1e15 else f"{score:.7g}"


def format_error(error: float) -> str:
    """A standard error or a standard deviation, to two digits."""
    return format_within(error, error)


def format_within(value: float, error: float | None) -> str:
    """A figure with only the digits that its error supports: down to the error's second digit."""
    if not error or not math.isfinite(error):
        return format_score(value)
    places = 1 - math.floor(math.log10(float(f"{error:.2g}")))
    if not -15 < places < 12 or abs(value) >= 1e18:
        digits = math.floor(math.log10(abs(value))) + places if value else 0
        return f"{value:.{min(max(digits, 0), 15)}e}"
    return f"{round(value, places) + 0.0:,.{max(places, 0)}f}"


def format_estimate(value: float, error: float | None) -> str:
    """As in `15,400,000 ± 1,800,000`. With no error, only the figure."""
    return f"{format_within(value, error)} ± {format_error(error)}" if error else format_score(value)


def clip(text: str, limit: int) -> str:
    """Keep the head and tail of a text longer than `limit` characters, and say how much was cut."""
    if len(text) <= limit + 30:  # Saying so would take more room than the cut saves.
        return text
    head = limit // 3
    return f"{text[:head]}\n[... {len(text) - limit} characters cut ...]\n{text[len(text) - limit + head :]}"


def headline(text: str, limit: int = 100) -> str:
    """A text on one line of at most `limit` characters."""
    line = " ".join(text[: limit * 4].split())
    if len(line) <= limit:
        return line
    # It ends between words, unless that would cost much of it.
    end = line.rfind(" ", limit * 3 // 4, limit - 2)
    return f"{line[: limit - 3 if end < 0 else end]}..."
