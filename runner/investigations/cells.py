"""What a run found: one cell for each stack and workload."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from runner.diagnosis.inference import is_unpredicted
from runner.diagnosis.stack_prediction import StackPrediction
from runner.model.errors import CudamatrixError, HostProblem, WorkloadLacks
from runner.model.gpu import Device, Gpu
from runner.model.stack import Stack, StackFacts
from runner.model.stored import Status
from runner.model.trial import Outcome, TrialSummary, distinct_draws
from runner.model.workload import Workload

StopCode = Literal["foreign", "stalled", "as-predicted", "lacks", "host"]
"""The reasons for a cell to stop that other code acts on: its workload is written for another
framework, its stack's probe stalled, it failed as predicted, its workload lacks something, or the
machine was at fault, so that the same command may get further."""


@dataclass
class Cell:
    """The trials of one workload in one stack, on one device."""

    stack: Stack
    workload: Workload
    engine: str | None = None
    measured: StackFacts | None = None
    packages: Mapping[str, str] = field(default_factory=dict)
    """Those of its stack, with their versions, where they are known."""
    results: list[TrialSummary] = field(default_factory=list)
    stopped_as: Status = "skipped"
    reason: str | None = None
    """Why it has fewer trials than were asked for, in words that are only ever shown."""
    code: StopCode | None = None
    reuse_key: str | None = None
    warnings: list[str] = field(default_factory=list)

    def stop(self, status: Status, reason: str, code: StopCode | None = None) -> None:
        self.stopped_as, self.reason, self.code = status, reason, code

    def stop_for(self, problem: CudamatrixError) -> None:
        code: StopCode | None = "lacks" if isinstance(problem, WorkloadLacks) else None
        self.stop(
            problem.status, str(problem), "host" if isinstance(problem, HostProblem) else code
        )

    @property
    def is_foreign(self) -> bool:
        return self.code == "foreign"

    @property
    def is_stalled(self) -> bool:
        return self.code == "stalled"

    def with_outcome(self, *outcomes: Outcome) -> list[TrialSummary]:
        return [result for result in self.results if result.outcome in outcomes]

    @property
    def trials(self) -> int:
        return len(self.with_outcome("pass", "fail"))

    @property
    def failures(self) -> int:
        return len(self.with_outcome("fail"))

    @property
    def status(self) -> Status:
        if not self.trials or (self.stopped_as != "skipped" and not self.failures):
            return self.stopped_as
        return "pass" if not self.failures else "fail" if self.failures == self.trials else "flaky"

    @property
    def draws(self) -> int:
        """The passes that drew their own random numbers. Only those speak for other seeds."""
        return distinct_draws([trial.random_states for trial in self.with_outcome("pass")])

    @property
    def has_own_seed(self) -> bool:
        return self.draws < self.trials - self.failures

    @property
    def not_finite(self) -> list[str]:
        """For each pass that printed NaN or infinity, the line."""
        return [trial.not_finite for trial in self.with_outcome("pass") if trial.not_finite]

    @property
    def timed_out(self) -> bool:
        return any(result.timed_out for result in self.with_outcome("fail"))

    @property
    def seconds_survived(self) -> float:
        return sum(result.duration for result in self.with_outcome("pass"))

    @property
    def seconds_to_failure(self) -> list[float]:
        return [result.duration for result in self.with_outcome("fail")]

    @property
    def used_gpu(self) -> bool | None:
        """None where the trials did not show."""
        uses = {result.used_gpu for result in self.with_outcome("pass", "fail")}
        return True if True in uses else False if uses == {False} else None

    @property
    def not_counted(self) -> int:
        return len(self.results) - self.trials

    def distinct_failures(self, outcome: Outcome = "fail") -> list[tuple[TrialSummary, int]]:
        """The first trial with each signature and how many share it, commonest first."""
        failed = [(r.failure.signature, r) for r in self.with_outcome(outcome) if r.failure]
        first = dict(reversed(failed))
        return [
            (first[s], n) for s, n in Counter(signature for signature, _ in failed).most_common()
        ]

    @property
    def example(self) -> TrialSummary | None:
        """The trial that best shows why this is no pass."""
        outcomes: list[Outcome] = (
            ["fail"] if self.status in ("pass", "flaky", "fail") else ["error", "unrelated"]
        )
        return next((r for outcome in outcomes for r, _ in self.distinct_failures(outcome)), None)


@dataclass
class Run:
    """What one command found on one device."""

    id: str
    engine: str
    gpu: Gpu | None
    cells: list[Cell]
    host: str = ""
    is_placed: bool = True
    """If not, these cells never reached a node, and `host` says where they were sent."""
    partition: str | None = None
    left_out: list[Stack] = field(default_factory=list)
    """Not run, to keep a first try without a GPU small."""
    interrupted: bool = False
    workload_digests: dict[str, str] = field(default_factory=dict)
    predictions: dict[str, StackPrediction] = field(default_factory=dict)
    """By stack id, for this run's GPU."""
    probes: dict[str, Cell] = field(default_factory=dict)
    """By stack id: the one short trial that comes first where a failure or a stall is predicted."""
    predictions_elsewhere: list[StackPrediction] = field(default_factory=list)
    """With no GPU: for the cards that the matrix names."""

    def pending(self, stack: Stack) -> list[Cell]:
        return [cell for cell in self.cells if cell.stack.id == stack.id and cell.reason is None]

    def stop_unfinished(self, status: Status, reason: str) -> None:
        for cell in self.cells:
            if cell.reason is None and len(cell.results) < cell.workload.trials:
                cell.stop(status, reason)

    def interrupt(self) -> None:
        self.interrupted = True
        self.stop_unfinished("skipped", "Interrupted.")

    @property
    def place(self) -> str:
        if self.gpu is None:
            return self.host
        # A job that is shown only its own card always finds it at index 0.
        return f"{self.host}, {self.gpu.uuid[:12] if self.partition else f'GPU {self.gpu.index}'}"

    @property
    def stalled(self) -> list[Cell]:
        return [probe for probe in self.probes.values() if probe.timed_out]

    @property
    def has_results(self) -> bool:
        return bool(self.stalled) or any(cell.trials for cell in self.cells)

    def disagrees(self, cell: Cell) -> bool:
        """Whether the cell's trials went otherwise than was predicted for its stack."""
        predicted = self.predictions.get(cell.stack.id)
        if predicted is None:
            return False
        if predicted.prediction.verdict == "fails":
            return self.is_evidence(cell)
        failures = [trial.failure for trial, _ in cell.distinct_failures() if trial.failure]
        return predicted.prediction.verdict != "unknown" and any(
            is_unpredicted(failure, predicted.prediction) for failure in failures
        )

    def is_evidence(self, cell: Cell) -> bool:
        """Whether the cell's passes speak for its stack on this run's device."""
        return cell.status == "pass" and not (self.gpu and cell.used_gpu is False)

    @property
    def device(self) -> Device:
        return "gpu" if self.gpu else "cpu"
