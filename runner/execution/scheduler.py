"""The one place that decides when to build, probe, reuse, run or give up."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from time import monotonic

from runner.building.queue import BuildQueue, BuiltStack
from runner.context import Context
from runner.execution.trials import SEEDS, BudgetSpent, RunInfo, TrialNotCounted, VariantInfo
from runner.execution.variant import Variant
from runner.execution.worker import TrialSink, Worker
from runner.model.environment import Environment
from runner.model.errors import CudamatrixError, Scope, StackUnavailable
from runner.model.events import Event, Progress
from runner.model.installation import Installation
from runner.model.lock import Lock
from runner.model.stack import Stack
from runner.model.trial import COUNTED, TrialResult
from runner.model.units import count, format_duration
from runner.model.workload import Workload
from runner.store.results import ResultStore
from runner.workloads.bundle import WorkloadBundle, is_written_for

PROBE_SECONDS = 60.0
_USUAL_BUILD_SECONDS = 30.0


@dataclass(frozen=True)
class Policy:
    """The user's limits on what a scheduler runs and reuses."""

    most_trials: int | None = None
    most_seconds: float | None = None
    started: float | None = None
    """On the monotonic clock, where those seconds began before the scheduler did."""
    probe_seconds: float | None = PROBE_SECONDS
    """With None, a stack that is predicted to fail or stall runs like any other."""
    is_fresh: bool = False
    """Leaves the trials of earlier commands out."""
    is_punctual: bool = False
    """Also ends the trial or the build that is under way when the time is up."""


