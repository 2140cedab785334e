"""The engine that needs no Docker: each stack is a folder in the cache. It isolates nothing."""

import os
import platform
import shutil
import signal
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain, islice
from pathlib import Path

from runner.engines import supervisor
from runner.engines.base import BuildLog, Installed
from runner.engines.inherited import environment_digest
from runner.engines.local_agent import agent, environment_for
from runner.engines.locks import locked, try_lock
from runner.engines.session import AgentLost, Session
from runner.guest import install
from runner.guest.read_only import Bind
from runner.model.errors import HostProblem, StackUnavailable
from runner.model.events import Progress
from runner.model.files import write_atomically
from runner.model.gpu import Gpu
from runner.model.settings import Settings
from runner.model.stack import Stack
from runner.model.workload import Sandbox
from runner.recipes.recipe import LOCK_FILE, Recipe
from runner.stacks.indexes.sources import Sources

NO_ISOLATION = "It has no isolation: workloads run as you, with your files and network."
COMPLETE = ".complete"
_MOST_PROTECTED_LINKS = 1000  # each takes a mount of its own
_CACHE_LOCK = "install.lock"
"""Shared by those that install, and held alone to remove."""


class LocalEngine:
    name, adopts = "local", "env"

    def __init__(self, cache: Path, sources: Sources) -> None:
        self._cache, self._sources = cache, sources
        self._stacks, self._downloads = cache / "stacks", cache / "downloads"
        self.host = platform.node()
        self._environment = dict(os.environ)  # before a thread that resolves can change it

    @classmethod
    def connect(cls, settings: Settings, sources: Sources) -> "LocalEngine":
        return cls(settings.cache, sources)

    def describe(self, reason: str) -> str:
        return f"local, {reason}. {NO_ISOLATION}"

    def check_base(self, gpu: Gpu | None, progress: Progress) -> None:
        """The base is this machine, so there is nothing to fetch."""

    def _folder(self, recipe: Recipe) -> Path:
        return self._stacks / f"{recipe.stack.id}-{recipe.digest[:12]}"

    def find(self, recipe: Recipe) -> Installed | None:
        folder = self._folder(recipe)
        if not (folder / COMPLETE).exists():
            return None
        return Installed(str(folder / "env/bin/python"), recipe.digest, ours=True)

    def install(self, recipe: Recipe, log: BuildLog) -> Installed:
        if recipe.stack.request.system:
            raise StackUnavailable(
                "`system` installs Debian packages, which takes Docker. Use --engine docker, or "
                "install them on this machine and remove `system`."
            )
        folder = self._folder(recipe)
        self._remove_unfinished()
        wait = partial(log.progress.begin, "Waiting for another cudamatrix to finish installing")
        own_lock = self._cache / "locks" / folder.name
        with locked(self._cache / _CACHE_LOCK, wait, shared=True), locked(own_lock, wait):
            if not self.find(recipe):
                # Built in place, since conda packages hold their own path. The mark comes last.
                shutil.rmtree(folder, ignore_errors=True)
                try:
                    self._install_steps(recipe, folder, log)
                    write_atomically(folder / COMPLETE, "")
                except BaseException:
                    shutil.rmtree(folder, ignore_errors=True)
                    raise
        return Installed(str(folder / "env/bin/python"), recipe.digest, ours=True)

    def _remove_unfinished(self) -> None:
        """What killed installs left, which is certain only while none is under way."""
        with suppress(OSError), (self._cache / _CACHE_LOCK).open("r+") as lock:
            if try_lock(lock.fileno(), if_unsupported=False):
                unfinished = [f for f in self._stacks.glob("*") if not (f / COMPLETE).exists()]
                temporary = (self._downloads.glob(p) for p in ("tmp*", "uv/.tmp*", "conda/.*"))
                for folder in chain(unfinished, *temporary):
                    shutil.rmtree(folder, ignore_errors=True)

    def wait_until_up(self, progress: Progress) -> bool:
        return True

    def _install_steps(self, recipe: Recipe, folder: Path, log: BuildLog) -> None:
        write_atomically(folder / LOCK_FILE, recipe.files[LOCK_FILE])
        install.split(folder / LOCK_FILE, folder / "layers")
        self._downloads.mkdir(exist_ok=True)
        for step in recipe.steps:
            log.begin(step)
            layer = folder / "layers" / f"{step.layer.name}.json"
            command = install.layer_command(layer, folder / "env", self._downloads)
            environment = self._environment | self._sources.for_this_host()
            if status := supervisor.run(command, environment, log.add, log.progress.stop.breaks):
                was_killed = status - 128 in (signal.SIGKILL, signal.SIGTERM)
                reason = f"The installer ended with status {status}."
                raise log.failure(reason, was_killed=was_killed)

    def adopt(self, stack: Stack, progress: Progress) -> Installed:
        if stack.request.env is None:
            raise StackUnavailable("An `image` stack needs Docker.")
        place = Path(stack.request.env)
        candidates = (place / "bin/python", place / "bin/python3", place)
        python = next((p for p in candidates if p.is_file() and os.access(p, os.X_OK)), None)
        if python is None:
            raise StackUnavailable(
                f"{place} has no bin/python. Name a virtual or conda environment."
            )
        return Installed(str(python), environment_digest(python), ours=False)

    def inherited(self, installed: Installed) -> Mapping[str, str]:
        return environment_for(installed, None, self._environment)

    def can_adopt_at_once(self, stack: Stack) -> bool:
        return stack.request.env is not None

    @contextmanager
    def open(self, installed: Installed, gpu: Gpu | None, sandbox: Sandbox) -> Iterator[Session]:
        links = _links(sandbox)
        with (
            in_use(installed),
            agent(installed, environment_for(installed, gpu, self._environment)) as channel,
        ):
            try:
                session = Session(channel, gpu, self._sources.redact_if_used)
            except AgentLost as error:
                raise StackUnavailable(str(error)) from error
            if problem := session.missing_gpu():
                raise HostProblem(f"CUDA cannot reach {gpu}: {problem}. Check `nvidia-smi`.")
            session.mount(links, list(_binds(sandbox)))
            yield session

    def shell(self, installed: Installed, gpu: Gpu | None, command: Sequence[str]) -> int:
        # Ctrl-C is for the shell. A handler, unlike SIG_IGN, is not handed on to it.
        before = signal.signal(signal.SIGINT, lambda *_: None)
        try:
            with in_use(installed):
                status = subprocess.run(
                    command, env=environment_for(installed, gpu, self._environment)
                ).returncode
        except OSError as error:
            raise HostProblem(f"Cannot run {command[0]}: {error.strerror}.") from error
        finally:
            signal.signal(signal.SIGINT, before)
        return supervisor.shell_status(status)

    def room_to_build(self, recipe: Recipe) -> int:
        return sum(step.installed_size + step.download_size for step in recipe.steps)

    def free_space(self) -> int | None:
        existing = next(folder for folder in (self._cache, *self._cache.parents) if folder.exists())
        return shutil.disk_usage(existing).free

    def remove(self, installed: Installed) -> None:
        with locked(self._cache / _CACHE_LOCK, lambda: None):
            _remove_unless_used(Path(installed.location).parents[2])
            # The downloads hold hard links to the same files. Other stacks keep their own links.
            shutil.rmtree(self._downloads, ignore_errors=True)

    def clean(self) -> list[str]:
        if not self._cache.exists():
            return []
        with locked(self._cache / _CACHE_LOCK, lambda: None):
            folders = sorted(self._stacks.glob("*"))
            removed = [f"folder {folder}" for folder in folders if _remove_unless_used(folder)]
            for folder in filter(Path.exists, (self._downloads, self._sources.cache)):
                shutil.rmtree(folder, ignore_errors=True)
                removed.append(f"folder {folder}")
        return removed


