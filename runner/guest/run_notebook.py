"""Running a notebook's cells in this process, with IPython's magics. Usage: NOTEBOOK

With no kernel in between, it is seeded, traced and judged as any script is.
"""

import ast
import asyncio
import inspect
import linecache
import os
import sys
from typing import Any, List

from .endings import note
from .notebooks import cell_file, cells_in, without_installs

_AWAITS = getattr(ast, "PyCF_ALLOW_TOP_LEVEL_AWAIT", 0)


def _shell(errors: List[Any]) -> Any:
    """Magics such as %%capture and %run print an error and go on, so each is kept in `errors`."""
    from IPython.core.interactiveshell import InteractiveShell
    from traitlets.config import Config

    class Shell(InteractiveShell):  # type: ignore[misc]
        def enable_gui(self, gui: Any = None) -> None:
            pass

        def enable_matplotlib(self, gui: Any = None) -> Any:
            return None, "agg"

        def showtraceback(self, exc_tuple: Any = None, *_: Any, **__: Any) -> None:
            errors.append((exc_tuple or sys.exc_info())[1])

        def showsyntaxerror(self, *_: Any, **__: Any) -> None:
            self.showtraceback()

    hook = sys.excepthook
    shell = Shell.instance(config=Config({"HistoryManager": {"enabled": False}}))
    sys.excepthook = hook
    return shell


def _run_cell(source: str, file: str, shell: Any) -> None:
    text = shell.transform_cell(without_installs(source))
    linecache.cache[file] = len(text), None, text.splitlines(True), file
    module = ast.parse(text, file)
    is_shown = module.body and isinstance(module.body[-1], ast.Expr)
    parts: List[Any] = [(module, "exec")]
    if is_shown and not text.rstrip().endswith(";"):
        parts.append((ast.Interactive([module.body.pop()]), "single"))
    for tree, mode in parts:
        code = compile(tree, file, mode, _AWAITS)
        result = eval(code, shell.user_global_ns, shell.user_ns)
        if inspect.iscoroutine(result):
            asyncio.new_event_loop().run_until_complete(result)


def main(path: str) -> None:
    with open(path, "rb") as notebook:
        cells = cells_in(notebook.read())
    path = os.path.abspath(path)
    sys.path.append(os.getcwd())  # a project's examples import the project
    os.chdir(os.path.dirname(path))  # as Jupyter does
    sys.path[0], sys.argv[:] = os.getcwd(), [""]
    os.environ.setdefault("MPLBACKEND", "agg")
    errors: List[BaseException] = []
    shell = _shell(errors)
    for number, source in cells:
        note(cell=number)
        with shell.builtin_trap:
            _run_cell(source, cell_file(path, number), shell)
        if errors:
            raise errors[0]
    note(cell=None)


if __name__ == "__main__":
    main(sys.argv[1])
