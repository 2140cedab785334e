"""Comparing what two variants print, seed for seed. Repeats of a seed tell their noise."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from runner.diagnosis.failures import failure_of
from runner.diagnosis.numbers import TOLERANCE, Gap, gaps
from runner.execution.variant import Variant
from runner.investigations.measuring.comparers import Compared
from runner.investigations.measuring.samples import NoValue, Samples
from runner.model.failure import Failure
from runner.model.trial import Observation
from runner.search.differ import Round, beyond_noise, decide_series, strays

Pair = tuple[Observation, Observation]


@dataclass
class _Known:
    """What the rounds of one comparison have shown."""

    by_seed: bool = True
    """If not, the sides draw other numbers, and a repeat takes another seed."""
    seeds: list[int] = field(default_factory=list)
    trials: list[tuple[Pair, Pair]] = field(default_factory=list)
    rounds: dict[str, list[Round]] = field(default_factory=lambda: defaultdict(list))
    differing: list[str] = field(default_factory=list)
    has_drift: bool = False


class PrintedNumbers:
    def __init__(self, samples: Samples, risk: float) -> None:
        self._samples, self._risk = samples, risk
        self._seeds: list[int] = []
        """All comparisons take the same ones, so that each variant's trials serve several."""
        self._known: dict[tuple[str, str], _Known] = {}

    def _seed(self, number: int) -> int:
        while len(self._seeds) <= number:
            self._seeds.append(self._samples.new_seed())
        return self._seeds[number]

    def _seen(self, variant: Variant, seed: int, repeat: int = 0) -> Observation:
        seen = self._samples.get(variant, seed, repeat).observation
        if not seen.printed:
            raise NoValue(variant, "It prints no number that could be a result. Print its loss.")
        return seen

    def _two(self, variant: Variant, number: int, *, by_seed: bool) -> Pair:
        if by_seed:
            return self._seen(variant, self._seed(number)), self._seen(
                variant, self._seed(number), 1
            )
        return self._seen(variant, self._seed(2 * number)), self._seen(
            variant, self._seed(2 * number + 1)
        )

    def compare(self, found: Compared, least: float = 0.0) -> None:
        known = self._run(found, _Known())
        first, second = known.trials[0]
        draws = [[seen.usage and seen.usage.draws for seen in side] for side in (first, second)]
        has_other_draws = draws[0][0] == draws[0][1] != draws[1][0] == draws[1][1]
        if found.answer != "same" and (has_other_draws or known.has_drift):
            # Then a seed means something else on each side, and only seeds as a whole compare.
            found.caveat, found.answer = "other-draws" if has_other_draws else "drift", None
            known = self._run(found, _Known(by_seed=False))
            # A script that sets its own seed shows nothing of how far seeds are apart.
            varies = any(
                min(r.within) > 0 for label in known.differing for r in known.rounds[label]
            )
            found.answer = "unknown" if known.differing and not varies else found.answer
        self._known[found.first.id, found.second.id] = known
        if known.differing:
            self._describe(found, known)

    def may_differ(self, found: Compared) -> bool:
        self.compare(found)
        return found.answer == "different"

    def _run(self, found: Compared, known: _Known) -> _Known:
        tolerance = _tolerance(found)
        while not found.answer:
            number = len(known.trials)
            one, other = (
                self._two(v, number, by_seed=known.by_seed) for v in (found.first, found.second)
            )
            known.trials.append((one, other))
            for label, each in _rounds(one, other, tolerance).items():
                known.rounds[label].append(each)
            if not known.rounds:
                raise NoValue(
                    found.second, "It prints none of the numbers that its reference does."
                )
            known.has_drift |= any(g.is_drift for g in _gaps(one[0], other[0], tolerance).values())
            # A series that only some trials print is left out.
            whole = {label: own for label, own in known.rounds.items() if len(own) > number}
            answers = {label: decide_series(own, self._risk) for label, own in whole.items()}
            known.differing = [label for label, answer in answers.items() if answer == "different"]
            if known.differing or None not in answers.values():
                is_open = "unknown" in answers.values()
                found.answer = "different" if known.differing else "unknown" if is_open else "same"
        return known

    def _describe(self, found: Compared, known: _Known) -> None:
        """By the series that parts earliest, as a share of its length."""
        tolerance, shown = _tolerance(found), []
        for one, other in known.trials:
            for a, b in ((a, b) for a in one for b in other):
                series = [{each.label: each for each in seen.printed} for seen in (a, b)]
                apart = [
                    g
                    for g in _gaps(a, b, tolerance).values()
                    if g.label in known.differing and g.size > 1
                ]
                shown += [(g.place / series[0][g.label].count, g, series) for g in apart]
            if shown:
                break
        _, gap, series = min(shown, key=lambda each: each[0])
        found.label, found.place = gap.label, gap.place
        found.values = [gap.values[0]], [gap.values[1]]
        found.curves = series[0][gap.label].lows, series[1][gap.label].lows

    def _far(self, found: Compared, reference: Observation, seen: Observation) -> Gap | None:
        known = self._known[found.first.id, found.second.id]
        for label, gap in _gaps(reference, seen, _tolerance(found)).items():
            rounds = known.rounds.get(label) if label in known.differing else None
            if rounds and gap.size > beyond_noise(rounds, strays(rounds)[0]):
                return gap
        return None

    def is_like_second(self, variant: Variant, found: Compared) -> bool:
        """One trial tells, unless only some of the second's strayed."""
        known = self._known[found.first.id, found.second.id]
        rounds = known.rounds[known.differing[0]]
        if strays(rounds)[1] < 2 * len(rounds):
            self.compare(own := Compared(found.first, variant))
            return own.answer == "different"
        return bool(self._far(found, known.trials[0][0][0], self._seen(variant, self._seed(0))))

    def accounts_for(self, step: Compared, whole: Compared) -> bool:
        """The step is the first that leaves the old numbers, so only later ones can be left."""
        if step.second.id == whole.second.id:
            return True
        one, other = (self._seen(each.second, self._seed(0)) for each in (step, whole))
        return all(gap.size <= 1 for gap in _gaps(one, other, _tolerance(whole)).values())

    def failure_in(self, found: Compared, seen: Observation, seed: int) -> Failure | None:
        if not (gap := self._far(found, self._seen(found.first, seed), seen)):
            return None
        name = gap.label or "a number"
        line = (
            f"It prints {gap.values[1]:g} as value {gap.place} of {name}, against {gap.values[0]:g}"
        )
        advice = "It ends without an error. `bisect` finds where that begins."
        failure = failure_of("wrong_result", line, summary="other numbers", advice=advice)
        return failure.model_copy(update={"signature": "symptom: numbers"})


def _tolerance(found: Compared) -> float:
    given = found.second.workload.tolerance
    return TOLERANCE if given is None else given


def _gaps(one: Observation, other: Observation, tolerance: float) -> dict[str, Gap]:
    return gaps(one.printed, other.printed, tolerance)


def _rounds(one: Pair, other: Pair, tolerance: float) -> dict[str, Round]:
    pairs: Sequence[Pair] = [one, other, (one[0], other[0]), (one[0], other[1]), (other[0], one[1])]
    found = [_gaps(*pair, tolerance) for pair in pairs]
    rounds = {}
    for label in (label for label in found[0] if all(label in each for each in found)):
        a, b, firsts, a_to_b, b_to_a = (each[label].size for each in found)
        rounds[label] = Round((a, b), ((firsts, a_to_b), (firsts, b_to_a)))
    return rounds