def _links(sandbox: Sandbox) -> dict[str, str]:
    for mount in sandbox.mounts:
        if mount.is_absolute and Path(mount.target).resolve() != mount.source:
            raise StackUnavailable(
                f"Only Docker can mount {mount.source} at {mount.target}. Use --engine docker, or "
                "give a target without the leading /, which lies in the working folder."
            )
    return {mount.target: str(mount.mounted) for mount in sandbox.mounts if not mount.is_absolute}


def _binds(sandbox: Sandbox) -> Iterator[Bind]:
    if sandbox.original:
        yield str(sandbox.original), str(sandbox.original), False
    for mount in sandbox.mounts:
        source, mounted = str(mount.source), str(mount.mounted)
        yield mounted, source if mount.is_absolute else mounted, mount.writable
        if mount.copy_at and not mount.is_absolute:
            yield source, source, False
        if not mount.writable:
            outside = islice(_links_out_of(mount.source), _MOST_PROTECTED_LINKS)
            yield from ((target, target, False) for target in outside)


def _links_out_of(source: Path) -> Iterator[str]:
    paths = (
        os.path.join(top, n) for top, folders, files in os.walk(source) for n in folders + files
    )
    targets = map(os.path.realpath, filter(os.path.islink, paths))
    return (t for t in targets if os.path.exists(t) and not Path(t).is_relative_to(source))


@contextmanager
def in_use(installed: Installed) -> Iterator[None]:
    """Keeps `clean`, and another run's eviction, from removing a stack that is still needed."""
    if not installed.ours:
        yield
        return
    try:
        mark = (Path(installed.location).parents[2] / COMPLETE).open()
    except OSError as error:
        raise StackUnavailable("It was removed by another cudamatrix. Run again.") from error
    with mark:
        try_lock(mark.fileno(), shared=True)
        yield


def _remove_unless_used(folder: Path) -> bool:
    with suppress(OSError), (folder / COMPLETE).open("r+") as mark:
        if not try_lock(mark.fileno()):
            return False
    (folder / COMPLETE).unlink(missing_ok=True)
    shutil.rmtree(folder, ignore_errors=True)
    return True
