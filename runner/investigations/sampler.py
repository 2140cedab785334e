"""Drawing trials for a search, each with a seed of its own."""

from collections import defaultdict
from collections.abc import Collection

from runner.execution.trials import SEEDS, Trials
from runner.execution.variant import Variant
from runner.model.stack import Stack, StackFacts
from runner.model.trial import TrialResult, distinct_draws


class Sampler:
    """A sampler gives every trial the next seed, and notes what limits the claims made of them."""

    def __init__(self, trials: Trials) -> None:
        self._trials, self._seed = trials, trials.run.first_seed
        self.drawn = 0
        self.measured: dict[str, StackFacts] = {}
        self.has_idle_passes = False
        """Some passes never used the GPU."""
        self.has_survivors = False
        """Some passes were still running at their deadline."""
        self._states: dict[str, dict[int, tuple[str, ...]]] = defaultdict(dict)
        """The random states of the passes, by workload and seed."""

    def draw(self, variant: Variant, used_seeds: Collection[int] = ()) -> TrialResult:
        """Raises the variant's problem if it has one."""
        while self._seed % SEEDS in used_seeds:
            self._seed += 1
        self._seed += 1
        trial = self._trials.get(variant, self._seed - 1)
        self.drawn += 1
        self.note(variant.stack, trial)
        return trial

    def note(self, stack: Stack, trial: TrialResult) -> None:
        """For a trial that counts here, whether it was drawn or stored."""
        self.measured[stack.id] = trial.stack
        if trial.outcome == "pass":
            self.has_idle_passes |= bool(trial.gpu) and trial.observation.used_gpu is False
            self.has_survivors |= trial.observation.timed_out
            self._states[trial.workload][trial.seed] = trial.observation.random_states

    def facts(self, stack: Stack) -> StackFacts:
        return self.measured.get(stack.id, stack.facts)

    @property
    def with_own_seed(self) -> set[str]:
        """The workloads whose passes have repeated one draw of random numbers."""
        states = {name: list(by_seed.values()) for name, by_seed in self._states.items()}
        return {name for name, each in states.items() if distinct_draws(each) < len(each)}
