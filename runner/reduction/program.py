"""A program that is changed in place, and keeps a change only if a test of it still holds."""

import ast
import warnings
from collections.abc import Callable
from typing import Any

from runner.reduction.syntax import Place, names_missing, or_pass, text_of

Change = tuple[Place, Any]


class Program:
    def __init__(self, tree: ast.Module, holds: Callable[[ast.Module], bool]) -> None:
        self.tree, self._holds = tree, holds
        self.history = [text_of(tree)]
        """Each version for which the test held. The last is the smallest."""
        self._tried, self._missing = set(self.history), names_missing(tree)

    def has(self, node: ast.AST) -> bool:
        return any(each is node for each in ast.walk(self.tree))

    def attempt(self, *changes: Change) -> bool:
        before = [(place, getattr(*place)) for place, _ in changes]
        for (node, name), value in changes:
            setattr(node, name, value)
        is_kept = False
        try:
            is_kept = self._is_worth_a_test(text := text_of(self.tree)) and self._holds(self.tree)
        finally:
            for (node, name), value in before[::-1] * (not is_kept):
                setattr(node, name, value)
        self.history += [text] * is_kept
        return is_kept

    def _is_worth_a_test(self, text: str) -> bool:
        if text in self._tried:
            return False
        self._tried.add(text)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                compile(text, "candidate", "exec", dont_inherit=True)
        except (SyntaxError, ValueError):
            return False
        return names_missing(self.tree) <= self._missing


def in_place_of(old: list[ast.stmt], new: list[ast.stmt], place: Place) -> Change:
    """`old` are neighbours in that block."""
    block = getattr(*place)
    start = block.index(old[0])
    return place, or_pass([*block[:start], *new, *block[start + len(old) :]], place)


def with_item(place: Place, index: int | None, *new: ast.AST) -> Change:
    """With nothing new, the item is dropped from its list."""
    value = getattr(*place)
    return place, new[0] if index is None else [*value[:index], *new, *value[index + 1 :]]
