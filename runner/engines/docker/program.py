"""The `docker` program, for what the SDK cannot do: BuildKit, terminals and saving several images.

Trials never need it.
"""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from typing import IO

from runner.engines import supervisor
from runner.engines.docker import address
from runner.model.errors import HostProblem
from runner.model.events import OnLine, Stop

# These would build another image than the SDK does, or fetch a base that is here already.
_IGNORED_VARIABLES = ("DOCKER_DEFAULT_PLATFORM", "DOCKER_CONTENT_TRUST")


def require(purpose: str) -> None:
    if not shutil.which("docker"):
        raise HostProblem(f"{purpose} needs the `docker` program. Install it, or put it on PATH.")


def has_buildkit() -> bool:
    """From version 23 on, that takes the buildx plugin. Podman's stand-in has no such option."""
    try:
        asked = subprocess.run(
            ["docker", "build", "--help"], env=_environment(), capture_output=True, timeout=60
        )
    except (OSError, subprocess.TimeoutExpired):
        return False
    return b"--progress" in asked.stdout


def build(
    context: IO[bytes],
    options: Sequence[str],
    arguments: Mapping[str, str],
    on_line: OnLine,
    stop: Stop,
) -> int:
    """Builds a tar file with BuildKit, and returns the exit status.

    The values of the build arguments go in the environment, since any user can read a command line.
    """
    names = [f"--build-arg={name}" for name in arguments]
    command = ["docker", "build", "--progress=plain", *options, *names, "-"]
    return supervisor.run(command, _environment() | dict(arguments), on_line, stop.breaks, context)


def start_on_terminal(container_id: str) -> int:
    """Starts a container on this process's standard streams, and returns its exit code."""
    command = ["docker", "start", "--attach", "--interactive", container_id]
    return supervisor.shell_status(subprocess.call(command, env=_environment()))


def save(names: Sequence[str]) -> Iterator[bytes]:
    """One tar file of all these images, which holds each shared layer once."""
    require("Saving several stacks in one file")
    with (
        tempfile.TemporaryFile("w+", errors="replace") as errors,
        subprocess.Popen(
            ["docker", "save", *names], env=_environment(), stdout=subprocess.PIPE, stderr=errors
        ) as process,
    ):
        assert process.stdout
        try:
            while chunk := process.stdout.read(1 << 20):
                yield chunk
            if process.wait():
                errors.seek(0)
                said = errors.read().strip().rstrip(".") or "`docker save` was stopped"
                raise HostProblem(f"Docker could not save the images: {said}.")
        finally:
            process.kill()


def _environment() -> dict[str, str]:
    """Points the program at the SDK's daemon, and at the builder inside that daemon."""
    context = address.context_name() or "default"
    own = {
        "DOCKER_CONTEXT": context,
        "BUILDX_BUILDER": context,
        "DOCKER_BUILDKIT": "1",
        "BUILDX_NO_DEFAULT_ATTESTATIONS": "1",  # they would give each build a new image id
    }
    return {k: v for k, v in os.environ.items() if v and k not in _IGNORED_VARIABLES} | own
