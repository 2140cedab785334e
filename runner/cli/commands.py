"""The commands. Each picks its input, does its work, shows the result and gives the exit code.

Modules are imported where they are used, so that the quick commands start quickly.
"""

import os
import sys
from argparse import Namespace
from dataclasses import asdict
from functools import partial

from runner.cli.call import HOST_LACKS, OK, Call
from runner.model.errors import CudamatrixError
from runner.model.events import Event
from runner.model.secrets import Masker
from runner.views.console import make_console
from runner.views.document import Paragraph
from runner.views.json_output import stack_json
from runner.views.progress import ProgressView
from runner.views.results import stacks as views

# These build and run nothing, so they work on any system. `doctor` has its own way to say no.
_ANYWHERE = ("check", "import", "init", "list", "report", "merge", "log", "completion", "doctor")


def dispatch(arguments: Namespace) -> int:
    if arguments.command not in _ANYWHERE:
        from runner.engines.choice import check_platform

        check_platform()
    masker = Masker()
    masker.learn_command(arguments.rest)
    try:
        with ProgressView(make_console(sys.stderr, masker)) as progress:
            return _COMMANDS[arguments.command](Call(arguments, progress, masker))
    except CudamatrixError as error:
        error.args = (masker(str(error)),)
        raise


def _run(call: Call) -> int:
    from runner.cli import running

    return running.run(call)


def _bisect(call: Call) -> int:
    from runner.cli import bisecting, comparing

    return comparing.bisect(call) if comparing.is_of_environments(call) else bisecting.bisect(call)


def _snapshot(call: Call) -> int:
    from runner.cli import comparing

    return comparing.snapshot(call)


def _diagnose(call: Call) -> int:
    from runner.cli import diagnosing

    return diagnosing.diagnose(call)


def _explain(call: Call) -> int:
    from runner.cli import explaining

    return int(getattr(explaining, call.arguments.command)(call))


def _check(call: Call) -> int:
    from runner.commands.check import check
    from runner.engines.choice import other_system
    from runner.views.results.predictions import prediction_json, predictions_document

    arguments, selection = call.arguments, call.selection
    stacks_for = partial(selection.stacks, arguments.stack)
    predictions = check(selection.cards_to_check(), stacks_for, arguments.engine, call.context)
    if system := other_system():
        text = f"These are the builds for Linux on x86-64. Those for {system} may differ."
        call.progress(Event("warning", text))
    document = {"predictions": list(map(prediction_json, predictions))}
    call.show(document, predictions_document(predictions))
    return OK


def _import(call: Call) -> int:
    from runner.cli import importing
    from runner.commands.triage import triage
    from runner.views.results.bug_report import bug_report_document, bug_report_json

    arguments = call.arguments
    importing.check_output(arguments)
    found = triage(importing.read_input(arguments.report), importing.name_of(arguments.report))
    if arguments.output:
        importing.write_matrix(found, arguments, call.masker)
    steps = list(importing.next_steps(found, arguments))
    written = arguments.output and str(arguments.output)
    document = bug_report_json(found, steps, written)
    call.show(document, bug_report_document(found, steps, written))
    return OK


def _list(call: Call) -> int:
    stacks = call.selection.stacks(call.arguments.stack)
    document = {"stacks": [stack_json(stack) for stack in stacks]}
    call.show(document, views.list_document(stacks))
    return OK


def _render(call: Call) -> int:
    from runner.building.render import Renderer

    stacks = call.selection.stacks(call.arguments.stack)
    renderer = Renderer(call.context, relock=call.arguments.relock)
    rendered = renderer.render_all(stacks)
    rows = [
        views.rendered_json(s, rendered[s.id], os.path.relpath(renderer.folder(s))) for s in stacks
    ]
    call.show({"stacks": rows}, views.render_document(rows))
    return HOST_LACKS if any(isinstance(r, CudamatrixError) for r in rendered.values()) else OK


def _build(call: Call) -> int:
    from runner.commands.build import build_stacks

    arguments, selection = call.arguments, call.selection
    stacks = selection.stacks(arguments.stack)
    devices = selection.devices
    engine, built = build_stacks(
        stacks,
        devices.engine,
        next(iter(devices.gpus), None),
        call.context,
        relock=arguments.relock,
    )
    document = {
        "engine": engine,
        "stacks": [views.built_json(result) for result in built],
    }
    call.show(document, views.build_document(built))
    has_error = any(result.problem and result.problem.status == "error" for result in built)
    return HOST_LACKS if has_error or all(result.problem for result in built) else OK


def _shell(call: Call) -> int:
    from runner.commands.build import build_for_shell

    arguments, selection = call.arguments, call.selection
    stack = selection.one_stack(arguments.stack)
    call.announce_device()
    gpu = selection.devices.gpu
    built = build_for_shell(stack, selection.devices.engine, gpu, call.context)
    call.progress.pause()
    # Without the user's start-up files, which may put another Python first.
    shell = ["sh", "-c", "command -v bash >/dev/null && exec bash --norc || exec sh"]
    return built.engine.shell(built.installed, gpu, arguments.rest or shell)


def _log(call: Call) -> int:
    from runner.commands.stored_secrets import learn_stored
    from runner.store.results import read_store, store_path
    from runner.views.results.trial import trial_document

    call.learn_secrets_of_matrix()
    with read_store(store_path(call.context.project)) as store:
        learn_stored(call.masker, store.answers())
        result = call.masker.in_record(store.find(call.arguments.trial))
    call.show(result.model_dump(mode="json"), trial_document(result))
    return OK


def _report(call: Call) -> int:
    from runner.cli import reporting

    return reporting.report(call)


def _merge(call: Call) -> int:
    from runner.cli import reporting

    return reporting.merge(call)


def _share(call: Call) -> int:
    from runner.cli import sharing

    return sharing.share(call)


def _init(call: Call) -> int:
    from runner.cli import starter

    return starter.init(call)


def _completion(call: Call) -> int:
    from runner.cli.completion import script_for

    print(script_for(call.arguments.shell))
    return OK


def _doctor(call: Call) -> int:
    from runner.cli.active_environment import active_stack
    from runner.commands.host import examine
    from runner.views.results.doctor import doctor_document

    findings = examine(call.context, active_stack(call.context.sources, needs_framework=True))
    document = {"findings": [asdict(finding) for finding in findings]}
    call.show(document, doctor_document(findings))
    return HOST_LACKS if any(finding.severity == "error" for finding in findings) else OK


def _clean(call: Call) -> int:
    from runner.commands.host import clean

    removed = clean(call.context)
    text = "\n".join(f"Removed {thing}" for thing in removed) or "There was nothing to remove."
    call.show({"removed": removed}, [Paragraph(text, fit="whole")])
    return OK


_COMMANDS = {
    "run": _run,
    "bisect": _bisect,
    "diagnose": _diagnose,
    **dict.fromkeys(["locate", "shrink", "mitigate"], _explain),
    "snapshot": _snapshot,
    "check": _check,
    "import": _import,
    "list": _list,
    "render": _render,
    "build": _build,
    "shell": _shell,
    "log": _log,
    "report": _report,
    "merge": _merge,
    "share": _share,
    "init": _init,
    "doctor": _doctor,
    "clean": _clean,
    "completion": _completion,
}
