"""Choosing which trials are forks of a template, and keeping those templates.

The first trial of a command is a new process, which notes its prelude: all that it did before it
imported the framework. Later trials are forked only if a template can reach that same state:
the same variables, native libraries, modules, limits, signal handlers and warning filters. The
import must print nothing, start no thread, leave no file, draw no random number and not open the
driver. A fork that differs after all, or crashes as it exits, is discarded and ends the forking.

Forks of one template share their address layout and the order of their sets. So only trials that
are quicker than an import share a template: at most eight, and none of the first three.
"""

import contextlib
import json
import math
import os
import select
import socket
import tempfile
from pathlib import Path
from typing import Any, Callable, Dict, List, NamedTuple, Optional, Set

from . import processes
from .notes import Notes
from .process_state import OF_ONE_TRIAL
from .template import CONNECTION_VARIABLE
from .workspace import remove

Json = Dict[str, Any]

_MOST_COMMANDS = 4  # `mitigate` takes turns among three
_MOST_FORKS = 8  # of one template, since they share its hash seed and its address layout
_HEARTBEAT, _LONGEST_WAIT = 1, 300  # seconds
_SEEDS = 2**32


class Launch(NamedTuple):
    """How one trial is started."""

    command: List[str]
    work: Path
    environment: Dict[str, str]
    has_own_hash_seed: bool

    @property
    def key(self) -> str:
        """The same for all trials of one command."""
        shared = {k: v for k, v in self.environment.items() if not OF_ONE_TRIAL.match(k)}
        pinned = self.has_own_hash_seed and self.environment["PYTHONHASHSEED"]
        return json.dumps([self.command, str(self.work), shared, pinned], sort_keys=True)


class Forked:
    """As much of Popen as a trial needs."""

    def __init__(self, pid: int, output: int) -> None:
        self.pid, self.stdout = pid, os.fdopen(output, "rb", buffering=0)
        self._status: Optional[int] = None

    def poll(self) -> Optional[int]:
        if self._status is None:
            pid, status = os.waitpid(self.pid, os.WNOHANG)
            if pid:
                is_killed = os.WIFSIGNALED(status)
                self._status = -os.WTERMSIG(status) if is_killed else os.WEXITSTATUS(status)
        return self._status


