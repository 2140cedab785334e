"""Versions are text: 1.10 is not 1.1."""

import re
from functools import lru_cache

from packaging.specifiers import SpecifierSet


@lru_cache(maxsize=4096)
def numbers(version: str) -> tuple[int, ...]:
    """The leading numbers: (1, 6, 0) for `1.6.0+cu101` and `1.6.0a0`."""
    match = re.match(r"\d+(\.\d+)*", version)
    return tuple(map(int, match[0].split("."))) if match else ()


def truncate(version: str, parts: int) -> str:
    return ".".join(map(str, numbers(version)[:parts]))


def is_within(version: str, series: str) -> bool:
    """Whether `series` names `version`: 1.1 names 1.1.0 and not 1.10.0."""
    return version == series or version.startswith(series + ".")


def agree(one: str, other: str) -> bool:
    """Whether two versions are equal as far as both are given."""
    return all(a == b for a, b in zip(numbers(one), numbers(other), strict=False))


def is_older(one: str, other: str) -> bool:
    """Whether it is so as far as both are given: 470 is not older than 470.42."""
    return not agree(one, other) and numbers(one) < numbers(other)


def with_last_patch(python: str) -> str:
    """A bare 3.7 would mean 3.7.0 to an installer, which many packages are too new for."""
    return python if python.count(".") > 1 else f"{python}.99"


def allows(specifier: str | None, python: str) -> bool:
    """Whether it allows some release of a series such as 3.8."""
    allowed = SpecifierSet(specifier or "")
    named = (each.version for each in allowed if truncate(each.version, 2) == python)
    return any(each in allowed for each in (f"{python}.0", f"{python}.99", *map(_plain, named)))


def _plain(version: str) -> str:
    return truncate(version, 3)
