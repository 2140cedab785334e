"""The `report` and `merge` commands, and a run's --report."""

import json
from collections.abc import Sequence
from functools import partial
from itertools import chain
from pathlib import Path

from runner.cli.call import OK, Call
from runner.cli.parser import program
from runner.model.errors import BadInput
from runner.model.events import Event
from runner.model.files import check_replaceable, replacing, write_atomically
from runner.model.units import count
from runner.store.lines import SUFFIX, LineWriter, Row, compact, version_in
from runner.store.results import open_store, read_results, store_path
from runner.views.document import Paragraph
from runner.views.reports.checksum import is_report, with_checksum

_FORMATS = {
    ".html": "html",
    ".htm": "html",
    ".md": "markdown",
    ".markdown": "markdown",
    ".xml": "junit",
}
_LARGEST_REPORT = 1 << 30


def check_outputs(paths: Sequence[Path]) -> None:
    """Before the hours that a run takes."""
    for path in paths:
        if path.suffix.lower() not in (*_FORMATS, SUFFIX) or path.is_dir():
            raise BadInput(f"{path} names no format. End it in .html, .md, .xml or .jsonl.")
        check_replaceable(path, partial(_is_ours, path), "Give another name, or remove it.")


def _is_ours(path: Path) -> bool:
    with path.open("rb") as file:
        if path.suffix.lower() == SUFFIX:
            return version_in(file.readline(1000)) is not None
        return is_report(file.read(_LARGEST_REPORT))


def report(call: Call) -> int:
    arguments, own = call.arguments, store_path(call.context.project)
    outputs = arguments.output or [own.with_name("report.html")]
    check_outputs(outputs)
    others = _result_files(arguments.results or ())
    for path in outputs:
        if path.exists() and any(map(path.samefile, others)):
            raise BadInput(f"{path} holds the results that --results reads. Give another name.")
    call.learn_secrets_of_matrix()
    _write(call, outputs, own if own.exists() or not others else None, others, arguments.last)
    written = [str(path.absolute()) for path in outputs]
    call.show({"written": written}, [Paragraph(path, fit="whole") for path in written])
    return OK


def after_run(call: Call) -> None:
    outputs = call.arguments.report or ()
    if outputs:
        _write(call, outputs, store_path(call.context.project), (), only_last=True)
    for path in outputs:
        if call.arguments.json:
            call.progress(Event("notice", f"Report: {path.absolute()}"))
        else:
            print(f"Report: {path.absolute()}")


def merge(call: Call) -> int:
    files = _result_files(call.arguments.files)
    own = store_path(call.context.project)
    if own.exists() and any(map(own.samefile, files)):
        raise BadInput(f"{own} is where the results go. Name those of another machine.")
    with open_store(call.context.project) as store:
        new = store.merge(row for path in files for row in read_results(path))
    text = f"Merged {count(new, 'new trial')}. `{program()} report` shows them, host by host."
    call.show({"new_trials": new}, [Paragraph(text, fit="whole")])
    return OK


def _result_files(paths: Sequence[Path]) -> list[Path]:
    """A folder is another project's, or one that Slurm jobs wrote in."""
    files = []
    for path in paths:
        stores = filter(Path.is_file, (store_path(path), path / store_path(path).name))
        found = list(stores)[:1] or sorted(path.rglob(f"*{SUFFIX}"))
        if not (path.is_file() or found):
            raise BadInput(
                f"There are no results at {path}. On the other machine, "
                f"`report --output NAME{SUFFIX}` writes them."
            )
        files += found or [path]
    return files


def _write(
    call: Call, outputs: Sequence[Path], own: Path | None, others: Sequence[Path], only_last: bool
) -> None:
    from runner.commands.report import gather
    from runner.views.reports.report import report_text

    check_outputs(outputs)  # again, since a run takes hours
    gathered = gather(own, others, call.masker, only_last=only_last)
    for path in outputs:
        if path.suffix.lower() == SUFFIX:
            rows = chain.from_iterable(map(read_results, filter(None, [own, *others])))
            with replacing(path) as file:
                writer = LineWriter(file)
                for record, text in rows:
                    if not only_last or gathered.shows(record):
                        writer.add_row(Row(record, compact(call.masker.in_json(json.loads(text)))))
        else:
            content = report_text(gathered, _FORMATS[path.suffix.lower()])
            write_atomically(path, with_checksum(content))
