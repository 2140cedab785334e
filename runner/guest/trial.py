"""Running one trial as a new process, and recording what was seen. The host says what it means."""

import contextlib
import math
import os
import select
import shutil
import signal
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable, Dict, List, Optional, Set, Tuple

from . import driver, processes
from .activity import Activity, handles_signal
from .endings import STACK_SIGNAL
from .forking import Forker, Forkers, Launch
from .notes import Libraries, Notes
from .output import DEADLINE_MARK, PROCESS_MARK, BoundedLog
from .printed import Reader
from .tracing import findings
from .trial_folder import TrialFolder

if TYPE_CHECKING:
    from .nvml import GpuWatch

Json = Dict[str, Any]
OnLine = Callable[[str], None]

_TICK = 0.1
_HEARTBEAT = 1.0
AWAITED_VARIABLE = "CUDAMATRIX_UNTIL"
"""A text after which the trial has nothing more to show, and is ended."""
_AFTER_AWAITED = 3.0  # for a script that then ends by itself
_SUSPENSION = 2.0  # a gap between two ticks
_XID_DELAY_MS = 200  # the driver reports a fault a little after the process has died of it
_LEAST_ROOM = 1 << 20
_MOST_STACKS = 16  # of processes
_CARD_VARIABLES = ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER")


class HostGone(Exception):
    pass


class TrialRunner:
    def __init__(self, home: str) -> None:
        self._home = Path(home)
        self.folder = TrialFolder(self._home)
        self._forkers, self._libraries = Forkers(self._home), Libraries()
        self._watch: Optional[GpuWatch] = None
        self._hold = driver.Hold()
        self._cards: Dict[Tuple[Optional[str], ...], List[str]] = {}

    def run(self, spec: Json, gpu: Optional[str], on_line: OnLine) -> Optional[Json]:
        """None if it was forked and should not have been. It is a new process the next time."""
        if gpu and not self._watch:
            from .nvml import GpuWatch  # late: only a session with a GPU has pynvml

            self._watch = GpuWatch(gpu)
        try:
            launch = self.folder.prepare(spec)
            forker = self._forkers.ready_for(launch, lambda: on_line(""))
            placeholders = self.folder.add_placeholders(spec, launch)
            seen, notes = self._run_process(spec, launch, forker, on_line)
            if seen.get("forked") and _is_in_doubt(seen, notes):
                self._forkers.give_up(launch)
                return None
            self._forkers.learn(launch, seen, notes)
            seen.update(wanted=placeholders.wanted(), other_cards=self._other_cards(launch, notes))
            seen.update(findings=findings.gather(notes, self.folder.saved_inputs.archive))
            return dict(seen, loaded=self._libraries.of(notes))
        finally:
            self.folder.clear()

    def _run_process(
        self, spec: Json, launch: Launch, forker: Optional[Forker], on_line: OnLine
    ) -> Tuple[Json, Notes]:
        if forker and self._watch:
            self._hold.take()
        elif self._hold.sessions:
            self._kill_strays(keeps_hold=False)
        reader = Reader() if spec["reads_numbers"] else None
        log, oom_kills = BoundedLog(spec["keep"], reader), processes.oom_kills()
        if self._watch:
            self._watch.start()
        started = time.monotonic()
        forked = forker.fork(launch, self.folder.output) if forker else None
        try:
            process = forked or processes.start(launch.command, launch.work, launch.environment)
        except OSError as error:
            problem = "%s: %s" % (spec["argv"][0], error.strerror)
            return {"start_error": problem}, Notes(self.folder.notes)
        assert process.stdout
        with process.stdout:
            awaited = launch.environment.get(AWAITED_VARIABLE, "").encode()
            output = _Output(process.stdout.fileno(), log, awaited)
            own_output = os.readlink("/proc/self/fd/%d" % process.stdout.fileno())
            started, hung = self._follow(process, output, started, spec, on_line)
            status, duration = process.poll(), time.monotonic() - started
            silent_for = time.monotonic() - (output.last_heard or started)
            if status is None:
                _show_where_it_hangs(processes.descendants(self._own_sessions), output)
            in_shell = "CUDAMATRIX_IN_SHELL" in launch.environment
            left = processes.descendants(self._own_sessions) if in_shell else []
            self._kill_strays(keeps_hold=status == 0)  # after a failure the driver starts afresh
            while output.read(0):
                pass
        notes, (exit_code, signal_name) = Notes(self.folder.notes), _ending(status)
        for path, offset in notes.redirections():
            log.add_file(path, offset, lambda: on_line(""))
        if self._watch and status != 0:
            self._watch.finish()
        memory = self._watch.memory() if self._watch else None
        return {
            "forked": forked is not None,
            "exit_code": exit_code,
            "signal": signal_name,
            "timed_out": status is None,
            "hung": hung if status is None else None,
            "oom_killed": status != 0 and processes.oom_kills() > oom_kills,
            "gpu_lost": bool(self._watch and self._watch.is_lost()),
            "disk_full": shutil.disk_usage(str(self._home)).free < _LEAST_ROOM,
            "duration": duration,
            "silent_for": silent_for,
            "log": log.text(),
            "printed": reader.finish() if reader else [],
            "is_match_unknown": log.is_match_unknown,
            "gpu_memory": memory,
            "xids": self._watch.xids(_XID_DELAY_MS if status else 0) if self._watch else [],
            **notes.observation(own_output, memory, left),
        }, notes

    @property
    def _own_sessions(self) -> Set[int]:
        return self._forkers.sessions | self._hold.sessions

    def _kill_strays(self, *, keeps_hold: bool) -> None:
        if not keeps_hold:
            self._hold.release()
        if not processes.kill_descendants(self._own_sessions):
            raise RuntimeError("A process of the trial cannot be killed. The GPU may be stuck.")

    def _follow(
        self, process: Any, output: "_Output", started: float, spec: Json, on_line: OnLine
    ) -> Tuple[float, Optional[bool]]:
        """Returns its start, put off by any time that all was suspended; and whether it hung."""
        now = busy_until = next_sample = started
        next_heartbeat, hung = started + min(_HEARTBEAT, spec["deadline"]), None
        activity = Activity(
            lambda: processes.descendants(self._own_sessions),
            lambda pid: bool(Notes(self.folder.notes).values("random_states", pid)),
        )
        while process.poll() is None:
            output.read(_TICK)
            if select.select([sys.stdin], [], [], 0)[0]:  # the host sends nothing during a trial
                raise HostGone
            now = time.monotonic()
            if now - busy_until > _SUSPENSION:  # as by Slurm or `docker pause`
                started += now - busy_until
            if self._watch and now >= next_sample:
                self._watch.sample()
                next_sample = now + _TICK
            if now >= next_heartbeat:
                on_line(output.log.last_line())
                if output.has_dumped_stack:
                    findings.end_dump(Notes(self.folder.notes))
                activity.look(now - started, (output.last_heard or 0) - started)
                next_heartbeat = max(next_heartbeat + _HEARTBEAT, now + _HEARTBEAT / 2)
            if now >= output.awaited_at + _AFTER_AWAITED:
                break
            if now >= started + spec["deadline"]:
                hung = activity.is_hung(spec["deadline"]) if spec["looks_for_hang"] else None
                if hung is not None or not spec["looks_for_hang"]:
                    break
            busy_until = time.monotonic()  # a driver that is slow to answer is no suspension
        return started, hung

    def _other_cards(self, launch: Launch, notes: Notes) -> Dict[str, List[str]]:
        """For each value that the trial gave CUDA_VISIBLE_DEVICES, the GPUs that this offers."""
        given = [launch.environment.get(name) for name in _CARD_VARIABLES]
        found = {}
        for values in map(tuple, [given, *notes.values("visible_devices")]):
            if values[0] != os.environ.get(_CARD_VARIABLES[0]):
                if values not in self._cards:
                    self._cards[values] = _cards_with(dict(zip(_CARD_VARIABLES, values)))
                found["unset" if values[0] is None else values[0]] = self._cards[values]
        return found


