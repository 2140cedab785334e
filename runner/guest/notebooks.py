"""Reading a notebook's cells."""

import json
import re
from typing import List, Optional, Tuple, Union

_INSTALL = r"(?:\S+ -m |uv )?(?:pip3?|conda|mamba) +(?:-\S+ +)*(?:un)?install\b"
# Without its sign it is a magic all the same, and in a cell for bash it needs none.
_INSTALL_LINE = re.compile(r"(?m)^([ \t]*)(?:[!%%][ \t]*)?(%s(?:.*\\\n)*.*)" % _INSTALL)
_NOT_RUN = {"skip-execution", "raises-exception"}
_CELL = "#cell"


def cells_in(text: Union[str, bytes]) -> List[Tuple[int, str]]:
    """The cells of code, with the numbers that a run from the top gives. Raises ValueError."""
    try:
        notebook = json.loads(text)
        cells = notebook["cells"] if "cells" in notebook else notebook["worksheets"][0]["cells"]
        code = [
            ("".join(cell.get("source", cell.get("input", ""))), cell.get("metadata") or {})
            for cell in cells
            if cell["cell_type"] == "code"
        ]
        numbered = enumerate((each for each in code if each[0].strip()), 1)
        return [(n, own) for n, (own, about) in numbered if not _NOT_RUN & {*about.get("tags", ())}]
    except (LookupError, TypeError, AttributeError, RecursionError):
        raise ValueError("it has no list of cells") from None


def install_lines(source: str) -> List[str]:
    return [line.replace("\\\n", " ") for _, line in _INSTALL_LINE.findall(source)]


def without_installs(source: str) -> str:
    """A trial must not change its stack. Every other line keeps its number."""
    nothing = "true" if re.match(r"\s*%%(ba)?sh", source) else "pass"
    return _INSTALL_LINE.sub(lambda line: line[1] + nothing + "\n" * line[2].count("\n"), source)


def cell_file(notebook: str, number: int) -> str:
    """The name that a cell has in tracebacks."""
    return "%s%s%d" % (notebook, _CELL, number)


def split_cell_file(name: str) -> Tuple[str, Optional[int]]:
    file, mark, number = name.rpartition(_CELL)
    return (file, int(number)) if mark and number.isdigit() else (name, None)
