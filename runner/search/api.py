"""`runner.find_change`: the search, for anything that can be tried."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

from runner.search.belief import Tally
from runner.search.change import MOST_TRIALS, RAREST, Goal, Verdict, intervals

MOST_CONFIDENCE = 0.999999
T = TypeVar("T")


class Untestable(Exception):
    """Raised by a trial whose candidate can neither pass nor fail, such as a broken build."""


@dataclass(frozen=True)
class Change(Generic[T]):
    """A change is the result of `find_change`. Only a regression or a fix has its two sides."""

    verdict: Verdict
    before: T | None
    """The nearest testable candidate on the older side of a regression or a fix."""
    after: T | None
    confidence: float
    trials: int
    remaining: tuple[T, ...] = ()
    """The candidates among which the change lies, unless it is pinned to one boundary."""
    untested: tuple[T, ...] = ()
    rate_ruled_out: float | None = None


def find_change(
    candidates: Iterable[T],
    trial: Callable[[T], bool],
    *,
    confidence: float = 0.95,
    rarest: float = RAREST,
    max_trials: int = MOST_TRIALS,
) -> Change[T]:
    """Find where a failure starts or stops among `candidates`, which are given oldest first.

    `trial` returns True on a failure and False on a pass, or raises `Untestable`. The failure may
    be random. `rarest` is the lowest failure rate that is worth finding.
    """
    ordered = tuple(candidates)
    if len(ordered) < 2:
        raise ValueError("A change needs at least two candidates.")
    if not (0.5 <= confidence <= MOST_CONFIDENCE and 0 < rarest < 1):
        raise ValueError("confidence must be from 0.5 to 0.999999, and rarest between 0 and 1.")
    goal, tallies, trials = Goal(confidence, rarest), [Tally()] * len(ordered), 0
    untestable: set[int] = set()
    while True:
        parts = intervals(tallies, untestable, goal)
        unsettled = next((part for part in parts if part.answer is None), None)
        if unsettled is None or trials >= max_trials:
            break
        index = unsettled.next_index()
        try:
            failed = bool(trial(ordered[index]))
        except Untestable:
            untestable.add(index)
        else:
            tallies[index] += Tally(failed, not failed)
            trials += 1

    answers = [part.answer or part.so_far() for part in parts]
    answer = next((answer for answer in answers if answer.is_change), answers[0])
    if len(answers) > 1 and not answer.is_change:
        answer = parts[0].so_far()  # what holds for one part does not for all
    return Change(
        verdict=answer.verdict,
        before=None if answer.before is None else ordered[answer.before],
        after=None if answer.after is None else ordered[answer.after],
        confidence=answer.confidence,
        trials=trials,
        remaining=tuple(ordered[index] for index in answer.left_open),
        untested=tuple(ordered[index] for index in sorted(untestable)),
        rate_ruled_out=answer.rate_ruled_out,
    )
