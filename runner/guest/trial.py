"""Running one trial as a new process, and recording what was seen. The host says what it means."""

import base64
import contextlib
import os
import select
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, Callable, Dict, List, NamedTuple, Optional, Tuple

from . import driver, processes
from .forking import Templates
from .notes import Notes
from .nvml import GpuWatch
from .output import DEADLINE_MARK, BoundedLog
from .startup import STACK_SIGNAL
from .workspace import PtxCache, Workspace, remove

Json = Dict[str, Any]

IN_CONTAINER = "CUDAMATRIX_OWN_CONTAINER"
_TICK = 0.1
_HEARTBEAT = 1.0
_SUSPENSION = 2.0  # a gap between two ticks
_XID_DELAY_MS = 200  # the driver reports a fault a little after the process has died of it
_LEAST_ROOM = 1 << 20
_PTX_CACHE_BYTES = 4 << 30
# Also read by any other Python that a command starts, however old.
_SITECUSTOMIZE = """import sys
if sys.version_info >= (3, 6):
    from %s.startup import start
    start()
"""
# Puts our sitecustomize back for a command such as `PYTHONPATH=. python train.py`.
_SHIM = """#!/bin/sh
PYTHONPATH=%s${PYTHONPATH:+:$PYTHONPATH} exec %s "$@"
"""
_SHIMS = {"python": "", "python3": "", "pip": " -m pip", "pip3": " -m pip"}


class HostGone(Exception):
    pass


class _Place(NamedTuple):
    folder: Path
    """The trial's own."""
    work: Path
    python: str
    environment: Dict[str, str]


class TrialRunner:
    def __init__(self, home: str) -> None:
        self._home = Path(home)
        self.workspace, self.ptx_cache = Workspace(self._home), PtxCache(self._home)
        self._templates = Templates(self._home)
        self._watch: Optional[GpuWatch] = None
        self._hold, self._notes = driver.Hold(), Notes()
        self._before_any_trial = set(_in_containers_scratch())
        (self._home / "code/sitecustomize.py").write_text(_SITECUSTOMIZE % __package__)

    def run(self, spec: Json, gpu: Optional[str], on_line: Callable[[str], None]) -> Json:
        if gpu and not self._watch:
            self._watch = GpuWatch(gpu)
        folder = Path(tempfile.mkdtemp(dir=str(self._home)))
        try:
            place = self._prepare(spec, folder)
            seen = self._run_process(spec, place, on_line)
            return dict(seen, **self._notes.read(folder / "report", seen.get("gpu_memory")))
        finally:
            for litter in {folder, *_in_containers_scratch()} - self._before_any_trial:
                remove(litter)

    def _prepare(self, spec: Json, folder: Path) -> "_Place":
        place, workspace = _Place(folder, folder / "work", sys.executable, {}), self.workspace
        if spec["workspace"]:
            workspace.restore()
            if spec["is_setup"]:
                workspace.add_environment()
            own = {"HOME": str(workspace.home), "PWD": str(workspace.project)}
            place = _Place(folder, workspace.project, str(workspace.python or sys.executable), own)
        self.ptx_cache.restore()
        _write_files(place.work, spec["files"])
        (folder / "tmp").mkdir()
        # `python` must mean the stack's own, also where it is only installed as `python3`.
        (folder / "bin").mkdir()
        for name, more in _SHIMS.items():
            shim = folder / "bin" / name
            words = shlex.quote(str(self._home / "code")), shlex.quote(place.python) + more
            shim.write_bytes(os.fsencode(_SHIM % words))
            shim.chmod(0o755)
        return place

    def _environment(self, spec: Json, place: "_Place") -> Dict[str, str]:
        folder = place.folder
        environment = {
            "HOME": str(self._home),
            "CUDA_CACHE_PATH": str(self.ptx_cache.folder),
            "CUDA_CACHE_MAXSIZE": str(_PTX_CACHE_BYTES),
            "LANG": "C.UTF-8",
            **os.environ,
            **place.environment,
            "TMPDIR": str(folder / "tmp"),
            "PYTHONUNBUFFERED": "1",
            "PYTHONIOENCODING": "utf-8",
            "PYTHONHASHSEED": str(spec["seed"]),
            "CUDAMATRIX_SEED": str(spec["seed"]),
            "CUDAMATRIX_UNSEEDED": "1",
            "CUDAMATRIX_REPORT": str(folder / "report"),
            **spec["env"],
        }
        pythons = [os.path.dirname(python) for python in (place.python, sys.executable)]
        # For programs such as torchrun, which start the stack's Python and not the set-up's.
        added = self.workspace.site_packages if spec["workspace"] and not spec["is_setup"] else None
        for name, first in (
            ("PATH", [str(folder / "bin"), *pythons]),
            ("PYTHONPATH", [str(self._home / "code"), str(added or "")]),
        ):
            environment[name] = os.pathsep.join(filter(None, [*first, environment.get(name)]))
        return environment

    def _run_process(self, spec: Json, place: "_Place", on_line: Callable[[str], None]) -> Json:
        command, environment = _command(spec["argv"], place), self._environment(spec, place)
        template = None
        if spec["fork_from"] and command[0] == place.python:
            asked = spec["fork_from"], command, place.work, environment
            template = self._templates.serving(*asked, lambda: on_line(""))
        if template and self._watch:
            self._hold.take()
        elif self._hold.sessions:
            self._kill_strays(keeps_hold=False)
        log, oom_kills = BoundedLog(spec["keep"]), processes.oom_kills()
        if self._watch:
            self._watch.start()
        started, pipe = time.monotonic(), place.folder / "output"
        forked = template.fork(command[1:], place.work, environment, pipe) if template else None
        try:
            process = forked or _start(command, place.work, environment)
        except OSError as error:
            return {"start_error": "%s: %s" % (spec["argv"][0], error.strerror)}
        assert process.stdout
        with process.stdout:
            output = _Output(process.stdout.fileno(), log)
            started += self._follow(process, output, started, spec["deadline"], on_line)
            status, duration = process.poll(), time.monotonic() - started
            silent_for = time.monotonic() - (output.last_heard or started)
            if status is None:
                _show_where_it_hangs(process.pid, output)
            self._kill_strays(keeps_hold=status == 0)  # after a failure the driver starts afresh
            while output.read(0):
                pass
        exit_code, signal_name = _ending(status)
        if self._watch and status != 0:
            self._watch.finish()
        return {
            "forked": forked is not None,
            "exit_code": exit_code,
            "signal": signal_name,
            "timed_out": status is None,
            "oom_killed": status != 0 and processes.oom_kills() > oom_kills,
            "gpu_lost": bool(self._watch and self._watch.is_lost()),
            "disk_full": shutil.disk_usage(str(self._home)).free < _LEAST_ROOM,
            "duration": duration,
            "silent_for": silent_for,
            "log": log.text(),
            "gpu_memory": self._watch and self._watch.memory(),
            "xids": self._watch.xids(_XID_DELAY_MS if status else 0) if self._watch else [],
        }

    def _kill_strays(self, *, keeps_hold: bool) -> None:
        if not keeps_hold:
            self._hold.release()
        if not processes.kill_descendants(self._templates.sessions | self._hold.sessions):
            raise RuntimeError("A process of the trial cannot be killed. The GPU may be stuck.")

    def _follow(
        self,
        process: Any,
        output: "_Output",
        started: float,
        limit: float,
        on_line: Callable[[str], None],
    ) -> float:
        """Returns for how long all was suspended, as by Slurm or `docker pause`."""
        now = busy_until = next_sample = next_heartbeat = started
        suspended = 0.0
        while process.poll() is None and now < started + limit + suspended:
            output.read(_TICK)
            if select.select([sys.stdin], [], [], 0)[0]:  # the host sends nothing during a trial
                raise HostGone
            now = time.monotonic()
            if now - busy_until > _SUSPENSION:
                suspended += now - busy_until
            if self._watch and now >= next_sample:
                self._watch.sample()
                next_sample = now + _TICK
            if now >= next_heartbeat:
                on_line(output.log.last_line())
                next_heartbeat = now + _HEARTBEAT
            busy_until = time.monotonic()  # a driver that is slow to answer is no suspension
        return suspended


