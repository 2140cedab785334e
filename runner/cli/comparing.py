"""The commands that work on whole environments: `bisect` between two, and `snapshot`."""

import os
import re
from contextlib import suppress
from dataclasses import replace
from datetime import date
from pathlib import Path

from runner.cli import searching
from runner.cli.active_environment import active_stack
from runner.cli.call import INCONCLUSIVE, INTERRUPTED, OK, Call
from runner.cli.flag_entries import flag_of
from runner.cli.flags import STACK_FLAGS
from runner.cli.pasteable import Pasteable
from runner.cli.selection import is_an_environment
from runner.commands.build import build_for_shell
from runner.commands.environments import read_for_snapshot, read_in_place, run_comparison
from runner.commands.stored_results import keep_search
from runner.model.environment import Environment
from runner.model.errors import BadInput, CudamatrixError
from runner.model.events import Event
from runner.model.files import check_replaceable, write_atomically
from runner.model.stack import Stack
from runner.model.text_files import read_text
from runner.model.versions import agree
from runner.stacks.environments import freezes, snapshots
from runner.stacks.environments.ends import End
from runner.stacks.environments.files import read_listing
from runner.stacks.environments.listing import Listing
from runner.stacks.project.packages import ProjectRequirements
from runner.stacks.project.requirement_files import discover, read_requirements
from runner.views.results.culprits import culprits_document
from runner.views.results.culprits_json import comparison_json
from runner.views.results.snapshot import snapshot_document

_TOOLS = {"pip", "setuptools", "wheel"}


def is_of_environments(call: Call) -> bool:
    arguments = call.arguments
    return bool(arguments.good or arguments.bad or len(arguments.dates or ()) > 1)


def bisect(call: Call) -> int:
    arguments, selection = call.arguments, call.selection
    goal, options = searching.goal_of(arguments), searching.options_of(arguments, selection)
    ends = _given_ends(call) if arguments.good or arguments.bad else _dated_ends(call)
    workloads, python = call.workloads(), None
    for end, given in zip(ends, _pythons(call), strict=True):
        if end.listing:
            end.listing.python = given or end.listing.python
            call.context.sources.include(end.listing.sources)
    if any(end.listing for end in ends) and (active := _active(call)):
        python = _use_if_described(ends, *active, call)
    call.announce_device()
    maker = searching.axis_maker(selection, call.context)
    result = run_comparison(ends, python, workloads, goal, maker, options, call.context)
    found = call.masker.in_json(comparison_json(result, Pasteable(arguments)))
    workload = result.judge.bundle.workload
    keep_search("culprits", found, [workload], result.run, call.context, result.judge.reused_ids)
    call.show(found, culprits_document(found, result.run.gpu))
    if result.interrupted:
        return INTERRUPTED
    return INCONCLUSIVE if result.verdict == "inconclusive" else OK


def _refuse_others(call: Call, allowed: tuple[str, ...], flags: str) -> None:
    for name in (*STACK_FLAGS, "source", "nvcc", "package", "stack", "against"):
        if getattr(call.arguments, name) and name not in allowed:
            raise BadInput(f"{flag_of(name)} does not go with {flags}. Leave it out.")


def _pythons(call: Call) -> list[str | None]:
    given = call.arguments.python or [None]
    if len(given) > 2 or not all(re.fullmatch(r"3\.\d+(\.\d+)?", each or "3.0") for each in given):
        raise BadInput("--python takes one version, such as 3.9, or one for each end.")
    return [given[0], given[-1]]


def _given_ends(call: Call) -> list[End]:
    arguments = call.arguments
    if not (arguments.good and arguments.bad) or len(arguments.dates or ()) > 1:
        raise BadInput(
            "Give both --good and --bad, or else two dates with --as-of. With only a bad "
            "environment, `diagnose` looks for a good one."
        )
    _refuse_others(call, ("python",), "--good and --bad")
    day = _day(arguments.dates[0]) if arguments.dates else None
    ends = [_end(text, day, call) for text in (arguments.good, arguments.bad)]
    if arguments.python and not any(end.listing for end in ends):
        raise BadInput("--python is for an end that is a file. Leave it out.")
    return ends