def _is_in_doubt(seen: Json, notes: Notes) -> bool:
    """Whether a fork has strayed before its import, or has crashed where forks end differently."""
    has_crashed_at_exit = seen["signal"] and notes.values("is_exiting", notes.first_pid)
    return bool(has_crashed_at_exit or not notes.values("is_as_rehearsed"))


def _cards_with(variables: Dict[str, Optional[str]]) -> List[str]:
    merged = {**os.environ, **variables}
    environment = {name: value for name, value in merged.items() if value is not None}
    return list((driver.ask("visible_gpus", environment=environment) or {}).get("uuids", ()))


class _Output:
    def __init__(self, descriptor: int, log: BoundedLog, awaited: bytes) -> None:
        self._descriptor, self.log = descriptor, log
        self._awaited, self._before = awaited, b""
        self.last_heard: Optional[float] = None
        self.has_dumped_stack = False
        self.awaited_at = math.inf

    def read(self, timeout: float) -> bool:
        """Take what there is into the log. Returns whether there was anything."""
        if not select.select([self._descriptor], [], [], timeout)[0]:
            return False
        chunk = os.read(self._descriptor, 1 << 16)
        self.log.add(chunk)
        self.has_dumped_stack |= findings.DUMPED_STACK in chunk
        if chunk:
            self.last_heard = time.monotonic()
            if self._awaited:
                recent = self._before + chunk  # `print` writes each of its values by itself
                self._before = recent[-len(self._awaited) :]
                if self._awaited in recent:
                    self.awaited_at = min(self.awaited_at, self.last_heard)
        else:
            time.sleep(timeout / 100)  # closed, though the process may still be running
        return bool(chunk)


def _show_where_it_hangs(pids: List[int], output: _Output) -> None:
    """The processes are asked in turn, or their stacks would be mixed up."""
    output.log.add(b"\n%s\n" % DEADLINE_MARK.encode())
    pythons = [pid for pid in pids if handles_signal(pid, STACK_SIGNAL)]
    for number, pid in enumerate(pythons[:_MOST_STACKS], 1):
        output.log.add(b"%s %d]\n" % (PROCESS_MARK.encode(), number))
        with contextlib.suppress(OSError):
            os.kill(pid, STACK_SIGNAL)
        output.read(3 * _TICK)
        time.sleep(_TICK)
        output.read(0)


def _ending(status: Optional[int]) -> Tuple[Optional[int], Optional[str]]:
    if status is None or status >= 0:
        return status, None
    try:
        return None, signal.Signals(-status).name
    except ValueError:
        return None, "signal %d" % -status
