"""The `import` command's files, and the commands that it suggests."""

import os
import shlex
import sys
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from runner.bug_reports.decoding import MAX_BYTES
from runner.bug_reports.findings import card_in_question
from runner.cli.parser import program
from runner.commands.triage import Triage
from runner.diagnosis.gpu_names import recognise
from runner.model.errors import BadInput
from runner.model.files import check_replaceable, write_atomically
from runner.model.secrets import Masker
from runner.model.versions import numbers
from runner.views.results.imported_matrix import matrix_text


def name_of(report: str) -> str:
    return "The standard input" if report == "-" else report


def read_input(report: str) -> bytes:
    """One byte more than is allowed, at most, so that any size is refused at once."""
    if report.startswith(("http://", "https://")):
        raise BadInput(
            "`import` fetches nothing. Save the page's text, or pipe in "
            "`gh issue view URL --json title,author,body,comments` and give - as the report."
        )
    try:
        if report == "-":
            if sys.stdin.isatty():
                keys = "Ctrl-Z and Enter" if sys.platform == "win32" else "Ctrl-D"
                print(f"Paste the report, then press {keys}.", file=sys.stderr)
            return sys.stdin.buffer.read(MAX_BYTES + 1)
        with open(report, "rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise BadInput(f"Cannot read {report}: {error.strerror}. Name a file, or -.") from error


def check_output(arguments: Namespace) -> None:
    output: Path | None = arguments.output
    if output is None:
        if arguments.force:
            raise BadInput("--force is for --output. Give that too.")
    elif os.path.isdir(output):
        raise BadInput(f"{output} is a folder. Name a file, such as {output / 'matrix.yaml'}.")
    elif os.path.realpath(output) == os.path.realpath(arguments.report):
        raise BadInput(f"{output} is the report itself. Name another file.")
    elif os.path.lexists(output) and not arguments.force:
        raise BadInput(f"{output} exists. Name another file, or add --force to replace it.")
    else:
        check_replaceable(output, lambda: arguments.force, "Name another file.")


def write_matrix(triage: Triage, arguments: Namespace, mask: Masker) -> None:
    if not triage.report.stacks:
        raise BadInput("The report names no stack, GPU or error, so there is no matrix to write.")
    if (name := triage.not_built) and not triage.entries:
        raise BadInput(f"cudamatrix cannot build {name} stacks. Leave out --output.")
    check_output(arguments)  # again, since pasting a report takes time
    source = "a pasted report" if arguments.report == "-" else Path(arguments.report).name
    write_atomically(arguments.output, mask(matrix_text(triage, source)))


def next_steps(triage: Triage, arguments: Namespace) -> Iterator[tuple[str, str]]:
    for purpose, words in _steps(triage, arguments):
        yield purpose, f"{program()} {shlex.join(words)}"


def _steps(triage: Triage, arguments: Namespace) -> Iterator[tuple[str, list[str]]]:
    if triage.subject is None or (triage.not_built and not triage.entries):
        return
    if arguments.output:
        matrix = [f"--matrix={arguments.output}"]
        if triage.cards:
            yield "predict", ["check", *matrix]
        yield "run, on such a GPU", ["run", *matrix]
        return
    to_compare = next((finding.builds for finding in triage.findings if finding.builds), None)
    poster = triage.subject.poster
    own = [e.build for e in triage.entries if any(s.poster == poster for s in e.reported)]
    if builds := [b for b in to_compare or own if b.framework == (to_compare or own)[0].framework]:
        stacks = [f"--{builds[0].framework}"]
        stacks += [f"{b.version}+cu{(b.cuda or '').replace('.', '')}" for b in builds]
        if card := card_in_question(triage.subject):
            name = card.name if recognise(card.name) else card.capability
            driver = ["--driver", card.driver] if card.driver else []
            yield "predict", ["check", *stacks, "--gpu-model", name, *driver]
        yield "run, on such a GPU", ["run", *stacks, "--workload", triage.workloads[0]]
    releases = sorted({build.version for build in own if build.framework == "torch"}, key=numbers)
    if len(releases) > 1:
        ends = ["--torch", releases[0], releases[-1]]
        yield "find where it changes", ["bisect", *ends, "--workload", triage.workloads[0]]
    yield "write its matrix", ["import", arguments.report, "--output", "report.yaml"]
