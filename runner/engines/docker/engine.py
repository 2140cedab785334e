"""The main engine: each stack is an image, and runs in a container."""

import os
import platform
import shutil
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from runner.engines.base import BuildLog, Installed
from runner.engines.docker import address, client, container, terminal
from runner.engines.docker.builder import Builder
from runner.engines.docker.container import ContainerSpec, StartFailed
from runner.engines.docker.gpu_ways import NO_GPU, GpuWay, ways_to_try
from runner.engines.docker.images import Images, content_of, uses_containerd
from runner.engines.docker.storage import image_folders
from runner.engines.gpus import HostGpus, gpus_in
from runner.engines.locks import locked
from runner.engines.session import BOOTSTRAP, AgentLost, Session, device_environment
from runner.guest.install import DRIVER_STUB
from runner.guest.trial_folder import IN_CONTAINER
from runner.model.errors import HostProblem, StackUnavailable
from runner.model.events import Progress
from runner.model.gpu import Gpu
from runner.model.settings import Settings
from runner.model.stack import Stack
from runner.model.workload import Sandbox
from runner.recipes.recipe import IMAGE_PREFIX, Recipe
from runner.stacks.indexes.sources import Sources

_TIME_TO_RESTART = 90  # seconds
_START_AGENT = """
python=$(command -v python3 || command -v python) || {
    echo "no Python is on its PATH. If only root can read it, set 'root: true'" >&2; exit 127; }
exec "$python" -E -c "$0"
"""


