"""Before a user's own environment is shared, it is rebuilt as a stack and proven by trials."""

import os
from pathlib import Path

from runner.cli import running
from runner.cli.call import Call
from runner.cli.flag_entries import flag_of
from runner.cli.flags import STACK_FLAGS, STACK_VALUES
from runner.cli.selection import is_an_environment
from runner.commands.environments import read_in_place
from runner.model.base import digest
from runner.model.errors import BadInput
from runner.model.events import Event
from runner.model.files import write_atomically
from runner.stacks.environments.ends import End, settle
from runner.stacks.environments.files import read_listing
from runner.stacks.environments.rebuilding import Rebuild, rebuild_of
from runner.store.results import RESULTS_FOLDER


def proven(call: Call) -> Call:
    """The same call, with the stack that has now run in place of the environment."""
    arguments = call.arguments
    _check(call)
    rebuild = _read(arguments.env[0], call)
    for name, why in rebuild.left_out.items():
        text = f"{name} is {why}, so it is left out. --project brings your own code along."
        call.progress(Event("warning", text))
    path = Path(RESULTS_FOLDER, "rebuilt", f"{digest(rebuild.requirements)[:12]}.txt")
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, rebuild.requirements)
    request = rebuild.request
    changes = {
        "env": None,
        str(request.framework): [request.version],
        "cuda": request.cuda and [request.cuda],
        "python": request.python and [request.python],
        "requirements": [str(path)],
        "engine": "auto" if arguments.way == "export" else "docker",
    }
    call = call.with_flags(changes)
    call.progress(Event("notice", f"Rebuilding {arguments.env[0]}, to prove it by trials."))
    running.run_first(call)
    return call


def _check(call: Call) -> None:
    arguments, selection = call.arguments, call.selection
    others = (n for n in (*STACK_FLAGS, *STACK_VALUES, "stack") if n not in ("env", "python"))
    if name := next((name for name in others if getattr(arguments, name)), None):
        raise BadInput(f"{flag_of(name)} does not go with --env, which is shared as it is.")
    if len(arguments.env) > 1:
        raise BadInput("Share one environment at a time.")
    if not (
        arguments.script or arguments.rest or arguments.workload or selection.files_workloads()
    ):
        raise BadInput(
            "Say what proves that it works: add `-- python train.py`, --script, or --workload."
        )
    if not (selection.devices.gpus or arguments.allow_cpu):
        raise BadInput(
            f"Trials on the CPU say nothing of any GPU, and {selection.devices.why_none}. Share it "
            "from a machine with a GPU, or give --allow-cpu to share it marked as such."
        )


def _read(text: str, call: Call) -> Rebuild:
    path, python = Path(os.path.expanduser(text)), next(iter(call.arguments.python or ()), None)
    if not os.path.isfile(path) or is_an_environment(path):
        if python:
            raise BadInput("--python is for an environment that is a file. Leave it out.")
        return rebuild_of(read_in_place(call.selection.stacks(None)[0], call.context), text)
    listing = read_listing(path)
    listing.python = python or listing.python
    call.context.sources.include(listing.sources)
    for note in settle([end := End(text, listing=listing)], call.context.sources, None):
        call.progress(Event("notice", note))
    assert end.listed
    return rebuild_of(end.listed, text, listing.cuda)
