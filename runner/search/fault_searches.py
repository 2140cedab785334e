"""The searches of one workload: one for each fault that its trials have shown."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, pairwise

from runner.diagnosis.faults import (
    ALWAYS,
    commonest,
    is_missing_api,
    may_be_unrelated,
    name_faults_along,
    rank,
)
from runner.model.failure import Failure
from runner.model.trial import TrialSummary
from runner.search.belief import Tally
from runner.search.change import ChangePoint, Goal, Interval, intervals

# A candidate is masked after so many trials that all died of a certain, or a random, other fault.
_MASKED_AFTER, _MASKED_AT_RANDOM_AFTER = 3, 12
_TRIALS_BESIDE_A_CHANGE = 3
_SHARE_IF_CERTAIN = 0.25  # of the passes that clear an end
_MORE_THAN_BACKGROUND = 3  # failures on the good side


@dataclass(frozen=True)
class FaultSearch:
    """A fault search finds the changes of one fault, or of any while nothing has failed.

    A trial that died of another fault counts as neither a pass nor a failure.
    """

    trials: Sequence[Sequence[TrialSummary]]
    """For each candidate, these are the trials that passed or showed this fault."""
    masked: dict[int, Failure]
    """These candidates only ever die of something else, which is given."""
    broken: Collection[int]
    goal: Goal

    @cached_property
    def failures(self) -> list[list[Failure]]:
        return [[trial.failure for trial in own if trial.failure] for own in self.trials]

    @cached_property
    def tallies(self) -> list[Tally]:
        pairs = zip(self.failures, self.trials, strict=True)
        return [Tally(len(failures), len(trials) - len(failures)) for failures, trials in pairs]

    @property
    def seconds_survived(self) -> float:
        return sum(trial.duration for own in self.trials for trial in own if not trial.failure)

    def is_untestable(self, index: int) -> bool:
        return index in self.masked or index in self.broken

    def trial_with(self, failure: Failure) -> TrialSummary:
        return next(trial for own in self.trials for trial in own if trial.failure == failure)

    @cached_property
    def intervals(self) -> list[Interval]:
        found = intervals(self.tallies, {*self.masked, *self.broken}, self.goal)
        return found + [side for interval in found for side in self._failing_good_side(interval)]

    def _failing_good_side(self, interval: Interval) -> Iterator[Interval]:
        """Where it fails often on the good side too, that side may hold a change of its own."""
        if (answer := interval.answer) and answer.is_change:
            indices = [index for index in interval.indices if not answer.is_bad(index)]
            tallies = [self.tallies[index] for index in indices]
            total = sum(tallies, Tally())
            is_often = total.failures >= max(_MORE_THAN_BACKGROUND, self.goal.rarest * total.trials)
            if is_often and len(indices) > 1:
                yield Interval(indices, tallies, self.goal, is_second_look=True)

    @property
    def unsettled(self) -> Interval | None:
        return next((interval for interval in self.intervals if interval.answer is None), None)

    @cached_property
    def answers(self) -> list[ChangePoint]:
        """These are the changes, oldest first, or else the one verdict on the whole range."""
        answers = [interval.answer or interval.so_far() for interval in self.intervals]
        if changes := {answer.before: answer for answer in answers if answer.is_change}:
            return sorted(changes.values(), key=lambda answer: answer.before or 0)
        if len(answers) > 1 or (self.masked and answers[0].verdict == "fails-everywhere"):
            return [ChangePoint("inconclusive", 0.0, remaining=tuple(range(len(self.tallies))))]
        return answers

    @property
    def best_guess(self) -> ChangePoint | None:
        """This is the oldest change that is likelier than not, or else such a verdict on all."""
        guesses = [interval.best_guess for interval in self.intervals]
        changes = (guess for guess in guesses if guess and guess.is_change)
        return next(changes, guesses[0] if len(guesses) == 1 and not self.masked else None)

    @property
    def rank(self) -> int:
        failure = self.example()
        return rank(failure) if failure else 0

    def chances(self) -> dict[int, float]:
        """Returns, for each candidate, the chance that a change lies just before it."""
        informed = (
            s for s in self.intervals if len(s.indices) > 1 and any(t.failures for t in s.tallies)
        )
        chances: dict[int, float] = {}
        for interval in informed:
            for index, chance in zip(
                interval.indices[1:], interval.belief.by_boundary, strict=True
            ):
                chances[index] = max(float(chance), chances.get(index, 0.0))
        return chances

    def example(self, answer: ChangePoint | None = None) -> Failure | None:
        own = self.failures[answer.bad_end] if answer and answer.bad_end is not None else ()
        failures = own or [failure for of_one in self.failures for failure in of_one]
        return commonest(failures) if failures else None


class FaultSearches:
    """These are the searches of one workload, as a function of its trials so far.

    Make a new one after each trial. Its answers are final once `next_index` returns None.
    """

    def __init__(
        self,
        trials: Sequence[Sequence[TrialSummary]],
        broken: Collection[int],
        goal: Goal,
        is_matched: bool,
    ) -> None:
        """`trials` is by candidate. With `is_matched`, the user has said which fault is the bug."""
        self._trials, self._broken, self._goal = trials, broken, goal
        self._is_matched = is_matched
        self._names: Sequence[Sequence[str | None]] = (
            [[trial.outcome if trial.failure else None for trial in own] for own in trials]
            if is_matched
            else name_faults_along([[trial.failure for trial in own] for own in trials])
        )

    @cached_property
    def by_fault(self) -> list[FaultSearch]:
        """The fault that matters most comes first."""
        if self._is_matched:
            return [self._search("fail")]
        faults = {
            name: trial.failure
            for own, names in zip(self._trials, self._names, strict=True)
            for trial, name in zip(own, names, strict=True)
            if name and trial.failure
        }
        real = [name for name, failure in faults.items() if not is_missing_api(failure)]
        ordered = sorted(real or faults, key=lambda name: rank(faults[name]))
        return [self._search(name) for name in ordered or ["any"]]

    def search_for(self, failure: Failure | None) -> FaultSearch:
        """Returns the search for this failure's fault, even if that is a missing API."""
        pairs = (
            pair
            for own, names in zip(self._trials, self._names, strict=True)
            for pair in zip(own, names, strict=True)
        )
        return self._search(
            next(name for trial, name in pairs if name and trial.failure == failure)
        )

    def _search(self, fault: str) -> FaultSearch:
        counted, masked = [], {}
        for index, (own, names) in enumerate(zip(self._trials, self._names, strict=True)):
            counted.append([t for t, name in zip(own, names, strict=True) if name in (fault, None)])
            if not counted[-1] and len(own) >= self._masked_after(names):
                masked[index] = commonest([trial.failure for trial in own if trial.failure])
        failure = next((trial.failure for own in counted for trial in own if trial.failure), None)
        goal = replace(self._goal, expects_certain=bool(failure and is_missing_api(failure)))
        return FaultSearch(counted, masked, self._broken, goal)

    def _masked_after(self, names: Sequence[str | None]) -> int:
        mixed = {name for own in self._names if len(set(own)) > 1 for name in own}
        return _MASKED_AT_RANDOM_AFTER if mixed.issuperset(names) else _MASKED_AFTER

    @property
    def has_unsettled_failure(self) -> bool:
        return any(search.example() and search.unsettled for search in self.by_fault)

    def _untried_ends(self) -> list[int]:
        """Both ends get a trial, since each may have a fault of its own."""
        testable = [n for n in range(len(self._names)) if n not in self._broken]
        ends = (testable[-1], testable[0]) if len(testable) > 1 else ()
        return [end for end in ends if not self._names[end]]

    def likely_build(self, index: int, built: Collection[int], build_cost: float) -> int | None:
        """Returns the candidate to build while `index` has its trial."""
        built = {*built, index}
        if ends := [end for end in self._untried_ends() if end not in built]:
            return ends[0]
        interval = next((s.unsettled for s in self.by_fault if s.unsettled and s.example()), None)
        if interval and index in interval.indices and not built.issuperset(interval.indices):
            return interval.likely_build(index, built, build_cost)
        return None

    def next_index(self, built: Collection[int], build_cost: float) -> int | None:
        """Returns the candidate to try, or None when every search is settled."""
        if ends := self._untried_ends():
            return ends[0]
        for search in self.by_fault:
            if interval := search.unsettled:
                return interval.next_index(built, build_cost)
        checks = self._between_wordings(), self._with_few_passes(), self._not_yet_cleared()
        return next(chain(*checks), None)

    def _between_wordings(self) -> Iterator[int]:
        """One line that fails in quite other words may have been fixed in between."""
        for search in () if self._is_matched else self.by_fault:
            if any(len({failure.signature for failure in own}) > 1 for own in search.failures):
                continue  # its words change from trial to trial, so they say nothing
            failed = [(index, own[0]) for index, own in enumerate(search.failures) if own]
            for (older, one), (newer, other) in pairwise(failed):
                between = [n for n in range(older + 1, newer) if not search.is_untestable(n)]
                if between and may_be_unrelated(one, other):
                    tried = [n for n in between if search.trials[n]] or [between[len(between) // 2]]
                    yield from (n for n in tried if len(search.trials[n]) < ALWAYS)

    def _with_few_passes(self) -> Iterator[int]:
        """A few failures in a row make a random fault look certain, so that two passes convince."""
        for search in self.by_fault:
            for change in (answer for answer in search.answers if answer.is_change):
                good = change.after if change.verdict == "fix" else change.before
                if good is not None and len(self._names[good]) < _TRIALS_BESIDE_A_CHANGE:
                    yield good

    def _not_yet_cleared(self) -> Iterator[int]:
        """The good end of a change may have a fault of its own, too rare to have shown yet."""
        changes = [a for search in self.by_fault for a in search.answers if a.is_change]
        passing = [n for n, names in enumerate(self._names) if None in names]
        if self._is_matched or not changes:
            return
        testable = [n for n in range(len(self._names)) if n not in self._broken]
        is_only_api = all(is_missing_api(f) for search in self.by_fault if (f := search.example()))
        # Releases too old to have the API cannot run the workload, so the range starts after them.
        ends = {passing[0] if is_only_api else testable[0], testable[-1]} & {*passing}
        # Where each stack always does the same, nothing hints at a random fault.
        is_random = any(None in names and any(names) for names in self._names)
        enough = self._goal.passes_to_clear * (1 if is_random else _SHARE_IF_CERTAIN)
        for end in sorted(ends - set(self._broken)):
            is_good = not any(change.is_bad(end) for change in changes)
            if is_good and len(self._names[end]) < round(enough):
                yield end