class Scheduler:
    """Gives the trials of one run on one device. `Trials` states what each method promises.

    Only one thread uses a scheduler at a time. The schedulers of several GPUs share their builds.
    """

    def __init__(
        self,
        run: RunInfo,
        policy: Policy,
        builds: BuildQueue,
        store: ResultStore,
        context: Context,
        sink: TrialSink | None = None,
    ) -> None:
        """New trials go to `sink` if there is one, and otherwise to the store."""
        self.run, self._policy, self._builds = run, policy, builds
        self._store, self._sink, self._context = store, sink or store, context
        self._open: dict[str, BuiltStack] = {}
        self._locks: dict[str, Lock | None] = {}
        self._looked_for: set[str] = set()
        self._workers: dict[tuple[str, bool], Worker] = {}
        self._workspaces: Mapping[str, Path] = {}
        self._probes: dict[str, TrialResult | None] = {}
        self._problems: dict[tuple[Scope, str], CudamatrixError] = {}
        self._trial_ids: dict[str, dict[int, str]] = {}
        """Of this run, by variant and seed."""
        self._repeated: dict[str, list[TrialResult]] = defaultdict(list)
        self._workloads_seen_to_run: set[str] = set()
        self._started, self._new_trials = policy.started or monotonic(), 0
        self._trial_seconds = self._longest_build = 0.0

    def get(self, variant: Variant, seed: int, label: str = "") -> TrialResult:
        self._check_budget()
        self.describe(variant)
        trial = None
        if not self.problem(variant):
            with self._remembering_problem(variant):
                trial = self._counted_trial(variant, seed, label)
        if trial is None:
            raise self.problem(variant) or AssertionError
        return trial

    def stored(self, variant: Variant) -> Sequence[TrialResult]:
        found: list[TrialResult] = []
        with self._remembering_problem(variant):
            if (worker := self._worker(variant)) and not self._policy.is_fresh:
                found = [
                    t for t in self._store.with_key(worker.key(variant)) if t.outcome in COUNTED
                ]
        if found:
            self._workloads_seen_to_run.add(variant.workload.name)
        return found

    def log_of(self, trial: TrialResult) -> str:
        return trial.observation.log or self._store.find(trial.id).observation.log

    def describe(self, variant: Variant) -> VariantInfo:
        info, workload = VariantInfo(), variant.workload
        with self._remembering_problem(variant):
            if worker := self._worker(variant):
                info.engine, info.inherited = worker.built.engine.name, worker.inherited
                progress = Progress(self._context.emit, variant.stack.id, kind="trial")
                progress.begin(_activity(variant))
                info.facts = worker.measure(variant).facts
                info.packages = worker.versions(workload)
                if not is_written_for(workload, framework := info.facts.framework):
                    raise StackUnavailable(f"{workload.name} is not written for {framework}.")
                info.predicted = worker.predict_for(workload)
                info.probe = self._probe(variant, info)
                if info.predicted and info.probe and info.probe.observation.timed_out:
                    reason = info.predicted.prediction.reason
                    raise StackUnavailable(f"It stalls in its probe. {reason}")
                info.key = worker.key(variant)
        return info

    def environment(self, variant: Variant) -> Environment:
        return self._working(variant).environment(variant.workload)

    def installation(self, variant: Variant) -> Installation:
        worker = self._working(variant)
        Progress(self._context.emit, variant.stack.id).begin("Looking at its files")
        return worker.installation(variant)

    def _working(self, variant: Variant) -> Worker:
        if worker := self._worker(variant):
            return worker
        raise self.problem(variant) or AssertionError

    def problem(self, variant: Variant) -> CudamatrixError | None:
        scopes: tuple[Scope, ...] = "stack", "variant", "workload"
        found = (self._problems.get(_within(scope, variant)) for scope in scopes)
        return next(filter(None, found), None)

    def repeated(self, variant: Variant) -> Sequence[TrialResult]:
        return self._repeated[variant.id]

    def saved_inputs(self, variant: Variant) -> Mapping[int, bytes]:
        worker = self._worker(variant)
        return worker.saved_inputs if worker else {}

    def is_built(self, stack: Stack) -> bool:
        if stack.id not in self._looked_for:
            self._looked_for.add(stack.id)
            self._take(stack, may_build=False)
        return stack.id in self._locks or self._builds.prefetcher.has_done(stack.id)

    def lock_of(self, stack: Stack) -> Lock | None:
        return self._locks.get(stack.id)

    def build_cost(self) -> float:
        # The longest wait, since the others were for builds that had been begun ahead.
        seconds = self._longest_build or _USUAL_BUILD_SECONDS
        return seconds * self._new_trials / (self._trial_seconds or 1.0)

    def prefetch(self, stack: Stack) -> None:
        if not self._builds.prefetcher.was_busy_since(monotonic()):
            self._builds.expect([stack], then=self._builds.release)

    def provide(
        self,
        stack: Stack,
        built: BuiltStack | CudamatrixError,
        workspaces: Mapping[str, Path] | None = None,
    ) -> None:
        """Takes a stack that was built elsewhere, with any set-ups by their bundle's digest."""
        if isinstance(built, CudamatrixError):
            self._problems["stack", stack.id] = built
        else:
            self._open[stack.id], self._locks[stack.id] = built, built.lock
            self._workspaces = workspaces or {}

    def close(self) -> None:
        """Leaves every stack, which may then make room for another. Later calls open it again."""
        while self._workers:
            self._workers.popitem()[1].close()
        for built in self._open.values():
            self._builds.release(built)
        self._open.clear()

    def _check_budget(self) -> None:
        trials = self._policy.most_trials
        if trials is not None and self._new_trials >= trials:
            raise BudgetSpent(f"The budget of {count(trials, 'trial')} is spent.")
        self._check_time()

    def _emit_in_time(self, event: Event) -> None:
        """Trials and builds report as they go, which is the chance to end them."""
        if self._policy.is_punctual and event.kind in ("progress", "trial"):
            self._check_time()
        self._context.emit(event)

    def _check_time(self) -> None:
        seconds = self._policy.most_seconds
        if seconds and monotonic() - self._started >= seconds:
            raise BudgetSpent(f"The budget of {format_duration(seconds)} is spent.")

    @contextmanager
    def _remembering_problem(self, variant: Variant) -> Iterator[None]:
        try:
            yield
        except BudgetSpent:
            raise
        except Exception as error:
            problem = self._context.as_problem(error)
            if problem.scope == "command":
                raise
            # That some stack has run the workload shows that the stacks differ in this.
            has_run = variant.workload.name in self._workloads_seen_to_run
            self._problems[_within("variant" if has_run else problem.scope, variant)] = problem

    def _take(self, stack: Stack, *, may_build: bool) -> None:
        try:
            built = self._builds.find(stack)
            if built is None and may_build:
                self._check_budget()
                self.close()  # so that the others can make room
                started = monotonic()
                built = self._builds.get(stack, self._emit_in_time)
                self._longest_build = max(self._longest_build, monotonic() - started)
        except BudgetSpent:
            raise
        except Exception as error:
            if (problem := self._context.as_problem(error)).scope == "command":
                raise
            self.provide(stack, problem)
        else:
            if built:
                self.provide(stack, built)

    def _worker(self, variant: Variant) -> Worker | None:
        """None where the variant has a problem."""
        stack, gpu = variant.stack, None if variant.on_cpu else self.run.gpu
        if stack.id not in self._open and not self.problem(variant):
            self._take(stack, may_build=True)
        if self.problem(variant):
            return None
        if (key := (stack.id, gpu is None)) not in self._workers:
            built, prefetcher = self._open[stack.id], self._builds.prefetcher
            self._workers[key] = Worker(
                built, gpu, self.run.id, self._sink, self._context, prefetcher, self._workspaces
            )
        return self._workers[key]

    def _probe(self, variant: Variant, info: VariantInfo) -> TrialResult | None:
        """One trial of known length, since a stall cannot be told from a workload that is long."""
        stack, seconds, own = variant.stack, self._policy.probe_seconds, variant.workload
        if not (info.predicted and seconds):
            return None
        prediction = info.predicted.prediction
        is_suspect = prediction.verdict == "fails" or prediction.compiles_ptx
        if is_suspect and stack.id not in self._probes:
            self._probes[stack.id] = None
            smoke = Workload(
                name="probe",
                builtin="smoke",
                folder=own.folder,
                env=own.env,
                timeout=seconds,
                sandbox=own.sandbox,
            )
            probe = Variant(stack, WorkloadBundle(smoke))
            self._probes[stack.id] = self._trial(probe, self.run.first_seed, "")[0]
        return self._probes.get(stack.id)

    def _counted_trial(self, variant: Variant, seed: int, label: str) -> TrialResult:
        trial, is_new = self._trial(variant, seed, label)
        if is_new:
            self._new_trials += 1
            self._trial_seconds += trial.observation.duration
        if trial.outcome not in COUNTED:
            raise TrialNotCounted(trial)
        self._workloads_seen_to_run.add(variant.workload.name)
        return trial

    def _trial(self, variant: Variant, seed: int, label: str) -> tuple[TrialResult, bool]:
        """With whether it is new."""
        worker, workload = self._worker(variant), variant.workload
        assert worker
        if variant.id not in self._trial_ids:
            earlier = self._store.of_cell(worker.key(variant), self.run.id)
            own = {trial.seed: trial.id for trial in earlier if trial.workload == workload.name}
            self._trial_ids[variant.id] = own
        ids, seed = self._trial_ids[variant.id], seed % SEEDS
        if seed in ids:
            stored = self._store.find(ids[seed])
            findings = stored.observation.findings
            if not (findings and findings.has_saved_inputs):  # those are never stored
                return stored, False
        worker.set_up(variant)
        progress = Progress(self._emit_in_time, variant.stack.id, _activity(variant), kind="trial")
        report = partial(_report, progress, label, workload.survive, monotonic())
        report("")
        trial = worker.run_trial(variant, seed, report, self._repeated[variant.id].append)
        ids[seed] = trial.id
        return trial, True


def _activity(variant: Variant) -> str:
    name, method = variant.workload.name, variant.method
    return f"Running {name}" + (f" with {method}" if method not in (None, name) else "")


def _within(scope: Scope, variant: Variant) -> tuple[Scope, str]:
    """Names all that a problem of this scope stops, if it shows in this variant."""
    names = {"stack": variant.stack.id, "workload": variant.workload.name}
    return scope, names.get(scope, variant.id)


def _report(
    progress: Progress, label: str, survive: float | None, started: float, last_line: str
) -> None:
    clock = map(format_duration, (monotonic() - started, survive) if survive else ())
    where = ", ".join(filter(None, [label, " of ".join(clock)]))
    progress.detail(": ".join(filter(None, [where, last_line])))
