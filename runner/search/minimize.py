"""Finding the few items of a list that it takes to bring something about."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")


def shortest_prefix(items: Sequence[T], is_enough: Callable[[list[T]], bool]) -> list[T]:
    """All of `items` must be enough, and none must not be. Neither is tested."""
    sizes = range(1, len(items))
    return list(items[: 1 + bisect_left(sizes, True, key=lambda n: is_enough(list(items[:n])))])


def minimize(items: Sequence[T], is_enough: Callable[[list[T]], bool]) -> list[T]:
    """Returns a part of `items` that is enough, and that would not be with any item left out.

    It prefers early items, and takes about log2(len(items)) tests for each item that it keeps. It
    assumes that adding an item never spoils what was enough.
    """
    needed: list[T] = []
    while items and not (needed and is_enough(needed)):
        *items, last = shortest_prefix(items, lambda prefix: is_enough(prefix + needed))
        needed.insert(0, last)
    return needed
