"""What it takes to lock a package that comes only as source."""

import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock

from runner.guest import install
from runner.model.base import digest
from runner.model.errors import StackUnavailable
from runner.model.files import write_atomically
from runner.model.lock import CondaPackage, Layer, PipPackage
from runner.stacks.indexes import conda
from runner.stacks.indexes.local_faults import raise_if_local
from runner.stacks.indexes.sources import Sources

# Old enough to accept the C of 2019, and new enough for the C++17 of torch 2.
_COMPILERS = ("gxx 11.*", "make", "libxcrypt")


def build_tools(sources: Sources, packages: Sequence[PipPackage]) -> tuple[CondaPackage, ...]:
    """For a machine or a base image that has none of its own."""
    if not any(package.is_source for package in packages):
        return ()
    specs = [*_COMPILERS, *["git"] * any(package.is_from_git for package in packages)]
    return tuple(conda.lock(sources, specs))


def python_for_metadata(sources: Sources, packages: Sequence[CondaPackage]) -> str:
    """The stack's own Python, since an old setup.py seldom runs on a new one."""
    layer = Layer(name="python", conda=tuple(packages)).model_dump_json(exclude_defaults=True)
    folder = sources.cache / "pythons" / digest(layer)[:12]
    python, done = folder / "env/bin/python", folder / "layer.json"
    if (sys.platform, os.uname().machine) != ("linux", "x86_64"):
        return sys.executable
    write_atomically(pending := folder / "pending.json", layer)
    with FileLock(folder / "lock"):
        if not done.exists():
            shutil.rmtree(folder / "env", ignore_errors=True)
            _install(pending, folder / "env", sources)
            write_atomically(done, layer)
    return str(python)


def _install(layer: Path, prefix: Path, sources: Sources) -> None:
    ended = subprocess.run(
        install.layer_command(layer, prefix, prefix.parents[1]),
        env={**os.environ, **sources.for_this_host()},
        capture_output=True,
        errors="replace",
    )
    if ended.returncode:
        said = sources.redact(" ".join(ended.stderr.split()))[-400:]
        raise_if_local(said, sources.cache.parent)
        raise StackUnavailable(f"Its Python could not be fetched. {said}")