class Template:
    """The agent's end of one template process. It serves `forks_left` trials."""

    def __init__(self, launch: Launch, prelude: Json, home: Path, skip: int, forks: int) -> None:
        """`skip` trials come before its first one, whose seed is its hash seed."""
        self.forks_left, self._scratch = forks, tempfile.mkdtemp(dir=str(home))
        self._connection, theirs = socket.socketpair()
        self._facts: Optional[Json] = None
        own = {"TMPDIR": self._scratch, "CUDAMATRIX_REPORT": ""}
        own[CONNECTION_VARIABLE] = str(theirs.fileno())
        if not launch.has_own_hash_seed:
            own["PYTHONHASHSEED"] = str(
                (int(launch.environment["CUDAMATRIX_SEED"]) + skip) % _SEEDS
            )
        with theirs:
            self.process = processes.start(
                launch.command, launch.work, {**launch.environment, **own}, [theirs.fileno()]
            )
        self._send(prelude)

    def _send(self, message: Json) -> None:
        with contextlib.suppress(OSError):
            self._connection.sendall(json.dumps(message).encode() + b"\n")

    def _receive(self, heartbeat: Callable[[], None]) -> Optional[Json]:
        """None if it has given up, or has printed something, which a fork would not repeat."""
        channels: List[Any] = [self._connection, self.process.stdout]
        for _ in range(_LONGEST_WAIT // _HEARTBEAT):
            ready = select.select(channels, [], [], _HEARTBEAT)[0]
            if ready == [self._connection]:
                with contextlib.suppress(OSError, ValueError), self._connection.makefile() as lines:
                    return dict(json.loads(lines.readline()))
            if ready:
                break
            heartbeat()
        return None

    def facts(self, heartbeat: Callable[[], None]) -> Optional[Json]:
        """Waits for its import to end. None if it cannot serve."""
        self._facts = self._facts or self._receive(heartbeat)
        return self._facts

    def fork(self, launch: Launch, pipe: Path, ends_quickly: bool) -> Optional[Forked]:
        os.mkfifo(str(pipe))
        output = os.open(str(pipe), os.O_RDONLY | os.O_NONBLOCK)
        own = {k: v for k, v in launch.environment.items() if OF_ONE_TRIAL.match(k)}
        del own["PYTHONHASHSEED"]
        self._send({"output": str(pipe), "environment": own, "ends_quickly": ends_quickly})
        answer = self._receive(lambda: None)
        if answer is None:
            os.close(output)
            return None
        os.set_blocking(output, True)
        self.forks_left -= 1
        return Forked(answer["pid"], output)

    def close(self) -> None:
        with self.process, self._connection:
            self.process.kill()
        remove(Path(self._scratch))


class Forker:
    """The forks of one command whose first trial has shown its prelude."""

    def __init__(self, prelude: Json, home: Path) -> None:
        self._prelude, self._home = prelude, home
        self._ends_quickly: Optional[bool] = None
        """None until a trial has shown whether the framework can be unloaded without harm."""
        self.templates: List[Template] = []
        """The one in use, and the next, which is importing meanwhile."""
        self._forks_planned = 0
        self._import_seconds, self._trial_seconds = 0.0, 1.0

    def prepare(self, launch: Launch, heartbeat: Callable[[], None]) -> bool:
        """Returns whether the next trial can be forked."""
        for template in list(self.templates):
            if not template.forks_left or (template.process.poll() or 0) < 0:
                self.templates.remove(template)
                template.close()
        while len(self.templates) < 2:
            self._add_template(launch)
        facts = self.templates[0].facts(heartbeat)
        if facts is None:
            return False
        self._import_seconds = facts["seconds"]
        folders = [
            launch.work / name for name in self._prelude["path"] if name not in facts["path"]
        ]
        return _modules_in(folders).isdisjoint(facts["imported"])

    def _add_template(self, launch: Launch) -> None:
        """It serves as few trials as it takes for the next one to be ready in time."""
        enough = math.ceil(self._import_seconds / self._trial_seconds)
        forks = max(1, min(self._forks_planned, enough, _MOST_FORKS))
        skip = sum(template.forks_left for template in self.templates)
        self.templates.append(Template(launch, self._prelude, self._home, skip, forks))
        self._forks_planned += forks

    def fork(self, launch: Launch, pipe: Path) -> Optional[Forked]:
        return self.templates[0].fork(launch, pipe, bool(self._ends_quickly))

    def learn(self, seen: Json, notes: Notes) -> None:
        self._trial_seconds = max(seen.get("duration", 0), 0.001)
        if notes.values("is_exiting") and (seen["signal"] or any(notes.values("has_threads"))):
            self._ends_quickly = False
        elif self._ends_quickly is None and seen.get("exit_code") == 0:
            self._ends_quickly = True

    def close(self) -> None:
        while self.templates:
            self.templates.pop().close()


def _modules_in(folders: List[Path]) -> Set[str]:
    """The script's own folders are on its path, and a template has not looked there."""
    paths = (path for folder in folders for path in folder.glob("*"))
    return {
        path.name.partition(".")[0]
        for path in paths
        if path.suffix in (".py", ".so") or os.path.exists(str(path / "__init__.py"))
    }


class Forkers:
    def __init__(self, home: Path) -> None:
        self._home = home
        self._by_command: Dict[str, Optional[Forker]] = {}
        """None for a command whose trials must be new processes."""

    @property
    def sessions(self) -> Set[int]:
        templates = (t for f in self._by_command.values() if f for t in f.templates)
        return {t.process.pid for t in templates if t.process.poll() is None}

    def learn(self, launch: Launch, seen: Json, notes: Notes) -> None:
        """From a trial that has ended."""
        preludes = notes.values("prelude")
        if preludes and launch.key not in self._by_command:
            in_use = [key for key, forker in self._by_command.items() if forker]
            if len(in_use) >= _MOST_COMMANDS:
                self._drop(in_use[0])
            self._by_command[launch.key] = Forker(preludes[0], self._home)
        forker = self._by_command.get(launch.key)
        if forker:
            forker.learn(seen, notes)

    def ready_for(self, launch: Launch, heartbeat: Callable[[], None]) -> Optional[Forker]:
        forker = self._by_command.get(launch.key)
        if forker and not forker.prepare(launch, heartbeat):
            self.give_up(launch)
        return self._by_command.get(launch.key)

    def give_up(self, launch: Launch) -> None:
        self._drop(launch.key)
        self._by_command[launch.key] = None

    def _drop(self, key: str) -> None:
        forker = self._by_command.pop(key, None)
        if forker:
            forker.close()
