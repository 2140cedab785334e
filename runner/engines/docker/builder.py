"""Building a recipe's image: with BuildKit where that is possible and safe, else classically."""

import io
import os
import re
import tarfile
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import IO

from docker.utils.config import load_general_config

from runner.engines.base import BuildLog
from runner.engines.docker import program
from runner.engines.docker.build_output import BuildOutput
from runner.engines.docker.client import classic_builder, explained
from runner.engines.docker.images import Images, Json, uses_containerd
from runner.guest.install import FAILURE_STATUS, SETTINGS_CARRIERS
from runner.model.errors import StackUnavailable
from runner.model.events import Event
from runner.model.secrets import without_secrets
from runner.recipes.recipe import Recipe
from runner.stacks.indexes.sources import Sources

_WENT_CLASSIC = (
    "BuildKit could not build what Docker's classic builder could. "
    "Set DOCKER_BUILDKIT=0 to go straight to that."
)
# The usual level takes most of a build's time, and saves little more.
_QUICK_GZIP = "--output=type=image,compression-level=1"
# In Docker's words. 137 and 143 are the statuses of SIGKILL and SIGTERM.
_KILLED = re.compile(r"\b(137|143)\b|context canceled|shutting down")
_INSTALLER_FAILED = re.compile(rf"exit code: {FAILURE_STATUS}$")


class Builder:
    def __init__(self, images: Images, daemon: Json, sources: Sources) -> None:
        self._images, self._daemon, self._sources = images, daemon, sources
        # The host's network is the one on which the user's mirror, proxy and VPN work.
        is_remapped = any("userns" in each for each in daemon.get("SecurityOptions") or ())
        self._network = "default" if is_remapped else "host"

    def build(self, recipe: Recipe, base: str, base_id: str, tag: str, log: BuildLog) -> None:
        arguments = {"BASE": base, **self._sources.for_image_build()}
        uses_buildkit = _is_safe_for_buildkit(arguments) and not why_not_buildkit(self._daemon)
        with explained("build the image"):
            if uses_buildkit and self._try_buildkit(recipe, base_id, tag, arguments, log):
                return
            self._build_classically(recipe, tag, arguments, log)
        if uses_buildkit:
            log.progress.emit(Event("warning", _WENT_CLASSIC))

    def _try_buildkit(
        self, recipe: Recipe, base_id: str, tag: str, arguments: dict[str, str], log: BuildLog
    ) -> bool:
        """False if it failed in a way that the classic builder may not."""
        first, second = SETTINGS_CARRIERS
        arguments = arguments | {second: arguments[first]}
        options = [f"--tag={tag}", f"--network={self._network}"]
        if uses_containerd(self._daemon):
            options.append(_QUICK_GZIP)
            if "@" not in arguments["BASE"]:  # or BuildKit would take the tag from the registry
                arguments["BASE"] += f"@{base_id}"
        output = BuildOutput(recipe, log)
        with context_of(recipe.files) as context:
            stop = log.progress.stop
            status = program.build(context, options, arguments, output.read_buildkit, stop)
        if status == 0:
            return True
        stop.check()
        problem = output.problem or output.last_line
        failure = log.failure(problem, was_killed=status > 128 or bool(_KILLED.search(problem)))
        # Its steps do not see the host's /etc/hosts, nor always its name server.
        is_the_stacks = _INSTALLER_FAILED.search(problem) and not output.may_have_missed_a_host
        if is_the_stacks or not isinstance(failure, StackUnavailable):
            raise failure
        log.start_over()
        return False

    def _build_classically(
        self, recipe: Recipe, tag: str, arguments: dict[str, str], log: BuildLog
    ) -> None:
        output = BuildOutput(recipe, log)
        try:
            with classic_builder(log.progress.stop) as build, context_of(recipe.files) as context:
                for message in build(
                    fileobj=context,
                    custom_context=True,
                    tag=tag,
                    buildargs=dict(arguments),
                    network_mode=self._network,
                ):
                    output.read_classic(message)
        finally:
            for stage in output.stages[1:2]:  # which splits the lock, and would stay nameless
                self._images.remove(stage)
        if output.problem:
            raise log.failure(output.problem, was_killed=bool(_KILLED.search(output.problem)))


def why_not_buildkit(daemon: Json) -> str | None:
    """None if BuildKit builds every stack whose settings are safe with it."""
    if os.environ.get("DOCKER_BUILDKIT", "").lower() in ("0", "f", "false"):
        return "DOCKER_BUILDKIT turns BuildKit off"
    if "BuildahVersion" in daemon:
        return "Podman has no BuildKit"
    if not program.has_buildkit():
        return "the faster BuildKit needs the `docker` program and its buildx plugin"
    return None


def _is_safe_for_buildkit(arguments: dict[str, str]) -> bool:
    """BuildKit keeps the arguments of past builds, and takes the two carriers for one."""
    proxies = [arguments[name] for name in arguments.keys() - {"BASE", *SETTINGS_CARRIERS}]
    # Docker adds the proxies in its own settings. A proxy needs no `http://`.
    proxies += map(str, load_general_config().get("proxies", {}).values())
    return not (
        arguments[SETTINGS_CARRIERS[1]]
        or any("@" in proxy for proxy in proxies)
        or any(without_secrets(value) != value for value in arguments.values())
    )


@contextmanager
def context_of(files: Mapping[str, str]) -> Iterator[IO[bytes]]:
    """A build context, as a tar file."""
    with tempfile.TemporaryFile() as context:
        with tarfile.open(fileobj=context, mode="w") as archive:
            for name, text in files.items():
                entry = tarfile.TarInfo(name)
                entry.size = len(text.encode())
                archive.addfile(entry, io.BytesIO(text.encode()))
        context.seek(0)
        yield context
