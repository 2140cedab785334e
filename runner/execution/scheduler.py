"""Trials on demand, for a search that does not know beforehand which stacks it will need."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from time import monotonic

from runner.building.queue import BuildQueue, BuiltStack
from runner.building.render import Renderer
from runner.context import Context
from runner.engines.base import Engine
from runner.engines.choice import EngineChoice, choose_engines
from runner.execution.run_state import RunState, take_up, variables_for
from runner.execution.worker import PROBE_SECONDS, SEEDS, Worker, probe_for
from runner.model.errors import (
    BadInput,
    CudamatrixError,
    HostProblem,
    StackUnavailable,
    WorkloadLacks,
)
from runner.model.events import Progress
from runner.model.gpu import Device, Gpu
from runner.model.lock import Lock
from runner.model.stack import Stack, StackFacts
from runner.model.trial import TrialResult, TrialSummary, distinct_draws
from runner.model.units import count, format_duration
from runner.model.workload import Workload
from runner.store.results import StoreProblem, open_store
from runner.workloads.bundle import WorkloadBundle, is_written_for

_USUAL_BUILD_SECONDS = 30.0
_COUNTED = ("pass", "fail", "unrelated")


@dataclass(frozen=True)
class Setting:
    """Where a search runs, and for how long it may."""

    gpu: Gpu | None
    engine: EngineChoice
    most_trials: int
    most_seconds: float | None = None
    seed: int | None = None
    is_fresh: bool = False
    """Leaves the stored trials out."""

    @property
    def device(self) -> Device:
        return "gpu" if self.gpu else "cpu"


class BudgetSpent(Exception):
    """Its text says which."""


class Lab:
    def __init__(
        self,
        setting: Setting,
        engine: Engine,
        builds: BuildQueue,
        sitting: RunState,
        context: Context,
    ) -> None:
        self.setting, self.engine, self.host = setting, engine.name, engine.host
        self.measured: dict[str, StackFacts] = {}
        self.locks: dict[str, Lock | None] = {}
        self.new_trials = self.reused_trials = 0
        self.has_idle_passes, self.finish = False, sitting.finish
        self._states: dict[str, dict[int, tuple[str, ...]]] = {}
        """The random states of the passes, by workload and seed."""
        self._supply, self._store, self._context = builds, sitting.store, context
        self.run_id, self._started = sitting.run_id, monotonic()
        self.reused_ids: list[str] = []
        """Of the trials of other runs that count here."""
        self._seed = sitting.seed + sitting.store.trials_of_run(sitting.run_id)
        self._earlier: dict[str, list[TrialResult]] = {}
        """By reuse key: those of this run's earlier sittings that have yet to be handed out."""
        self._benches: dict[str, tuple[BuiltStack, Worker]] = {}
        self._trials: dict[tuple[str, str], list[TrialSummary]] = {}
        self._problems: dict[tuple[str | None, str | None], CudamatrixError] = {}
        """By stack id and workload, where None stands for all."""
        self._probed: set[str] = set()
        self._trial_seconds, self._build_seconds = 0.0, _USUAL_BUILD_SECONDS

    def close(self) -> None:
        for built, bench in self._benches.values():
            bench.close()
            self._supply.release(built)
        self._benches.clear()

    def trials(self, stack: Stack, workload: Workload) -> Sequence[TrialSummary]:
        return self._trials.get((stack.id, workload.name), ())

    def problem(self, stack: Stack, workload: Workload) -> CudamatrixError | None:
        """Why the stack can neither pass nor fail."""
        keys = (stack.id, None), (stack.id, workload.name), (None, workload.name)
        return next(filter(None, map(self._problems.get, keys)), None)

    def inherits(self, stack: Stack, variable: str) -> str | None:
        bench = self._bench(stack)
        return bench.inherits(variable) if bench else None

    def facts(self, stack: Stack) -> StackFacts:
        return self.measured.get(stack.id, stack.facts)

    @property
    def with_own_seed(self) -> set[str]:
        """The workloads whose passes have repeated one draw of random numbers."""
        states = {name: list(by_seed.values()) for name, by_seed in self._states.items()}
        return {name for name, each in states.items() if distinct_draws(each) < len(each)}

    @property
    def build_cost(self) -> float:
        """In trials."""
        return self._build_seconds * self.new_trials / (self._trial_seconds or 1.0)

    def recall(self, stack: Stack, bundles: Sequence[WorkloadBundle]) -> None:
        """Count the stored trials of a stack that is built already."""
        with self._guarded(stack, None):
            if built := self._supply.find(stack):
                self.locks[stack.id] = built.lock
                bench = self._open(built)
                for bundle in bundles:
                    self._recall(bench, stack, bundle)

    def has_built(self, stack: Stack) -> bool:
        return stack.id in self.locks or self._supply.prefetcher.has_done(stack.id)

    def advance(
        self, stack: Stack, bundle: WorkloadBundle, likely_next: Stack | None = None
    ) -> None:
        """Learn more of the stack: by its stored trials, by a new one, or that it is broken."""
        self._check_budget()
        bench = self._bench(stack)
        if not self._supply.prefetcher.was_busy_since(monotonic()):
            self._supply.expect([likely_next] if likely_next else [], then=self._supply.release)
        with self._guarded(stack, bundle.workload.name):
            if bench and not self._recall(bench, stack, bundle):
                known = self._trials[stack.id, bundle.workload.name]
                while any(trial.seed == self._seed % SEEDS for trial in known):
                    self._seed += 1
                known.append(TrialSummary.of(self._run(bench, stack, bundle)))

    def fresh_trial(self, stack: Stack, bundle: WorkloadBundle) -> TrialResult:
        """One that is not kept for `trials`. Raises what stands in its way."""
        self._check_budget()
        bench = self._bench(stack)
        if bench is None:
            raise self._problems[stack.id, None]
        if (key := bench.reuse_key(bundle)) not in self._earlier:
            earlier = self._store.of_cell(key, self.run_id)
            self._earlier[key] = [trial for trial in earlier if trial.outcome in _COUNTED][::-1]
        if not self._earlier[key]:
            return self._run(bench, stack, bundle)
        self.reused_trials += 1
        return self._noted(self._earlier[key].pop(), stack)

    def _check_budget(self) -> None:
        setting = self.setting
        if self.new_trials >= setting.most_trials:
            raise BudgetSpent(f"The budget of {count(setting.most_trials, 'trial')} is spent.")
        if setting.most_seconds and monotonic() - self._started >= setting.most_seconds:
            raise BudgetSpent(f"The budget of {format_duration(setting.most_seconds)} is spent.")

    @contextmanager
    def _guarded(self, stack: Stack, workload: str | None) -> Iterator[None]:
        try:
            yield
        except (StoreProblem, BadInput):
            raise
        except Exception as error:
            has_run = any(trials for (_, name), trials in self._trials.items() if name == workload)
            is_everywhere = isinstance(error, WorkloadLacks) and error.is_everywhere and not has_run
            self._problems[None if is_everywhere else stack.id, workload] = (
                self._context.as_problem(error)
            )

    def _bench(self, stack: Stack) -> Worker | None:
        if stack.id in self._benches:
            return self._benches[stack.id][1]
        with self._guarded(stack, None):
            if (built := self._supply.find(stack)) is None:
                self._supply.prefetcher.cancel(
                    spared=stack.id
                )  # a wrong guess would only slow it down
                self.close()  # so that the others can make room
                started = monotonic()
                built = self._supply.get(stack)
                self._build_seconds = monotonic() - started
            self.locks[stack.id] = built.lock
            return self._open(built)
        return None

    def _open(self, built: BuiltStack) -> Worker:
        gpu, builds = self.setting.gpu, self._supply.prefetcher
        bench = Worker(built, gpu, self._store, self.run_id, self._context, builds)
        self._benches[built.stack.id] = built, bench
        return bench

    def _recall(self, bench: Worker, stack: Stack, bundle: WorkloadBundle) -> bool:
        """Whether there were any, and they had not been counted yet."""
        key = stack.id, bundle.workload.name
        if key in self._trials:
            return False
        stored = []
        for result in (
            () if self.setting.is_fresh else self._store.with_key(bench.reuse_key(bundle))
        ):
            if result.outcome in _COUNTED:
                stored.append(TrialSummary.of(result))
                self.measured[stack.id] = self._noted(result, stack).stack
        self._trials[key] = stored
        self.reused_trials += len(stored)
        self.reused_ids += [trial.id for trial in stored]
        return bool(stored)

    def _run(self, bench: Worker, stack: Stack, bundle: WorkloadBundle) -> TrialResult:
        workload, progress = bundle.workload, Progress(self._context.emit, stack.id)
        progress.begin(f"Running {workload.name}")
        self.measured[stack.id] = facts = bench.measure(workload).facts
        if not is_written_for(workload, facts.framework):
            raise StackUnavailable(f"{workload.name} is not written for {facts.framework}.")
        self._refuse_if_it_stalls(bench, stack, workload)
        result = bench.run_trial(bundle, self._seed, progress.detail)
        self._seed += 1
        self.new_trials += 1
        self._trial_seconds += result.observation.duration
        if result.failure and result.outcome not in _COUNTED:
            raise HostProblem(f"{result.failure.line.rstrip('.')}. {result.failure.advice}")
        return self._noted(result, stack)

    def _noted(self, result: TrialResult, stack: Stack) -> TrialResult:
        self.measured.setdefault(stack.id, result.stack)
        if self.setting.gpu and result.outcome == "pass" and result.observation.used_gpu is False:
            self.has_idle_passes = True
        if result.outcome == "pass":
            self._states.setdefault(result.workload, {})[result.seed] = (
                result.observation.random_states
            )
        return result

    def _refuse_if_it_stalls(self, bench: Worker, stack: Stack, workload: Workload) -> None:
        forecast = bench.forecast(workload)
        if stack.id not in self._probed and forecast and forecast.prediction.compiles_ptx:
            probe = WorkloadBundle(probe_for(workload, PROBE_SECONDS))
            if bench.run_trial(probe, self._seed, lambda line: None).observation.timed_out:
                stall = StackUnavailable(f"It stalls compiling PTX. {forecast.prediction.reason}")
                self._problems[stack.id, None] = stall
                raise stall
        self._probed.add(stack.id)


@contextmanager
def open_lab(
    stacks: Sequence[Stack], bundles: Sequence[WorkloadBundle], setting: Setting, context: Context
) -> Iterator[Lab]:
    with open_store(context.project) as store:
        engines = choose_engines(
            setting.engine, stacks, setting.gpu, context.settings, context.sources, context.emit
        )
        plan = [[stack.id for stack in stacks], [bundle.digest for bundle in bundles]]
        sitting = take_up(
            [plan, variables_for(stacks, engines)],
            setting.seed,
            setting.is_fresh,
            store,
            context.emit,
        )
        builds = BuildQueue(context, engines, Renderer(context))
        lab = Lab(setting, engines.of(stacks[0]), builds, sitting, context)
        with closing(lab), closing(builds):
            yield lab
