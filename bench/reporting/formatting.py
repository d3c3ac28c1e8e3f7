"""Numbers, durations and lists as text. A missing number (None or NaN) becomes an empty string."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import TypeGuard

EMPTY_ENTRY = "–"  # in a table
SECONDS_PER_UNIT = {"days": 86400, "h": 3600, "min": 60}


def _is_present(value: float | None) -> TypeGuard[float]:
    return value is not None and not math.isnan(value)


def format_number(value: float | None) -> str:
    """Round `value` to three significant digits, or to an integer if it has more integer digits."""
    if not _is_present(value):
        return ""
    return f"{value:.0f}" if value >= 99.95 else f"{value:#.3g}"


def format_ratio(ratio: float, *, is_noisy: bool = False) -> str:
    noise_marker = "?" if is_noisy else ""
    return f"{format_number(ratio)}×{noise_marker}"


def format_integer(value: float | None) -> str:
    return f"{value:,.0f}" if _is_present(value) else ""


def format_relative_error(value: float | None) -> str:
    if not _is_present(value):
        return ""
    return f"{value:.0e}" if math.isfinite(value) and value != 0 else f"{value:g}"


def format_accuracy(value: float | None) -> str:
    return f"{value:.1%}" if _is_present(value) else ""


def format_loss(value: float | None) -> str:
    """Unlike a time, a loss may be negative, and of any magnitude."""
    if not _is_present(value):
        return ""
    return ("-" if value < 0 else "") + format_number(abs(value)) if abs(value) < 1e6 else f"{value:.2e}"


def format_seconds(seconds: float | None) -> str:
    if not _is_present(seconds):
        return ""
    return f"{seconds:.2f} s" if seconds < 10 else f"{seconds:.0f} s"


def format_duration(seconds: float) -> str:
    """Use the largest unit in which `seconds` is at least 2."""
    for unit, unit_s in SECONDS_PER_UNIT.items():
        if abs(seconds) >= 2 * unit_s:
            return f"{format_number(seconds / unit_s)} {unit}"
    return f"{format_number(seconds)} s" if abs(seconds) >= 1 else f"{seconds:.2f} s"


def format_interval_bounds(low: float | None, high: float | None) -> str:
    return f"{_format_bound(low)}–{_format_bound(high)}"


def _format_bound(bound: float | None) -> str:
    return f"{bound:#.2g}" if _is_present(bound) and bound < 0.1 else format_number(bound)


def format_count(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def format_mapping(mapping: Mapping[str, object]) -> str:
    return ", ".join(f"{name} {value}" for name, value in mapping.items())


def join_words(words: Sequence[str]) -> str:
    """Join `words` as in "a, b and c"."""
    if len(words) < 2:
        return "".join(words)
    return f"{', '.join(words[:-1])} and {words[-1]}"


def shorten_list(names: Sequence[str], max_length: int) -> list[str]:
    """Replace the end of `names` with an item such as "3 more", so that it has at most `max_length`."""
    if len(names) <= max_length:
        return list(names)
    return [*names[: max_length - 1], f"{len(names) - max_length + 1} more"]


def strip_control_characters(text: str) -> str:
    """Replace each control character with a space."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text)
