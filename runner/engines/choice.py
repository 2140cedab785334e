"""Which engine runs a stack."""

import platform
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from runner.engines.base import Engine
from runner.engines.docker import address
from runner.engines.gpus import HostGpus, find_gpus
from runner.engines.local import LocalEngine
from runner.model.errors import CudamatrixError, HostProblem, StackUnavailable
from runner.model.events import Emit, Event, Progress
from runner.model.gpu import Gpu
from runner.model.settings import Settings
from runner.model.stack import Stack
from runner.stacks.indexes.sources import Sources

EngineChoice = Literal["auto", "docker", "local"]
_NO_ISOLATION = "It has no isolation: workloads run as you, with your files and network."


@dataclass(frozen=True)
class Engines:
    main: Engine
    for_images: Engine | str
    """The engine, or why there is none."""
    for_envs: Engine | str

    def of(self, stack: Stack) -> Engine:
        request = stack.request
        engine = self.for_images if request.image else self.for_envs if request.env else self.main
        if isinstance(engine, str):
            raise StackUnavailable(engine)
        return engine


def other_system() -> str | None:
    """The name of this one, unless stacks can run on it."""
    system, machine = platform.system(), platform.machine()
    name = "macOS" if system == "Darwin" else system
    return None if (system, machine) == ("Linux", "x86_64") else f"{name} on {machine}"


def check_platform() -> None:
    if system := other_system():
        has_wsl = (platform.system(), platform.machine()) == ("Windows", "AMD64")
        cure = "Use WSL2 (`wsl --install`)" if has_wsl else "Use such a machine"
        raise HostProblem(
            f"Stacks are built and run on Linux on x86-64, and this is {system}. {cure}. "
            "The commands check, import, init, list, log, merge and report work here too."
        )


def gpus_for(
    choice: EngineChoice, images: Sequence[str], settings: Settings, sources: Sources, emit: Emit
) -> HostGpus:
    """Of the machine on which the trials will run. `images` are some that they will run in."""
    if choice != "local" and (remote := address.remote_address()):
        from runner.engines.docker.engine import DockerEngine

        try:
            docker = DockerEngine.connect(settings, sources)
        except HostProblem as error:
            if address.names_another_machine(remote):  # whose GPU this one's must not pass for
                cure = "To use this machine, give --engine local or unset DOCKER_HOST."
                raise HostProblem(f"{sources.redact(remote)}: {error} {cure}") from error
            return find_gpus()  # choosing the engine will say why
        return docker.find_gpus(images, Progress(emit, docker.host))
    return find_gpus()


def choose_engines(
    choice: EngineChoice,
    stacks: Sequence[Stack],
    gpu: Gpu | None,
    settings: Settings,
    sources: Sources,
    emit: Emit,
    is_all_built: Callable[[Engine], bool] = lambda engine: False,
) -> Engines:
    """Also says, in one line, which engine it is and why."""
    check_platform()
    local = LocalEngine(settings.cache, sources)

    def go_local(reason: str, for_images: Engine | str) -> Engines:
        emit(Event("notice", f"Engine: local, {reason} {_NO_ISOLATION}"))
        return Engines(local, for_images, local)

    if choice == "local":
        return go_local("as asked.", "An `image` stack needs Docker. Use --engine docker.")
    if choice == "auto" and all(stack.request.env for stack in stacks):
        return go_local("because `env` stacks run in place.", local)

    from runner.engines.docker.engine import DockerEngine

    docker = None
    try:
        docker = DockerEngine.connect(settings, sources)
        if any(stack.build for stack in stacks) and not is_all_built(docker):
            docker.check_base(gpu, Progress(emit))
    except CudamatrixError as error:
        if choice == "docker":
            raise HostProblem(f"{error} Or use --engine local.") from error
        return go_local(
            f"because Docker cannot serve. {error}", docker or f"It needs Docker. {error}"
        )

    reason = "as asked" if choice == "docker" else "because it answers"
    place = f" on {docker.host}" if address.is_remote() else ""
    line = f"Engine: Docker {docker.version}{place}, {reason}{docker.describe_gpu_way()}."
    if choice == "docker":
        emit(Event("notice", line))
        return Engines(docker, docker, "An `env` stack runs outside Docker. Use --engine local.")
    if any(stack.request.env for stack in stacks):
        line += f" `env` stacks use the local engine. {_NO_ISOLATION}"
    emit(Event("notice", line))
    return Engines(docker, docker, local)
