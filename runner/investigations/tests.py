"""How each of a suite's tests has ended, and which of them a bisect follows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from runner.diagnosis.blame import shows_dead_kernel
from runner.execution.trials import Trials
from runner.execution.variant import Variant
from runner.model.errors import CudamatrixError
from runner.model.stack import Stack
from runner.model.trial import CaseResult, TrialSummary
from runner.workloads.bundle import WorkloadBundle


@dataclass
class CaseTally:
    """One test in one stack, over all its trials."""

    passes: int = 0
    failures: int = 0
    skips: int = 0
    seconds: float = 0.0
    error: str | None = None
    place: str | None = None

    @property
    def status(self) -> str:
        if self.failures:
            return "flaky" if self.passes else "fail"
        return "pass" if self.passes else "skipped" if self.skips else "not-run"


def tally_tests(trials: Iterable[TrialSummary]) -> dict[str, CaseTally]:
    found: dict[str, CaseTally] = {}
    for trial in trials:
        for test in _own_results(trial):
            tally = found.setdefault(test.id, CaseTally())
            tally.passes += test.outcome == "passed"
            tally.skips += test.outcome == "skipped"
            tally.failures += test.outcome == "failed"
            tally.seconds += test.seconds
            tally.error, tally.place = tally.error or test.error or None, tally.place or test.place
    return found


def _own_results(trial: TrialSummary) -> Iterable[CaseResult]:
    """Once a kernel has died, every later test fails too, through no fault of its own."""
    is_dead = False
    for test in trial.tests:
        if is_dead and test.outcome == "failed":
            yield CaseResult(id=test.id, outcome="unfinished")
        elif test.outcome == "unfinished" and trial.failure:
            yield CaseResult(id=test.id, outcome="failed", error=trial.failure.line)
        else:
            yield test
        is_dead |= shows_dead_kernel(test.error)


def tally_of(test: str, tallies: dict[str, CaseTally]) -> CaseTally:
    """A test fails wherever its file cannot be imported."""
    return tallies.get(test) or tallies.get(test.partition("::")[0]) or CaseTally()


def differing_tests(ends: Sequence[Stack], bundle: WorkloadBundle, trials: Trials) -> list[str]:
    """By one trial at each end. Those that begin to fail come first."""
    try:
        results = [trials.get(Variant(each, bundle), trials.run.first_seed) for each in ends]
    except CudamatrixError as problem:
        if problem.scope == "command":
            raise
        return []
    old, new = (tally_tests([TrialSummary.of(each)]) for each in results)
    tests = [test for test in old | new if "::" in test]
    changes = {test: (tally_of(test, old).status, tally_of(test, new).status) for test in tests}
    orders = (("pass", "fail"), ("fail", "pass")) if len(tests) > 1 else ()
    return [test for order in orders for test in tests if changes[test] == order]
