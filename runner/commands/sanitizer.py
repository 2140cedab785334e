"""Finding compute-sanitizer on this machine, or else locking and fetching it from conda-forge."""

import os
import shutil
import subprocess
from dataclasses import replace
from functools import partial
from pathlib import Path

from pydantic import ValidationError

from runner.context import Context
from runner.engines.local import COMPLETE
from runner.engines.locks import locked
from runner.execution.variant import Variant
from runner.guest import install
from runner.investigations.reproduction import Reproducer
from runner.model.base import digest
from runner.model.errors import StackUnavailable
from runner.model.events import Progress
from runner.model.files import write_atomically
from runner.model.lock import Layer
from runner.model.versions import numbers, truncate
from runner.model.workload import Mount
from runner.stacks.indexes import conda
from runner.store.results import RESULTS_FOLDER
from runner.workloads.bundle import WorkloadBundle

_PROGRAM, _PACKAGE = "compute-sanitizer", "cuda-sanitizer-api"


def find_sanitizer(
    reproducer: Reproducer, context: Context, variant: Variant, *, may_download: bool = True
) -> tuple[str, Variant]:
    """Returns the program's path in a trial, and a variant whose trials have it there."""
    is_local = reproducer.trials.describe(variant).engine == "local"
    toolkit = os.path.join(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    if is_local and (own := shutil.which(_PROGRAM) or shutil.which(_PROGRAM, path=toolkit)):
        return own, variant
    if not may_download:
        raise StackUnavailable("It is not installed, and `locate` would fetch it.")
    folder = fetched(reproducer.found.stack.cuda or "", context)
    if not is_local:
        workload, mount = variant.bundle.workload, Mount(source=folder, target=str(folder))
        sandbox = workload.sandbox.model_copy(update={"mounts": (*workload.sandbox.mounts, mount)})
        variant = replace(
            variant, bundle=WorkloadBundle(workload.model_copy(update={"sandbox": sandbox}))
        )
    return str(folder / "bin" / _PROGRAM), variant


def fetched(cuda: str, context: Context) -> Path:
    """Returns the folder that it is installed in. Its lock lies beside the project's results."""
    progress = Progress(context.emit, _PROGRAM)
    lock = context.project / RESULTS_FOLDER / f"{_PROGRAM}-cuda{truncate(cuda, 2)}.json"
    if not lock.exists():
        progress.begin("Locking")
        write_atomically(
            lock, _layer(cuda, context).model_dump_json(exclude_defaults=True, indent=1)
        )
    try:
        packages = [
            package.sha256 for package in Layer.model_validate_json(lock.read_bytes()).conda
        ]
    except ValidationError as error:
        raise StackUnavailable(f"{lock} is damaged. Remove it, and it is written anew.") from error
    cache = context.settings.cache
    folder = cache / "stacks" / f"{_PROGRAM}-{digest(packages)[:12]}"
    with locked(cache / "locks" / folder.name, partial(progress.begin, "Waiting for its install")):
        if not (folder / COMPLETE).exists():
            progress.begin("Fetching")
            _install(lock, folder, context)
    return folder / "env"


def _layer(cuda: str, context: Context) -> Layer:
    """The release of the stack's CUDA or the one before, since a later one needs a later driver."""
    offered = sorted(
        {numbers(str(each.version))[:2] for each in conda.search(context.sources, _PACKAGE)}
    )
    if not offered:
        raise StackUnavailable(f"conda-forge has no {_PACKAGE}.")
    major, minor = max((each for each in offered if each <= numbers(cuda)[:2]), default=offered[0])
    return Layer(
        name="cuda", conda=tuple(conda.lock(context.sources, [f"{_PACKAGE} {major}.{minor}.*"]))
    )


def _install(lock: Path, folder: Path, context: Context) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    downloads = context.settings.cache / "downloads"
    downloads.mkdir(exist_ok=True)
    command = install.layer_command(lock, folder / "env", downloads)
    environment = os.environ | context.sources.for_this_host()
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        said = context.sources.redact(" ".join((done.stdout + done.stderr).split())[-300:])
        raise StackUnavailable(f"It could not be fetched: {said}")
    write_atomically(folder / COMPLETE, "")
