"""Reading a user's scripts and command lines, without running them."""

import ast
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile

SHELL_WORD = re.compile(r"""(?:[^\s'"|&;<>()\\]|\\.|'[^']*'|"(?:\\.|[^"\\])*")+""")


def shell_words(text: str) -> Iterator[str]:
    for word in SHELL_WORD.findall(text):
        with suppress(ValueError):
            yield from shlex.split(word)


def rewritten(written: str, old: str, new: str) -> str:
    """A shell word whose value changes from `old` to `new`. Its quotes and wildcards are kept."""
    same = (a == b for a, b in zip(reversed(old), reversed(new), strict=False))
    end = sum(takewhile(bool, same))
    removed, added = old[: len(old) - end], new[: len(new) - end]
    if removed and removed in written and shlex.quote(added) in (added, "''"):
        return written.replace(removed, added, 1)
    return shlex.quote(new)


def imports(module: ast.Module) -> Iterator[str]:
    for node in ast.walk(module):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module


def strings(module: ast.Module) -> Iterator[str]:
    constants = (node.value for node in ast.walk(module) if isinstance(node, ast.Constant))
    return (value for value in constants if isinstance(value, str))
