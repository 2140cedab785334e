"""Starting the agent in a stack on this machine, and the environment that it gets."""

import os
import subprocess
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from runner.engines.base import Installed
from runner.engines.gpus import WSL_FOLDER, driver_libraries
from runner.engines.leftovers import remove_leftovers
from runner.engines.session import BOOTSTRAP, device_environment
from runner.guest import install
from runner.guest.workspace import OWNER_VARIABLE
from runner.model.errors import StackUnavailable
from runner.model.gpu import Gpu
from runner.model.owners import this_process
from runner.recipes.plan import GLIBC_TUNABLES


def environment_for(
    installed: Installed, gpu: Gpu | None, inherited: dict[str, str]
) -> dict[str, str]:
    python = Path(installed.location)
    environment = {**inherited, **device_environment(gpu)}
    environment["PATH"] = f"{python.parent}:{os.environ.get('PATH', os.defpath)}"
    if not installed.ours:
        return environment
    environment = install.with_own_compilers(environment, python.parent.parent)
    for name in ("PYTHONPATH", "PYTHONHOME", "VIRTUAL_ENV"):
        environment.pop(name, None)
    folders = list(filter(_is_harmless, os.environ.get("LD_LIBRARY_PATH", "").split(":")))
    stub = python.parent.parent / install.DRIVER_STUB
    if stub.exists() and gpu is None and not driver_libraries():
        folders.append(str(stub))
    if gpu and gpu.on_windows:  # cuDNN 8 opens libcuda.so, which WSL's loader cache lacks
        folders.append(str(WSL_FOLDER / "lib"))
    environment.setdefault("GLIBC_TUNABLES", GLIBC_TUNABLES)
    return environment | {"LD_LIBRARY_PATH": ":".join(folders), "PYTHONNOUSERSITE": "1"}


def _is_harmless(folder: str) -> bool:
    """The driver may be on the user's library path. Their own CUDA must not get into the stack."""
    path = Path(folder)
    has_cuda = any(any(path.glob(f"lib{name}.so*")) for name in ("cudart", "cudnn", "cublas"))
    return bool(folder) and (not has_cuda or (path / "libcuda.so.1").exists())


class _PipeChannel:
    def __init__(self, process: subprocess.Popen[bytes], stderr: IO[bytes]) -> None:
        assert process.stdin
        assert process.stdout
        self._stdin, self._stdout, self._stderr = process.stdin, process.stdout, stderr

    def send(self, data: bytes) -> None:
        self._stdin.write(data)
        self._stdin.flush()

    def output(self) -> Iterator[bytes]:
        with self._stdout:
            yield from self._stdout

    def errors(self) -> str:
        self._stderr.seek(0)
        return self._stderr.read().decode(errors="replace")

    def close(self) -> None:
        with suppress(OSError):
            self._stdin.close()


@contextmanager
def agent(installed: Installed, environment: dict[str, str]) -> Iterator[_PipeChannel]:
    mark = f"{this_process()}#{uuid.uuid4().hex}"
    with tempfile.TemporaryFile() as stderr:
        try:
            process = subprocess.Popen(
                [installed.location, "-E", "-c", BOOTSTRAP],
                cwd="/",
                env={"LANG": "C.UTF-8", **environment, OWNER_VARIABLE: mark},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
                start_new_session=True,  # Ctrl-C must not look like a failing trial
            )
        except OSError as error:
            raise StackUnavailable(f"Cannot run {installed.location}: {error.strerror}.") from error
        channel = _PipeChannel(process, stderr)
        try:
            yield channel
        finally:
            channel.close()
            try:
                process.wait(timeout=40)
            except subprocess.TimeoutExpired:
                process.kill()
            if process.returncode != 0:
                remove_leftovers(mark)
