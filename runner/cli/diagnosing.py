"""`diagnose`: showing each step's finding as it comes, and leaving one folder."""

import os
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from time import monotonic

from runner import __version__
from runner.cli import rerun, searching
from runner.cli.call import INCONCLUSIVE, INTERRUPTED, OK, Call
from runner.cli.explaining import check_free, keep, reproducer_for, write_replay
from runner.cli.pasteable import Pasteable
from runner.cli.reported_stack import names_a_report, on_reported_stack
from runner.commands.environments import judges_for
from runner.commands.sanitizer import find_sanitizer
from runner.commands.stored_results import text_of
from runner.investigations.diagnose import SCRIPT, Diagnoser, Diagnosis
from runner.model.errors import WorkloadLacks
from runner.model.events import Event
from runner.model.files import write_atomically
from runner.model.stored import SearchKind
from runner.views.json_output import Json
from runner.views.renderers import html, markdown
from runner.views.reports.issue import issue_document
from runner.views.results import diagnosis as views
from runner.views.results.diagnosis_json import ISSUE, PAGE, diagnosis_json, steps_of

_SECONDS, _RAREST = 600.0, 0.3
_FOLDER = "diagnosis"
_STORED_AS: dict[str, SearchKind] = {
    "locate": "locate",
    "shrink": "shrink",
    "mitigate": "mitigate",
    "bisect": "culprits",
    "releases": "culprits",
}


def diagnose(call: Call) -> int:
    commands = Pasteable(call.arguments)
    call = on_reported_stack(call) if names_a_report(call.arguments) else call
    started = monotonic()
    while True:
        try:
            return _diagnose(call, commands, started)
        except WorkloadLacks as problem:
            call = _with_what_it_lacked(call, problem)


def _with_what_it_lacked(call: Call, problem: WorkloadLacks) -> Call:
    """Only in the user's own environment, where a trial can read all of their files anyway."""
    given, path = call.arguments.mount or [], problem.mount
    if not (path and path.is_relative_to(Path.cwd())):
        raise problem
    if not call.selection.one_stack(call.arguments.stack).request.env:
        raise problem
    if (name := str(path.relative_to(Path.cwd()))) in given or ":" in name:
        raise problem
    call.progress(Event("notice", f"It needs {name}, so trials now get that, read-only."))
    return call.with_flags({"mount": [*given, name]})


def _diagnose(call: Call, commands: Pasteable, started: float) -> int:
    folder = call.arguments.output or _new_folder()
    files = [folder / name for name in (SCRIPT, ISSUE, PAGE, *rerun.FILES)]
    check_free(call, *files)
    with reproducer_for(call, _SECONDS, _RAREST, started) as reproducer:
        context, reproduction = call.context, reproducer.found
        maker = searching.axis_maker(call.selection, context)
        result = Diagnoser(
            reproducer,
            partial(find_sanitizer, reproducer, context, may_download=False),
            lambda own: judges_for([own], reproduction.goal, reproducer.trials, maker, context)[0],
            maker,
            may_download=not call.arguments.no_downloads,
            on_step=partial(_show_new_steps, call, folder, set()),
        ).run()
    found = diagnosis_json(result, folder)
    if reproduction.failed:
        check_free(call, *files)
        _write_script_and_issue(call, result, found, folder)
        found |= rerun.write(call, result, folder)
        _write_page(call, result, found, folder)
    is_worth_resuming = reproduction.stopped and (reproduction.failed or reproduction.interrupted)
    found["continue"] = commands.again() if is_worth_resuming else None
    limit = reproduction.baseline.survive if found["has_survivors"] else None
    confirm = Pasteable(call.arguments).at_length(replace(reproduction.baseline, survive=limit))
    call.show(found, views.summary_document(found, reproduction.run.gpu, confirm))
    has_run = reproduction.failed or reproduction.rate_ruled_out
    return INTERRUPTED if reproduction.interrupted else OK if has_run else INCONCLUSIVE


def _new_folder() -> Path:
    names = (_FOLDER if number == 1 else f"{_FOLDER}-{number}" for number in count(1))
    return next(Path(name) for name in names if not os.path.lexists(name))


def _show_new_steps(call: Call, folder: Path, shown: set[str], so_far: Diagnosis) -> None:
    found = diagnosis_json(so_far, folder)
    for name, step in steps_of(found).items():
        if name in so_far.trials and name not in shown:
            shown.add(name)
            if blocks := list(views.step_blocks(name, step, found["verdict"])):
                call.show_now(blocks)
            if (kind := _STORED_AS.get(name)) and (kind != "culprits" or step["culprits"]):
                keep(call, kind, step, so_far.located.reproduction)


def _write_script_and_issue(call: Call, result: Diagnosis, found: Json, folder: Path) -> None:
    run, workload = result.located.reproduction.run, result.located.reproduction.baseline.workload
    if result.shrunk:
        write_replay(call, result.shrunk, folder / SCRIPT)
    if found["report"]:
        text = call.masker.in_record(text_of(workload))
        document = issue_document(call.masker.in_json(found), run.gpu, text)
        write_atomically(folder / ISSUE, markdown.render(document, [run.host]))


def _write_page(call: Call, result: Diagnosis, found: Json, folder: Path) -> None:
    reproduction, gpu = result.located.reproduction, result.located.reproduction.run.gpu
    command = call.masker.in_record(text_of(reproduction.baseline.workload)).command
    document = views.page_document(call.masker.in_json(found), gpu)
    subtitle = f"{gpu or 'CPU'} · cudamatrix {__version__}"
    write_atomically(folder / PAGE, html.render(document, f"Diagnosis of {command}", subtitle))
