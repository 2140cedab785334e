"""Following Slurm jobs, through the files that they write and through squeue."""

import os
import pickle
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from runner.commands.slurm.job import Job
from runner.engines.slurm import ENDINGS, Jobs, JobState, Target
from runner.investigations.cells import Run
from runner.investigations.matrix import tally
from runner.model.errors import BadInput, HostProblem
from runner.model.events import Emit, Event
from runner.model.stored import StoredResult
from runner.model.trial import TrialResult, TrialSummary
from runner.model.units import count
from runner.store.lines import BEGUN, FINISHED, SUFFIX, read_lines
from runner.store.results import ResultStore

_LOOK, _LONGEST_GAP = 0.5, 30.0  # seconds between looks at the files, and between calls of squeue
_MOST_SILENCE = 900  # seconds for which Slurm may fail to answer


@dataclass
class _Attempt:
    path: Path
    run: Run
    """With the trials that have been read so far."""
    offset: int = 0

    def read_on(self, store: ResultStore) -> None:
        # Opened anew each time, or a network file system would not show its growth.
        with self.path.open("rb") as file:
            file.seek(self.offset)
            for record in read_lines(file, is_growing=True):
                if isinstance(record, TrialResult):
                    self._count(record)
                if not isinstance(record, StoredResult):
                    store.add(record)
                self.offset = file.tell()

    def _count(self, trial: TrialResult) -> None:
        for cell in self.run.cells:
            is_its = self.run.workload_digests[cell.workload.name] == trial.workload_digest
            is_new = all(trial.id != known.id for known in cell.results[-1:])
            if (
                is_its
                and is_new
                and cell.workload.name == trial.workload
                and trial.outcome != "error"
            ):
                cell.results.append(TrialSummary.of(trial))
                cell.measured, cell.reuse_key = trial.stack, trial.reuse_key
                cell.engine = trial.engine


@dataclass
class JobWatch:
    job: Job
    target: Target
    id: str
    attempts: dict[Path, _Attempt] = field(default_factory=dict)
    finished: Run | None = None
    loss: str | None = None
    """Why it will never finish."""

    @property
    def is_over(self) -> bool:
        return bool(self.finished or self.loss)

    @property
    def trials(self) -> int:
        return sum(cell.trials for each in self.attempts.values() for cell in each.run.cells)

    def look(self, store: ResultStore) -> None:
        with suppress(OSError, BadInput):  # the next look may have more luck
            os.utime(self.job.folder)  # has a network file system list it afresh
            files = sorted(self.job.folder.glob("[0-9]*"))
            for path in (path for path in files if path.suffix == BEGUN):
                if path not in self.attempts:
                    self.attempts[path] = _Attempt(path.with_suffix(SUFFIX), _load(path))
                attempt = self.attempts[path]
                attempt.read_on(store)
                if path.with_suffix(FINISHED) in files and not self.finished:
                    attempt.run = self.finished = _load(path.with_suffix(FINISHED))

    def runs(self) -> Iterator[Run]:
        """One for each attempt that has something to tell."""
        attempts = [attempt.run for attempt in self.attempts.values()]
        again = f"Slurm started job {self.id} again, after a start on {{}}."
        for run in attempts[:-1]:
            for cell in attempts[-1].cells:
                cell.warnings.append(again.format(run.host))
            if run.has_results:
                run.stop_unfinished("skipped", again.format(run.host))
                yield run
        yield from attempts[-1:]


def _load(path: Path) -> Run:
    run: Run = pickle.loads(path.read_bytes())
    return run


class _Queue:
    """What squeue says. It is asked ever more seldom, to spare the controller."""

    def __init__(self, jobs: Jobs) -> None:
        self._jobs = jobs
        self._started = self._answered = self._next_question = time.monotonic()
        self.states: dict[str, JobState] = {}
        self._ended: set[str] = set()

    def lost(self, ids: set[str]) -> set[str]:
        """Those that have ended twice in a row: files may be late, and Slurm may yet requeue."""
        if (now := time.monotonic()) < self._next_question:
            return set()
        self._next_question = now + min(_LONGEST_GAP, 2 + (now - self._started) / 20)
        try:
            self.states, self._answered = self._jobs.states(), now
        except HostProblem:
            if now - self._answered > _MOST_SILENCE:
                raise
            return set()
        alive = {job for job, found in self.states.items() if found.state not in ENDINGS}
        before, self._ended = self._ended, ids - alive
        return before & self._ended

    def why_lost(self, job: str) -> str:
        how = ENDINGS[self.states[job].state] if job in self.states else "is gone"
        said = f"Slurm job {job} {how}. That says nothing of the stack."
        if (log := self._jobs.log_of(job)).exists():
            return f"{said} Its output is in {os.path.relpath(log)}"
        return said + " This folder must be on a disk that the nodes share." * (how == "failed")


def follow_jobs(jobs: Jobs, watches: Sequence[JobWatch], store: ResultStore, emit: Emit) -> None:
    queue, shown = _Queue(jobs), ""
    while waiting := [watch for watch in watches if not watch.is_over]:
        lost = queue.lost({watch.id for watch in waiting})
        if (standing := _standing(watches, queue.states)) != shown:
            emit(Event("progress", "Waiting for Slurm", detail=(shown := standing)))
        time.sleep(_LOOK)
        for watch in waiting:
            watch.look(store)
            label = watch.job.stack.label
            if run := watch.finished:
                emit(Event("done", tally(run.cells, run), f"{label} on {run.place}"))
            elif watch.id in lost:
                watch.loss = queue.why_lost(watch.id)
                emit(Event("done", watch.loss, f"{label} on {watch.target}"))


def _standing(watches: Sequence[JobWatch], states: Mapping[str, JobState]) -> str:
    def word(watch: JobWatch) -> str:
        state = states.get(watch.id)
        if watch.is_over or state is None or state.state in ENDINGS:
            return "ended"
        return (
            f"waiting ({state.reason})".removesuffix(" (None)")
            if state.state == "PENDING"
            else state.state.lower()
        )

    jobs = ", ".join(f"{n} {text}" for text, n in Counter(map(word, watches)).items())
    return f"jobs: {jobs}; {count(sum(watch.trials for watch in watches), 'trial')} so far"
