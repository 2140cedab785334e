"""Looking after the host: what it lacks, and freeing its disk."""

import platform
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from runner.building.packages import PACKAGES_FOLDER
from runner.commands.build import MEASURED_FOLDER
from runner.commands.environments import faults_in_place
from runner.commands.wsl import how_to_get_the_gpu, wsl_version
from runner.context import Context
from runner.engines.base import Engine
from runner.engines.choice import check_platform, gpus_for
from runner.engines.docker.engine import DockerEngine
from runner.engines.gpus import HostGpus
from runner.engines.local import LocalEngine
from runner.engines.table import ENGINES, connect
from runner.execution.setups import SETUPS_FOLDER
from runner.model.errors import BadInput, CudamatrixError, HostProblem, StackUnavailable
from runner.model.events import Event, Progress
from runner.model.stack import Stack
from runner.model.units import format_size
from runner.stacks.environments.commands import commands_between
from runner.stacks.indexes import uv
from runner.stacks.indexes.torch_index import TorchIndex
from runner.stacks.indexes.web import open_web

Severity = Literal["ok", "warning", "error"]
_ROOM_FOR_ONE_STACK = 4_000_000_000


@dataclass(frozen=True)
class Finding:
    topic: str
    severity: Severity
    """`error` means that nothing can be built; `warning`, that something will be missing."""
    message: str
    """For what is not `ok`, with the remedy."""


def examine(context: Context, active: Stack | None = None) -> list[Finding]:
    """`active` is the user's own environment, if that has a framework."""

    def check(topic: str, if_not: Severity, look: Callable[[], str]) -> Finding:
        context.emit(Event("progress", "Checking", topic))
        try:
            return Finding(topic, "ok", look())
        except BadInput:
            raise
        except CudamatrixError as error:
            return Finding(topic, if_not, str(error))

    doctor = _Doctor(context)
    system = check("System", "error", doctor.system)
    if system.severity == "error":
        return [system]
    return [
        system,
        check("GPU", "warning", doctor.gpus),
        check("Docker", "warning", doctor.docker),
        check("Disk", "warning", doctor.disk),
        check("pip index", "error", doctor.pip_index),
        check("conda-forge", "error", doctor.conda_forge),
        check("PyTorch index", "warning", doctor.torch_index),
        *(doctor.environment(active) if active else ()),
    ]


class _Doctor:
    """Each check says what it found, or raises an error that holds the remedy."""

    def __init__(self, context: Context) -> None:
        self._context, self._sources = context, context.sources
        self._host = HostGpus()
        self._engine: Engine = LocalEngine(context.settings.cache, context.sources)

    def system(self) -> str:
        check_platform()
        libc, version = platform.libc_ver()
        linux = f"Linux under WSL{wsl}" if (wsl := wsl_version()) else "Linux"
        python = platform.python_version()
        return f"{linux} on x86-64, {libc or 'no glibc'} {version}, Python {python}"

    def gpus(self) -> str:
        context = self._context
        self._host = gpus_for("auto", (), context.settings, context.sources, context.emit)
        if not self._host.choose():
            cure = "On a machine with an NVIDIA card, get `nvidia-smi` working first."
            if self._host.gpus:
                cure = ""  # the driver works, and the reason says what is in the way
            elif wsl_version() and not self._host.remote:
                cure = how_to_get_the_gpu()
            raise HostProblem(
                f"None: {self._host.why_none}. Workloads run small on the CPU, which is no GPU "
                f"result. {cure}".rstrip()
            )
        return "; ".join(f"{gpu.index}: {gpu}" for gpu in self._host.gpus)

    def docker(self) -> str:
        base = self._context.settings.base
        try:
            docker = DockerEngine.connect(self._context.settings, self._sources)
            docker.check_base(next(iter(self._host.choose()), None), Progress(self._context.emit))
        except HostProblem as error:
            raise HostProblem(
                f"{error} Until then the local engine runs, with no isolation."
            ) from error
        self._engine = docker
        details = docker.describe_gpu_way() + docker.describe_builder()
        return f"Docker {docker.version} runs {base}{details}"

    def disk(self) -> str:
        free, name = self._engine.free_space(), self._engine.name
        if free is not None and free < _ROOM_FOR_ONE_STACK:
            raise HostProblem(
                f"{format_size(free)} is free for the {name} engine, and a stack takes 2 to 7 GB. "
                "Run `clean`, or move CUDAMATRIX_CACHE, or Docker's data-root and containerd's "
                "root, to a larger disk."
            )
        amount = "An unknown amount" if free is None else format_size(free)
        return f"{amount} is free for the {name} engine"

    def environment(self, stack: Stack) -> list[Finding]:
        """No trial is run, so a fault here is only a suspicion."""
        topic, has_gpu = "Environment", bool(self._host.gpus and not self._host.remote)
        self._context.emit(Event("progress", "Checking", topic))
        try:
            held, faults = faults_in_place(stack, self._context, has_gpu=has_gpu)
        except CudamatrixError as error:
            return [Finding(topic, "warning", f"{stack.request.env} could not be read. {error}")]
        findings = []
        for fault in faults:
            cure = " && ".join(commands_between(held, fault.remedied(held)))
            advice = (
                f"If that breaks your code, run: {cure}" if cure else "Build or install it anew."
            )
            findings.append(Finding(topic, "warning", f"{fault.text} {advice}"))
        sound = f"No shadowed, overwritten or mismatched file was seen in {stack.request.env}"
        return findings or [Finding(topic, "ok", sound)]

    def pip_index(self) -> str:
        uv.resolve(self._sources, ["six"], "--no-deps", "--refresh", python="3.11")
        return "It answers"

    def conda_forge(self) -> str:
        from runner.stacks.indexes import conda  # late: some systems have no rattler

        if not conda.search(self._sources, "python 3.7.*"):
            raise StackUnavailable("It has no Python 3.7. Check CUDAMATRIX_CONDA_CHANNEL.")
        return "It answers"

    def torch_index(self) -> str:
        with open_web(self._sources) as web:
            TorchIndex(self._sources).torch(web, "1.1.0", "10.0", "3.7")
        return "It answers"


def clean(context: Context) -> list[str]:
    """Remove our images, containers and cache. Locks and results are the user's, and stay."""
    removed = []
    for name in (SETUPS_FOLDER, MEASURED_FOLDER, PACKAGES_FOLDER):
        if (folder := context.settings.cache / name).exists():
            shutil.rmtree(folder, ignore_errors=True)
            removed.append(f"folder {folder}")
    for name in ENGINES:
        try:
            engine = connect(name, context.settings, context.sources)
        except HostProblem as error:
            context.emit(Event("notice", f"The {name} engine was not cleaned. {error}"))
        else:
            context.emit(Event("progress", f"Cleaning the {name} engine"))
            removed += engine.clean()
    return removed
