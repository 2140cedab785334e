"""Reading what the Pythons of a trial noted about themselves."""

import contextlib
import json
import re
from pathlib import Path
from typing import Any, Dict, List, Optional, Tuple

from . import driver, unrun

Json = Dict[str, Any]

_CONTEXT_MIB = 50  # less than any CUDA context takes
_GPU_ERROR = re.compile(r"(?i)cuda (runtime )?error|_STATUS_")
_OUT_OF_MEMORY = re.compile(r"(?i)out ?of ?memory|ALLOC_FAILED")
_MOST_KEPT, _MOST_TESTS = 16, 20000


class Notes:
    """The notes of one trial, in the order in which they were written."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._notes: List[Json] = []
        with contextlib.suppress(OSError, ValueError), path.open() as lines:
            self._notes.extend(map(json.loads, lines))

    def values(self, key: str, pid: Optional[int] = None) -> List[Any]:
        return [note[key] for note in self._notes if key in note and pid in (None, note["pid"])]

    def by_process(self, key: str) -> List[Tuple[int, Any]]:
        return [(note["pid"], note[key]) for note in self._notes if key in note]

    def file_of(self, kind: str, pid: object) -> Path:
        """What `endings.own_file` named in that process."""
        return Path("%s.%s.%s" % (self._path, kind, pid))

    @property
    def first_pid(self) -> Optional[int]:
        return int(self._notes[0]["pid"]) if self._notes else None

    def redirections(self) -> List[Tuple[str, int]]:
        """The files that a shell has sent output to, and where in each that output starts."""
        found = zip(self.values("redirected_to"), self.values("offset"))
        return list(dict(reversed(list(found))).items())

    def observation(self, output: str, memory: Optional[Json], left: List[int]) -> Json:
        """`output` is the trial's stdout, as /proc names it. `left` ran on after its end."""
        uses, switches = self.values("used_gpu"), self._switches()
        if memory:
            uses.append(memory["peak"] - memory["before"] > _CONTEXT_MIB)
        commands = [note["pid"] for note in self._notes if "began" in note]
        exits = {pid: self._exit_status(pid) for pid in commands}
        hidden = (
            status
            for pid, status in exits.items()
            if not any(self.values("is_question", pid) + self.values("was_stopped", pid))
            and (pid == commands[-1] or self._is_piped(pid, output))
        )
        return {
            "used_gpu": any(uses) if uses else None,
            "switched": all(state is True for state in switches.values()) if switches else None,
            "switches": switches,
            "python_raised": self._has_raised(),
            "usage": self._usage(),
            "tests": self._tests(),
            "cell": ([None, *self.values("cell")])[-1],
            "probes": dict(self.values("probe")),
            "confined": any(self.values("confined")),
            "python_began": bool(commands),
            "other_python": next(iter(self.values("other_python")), None),
            "imported": sorted(set(self.values("imported"))),
            "python_killed": any(
                any(self.values("in_foreground", pid))
                and pid not in left
                and not self._has_exited(pid)
                for pid in commands
            ),
            "not_run": next(filter(None, map(_why_not_run, self.values("script"))), None),
            "python_exits": sorted(set(filter(None, exits.values()))),
            "hidden_exit": next(filter(None, hidden), None)
            or self._status_of_the_pipe(bool(commands)),
            "random_states": sorted({s for each in self.values("random_states") for s in each})[
                :_MOST_KEPT
            ],
        }

    def _usage(self) -> Optional[Json]:
        """The Pythons of a command run in turn, and those that they start run beside them."""
        noted = [note for note in self._notes if "usage" in note]
        own = [note["usage"] for note in noted if note["is_command"]]
        if not own:
            return None
        total = {key: sum(each[key] for each in own) for key in ("seconds", "waited")}
        for key in ("megabytes", "gpu_megabytes"):
            peaks = [note["usage"][key] for note in noted if key in note["usage"]]
            total[key] = max(peaks, default=None)
        return dict(total, draws=own[-1].get("draws"))

    def _tests(self) -> List[Json]:
        """A failure in a test's teardown comes after its pass. Of too many, only failures stay."""
        found: Dict[str, Json] = {}
        for test in self.values("test"):
            if (
                found.get(test["id"], {}).get("outcome") != "failed"
                or test["outcome"] == "unfinished"
            ):
                found[test["id"]] = test
        tests = list(found.values())
        if len(tests) > _MOST_TESTS:
            tests = [each for each in tests if each["outcome"] in ("failed", "unfinished")]
        return tests[:_MOST_TESTS]

    def _switches(self) -> Json:
        """A switch is in effect only if every note of every process says so."""
        states: Json = {}
        for name, state in self.values("switch"):
            if states.get(name, True) is True:
                states[name] = state
        return states

    def _has_raised(self) -> bool:
        # None as each Python of the command starts, and then its exception if it dies of one.
        raised = self.values("raised")
        children = zip(self.values("child_raised"), self.values("is_unheeded"))
        return (
            bool(raised and raised[-1])
            or any(self.values("in_script"))
            or any(map(_GPU_ERROR.search, filter(None, raised)))
            or any(
                is_unheeded and not _OUT_OF_MEMORY.search(text) for text, is_unheeded in children
            )
        )

    def _is_piped(self, pid: int, output: str) -> bool:
        return any(own.startswith("pipe:") and own != output for own in self.values("output", pid))

    def _has_exited(self, pid: int) -> bool:
        return bool(self.values("is_exiting", pid) or self.values("exit_status", pid))

    def _exit_status(self, pid: int) -> int:
        with contextlib.suppress(OSError, IndexError):
            return Path("%s.%d" % (self._path, pid)).read_bytes()[-1]
        return int(next(iter(self.values("exit_status", pid)), 0))

    def _status_of_the_pipe(self, has_python: bool) -> Optional[int]:
        """Of the first program in the shell's last pipeline, unless its reader has stopped it."""
        with contextlib.suppress(OSError, ValueError):
            first, _, *_ = map(int, Path("%s.pipe" % self._path).read_text().split())
            # Beside a Python, it is most likely a `grep` that has found nothing.
            is_an_answer = has_python and first < 126
            return None if first in (0, 141) or is_an_answer else first
        return None


def _why_not_run(script: str) -> Optional[str]:
    path = Path(script)
    if path.suffix == ".ipynb":
        return "%s is a notebook, and Python runs none of its cells" % path.name
    runner = "-packages/" not in script and unrun.runner_of_tests(path)
    return (
        "%s holds tests, which only `python -m %s` runs" % (path.name, runner) if runner else None
    )


class Libraries:
    """Asks the very files that a trial had loaded which versions they are."""

    def __init__(self) -> None:
        self._versions: Dict[str, Optional[str]] = {}

    def of(self, notes: Notes) -> List[Json]:
        first_of_each = {loaded["framework"]: loaded for loaded in notes.values("loaded")[::-1]}
        return [self._with_versions(loaded) for loaded in first_of_each.values()]

    def _with_versions(self, loaded: Json) -> Json:
        libraries, built_in = loaded["libraries"], loaded.pop("cudnn_number")
        for kind, path in libraries.items():
            if path not in self._versions:
                self._versions[path] = driver.ask(kind, path)
        cudnn = self._versions.get(libraries.get("cudnn")) or (
            built_in and driver.cudnn_text(built_in)
        )
        return dict(
            loaded,
            built_for_cuda=".".join(str(loaded["built_for_cuda"] or "").split(".")[:2]) or None,
            cuda_runtime=self._versions.get(libraries.get("cudart")),
            cudnn=cudnn or None,
        )
