"""The Python environment that the user's command would run in by itself."""

import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from runner.model.errors import BadInput
from runner.model.stack import Stack, StackRequest
from runner.stacks.builds.resolve import Resolver
from runner.stacks.indexes.sources import Sources

_PYTHON = re.compile(r"python[\d.]*")
# Asked of Python itself, since a shim of pyenv's lies outside its environment.
_QUESTION = (
    "import importlib.util as u, sys; "
    "print(int(any(map(u.find_spec, ('torch', 'mxnet')))), sys.prefix)"
)


class ActiveEnvironment(NamedTuple):
    folder: str
    has_framework: bool


def active_environment(command: Sequence[str]) -> ActiveEnvironment:
    """That of the Python which the command names, or else of the `python` on PATH."""
    named = [word for word in command[:1] if _PYTHON.fullmatch(os.path.basename(word))]
    python = next(filter(None, map(shutil.which, [*named, "python", "python3"])), None)
    try:
        asked = [python or "python", "-c", _QUESTION]
        done = subprocess.run(
            asked, capture_output=True, stdin=subprocess.DEVNULL, timeout=60, check=True
        )
        has_framework, _, folder = os.fsdecode(done.stdout).splitlines()[-1].partition(" ")
    except (OSError, IndexError, subprocess.SubprocessError) as error:
        raise BadInput(
            f"{python or 'python'} does not start. Activate the environment in which it fails, "
            "or name a stack, as in --env .venv or --torch 2.4."
        ) from error
    return ActiveEnvironment(folder, has_framework == "1")


def active_stack(sources: Sources, *, needs_framework: bool = False) -> Stack | None:
    with suppress(BadInput):
        found = active_environment(())
        if found.has_framework or not needs_framework:
            return Resolver(sources, lambda build: True).resolve(StackRequest(env=found.folder))
    return None
