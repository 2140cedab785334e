"""Which workloads the flags and the matrix file add up to."""

import os
from argparse import Namespace
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from runner.cli.flag_entries import flag_of, from_flags
from runner.guest.workloads.parameters import BUILTINS
from runner.model.errors import BadInput, suggest
from runner.model.workload import Workload
from runner.stacks.matrix.entries import Entries
from runner.stacks.matrix.schema import MountEntry, WorkloadEntry, validate
from runner.stacks.matrix.values import builtin_spelling
from runner.stacks.matrix.workloads import check_builtin, mounts_of, project_at, read_workloads

_FOR_EVERY_WORKLOAD = (
    "trials",
    "timeout",
    "survive",
    "match",
    "isolation",
    "tolerance",
    "min_change",
)


def command_of(arguments: Namespace) -> str | list[str] | None:
    """What follows `--`, unless that is arguments. One quoted line is for a shell."""
    rest: list[str] = arguments.rest
    if not rest or arguments.script or rest[0].startswith("-"):
        return None
    return rest[0] if len(rest) == 1 and " " in rest[0] and not os.path.exists(rest[0]) else rest


def choose_workloads(arguments: Namespace, file: Entries | None) -> list[Workload]:
    given = {
        name: getattr(arguments, name, None)
        for name in (*_FOR_EVERY_WORKLOAD, "setup", "symptom", "metric")
    }
    given = {k: v for k, v in (given | {"mounts": arguments.mount}).items() if v is not None}
    flags = validate(
        WorkloadEntry, {"name": "flags", **given}, lambda place: flag_of(place[0]) if place else ""
    )
    changes = flags.model_dump(include=set(given).intersection(_FOR_EVERY_WORKLOAD))
    if flags.timeout or flags.survive:
        changes |= {"timeout": flags.timeout, "survive": flags.survive}
    if flags.symptom or flags.metric:
        changes |= {"symptom": flags.symptom or "metric", "metric": flags.metric}
    changes |= {"test": arguments.test} if arguments.test else {}
    workloads = [
        _with_arguments(workload, arguments).model_copy(update=changes)
        for workload in _named(arguments, file, flags)
    ]
    if arguments.seconds and not any(map(_trains, workloads)):
        raise BadInput("--seconds is for the built-in workloads that train, and none is chosen.")
    if (flags.setup or flags.mounts) and all(workload.builtin for workload in workloads):
        raise BadInput("--setup and --mount are for a workload of your own. Put one after `--`.")
    for workload in workloads:
        _check_symptom(workload)
    compares = arguments.command == "shrink" or any(each.needs_reference for each in workloads)
    if arguments.against and not compares:
        raise BadInput(
            "--against names what to compare with. Add --symptom numbers, slow or memory."
        )
    names = [workload.name for workload in workloads]
    if repeated := next((name for name in names if names.count(name) > 1), None):
        raise BadInput(f"Two workloads are called {repeated}. Rename one.")
    return workloads


def _check_symptom(workload: Workload) -> None:
    if workload.match and workload.symptom != "crash":
        raise BadInput(f"`match` names a crash, and the symptom is {workload.symptom}. Keep one.")
    if workload.is_timed and (workload.survive or _trains(workload)):
        raise BadInput(
            f"{workload.name} runs for a set time, so `{workload.symptom}` has nothing to measure. "
            "Give a script of your own that ends by itself, or --metric."
        )


def _named(arguments: Namespace, file: Entries | None, flags: WorkloadEntry) -> list[Workload]:
    def read(entries: Entries) -> list[Workload]:
        placed = [_placed(entry, arguments, flags) for entry in entries.content.workloads]
        content = entries.content.model_copy(update={"workloads": placed})
        return read_workloads(replace(entries, content=content))

    own: list[dict[str, object]] = [{"script": script} for script in arguments.script or ()]
    own += [{"command": command}] if (command := command_of(arguments)) else []
    chosen = read(from_flags({"workloads": own}))
    if chosen and not arguments.workload:
        return chosen
    in_file = read(file) if file else []
    builtins = read(from_flags({"workloads": list(BUILTINS)}))
    if not arguments.workload:
        return in_file or builtins
    known = {workload.name: workload for workload in builtins + in_file}
    names = (_name_among(known, text) for text in arguments.workload)
    return [known[name] for name in dict.fromkeys(names)] + chosen


def _name_among(known: Collection[str], text: str) -> str:
    alike = [name for name in known if builtin_spelling(name) == builtin_spelling(text)]
    if text in known or len(alike) == 1:
        return text if text in known else alike[0]
    raise BadInput(f"There is no workload {text}. {suggest(text, known)}")


def _placed(entry: WorkloadEntry, arguments: Namespace, flags: WorkloadEntry) -> WorkloadEntry:
    """With the flags that say where a workload of the user's own runs."""
    if not (entry.script or entry.command):
        return entry
    project = project_at(arguments.project, Path.cwd()) if arguments.project else None
    mounts = [
        MountEntry(source=str(mount.source), target=mount.target, writable=mount.writable)
        for mount in mounts_of(flags.mounts, Path.cwd(), project)
    ]
    return entry.model_copy(
        update={
            "project": str(project) if project else entry.project,
            "setup": flags.setup or entry.setup,
            "mounts": entry.mounts + mounts,
            "network": entry.network or arguments.network,
        }
    )


def _with_arguments(workload: Workload, arguments: Namespace) -> Workload:
    args = workload.args + (() if command_of(arguments) else tuple(arguments.rest))
    if arguments.seconds and _trains(workload):
        args += ("--seconds", arguments.seconds)
    if workload.builtin:
        check_builtin(workload.builtin, args)
    return workload.model_copy(update={"args": args})


def _trains(workload: Workload) -> bool:
    return workload.builtin is not None and "seconds" in BUILTINS[workload.builtin].defaults
