"""The commands that work on one failure in one stack: locate, shrink, mitigate and diagnose."""

import glob
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path

from rich.console import Console
from rich.prompt import Confirm

from runner import __version__
from runner.cli import searching
from runner.cli.call import INCONCLUSIVE, INTERRUPTED, OK, Call
from runner.cli.pasteable import Pasteable
from runner.cli.references import reference_for, stack_that_passes, with_checks
from runner.cli.reported_stack import names_a_report, on_reported_stack
from runner.commands.environments import judges_for
from runner.commands.sanitizer import find_sanitizer
from runner.commands.searches import open_reproducer
from runner.commands.stored_results import keep_search, text_of
from runner.diagnosis.workarounds import own_workarounds
from runner.execution.trials import Trials
from runner.investigations import diagnose as diagnosing
from runner.investigations import locate as locating
from runner.investigations import mitigate as mitigating
from runner.investigations import shrink as shrinking
from runner.investigations.environments.alone import explain_alone
from runner.investigations.environments.result import Comparison
from runner.investigations.reduce import reduce_source
from runner.investigations.reproduction import Reproducer, Reproduction
from runner.model.errors import BadInput
from runner.model.files import check_replaceable, replacing, write_atomically
from runner.model.stored import SearchKind
from runner.views.document import Document
from runner.views.json_output import Json
from runner.views.renderers import html, markdown
from runner.views.reports.issue import issue_document
from runner.views.results import diagnosis as views
from runner.views.results.location import locate_document
from runner.views.results.location_json import locate_json
from runner.views.results.mitigation import mitigation_document, mitigation_json
from runner.views.results.replay import shrink_document, shrink_json

_DIAGNOSIS_SECONDS, _DIAGNOSIS_RAREST = 600.0, 0.3
_MEASURED_RAREST = 0.5
"""Wrong numbers, time and memory seldom come and go, and their trials are slow."""
_FOLDER = "diagnosis"


def locate(call: Call) -> int:
    with _reproducer(call) as reproducer:
        result = locating.locate(reproducer, partial(find_sanitizer, reproducer, call.context))
    found = locate_json(result)
    return _finish(
        call, "locate", found, locate_document(found, reproducer.found.run.gpu), reproducer.found
    )


def shrink(call: Call) -> int:
    output: Path = call.arguments.output
    _check_free(call, output)
    good = stack_that_passes(call)
    with _reproducer(call) as reproducer:
        located = locating.locate(reproducer)
        seconds = float("inf") if call.arguments.max_time else shrinking.SECONDS
        result = shrinking.shrink(located, reproducer, output.stem, seconds)
        if result.can_be_reduced:
            consents = partial(_may_run_unconfined, call)
            result.take(reduce_source(reproducer, seconds, consents, good))
    _check_free(call, output)
    _write_replay(call, result, output)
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
    with _reproducer(call) as reproducer:
        result = mitigating.mitigate(reproducer, own)
    found = call.masker.in_json(mitigation_json(result))
    document = mitigation_document(found, reproducer.found.run.gpu)
    return _finish(call, "mitigate", found, document, reproducer.found)


def diagnose(call: Call) -> int:
    call = on_reported_stack(call) if names_a_report(call.arguments) else call
    folder, shown = call.arguments.output or _new_folder(), set[SearchKind]()
    files = [folder / name for name in (diagnosing.SCRIPT, views.ISSUE, views.PAGE)]
    _check_free(call, *files)

    def show_new_steps(so_far: diagnosing.Diagnosis) -> None:
        found = views.diagnosis_json(so_far, folder)
        for name, step in views.steps_of(found).items():
            if name not in shown:
                shown.add(name)
                call.show_now(views.step_blocks(name, step, found["verdict"]))
                if name != "bisect" or step["culprits"]:
                    kind = "culprits" if name == "bisect" else name
                    _keep(call, kind, step, so_far.located.reproduction)

    with _reproducer(call, _DIAGNOSIS_SECONDS, _DIAGNOSIS_RAREST) as reproducer:
        sanitizer = partial(find_sanitizer, reproducer, call.context, may_download=False)
        compare = partial(_compare, call, reproducer.trials)
        result = diagnosing.diagnose(reproducer, sanitizer, show_new_steps, compare)
    found, reproduction = views.diagnosis_json(result, folder), reproducer.found
    if reproduction.failed:
        _check_free(call, *files)
        _write_diagnosis(call, result, found, folder)
    confirm = Pasteable(call.arguments).same_with("mitigate", reproduction.baseline.workload)
    call.show(found, views.summary_document(found, reproducer.found.run.gpu, confirm))
    has_run = reproduction.failed or reproduction.rate_ruled_out
    return INTERRUPTED if reproduction.interrupted else OK if has_run else INCONCLUSIVE


