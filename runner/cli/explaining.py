"""The commands that work on one failure in one stack: locate, shrink and mitigate."""

import glob
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from rich.console import Console
from rich.prompt import Confirm

from runner.cli import searching
from runner.cli.call import INCONCLUSIVE, INTERRUPTED, OK, Call
from runner.cli.references import reference_for, stack_that_passes, with_checks
from runner.commands.sanitizer import find_sanitizer
from runner.commands.searches import open_reproducer
from runner.commands.stored_results import keep_search
from runner.diagnosis.workarounds import own_workarounds
from runner.investigations import locate as locating
from runner.investigations import mitigate as mitigating
from runner.investigations import shrink as shrinking
from runner.investigations.reduce import reduce_source
from runner.investigations.reproduction import Reproducer, Reproduction
from runner.model.errors import BadInput
from runner.model.files import check_replaceable, replacing, write_atomically
from runner.model.stored import SearchKind
from runner.views.document import Document
from runner.views.json_output import Json
from runner.views.results.location import locate_document
from runner.views.results.location_json import locate_json
from runner.views.results.mitigation import mitigation_document, mitigation_json
from runner.views.results.replay import shrink_document, shrink_json

_MEASURED_RAREST = 0.5
"""Wrong numbers, time and memory seldom come and go, and their trials are slow."""


def locate(call: Call) -> int:
    with reproducer_for(call) as reproducer:
        result = locating.locate(reproducer, partial(find_sanitizer, reproducer, call.context))
    found = locate_json(result)
    return _finish(
        call, "locate", found, locate_document(found, reproducer.found.run.gpu), reproducer.found
    )


def shrink(call: Call) -> int:
    output: Path = call.arguments.output
    check_free(call, output)
    good = stack_that_passes(call)
    with reproducer_for(call) as reproducer:
        located = locating.locate(reproducer)
        seconds = float("inf") if call.arguments.max_time else shrinking.SECONDS
        result = shrinking.shrink(located, reproducer, output.stem, seconds)
        if result.can_be_reduced:
            consents = partial(_may_run_unconfined, call)
            result.take(reduce_source(reproducer, seconds, consents, good))
    check_free(call, output)
    write_replay(call, result, output)
    found = shrink_json(result, output)
    return _finish(
        call, "shrink", found, shrink_document(found, reproducer.found.run.gpu), reproducer.found
    )


def _may_run_unconfined(call: Call) -> bool:
    if call.arguments.unconfined or not (sys.stdin.isatty() and sys.stderr.isatty()):
        return bool(call.arguments.unconfined)
    call.progress.pause()
    question = (
        "To shrink it, cudamatrix runs your script with parts removed. This machine cannot keep "
        "such a script from changing or deleting your files. Go on?"
    )
    with suppress(EOFError):
        return Confirm.ask(question, default=False, console=Console(stderr=True))
    return False


def mitigate(call: Call) -> int:
    own = own_workarounds(call.arguments.switch or ())
    for text in call.arguments.switch or ():
        call.masker.learn_line(text)
    with reproducer_for(call) as reproducer:
        result = mitigating.mitigate(reproducer, own)
    found = call.masker.in_json(mitigation_json(result))
    document = mitigation_document(found, reproducer.found.run.gpu)
    return _finish(call, "mitigate", found, document, reproducer.found)


@contextmanager
def reproducer_for(
    call: Call,
    seconds: float | None = None,
    rarest: float | None = None,
    started: float | None = None,
) -> Iterator[Reproducer]:
    """`seconds` and `rarest` are the command's own defaults."""
    arguments, selection = call.arguments, call.selection
    options = searching.options_of(arguments, selection)
    is_diagnosis = arguments.command == "diagnose"
    most_seconds = options.policy.most_seconds or seconds
    policy = replace(
        options.policy, most_seconds=most_seconds, started=started, is_punctual=is_diagnosis
    )
    stack = selection.one_stack(arguments.stack)
    workloads = with_checks(call, call.workloads(), [stack])
    is_measured = all(each.symptom not in ("crash", "nan") for each in workloads)
    goal = searching.goal_of(arguments, _MEASURED_RAREST if is_measured else rarest)
    call.announce_device()
    options = replace(options, policy=policy, against=reference_for(call, workloads))
    with open_reproducer(
        arguments.command, stack, workloads, goal, options, call.context
    ) as opened:
        opened.follows_nan = arguments.command in ("diagnose", "locate") and not arguments.symptom
        opened.checks_operators = is_diagnosis and not arguments.symptom
        if is_diagnosis:
            opened.limit_runs()
        yield opened


def keep(call: Call, kind: SearchKind, found: Json, reproduction: Reproduction) -> None:
    keep_search(kind, found, [reproduction.baseline.workload], reproduction.run, call.context)


def _finish(
    call: Call, kind: SearchKind, found: Json, document: Document, reproduction: Reproduction
) -> int:
    keep(call, kind, found, reproduction)
    call.show(found, document)
    if reproduction.interrupted:
        return INTERRUPTED
    return INCONCLUSIVE if found["verdict"] == "inconclusive" else OK


def check_free(call: Call, script: Path, *others: Path) -> None:
    """Before the trials, and again after them. A replay bears no mark by which to know it."""
    inputs = {w.script.resolve() for w in call.workloads() if w.script}
    inputs |= {Path(word).resolve() for word in call.arguments.rest if os.path.isfile(word)}
    for path in (script, *script.parent.glob(f"{glob.escape(script.stem)}_*.pt"), *others):
        if path.resolve() in inputs:
            raise BadInput(f"{path} is part of the workload. Give --output another name.")
        cure = "Give --output another name, or add --force."
        check_replaceable(path, lambda: call.arguments.force, cure)


def write_replay(call: Call, result: shrinking.ShrinkResult, output: Path) -> None:
    for name, content in result.files.items():
        with replacing(output.with_name(name)) as file:
            file.write(content)
    if result.script:
        write_atomically(output, call.masker(result.script))