def _end(text: str, day: date | None, call: Call) -> End:
    path = Path(os.path.expanduser(text))
    if os.path.exists(path) and not is_an_environment(path):
        listing = read_listing(path)
        return End(text, listing=listing, day=day if listing.is_loose else None)
    return End(text, call.selection.stack_named(text))


def _day(text: str) -> date:
    with suppress(ValueError):
        return date.fromisoformat(text)
    raise BadInput(f"--as-of: {text!r} is no date. Write it like 2024-06-30.")


def _dated_ends(call: Call) -> list[End]:
    arguments = call.arguments
    days = list(map(_day, arguments.dates))
    if len(days) > 2 or days[0] >= days[1]:
        raise BadInput("--as-of takes the day on which it worked, and then a later one.")
    _refuse_others(call, ("python", "requirements", "pip", "torch"), "two dates")
    if len(arguments.torch or ()) > 1 or len(arguments.python or ()) > 1:
        raise BadInput("With two dates, --torch and --python each take one version, to hold.")
    return [End(f"the install of {day}", listing=_requirements(call), day=day) for day in days]


def _requirements(call: Call) -> Listing:
    arguments, project = call.arguments, Path(os.path.expanduser(call.arguments.project or "."))
    files = [Path(name) for name in arguments.requirements or () if name != "none"]
    if not (arguments.requirements or (arguments.pip and not arguments.project)):
        files = discover(project)
    if not (files or arguments.pip):
        raise BadInput("Say what to install on each date, with --requirements FILE or --pip.")
    found = read_requirements(files, project) if files else ProjectRequirements()
    if arguments.torch:
        found.packages = [line for line in found.packages if line.name != "torch"]
        version = arguments.torch[0]
        found.add(f"torch=={version}" + ".*" * (version.count(".") < 2), "--torch")
    for text in arguments.pip or ():
        found.add(text, "--pip")
    listing = Listing(" and ".join(map(str, files)) or "--pip")
    freezes.add_requirements(found, listing)
    return listing


def _active(call: Call) -> tuple[Stack, Environment] | None:
    with suppress(CudamatrixError):
        if stack := active_stack(call.context.sources):
            return stack, read_in_place(stack, call.context)
    return None


def _use_if_described(ends: list[End], stack: Stack, active: Environment, call: Call) -> str | None:
    """A file that lists just what is installed here needs no install. Returns a Python to take."""
    python = str(active.python)
    for place, end in enumerate(ends):
        listing = end.listing
        if listing and not (listing.is_loose or end.day or call.arguments.engine == "docker"):
            listed = listing.environment(python).packages
            names = listed.keys() | listing.unversioned.keys()
            is_all = names - _TOOLS == active.packages.keys() - _TOOLS
            is_same = all(
                n in active.packages and p.is_same(active.packages[n]) for n, p in listed.items()
            )
            if is_all and is_same and agree(listing.python or python, python):
                ends[place] = replace(end, stack=stack)
                text = f"{end.label} lists the active environment, so that runs in place."
                call.progress(Event("notice", text))
    return (
        python if any(end.day or (end.listing and end.listing.is_loose) for end in ends) else None
    )


def snapshot(call: Call) -> int:
    arguments, selection = call.arguments, call.selection
    path: Path = arguments.file

    def is_snapshot() -> bool:
        with suppress(BadInput):
            return f'"{snapshots.KEY}"' in read_text(path)[:100]
        return False

    # Last month's snapshot is the one thing that cannot be made again.
    if os.path.lexists(path) and not arguments.force and is_snapshot():
        raise BadInput(f"{path} is an earlier snapshot. Give another name, or add --force.")
    check_replaceable(path, lambda: arguments.force, "Give another name, or add --force.")
    stack, gpu = selection.one_stack(arguments.stack), selection.devices.gpu
    built = build_for_shell(stack, selection.devices.engine, gpu, call.context)
    environment, cuda = read_for_snapshot(built, gpu)
    write_atomically(path, snapshots.snapshot_text(environment, cuda))
    call.show({"output": str(path)}, snapshot_document(environment, path))
    return OK
