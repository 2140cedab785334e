"""The versions of a package that the user's indexes offer."""

import re
import subprocess
import sys

from packaging.version import Version

from runner.guest.install import index_options
from runner.model.errors import BadInput, HostProblem
from runner.stacks.indexes.local_faults import raise_if_local
from runner.stacks.indexes.sources import Sources


def published(sources: Sources, name: str, python: str | None) -> list[str]:
    """Oldest first, without pre-releases. With `python`, only those that it can install."""
    command = [sys.executable, "-m", "pip", "index", "versions", name, "--no-input"]
    command += ["--no-cache-dir", "--retries=2", *index_options(sources.settings)]
    command += [f"--python-version={python}"] if python else ["--ignore-requires-python"]
    with sources.client_environment() as environment:
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if listed := re.search(r"(?m)^Available versions: (.*)", done.stdout):
        return sorted(listed[1].split(", "), key=Version)
    raise_if_local(sources.redact(" ".join(done.stderr.split())))
    if "Retrying" in done.stderr or "No matching distribution" not in done.stderr:
        said = sources.redact(" ".join(done.stderr.split()))[-300:]
        raise HostProblem(f"The versions of {name} could not be looked up. {said}")
    for_python = f" for Python {python}" if python else ""
    raise BadInput(f"Your pip index has no {name}{for_python}. Check the name, and its login.")
