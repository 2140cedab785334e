"""Reading a notebook's cells."""

import json
import re
from typing import List, Tuple

_INSTALL = r"(?:\S+ -m |uv )?(?:pip3?|conda|mamba) +(?:-\S+ +)*(?:un)?install\b"
# Without its sign it is a magic all the same, and in a cell for bash it needs none.
INSTALL_LINE = re.compile(r"(?m)^([ \t]*)(?:[!%%][ \t]*)?(%s(?:.*\\\n)*.*)" % _INSTALL)


def cells_in(text: str) -> List[Tuple[int, str]]:
    """The cells of code, counted from 1 as a run from the top numbers them. Raises ValueError."""
    try:
        notebook = json.loads(text)
        cells = notebook["cells"] if "cells" in notebook else notebook["worksheets"][0]["cells"]
        code = [cell for cell in cells if cell["cell_type"] == "code"]
        sources = ["".join(cell.get("source", cell.get("input", ""))) for cell in code]
    except (LookupError, TypeError, AttributeError, RecursionError):
        raise ValueError("it has no list of cells") from None
    return list(enumerate(filter(str.strip, sources), 1))


def install_lines(source: str) -> List[str]:
    return [line.replace("\\\n", " ") for _, line in INSTALL_LINE.findall(source)]
