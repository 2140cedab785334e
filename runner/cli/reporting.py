"""The `report` command, and a run's --report."""

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from runner.cli.call import OK, Call
from runner.model.errors import BadInput
from runner.model.events import Event
from runner.model.files import write_atomically
from runner.store.results import store_path

_VIEWS = {
    ".html": "page",
    ".htm": "page",
    ".md": "markdown",
    ".markdown": "markdown",
    ".xml": "junit",
}


def check_outputs(paths: Sequence[Path]) -> None:
    """Before the hours that a run takes."""
    for path in paths:
        if path.suffix.lower() not in _VIEWS or path.is_dir():
            raise BadInput(f"{path} names no format. End it in .html, .md or .xml.")
        if path.name.lower() == "readme.md" and path.exists():
            raise BadInput(f"That would replace {path}. Give another name.")


def report(call: Call) -> int:
    arguments, own = call.arguments, store_path(call.context.project)
    outputs = arguments.output or [own.with_name("report.html")]
    check_outputs(outputs)
    others = [store_path(path) if path.is_dir() else path for path in arguments.results or ()]
    if missing := next((path for path in others if not path.is_file()), None):
        raise BadInput(
            f"There is no {missing}. --results takes a copy of .cudamatrix/results.sqlite."
        )
    _write(outputs, [own] * (own.exists() or not others) + others, arguments.last)
    written = [str(path.absolute()) for path in outputs]
    call.show({"written": written}, lambda out: out.print("\n".join(written), soft_wrap=True))
    return OK


def after_run(call: Call) -> None:
    outputs = call.arguments.report or ()
    if outputs:
        _write(outputs, [store_path(call.context.project)], only_last=True)
    for path in outputs:
        if call.arguments.json:
            call.progress(Event("notice", f"Report: {path.absolute()}"))
        else:
            print(f"Report: {path.absolute()}")


def _write(outputs: Sequence[Path], stores: Sequence[Path], only_last: bool) -> None:
    from runner.workflows.report import gather

    gathered = gather(stores, only_last=only_last)
    for path in outputs:
        view = import_module(f"runner.views.report.{_VIEWS[path.suffix.lower()]}")
        write_atomically(path, view.render(gathered))
