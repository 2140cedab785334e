"""The code that a thread gives to reproduce its fault. It is only parsed, never run."""

import ast
import re
import textwrap
import warnings
from collections.abc import Iterable, Iterator
from itertools import islice, takewhile

from runner.model.bug_report import Line, Snippet

_FENCE = re.compile(r"\s*(?:```|~~~)")
_IMPORT = re.compile(r"\s*(?:>>> )?(?:import [\w.]+(?:$|[,;\s])|from [\w.]+ import )")
_PROMPT = re.compile(r"\s*(?:>>>|\.\.\.)(?: |$)")
_FRAMEWORK = r"(?:torch|mxnet|tensorflow|jax|keras)"
_IMPORTS_A_FRAMEWORK = re.compile(rf"(?m)^\s*(?:import|from) .*\b{_FRAMEWORK}")
_USES_A_FRAMEWORK = re.compile(rf"\b(?:{_FRAMEWORK}|nn|tf|jnp|mx)\.|cuda")
_ASKS_ABOUT_THE_STACK = re.compile(r"print|version|is_available|(?:get|list|current)_.*|devices?.*")
_MOST_BLOCKS, _MOST_LINES, _MOST_CHARACTERS, _MOST_CUTS = 200, 500, 40_000, 10


def snippet_in(texts: Iterable[tuple[str | None, str]]) -> Snippet | None:
    """The first that imports a framework and does something, or else the first that uses one."""
    blocks = (block for part, text in texts for block in _blocks(text.split("\n"), part))
    found = [
        Snippet(code, line)
        for line, rows in islice(blocks, _MOST_BLOCKS)
        if _USES_A_FRAMEWORK.search(code := _python_in(rows))
    ]
    return min(found, key=lambda each: not _IMPORTS_A_FRAMEWORK.search(each.code), default=None)


def _blocks(rows: list[str], part: str | None) -> Iterator[tuple[Line, list[str]]]:
    """A page that was copied has lost its fences, so a first import starts a block too."""
    before, is_fenced = "", False
    for index, row in enumerate(rows):
        opens = is_fenced and _FENCE.match(before)
        imports = _IMPORT.match(row) and not _IMPORT.match(before) and 'File "' not in before
        if _FENCE.match(row):
            is_fenced ^= row.count("```") < 2
        elif opens or imports:
            rest = (text.rstrip() for text in rows[index : index + _MOST_LINES + 1])
            block = list(takewhile(lambda text: not _FENCE.match(text), rest))
            if not is_fenced or len(block) <= _MOST_LINES:
                yield Line(index + 1, row, part), block
        before = row if row.strip() else before


def _python_in(rows: list[str]) -> str:
    """As much from the start as is Python, if that does more than ask for versions."""
    if rows[0].lstrip().startswith(">>>"):
        rows = [row[prompt.end() :] for row in rows if (prompt := _PROMPT.match(row))]
    rows = "\n".join(rows)[:_MOST_CHARACTERS].replace("\xa0", " ").split("\n")
    for _ in range(_MOST_CUTS):
        code = textwrap.dedent("\n".join(rows))
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                body = ast.parse(code).body
        except SyntaxError as error:
            rows = rows[: min(error.lineno or 1, len(rows)) - 1]
            continue
        except (ValueError, RecursionError, MemoryError):
            break
        while body and _is_prose(body[-1]):
            body.pop()
        end = body[-1].end_lineno if any(map(_does_something, body)) else 0
        return "".join(f"{row}\n" for row in code.split("\n")[:end])
    return ""


def _is_prose(statement: ast.stmt) -> bool:
    """A heading such as "Versions", or a line such as "Error: failed", is valid Python too."""
    if isinstance(statement, ast.AnnAssign):
        return statement.value is None
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Name | ast.Constant)


def _does_something(statement: ast.stmt) -> bool:
    called = (node.func for node in ast.walk(statement) if isinstance(node, ast.Call))
    names = (getattr(each, "attr", None) or getattr(each, "id", "") for each in called)
    return not all(_ASKS_ABOUT_THE_STACK.fullmatch(str(name)) for name in names)
