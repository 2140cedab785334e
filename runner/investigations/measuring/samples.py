"""The trials of a comparison. Each is new, since a stored one was timed on another day."""

from dataclasses import replace

from runner.execution.trials import Trials
from runner.execution.variant import Variant
from runner.investigations.sampler import Sampler
from runner.model.errors import CudamatrixError, StackUnavailable
from runner.model.trial import TrialResult

METHOD = "a comparison"
_MOST_CRASHES = 2


class NoValue(StackUnavailable):
    """A variant cannot be compared, as when it crashes."""

    def __init__(self, variant: Variant, reason: str) -> None:
        super().__init__(reason)
        self.variant = variant


class Samples:
    def __init__(self, trials: Trials) -> None:
        self.trials, self.sampler = trials, Sampler(trials)
        self._ids: set[str] = set()
        self._next = 0

    @property
    def drawn(self) -> int:
        return len(self._ids)

    def new_seed(self) -> int:
        self._next += 1
        return self.trials.run.first_seed + self._next - 1

    def get(self, variant: Variant, seed: int, repeat: int = 0) -> TrialResult:
        """One that has ended well. A crash gets a second chance, since it may come at random."""
        for attempt in range(_MOST_CRASHES):
            own = replace(
                variant,
                method=variant.method or METHOD,
                in_new_process=variant.in_new_process or variant.workload.is_timed,
                series=f"{self.trials.run.id} {repeat} {attempt}",
            )
            try:
                trial = self.trials.get(own, seed)
            except CudamatrixError as problem:
                if problem.scope == "command":
                    raise
                raise NoValue(variant, str(problem)) from problem
            self._ids.add(trial.id)
            self.sampler.note(variant.stack, trial)
            if not trial.failure:
                return trial
            error = trial.failure.line
        raise NoValue(variant, f"It fails, so it has nothing to compare: {error}")