class DockerEngine:
    name = "docker"

    def __init__(self, api: client.Api, settings: Settings, sources: Sources) -> None:
        self._api, self._settings, self._sources = api, settings, sources
        self._images = Images(api)
        self._way: GpuWay | None = None
        with client.explained("describe itself"):
            self._info = api.info()
        self.version = str(self._info["ServerVersion"])
        container.remove_abandoned(api)
        self._is_given_up = False
        self._is_here = not address.is_remote()
        self._builder = Builder(self._images, self._info, sources, self._is_here)
        self.host = platform.node() if self._is_here else str(self._info["Name"])

    @classmethod
    def connect(cls, settings: Settings, sources: Sources) -> "DockerEngine":
        return cls(client.connect(), settings, sources)

    def check_base(self, gpu: Gpu | None, progress: Progress) -> None:
        """Before any download: is there a base image, and does the GPU get into it?"""
        name = self._settings.base
        try:
            image = self._images.fetch(name, progress)
            with self.open(Installed(name, image["Id"], ours=False), gpu, Sandbox()):
                pass
        except StackUnavailable as error:
            raise HostProblem(f"{error} Name another base image in CUDAMATRIX_BASE.") from error

    def find_gpus(self, images: Sequence[str], progress: Progress) -> HostGpus:
        """Those of the daemon's machine, as seen from any one of `images`, or from the base."""
        name = next(filter(self._images.inspect, [self._settings.base, *images]), None)
        name = name or next(iter(images), self._settings.base)
        installed = Installed(name, self._images.fetch(name, progress)["Id"], ours=False)
        for way in self._allowed(ways_to_try(None, self._info, same_machine=False)):
            with suppress(StartFailed), ExitStack() as closer:
                session = self._start(installed, None, way, Sandbox(root=True), closer)
                if (found := gpus_in(session, self.host)).gpus:
                    return found
        return HostGpus((), f"none gets into containers on the Docker host {self.host}", self.host)

    def wait_until_up(self, progress: Progress) -> bool:
        deadline = time.monotonic() + (0 if self._is_given_up else _TIME_TO_RESTART)
        while True:
            with suppress(*client.DOCKER_ERRORS):
                self._api.ping()
                container.remove_abandoned(self._api)
                self._is_given_up = False
                return True
            if time.monotonic() >= deadline:
                self._is_given_up = True
                return False
            progress.begin("Waiting for Docker to come back")
            time.sleep(1)

    def describe_gpu_way(self) -> str:
        return f"; it gets the GPU through {self._way.description}" if self._way else ""

    def _base_of(self, recipe: Recipe) -> str:
        return recipe.stack.request.image or self._settings.base

    def find(self, recipe: Recipe) -> Installed | None:
        base = self._images.inspect(self._base_of(recipe))
        tag = base and self._images.tag_of(recipe, base["Id"])
        image = tag and self._images.inspect(tag)
        return (
            Installed(tag, image["Id"], ours=True, content=content_of(image))
            if tag and image
            else None
        )

    def install(self, recipe: Recipe, log: BuildLog) -> Installed:
        base = self._base_of(recipe)
        base_id = self._images.fetch(base, log.progress)["Id"]
        tag = self._images.tag_of(recipe, base_id)
        wait = partial(log.progress.begin, "Waiting for another cudamatrix to finish building")
        with locked(self._settings.cache / "locks" / tag, wait):
            if not self.find(recipe):
                self._builder.build(recipe, base, base_id, tag, log)
        if installed := self.find(recipe):
            return installed
        raise log.failure("Docker ended the build without an image.")

    def adopt(self, stack: Stack, progress: Progress) -> Installed:
        assert stack.request.image
        image = self._images.fetch(stack.request.image, progress)
        return Installed(stack.request.image, image["Id"], ours=False, content=content_of(image))

    def inherited(self, installed: Installed) -> None:
        return None

    def can_adopt_at_once(self, stack: Stack) -> bool:
        return bool(stack.request.image and self._images.inspect(stack.request.image))

    @contextmanager
    def open(self, installed: Installed, gpu: Gpu | None, sandbox: Sandbox) -> Iterator[Session]:
        if sandbox.mounts and not self._is_here:
            raise StackUnavailable("`mounts` need a Docker daemon on this machine's own socket.")
        refusals: dict[str, str] = {}
        for way in self._ways(gpu):
            with ExitStack() as stack:
                try:
                    session = self._start(installed, gpu, way, sandbox, stack)
                    problem = session.missing_gpu()
                except StartFailed as error:
                    problem = str(error)
                if problem is None:
                    self._way = way if gpu else self._way
                    session.mount(container.links(sandbox))
                    yield session
                    return
                refusals.setdefault(way.description, problem)
        if gpu is None:
            raise HostProblem(
                f"Docker could not start a container: {refusals[NO_GPU.description]}."
            )
        tried = " ".join(f"By {way}: {problem}." for way, problem in refusals.items())
        raise HostProblem(
            f"The GPU does not get into containers. {tried or 'The daemon has no such runtime.'} "
            "Install the NVIDIA Container Toolkit."
        )

    def _start(
        self,
        installed: Installed,
        gpu: Gpu | None,
        way: GpuWay,
        sandbox: Sandbox,
        closer: ExitStack,
    ) -> Session:
        spec = self._spec(installed, ["sh", "-c", _START_AGENT, BOOTSTRAP], gpu, way, sandbox)
        channel = closer.enter_context(container.running(self._api, spec))
        try:
            return Session(channel, gpu, self._sources.redact_if_used)
        except AgentLost as error:
            if not channel.errors():  # so it was stopped, and did not give up
                raise
            raise StackUnavailable(f"{installed.location} cannot be used. {error}") from error

    def _ways(self, gpu: Gpu | None) -> list[GpuWay]:
        return self._allowed(ways_to_try(gpu, self._info, self._is_here)) if gpu else [NO_GPU]

    def _allowed(self, ways: Iterable[GpuWay]) -> list[GpuWay]:
        """The one that worked last comes first."""
        last = self._way or NO_GPU
        allowed = [way for way in ways if self._settings.gpu_way in (None, way.name)]
        return sorted(allowed, key=lambda way: (way.name != last.name, way != last))

    def _spec(
        self,
        installed: Installed,
        command: Sequence[str],
        gpu: Gpu | None,
        way: GpuWay,
        sandbox: Sandbox,
    ) -> ContainerSpec:
        image = self._images.inspect(installed.identity)
        if image is None:
            raise StackUnavailable(f"{installed.location} was removed meanwhile. Run again.")
        own = dict(
            entry.split("=", 1) for entry in image["Config"].get("Env") or () if "=" in entry
        )
        # A container on the CPU has no driver for the stub to hide.
        first = f"{IMAGE_PREFIX}/{DRIVER_STUB}" if way is NO_GPU else way.library_folder
        environment = device_environment(gpu) | (self._sources.proxies if sandbox.network else {})
        environment[IN_CONTAINER] = "1"
        if first:
            environment["LD_LIBRARY_PATH"] = ":".join(
                filter(None, [first, own.get("LD_LIBRARY_PATH")])
            )
        return ContainerSpec(installed.identity, command, way, sandbox, environment)

    def shell(self, installed: Installed, gpu: Gpu | None, command: Sequence[str]) -> int:
        with self.open(installed, gpu, Sandbox()):
            way = self._way if gpu and self._way else NO_GPU
        spec = replace(
            self._spec(installed, command, gpu, way, Sandbox()),
            tty=terminal.is_interactive(),
            shown_folder=Path.cwd() if self._is_here else None,
        )
        if spec.tty:
            spec.environment["TERM"] = os.environ.get("TERM", "xterm")
        try:
            with container.running(self._api, spec, remove_on_exit=False) as started:
                return terminal.attend(started)
        except StartFailed as error:
            raise HostProblem(f"Docker could not start {command[0]}: {error}.") from error

    def room_to_build(self, recipe: Recipe) -> int:
        sizes = [step.installed_size for step in recipe.steps]
        if uses_containerd(self._info):  # in the build cache, compressed, and unpacked again
            return sum(sizes) * 5 // 2
        return sum(sizes) + max(sizes, default=0)  # the classic builder copies each layer

    def free_space(self) -> int | None:
        if self._is_here:
            with suppress(OSError, KeyError):
                return min(shutil.disk_usage(folder).free for folder in image_folders(self._info))
        return None

    def remove(self, installed: Installed) -> None:
        self._images.remove(installed.location)
        self._images.free_build_cache()

    def clean(self) -> list[str]:
        removed = container.remove_stopped(self._api) + self._images.remove_ours()
        return removed + self._images.free_build_cache()
