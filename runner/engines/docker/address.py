"""Where the user's Docker daemon is. Quick, since every command asks."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from runner.model.errors import HostProblem

_LOOPBACK = re.compile(r"(\w+://)?(localhost|127\.[\d.]+|\[::1\])?(:\d+|/|$)")


def daemon_settings() -> dict[str, Any]:
    """For the SDK's client: from DOCKER_HOST, or else from the current context."""
    from docker.context import ContextAPI
    from docker.utils import kwargs_from_env

    settings: dict[str, Any] = dict(kwargs_from_env())
    if name := context_name():
        settings = dict(ContextAPI.kwargs_from_context(name))
        if not settings:
            raise HostProblem(f"There is no Docker context {name}. See `docker context ls`.")
    return settings


def is_remote() -> bool:
    return remote_address() is not None


def remote_address() -> str | None:
    address = os.environ.get("DOCKER_HOST", "")
    if context_name():
        with suppress(Exception):  # connecting will say what is wrong
            address = daemon_settings()["base_url"]
    return (
        address if address and not address.startswith(("unix:", "http+unix:", "npipe:")) else None
    )


def names_another_machine(address: str) -> bool:
    return address.startswith("ssh:") or not _LOOPBACK.match(address)


def context_name() -> str | None:
    """None for the default one. The SDK can tell too, but importing it slows every command."""
    if os.environ.get("DOCKER_HOST"):
        return None
    name = os.environ.get("DOCKER_CONTEXT")
    with suppress(OSError, ValueError, KeyError, TypeError, RuntimeError):
        folder = Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker")
        name = name or json.loads((folder / "config.json").read_bytes())["currentContext"]
    return None if name == "default" else name
