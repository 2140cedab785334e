"""Durations, sizes and counts, read and written as people do."""

import re
from collections.abc import Sequence

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_NUMBER = r"([0-9]{1,15}(?:\.[0-9]+)?)"
_DURATION_PART = (
    rf"{_NUMBER}\s*(s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:(?:ou)?rs?)?|d(?:ays?)?)\s*"
)
_MOST_DAYS = 30


def parse_duration(text: str) -> float:
    """Seconds in `90`, `90s`, `2m` or `1h 30m`."""
    clean = text.strip().lower()
    if re.fullmatch(_NUMBER, clean):
        clean += "s"
    if re.fullmatch(f"(?:{_DURATION_PART})+", clean):
        parts = re.findall(_DURATION_PART, clean)
        seconds: float = sum(float(number) * _SECONDS[unit[0]] for number, unit in parts)
        if seconds > _MOST_DAYS * _SECONDS["d"]:
            raise ValueError(f"{text!r} is too long. Give at most {_MOST_DAYS}d.")
        if seconds > 0:
            return seconds
    raise ValueError(f"{text!r} is not a duration. Write it like 90s, 2m or 1h30m.")


def parse_size(text: str) -> int:
    """Bytes in `64m` or `2GiB`. As in Docker, the units are powers of 1024."""
    match = re.fullmatch(rf"{_NUMBER}\s*([kmgt])i?b?", text.strip().lower())
    size = int(float(match[1]) * 1024 ** ("kmgt".index(match[2]) + 1)) if match else 0
    if not 0 < size <= 64 * 1024**4:
        raise ValueError(f"{text!r} is not a size of up to 64t. Write it like 64m or 8g.")
    return size


def format_duration(seconds: float) -> str:
    if seconds < 9.95:
        return f"{seconds:.1f} s"
    if seconds < 119.5:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def format_size(size: float) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.0f} MB"


def count(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number} {noun if number == 1 else plural or noun + 's'}"


def abridged(names: Sequence[str], most: int = 6) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def format_quantity(value: float, unit: str) -> str:
    """`guest.printed` keeps NaN and infinity as 1e300."""
    if abs(value) >= 1e300:
        return "NaN or infinity"
    digits = f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.{3 if unit else 5}g}"
    return f"{digits} {unit}".rstrip()