def _compare(call: Call, trials: Trials, found: Reproduction) -> Comparison:
    maker = searching.axis_maker(call.selection, call.context)
    (judge,) = judges_for([found.baseline.bundle], found.goal, trials, maker, call.context)
    return explain_alone(found, judge, maker)


@contextmanager
def _reproducer(
    call: Call, seconds: float | None = None, rarest: float | None = None
) -> Iterator[Reproducer]:
    """`seconds` and `rarest` are the command's own defaults."""
    arguments, selection = call.arguments, call.selection
    options = searching.options_of(arguments, selection)
    policy = replace(options.policy, most_seconds=options.policy.most_seconds or seconds)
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
        opened.checks_operators = arguments.command == "diagnose" and not arguments.symptom
        yield opened


def _keep(call: Call, kind: SearchKind, found: Json, reproduction: Reproduction) -> None:
    keep_search(kind, found, [reproduction.baseline.workload], reproduction.run, call.context)


def _finish(
    call: Call, kind: SearchKind, found: Json, document: Document, reproduction: Reproduction
) -> int:
    _keep(call, kind, found, reproduction)
    call.show(found, document)
    if reproduction.interrupted:
        return INTERRUPTED
    return INCONCLUSIVE if found["verdict"] == "inconclusive" else OK


def _new_folder() -> Path:
    names = (_FOLDER if number == 1 else f"{_FOLDER}-{number}" for number in count(1))
    return next(Path(name) for name in names if not os.path.lexists(name))


def _check_free(call: Call, script: Path, *others: Path) -> None:
    """Before the trials, and again after them. A replay bears no mark by which to know it."""
    inputs = {w.script.resolve() for w in call.workloads() if w.script}
    inputs |= {Path(word).resolve() for word in call.arguments.rest if os.path.isfile(word)}
    for path in (script, *script.parent.glob(f"{glob.escape(script.stem)}_*.pt"), *others):
        if path.resolve() in inputs:
            raise BadInput(f"{path} is part of the workload. Give --output another name.")
        cure = "Give --output another name, or add --force."
        check_replaceable(path, lambda: call.arguments.force, cure)


def _write_replay(call: Call, result: shrinking.ShrinkResult, output: Path) -> None:
    for name, content in result.files.items():
        with replacing(output.with_name(name)) as file:
            file.write(content)
    if result.script:
        write_atomically(output, call.masker(result.script))


def _write_diagnosis(call: Call, result: diagnosing.Diagnosis, found: Json, folder: Path) -> None:
    run, workload = result.located.reproduction.run, result.located.reproduction.baseline.workload
    if result.shrunk:
        _write_replay(call, result.shrunk, folder / diagnosing.SCRIPT)
    found, text = call.masker.in_json(found), call.masker.in_record(text_of(workload))
    if found["report"]:
        issue = markdown.render(issue_document(found, run.gpu, text), [run.host])
        write_atomically(folder / views.ISSUE, issue)
    title, subtitle = (
        f"Diagnosis of {text.command}",
        f"{run.gpu or 'CPU'} · cudamatrix {__version__}",
    )
    page = html.render(views.page_document(found, run.gpu), title, subtitle)
    write_atomically(folder / views.PAGE, page)
