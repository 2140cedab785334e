"""Finding the few differences between a good and a bad candidate that bring a failure on.

A mixture is the set of differences that it takes from the bad side. The empty one passes, and the
full one fails. A mixture that fails in another way, or cannot be made, is never evidence.
"""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Generic, Protocol, TypeVar

from runner.search.evidence import Outcome
from runner.search.minimize import minimize

T = TypeVar("T", bound=Hashable)
K_contra = TypeVar("K_contra", contravariant=True)
_ROUNDS_OF_SUSPECTS = 4
_MOST_SKIPPED = 10


class Judge(Protocol[K_contra]):
    """Says how a candidate behaves, as `Evidence` does."""

    def judge(self, key: K_contra) -> Outcome: ...

    def confirm(
        self, failing: K_contra, passing: K_contra, *, is_surprising: bool = False
    ) -> bool: ...


@dataclass(frozen=True)
class Proof(Generic[T]):
    """Two mixtures that surely behave differently, and differ only in the culprits."""

    failing: frozenset[T]
    passing: frozenset[T]

    @property
    def culprits(self) -> frozenset[T]:
        """Several only if no mixture that ran could tell them apart."""
        return self.failing - self.passing


@dataclass(frozen=True)
class Cause(Generic[T]):
    """The smallest mixture that fails. Undoing the culprits of any one proof stops it."""

    smallest: frozenset[T]
    proofs: Sequence[Proof[T]]


class CulpritSearch(Generic[T]):
    """`needs` gives, for a difference, those that a mixture with it must have as well.

    `suspects_in` gives the differences that a mixture's error points to, the likeliest first.
    """

    def __init__(
        self,
        differences: Sequence[T],
        judge: Judge[frozenset[T]],
        needs: Mapping[T, Collection[T]] | None = None,
        suspects_in: Callable[[frozenset[T]], Iterable[T]] = lambda mixture: (),
    ) -> None:
        self._order, self._judge, self._suspects_in = differences, judge, suspects_in
        self._needs = {each: _reachable(each, needs or {}) for each in differences}

    def without(self, mixture: frozenset[T], undone: Iterable[T]) -> frozenset[T]:
        """Nor anything that needs those."""
        undone = set(undone)
        return frozenset(each for each in mixture if not self._needs[each] & undone)

    def causes(self) -> Iterator[Cause[T]]:
        """Most failures have one. It ends early if the good side turns out to fail as well."""
        left = frozenset(self._order)
        while left and self._judge.judge(left) == "fail":
            if not (cause := self._cause_in(left)):
                return
            yield cause
            left = self.without(left, cause.proofs[0].culprits)

    def _with_needs(self, taken: Iterable[T], whole: frozenset[T]) -> frozenset[T]:
        return whole & {needed for each in taken for needed in self._needs[each]}

    def _cause_in(self, whole: frozenset[T]) -> Cause[T] | None:
        def fails(taken: Iterable[T]) -> bool:
            return self._judge.judge(self._with_needs(taken, whole)) == "fail"

        smallest = self._with_needs(minimize(self._candidates(whole), fails), whole)
        while smallest := self._pruned(smallest):
            proofs = list(self._proofs(smallest, whole))
            if not proofs:
                break
            if all(self._confirm(proof, whole) for proof in proofs):
                return Cause(smallest, proofs)
        return None

    def _confirm(self, proof: Proof[T], whole: frozenset[T]) -> bool:
        """If the whole fails without the culprits, a lucky pass is likelier than a second cause."""
        is_surprising = self._judge.judge(whole - proof.culprits) == "fail"
        return self._judge.confirm(proof.failing, proof.passing, is_surprising=is_surprising)

    def _candidates(self, whole: frozenset[T]) -> list[T]:
        """Only the suspects if they are enough. Each other error adds those that it points to."""
        suspects: list[T] = []
        mixture = whole
        for _ in range(_ROUNDS_OF_SUSPECTS):
            new = [each for each in self._suspects_in(mixture) if each in whole - set(suspects)]
            if not new:
                break
            suspects += dict.fromkeys(new)
            outcome = self._judge.judge(mixture := self._with_needs(suspects, whole))
            if outcome == "fail":
                return suspects
            if outcome == "pass":
                break
        return suspects + [each for each in self._order if each in whole - set(suspects)]

    def _free(self, mixture: frozenset[T]) -> list[T]:
        """The members that no other needs, unless they need that one too."""
        return [
            each
            for each in self._order
            if each in mixture and mixture - self.without(mixture, [each]) <= self._needs[each]
        ]

    def _pruned(self, mixture: frozenset[T]) -> frozenset[T]:
        smaller = (self.without(mixture, [each]) for each in self._free(mixture))
        failing = next((each for each in smaller if self._judge.judge(each) == "fail"), None)
        return mixture if failing is None else self._pruned(failing)

    def _proofs(self, smallest: frozenset[T], whole: frozenset[T]) -> Iterator[Proof[T]]:
        """A member that only keeps the mixture from failing otherwise gets none."""
        free, explained = self._free(smallest), set[T]()
        for member in [*free, *(each for each in self._order if each in smallest - set(free))]:
            if member in free or member not in explained:
                pairs = (Proof(failing, failing - {member}) for failing in (whole, smallest))
                if proof := next(filter(self._holds, pairs), None):
                    explained |= self._needs[member]
                    yield proof
        if not explained:
            groups = [smallest - self.without(smallest, [member]) for member in free]
            pairs = (Proof(smallest, smallest - group) for group in [*groups, smallest])
            yield from filter(None, [next(filter(self._holds, pairs), None)])

    def _holds(self, proof: Proof[T]) -> bool:
        return self._judge.judge(proof.passing) == "pass"


def _reachable(start: T, needs: Mapping[T, Collection[T]]) -> frozenset[T]:
    found: set[T] = set()
    pending = {start}
    while pending:
        found |= pending
        pending = {needed for each in pending for needed in needs.get(each, ())} - found
    return frozenset(found)


def boundary(candidates: Sequence[T], judge: Judge[T]) -> tuple[int, int] | None:
    """The places of a candidate that passes and of the next one that fails.

    The first is known to pass and the last to fail. Any between the two results are no evidence.
    It returns None if the first turns out not to pass after all.
    """
    while judge.judge(candidates[0]) == "pass":
        good, bad, skipped = 0, len(candidates) - 1, set[int]()
        while place := _next_place(good, bad, skipped):
            match judge.judge(candidates[place]):
                case "pass":
                    good = place
                case "fail":
                    bad = place
                case _:
                    skipped.add(place)
        if judge.confirm(candidates[bad], candidates[good]):
            return good, bad
    return None


def _next_place(good: int, bad: int, skipped: Collection[int]) -> int | None:
    """The middle of the widest gap, since releases that are no evidence come in runs."""
    inside = sorted(place for place in skipped if good < place < bad)
    low, high = max(pairwise([good, *inside, bad]), key=lambda gap: gap[1] - gap[0])
    return (low + high + 1) // 2 if high - low > 1 and len(inside) < _MOST_SKIPPED else None
