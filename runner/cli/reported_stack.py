"""`diagnose REPORT`: the stack of somebody's bug report, in place of the user's own."""

import os
from argparse import Namespace
from pathlib import Path

from runner.bug_reports.findings import card_in_question
from runner.cli.call import Call
from runner.cli.flag_entries import flag_of
from runner.cli.flags import STACK_FLAGS
from runner.cli.importing import read_input
from runner.cli.selection import is_an_environment
from runner.commands.triage import triage
from runner.model.errors import BadInput
from runner.views.results.bug_report import reported_stack_document, snippet_section


def names_a_report(arguments: Namespace) -> bool:
    return os.path.isfile(name := arguments.stack or "") and not is_an_environment(Path(name))


def on_reported_stack(call: Call) -> Call:
    """The same call, with flags for that stack. The report's own code is shown and never run."""
    arguments, name = call.arguments, call.arguments.stack
    if name.endswith((".py", ".sh")):
        raise BadInput(f"{name} is no bug report. To run it, write `-- python {name}` or --script.")
    if given := next((n for n in ("torch", "mxnet", "image", "env") if vars(arguments)[n]), None):
        raise BadInput(f"{name} and {flag_of(given)} each choose the stack. Keep one.")
    found = triage(read_input(name), name)
    own = (each for each in found.entries if any(s is found.subject for s in each.reported))
    if not (found.subject and (entry := next(own, None))):
        why = " ".join(found.left_out) or "It names no release of torch."
        raise BadInput(f"The stack of {name} cannot be built. {why} Give --torch in its place.")
    if not (arguments.script or arguments.rest or arguments.workload):
        call.show_now(snippet_section(found.report))
        code = "Read the code above, save it," if found.report.snippet else "Write its code down"
        raise BadInput(f"A report's code is never run unasked. {code} and give it as --script.")
    gpu = call.selection.devices.gpu
    call.show_now(reported_stack_document(entry, card_in_question(found.subject), gpu))
    stated = {
        entry.build.framework: [entry.build.version],
        "cuda": entry.build.cuda and [entry.build.cuda],
        "python": entry.python and [entry.python],
    }
    flags = {key: vars(arguments)[key] or stated.get(key) for key in STACK_FLAGS}
    return call.with_flags(flags | {"stack": None})
