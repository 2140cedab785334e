"""What a trial needs of a notebook, and which tools a workload needs in its stack."""

import ast
import json
import re
from collections.abc import Iterable
from pathlib import Path

from runner.guest.unrun import parsed, runner_of_tests
from runner.model.errors import BadInput
from runner.model.text_files import read_text, shown
from runner.stacks.project.notebooks import MOST_MEGABYTES, read_cells

_MAGIC = re.compile(r"(?m)^([ \t]*)(?:%%?time(?:it)? |[!%].*)")


def check_has_code(path: Path) -> None:
    if path.is_file() and not read_cells(path):
        raise BadInput(f"{shown(path)} has no cell of code, so there is nothing to run.")


def without_outputs(path: Path) -> bytes:
    check_has_code(path)
    notebook = json.loads(read_text(path, MOST_MEGABYTES))
    for cell in notebook.get("cells", ()):
        cell |= {"outputs": [], "execution_count": None} if "outputs" in cell else {}
    return json.dumps(notebook).encode()


def as_module(path: Path) -> ast.Module:
    """As much of its code as is plain Python."""
    cells = (parsed(_MAGIC.sub(r"\1pass;", source).encode()) for _, source in read_cells(path))
    return ast.Module([node for cell in cells for node in cell.body], [])


def tools_for(words: Iterable[str], folder: Path) -> set[str]:
    """The packages that run these scripts and commands."""
    found = set()
    for word in words:
        if word.endswith(".ipynb"):
            found.add("ipython")
        elif word in ("pytest", "py.test") or runner_of_tests(folder / word) == "pytest":
            found.add("pytest")
    return found