class _Output:
    def __init__(self, descriptor: int, log: BoundedLog) -> None:
        self._descriptor, self.log = descriptor, log
        self.last_heard: Optional[float] = None

    def read(self, timeout: float) -> bool:
        """Take what there is into the log. Returns whether there was anything."""
        if not select.select([self._descriptor], [], [], timeout)[0]:
            return False
        chunk = os.read(self._descriptor, 1 << 16)
        self.log.add(chunk)
        if chunk:
            self.last_heard = time.monotonic()
        else:
            time.sleep(timeout / 100)  # closed, though the process may still be running
        return bool(chunk)


def _command(argv: List[str], place: _Place) -> List[str]:
    return [place.python if argv[0] in ("python", "python3") else argv[0], *argv[1:]]


def _start(
    command: List[str], work: Path, environment: Dict[str, str]
) -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        command,
        cwd=str(work),
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
        preexec_fn=processes.volunteer_for_oom_kill,
    )


def _write_files(folder: Path, files: Dict[str, str]) -> None:
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        path = folder / name
        if not path.exists():  # the set-up's version, or a mounted one, stays
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(base64.urlsafe_b64decode(content))
            path.chmod(0o755)


def _in_containers_scratch() -> List[Path]:
    """Outside a container these folders are everyone's, and are left alone."""
    folders = ("/tmp", "/dev/shm") if os.getpid() == 1 and IN_CONTAINER in os.environ else ()
    return [path for folder in folders for path in Path(folder).glob("*")]


def _show_where_it_hangs(group: int, output: _Output) -> None:
    output.log.add(b"\n%s\n" % DEADLINE_MARK.encode())
    with contextlib.suppress(OSError):
        os.killpg(group, STACK_SIGNAL)
    time.sleep(3 * _TICK)


def _ending(status: Optional[int]) -> Tuple[Optional[int], Optional[str]]:
    if status is None or status >= 0:
        return status, None
    try:
        return None, signal.Signals(-status).name
    except ValueError:
        return None, "signal %d" % -status
