"""Building a recipe's image: with BuildKit where that is known to serve, else the classic way."""

import io
import json
import os
import tarfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from docker.errors import APIError
from docker.types import CancellableStream

from runner.engines.base import BuildLog
from runner.engines.docker.build_output import BuildOutput
from runner.engines.docker.client import Api, connect, describe, explained
from runner.engines.docker.images import Images, Json, uses_containerd
from runner.engines.docker.storage import image_folders
from runner.engines.docker.writeback import writing_back
from runner.guest.install import SETTINGS_CARRIERS
from runner.model.errors import StackUnavailable
from runner.model.events import Event, Stop
from runner.model.secrets import without_secrets
from runner.recipes.recipe import Recipe
from runner.stacks.indexes.sources import Sources

_WENT_CLASSIC = (
    "BuildKit could not build what Docker's classic builder could. "
    "Set DOCKER_BUILDKIT=0 to go straight to that."
)
# The usual level takes most of a build's time, and saves little more.
_QUICK_GZIP = json.dumps([{"Type": "moby", "Attrs": {"compression-level": "1"}}])


class Builder:
    def __init__(self, images: Images, daemon: Json, sources: Sources, is_here: bool) -> None:
        self._images, self._daemon, self._sources, self._is_here = images, daemon, sources, is_here

    def build(self, recipe: Recipe, base: str, base_id: str, tag: str, log: BuildLog) -> None:
        arguments = {"BASE": base, **self._sources.for_image_build()}
        for_buildkit = self._for_buildkit(arguments | {"BASE": self._pinned(base, base_id)})
        with explained("build the image"), self._writing_back():
            if for_buildkit and self._try_buildkit(recipe, tag, for_buildkit, log):
                return
            self._build_classically(recipe, tag, arguments, log)
        if for_buildkit:
            log.progress.emit(Event("warning", _WENT_CLASSIC))

    def _pinned(self, base: str, base_id: str) -> str:
        """With containerd's store, BuildKit takes a bare tag from the registry if it can."""
        return f"{base}@{base_id}" if uses_containerd(self._daemon) and "@" not in base else base

    def _for_buildkit(self, arguments: dict[str, str]) -> dict[str, str] | None:
        """None where it must not be used."""
        first, second = SETTINGS_CARRIERS
        if (
            not prefers_buildkit(self._daemon)
            or _has_login(arguments)  # it keeps the arguments of past builds
            # It takes the two for one.
            or arguments[second]
        ):
            return None
        return arguments | {second: arguments[first]}

    def _try_buildkit(
        self, recipe: Recipe, tag: str, arguments: dict[str, str], log: BuildLog
    ) -> bool:
        """False if it failed in a way that the classic builder may not."""
        output = BuildOutput(recipe, log)
        try:
            self._send(recipe, tag, arguments, output, version=2)
        except APIError as refusal:
            output.problem = describe(refusal)
        if output.problem is None:
            return True
        failure = log.failure(output.problem)
        # Its steps do not see the host's /etc/hosts, nor always its name server.
        is_the_stacks = output.has_installer_failed and not output.may_have_missed_a_host
        if is_the_stacks or not isinstance(failure, StackUnavailable):
            raise failure
        log.start_over()
        return False

    def _build_classically(
        self, recipe: Recipe, tag: str, arguments: dict[str, str], log: BuildLog
    ) -> None:
        output = BuildOutput(recipe, log)
        try:
            self._send(recipe, tag, arguments, output, version=1)
        finally:
            for stage in output.stages[1:2]:  # which splits the lock, and would stay nameless
                self._images.remove(stage)
        if output.problem:
            raise log.failure(output.problem)

    def _send(
        self, recipe: Recipe, tag: str, arguments: dict[str, str], output: BuildOutput, version: int
    ) -> None:
        # The host's network is the one on which the user's mirror, proxy and VPN work.
        is_remapped = any("userns" in each for each in self._daemon.get("SecurityOptions") or ())
        with _breakable(output.stop) as api:
            api.params["version"] = version  # the SDK has no argument for the builder
            if version == 2 and uses_containerd(self._daemon):
                api.params["outputs"] = _QUICK_GZIP
            for message in api.build(
                fileobj=context_of(recipe.files),
                custom_context=True,
                tag=tag,
                buildargs=dict(arguments),
                network_mode=None if is_remapped else "host",
                rm=True,
                forcerm=True,
                decode=True,
            ):
                output.read(message)
        output.finish()

    def _writing_back(self) -> AbstractContextManager[None]:
        if self._is_here and str(self._daemon.get("Driver")).startswith("overlay"):
            return writing_back(image_folders(self._daemon)[-1])
        return nullcontext()


def prefers_buildkit(daemon: Json) -> bool:
    """Podman, whose driver is `overlay`, has none."""
    is_unwanted = os.environ.get("DOCKER_BUILDKIT", "").lower() in ("0", "f", "false")
    return (daemon.get("Driver") == "overlay2" or uses_containerd(daemon)) and not is_unwanted


def _has_login(arguments: dict[str, str]) -> bool:
    """The SDK adds the proxies in Docker's own settings. A proxy needs no `http://`."""
    proxies = [arguments[name] for name in arguments.keys() - {"BASE", *SETTINGS_CARRIERS}]
    with connect() as api:
        proxies += api._proxy_configs.get_environment().values()
    return any("@" in proxy for proxy in proxies) or any(
        without_secrets(value) != value for value in arguments.values()
    )


@contextmanager
def _breakable(stop: Stop) -> Iterator[Api]:
    """A client of its own. The daemon gives a build up when its connection breaks."""
    connection = Stop()
    stop.breaks(connection.set)

    def note(response: Any, **_: object) -> None:
        connection.breaks(CancellableStream(iter(()), response).close)

    with connect() as api:
        api.hooks["response"].append(note)
        try:
            yield api
        finally:
            connection.set()


def context_of(files: dict[str, str]) -> io.BytesIO:
    context = io.BytesIO()
    with tarfile.open(fileobj=context, mode="w") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(text.encode())
            archive.addfile(entry, io.BytesIO(text.encode()))
    context.seek(0)
    return context
