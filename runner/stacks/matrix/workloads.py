"""A matrix's workloads, with their paths settled."""

import os
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from runner.guest.workloads import parameters
from runner.model.errors import BadInput, suggest
from runner.model.workload import DEFAULT_TRIALS, Mount, Sandbox, Workload
from runner.stacks.matrix import values
from runner.stacks.matrix.entries import Entries
from runner.stacks.matrix.schema import MountEntry, WorkloadEntry, located


def read_workloads(entries: Entries) -> list[Workload]:
    workloads: dict[str, Workload] = {}
    for index, entry in enumerate(entries.content.workloads):
        try:
            workload = _workload(entry, entries.folder)
            if workloads.setdefault(workload.name, workload) != workload:
                raise BadInput(f"Two workloads are called {workload.name}. Give one a `name`.")
        except BadInput as error:
            raise located(entries.where(("workloads", index)), error) from error
    return list(workloads.values())


def _workload(entry: WorkloadEntry, folder: Path) -> Workload:
    project = project_at(entry.project, folder) if entry.project else None
    script = _script(entry.script, folder, project) if entry.script else None
    builtin = None
    if not script and not entry.command:
        builtin = check_builtin(entry.builtin or entry.name or "", entry.args)
        if project or entry.setup or entry.mounts:
            raise BadInput(f"{builtin} is built in, and takes no `project`, `setup` or `mounts`.")
    own_name = entry.name if entry.script or entry.command or entry.builtin else None
    return Workload(
        name=own_name or builtin or (script.stem if script else "command"),
        builtin=builtin,
        script=script,
        command=tuple(entry.command) if isinstance(entry.command, list) else entry.command,
        folder=project or folder,
        project=project,
        setup=tuple(entry.setup),
        args=tuple(entry.args),
        env=entry.env,
        trials=entry.trials or DEFAULT_TRIALS,
        timeout=entry.timeout,
        survive=entry.survive,
        match=entry.match,
        symptom="metric" if entry.metric else entry.symptom or "crash",
        metric=entry.metric,
        tolerance=entry.tolerance,
        min_change=entry.min_change,
        isolation=entry.isolation,
        sandbox=Sandbox(
            network=entry.network,
            root=entry.root,
            capabilities=tuple(entry.capabilities),
            shm_size=entry.shm_size,
            mounts=mounts_of(entry.mounts, folder, project),
            original=project,
        ),
    )


def project_at(text: str, folder: Path) -> Path:
    project = Path(os.path.realpath(folder / os.path.expanduser(text)))
    if not os.path.isdir(project):
        raise BadInput(f"There is no folder {project}. `project` is the top of your repository.")
    return project


def _script(text: str, folder: Path, project: Path | None) -> Path:
    places = [start / os.path.expanduser(text) for start in (folder, project) if start]
    script = next(filter(os.path.isfile, places), None)
    if script is None:
        raise BadInput(f"There is no script {places[0]}. Check its path from {folder}.")
    return script.parent.resolve() / script.name if project else script


def mounts_of(
    entries: Sequence[MountEntry], folder: Path, project: Path | None
) -> tuple[Mount, ...]:
    mounts = sorted((_mount(entry, folder, project) for entry in entries), key=lambda m: m.target)
    for outer, inner in pairwise(sorted(Path(mount.target) for mount in mounts)):
        if inner.is_relative_to(outer):
            raise BadInput(f"The mounts at {outer} and {inner} overlap. Give each its own place.")
    return tuple(mounts)


def _mount(entry: MountEntry, folder: Path, project: Path | None) -> Mount:
    source = folder.resolve() / os.path.expanduser(entry.source)
    if project and not os.path.exists(source) and os.path.exists(project / entry.source):
        source = project / entry.source
    source, target = Path(os.path.abspath(source)), entry.target or entry.source
    if project and not entry.target and source.is_relative_to(project):
        target = str(source.relative_to(project))
    target = os.path.normpath(target)
    if target.strip("/") in ("", ".", "..", "~") or target.startswith(("../..", "../project")):
        raise BadInput(
            f"{entry.source} cannot be mounted at {target}. Name a folder for it, as in "
            f"{entry.source}:data."
        )
    return Mount(source=Path(os.path.realpath(source)), target=target, writable=entry.writable)


def check_builtin(name: str, args: Sequence[str]) -> str:
    builtin = values.builtin_spelling(name)
    if builtin not in parameters.BUILTINS:
        raise BadInput(
            f"There is no built-in workload {name}. {suggest(name, parameters.BUILTINS)} "
            "Your own needs `script` or `command`."
        )
    try:
        parameters.parse(builtin, args, on_gpu=True)
    except ValueError as error:
        raise BadInput(str(error)) from error
    return builtin
