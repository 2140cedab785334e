"""From a good and a bad environment to the culprits, their first bad releases and a fix."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial

from runner.execution.trials import BudgetSpent
from runner.investigations.environments.differences import Difference, Differences
from runner.investigations.environments.fix import least_change
from runner.investigations.environments.judging import Along, EnvironmentJudge
from runner.investigations.environments.names import name_of
from runner.investigations.environments.releases import Releases
from runner.investigations.environments.remedies import try_remedies
from runner.investigations.environments.result import Comparison, Culprit
from runner.investigations.measuring.hints import hints_between
from runner.model.environment import Environment
from runner.model.errors import CudamatrixError, StackUnavailable
from runner.model.events import Event
from runner.model.units import count
from runner.search.culprits import Cause, CulpritSearch
from runner.stacks.axes import AxisMaker
from runner.stacks.environments.resolving import release_days

_PASSES_FOR_HINTS = 3


@contextmanager
def until_stopped(result: Comparison) -> Iterator[None]:
    """Ends the work quietly when the budget does or at Ctrl-C, so that its result stays."""
    try:
        yield
    except (BudgetSpent, KeyboardInterrupt) as stop:
        result.interrupted = isinstance(stop, KeyboardInterrupt)
        result.stopped = str(stop) or "It was interrupted."
    result.judge.emit(Event("board", ""))


def compare(result: Comparison, judges: Sequence[EnvironmentJudge], maker: AxisMaker) -> None:
    """There is a judge for each workload, and the first workload that fails is explained."""
    assert result.good
    for judge in judges:
        judge.name = partial(name_of, result=result)
    if not reproduce(result, judges):
        return _look_at_good_end(result)
    try_remedies(result)
    if not result.proved:
        find_culprits(result, maker)
    return None


def _look_at_good_end(result: Comparison) -> None:
    """The bad end has not failed, but the two may differ in another way."""
    good, bad, judge = result.good, result.bad, result.judge
    assert good
    assert bad
    if not judge.bundle.workload.needs_reference:
        judge.draw_passes(good, _PASSES_FOR_HINTS)
        if judge.tally(good).failures:
            result.reason = f"It fails in {result.labels[0]}. Are the two the wrong way round?"
        result.hints = hints_between(judge.of(good).trials, judge.of(bad).trials)


def reproduce(result: Comparison, judges: Sequence[EnvironmentJudge]) -> bool:
    bad, left = result.bad, list(judges)
    assert bad
    while left:
        result.judge = judge = left.pop(0)
        outcome = judge.try_once(bad)
        if outcome == "fail":
            judge.learn_rate(bad)
            return True
        if outcome == "other" and len(judges) == 1:
            raise judge.of(bad).problem or _not_as_matched(judge, bad)
        left += [judge] * (outcome is None)
    if not (cleared := [judge for judge in judges if judge.judge(bad) == "pass"]):
        raise judges[0].of(bad).problem or _not_as_matched(judges[0], bad)
    result.judge, result.verdict = cleared[0], "not-reproduced"
    return False


def _not_as_matched(judge: EnvironmentJudge, bad: Environment) -> CudamatrixError:
    criterion = judge.bundle.workload.criterion
    return StackUnavailable(
        f"Every trial fails, but not as `{criterion}` says: {judge.of(bad).reason}"
    )


def find_culprits(result: Comparison, maker: AxisMaker) -> None:
    """The bad environment has failed."""
    good, bad, judge = result.good, result.bad, result.judge
    assert good
    assert bad
    differences = Differences(good, bad, judge.bases)
    result.differences = [each for each in differences.all if each.kind != "installation"]
    result.not_varied += differences.not_varied
    if _good_end_passes(result):
        judge.emit(Event("notice", f"The two differ in {count(len(result.differences), 'thing')}."))
        _Search(result, differences, maker).run()
        if not result.culprits and _good_end_passes(result):
            result.reason = (
                result.reason or "No mixture of the two could tell the differences apart."
            )


def _good_end_passes(result: Comparison) -> bool:
    assert result.good
    outcome = result.judge.judge(result.good)
    if outcome == "fail":
        result.verdict = "fails-everywhere"
    elif outcome == "other":
        tried = result.judge.of(result.good)
        how = "could not be tested" if tried.problem else "fails in another way"
        result.reason = f"{result.labels[0]} {how}, so it is no good end: {tried.reason}"
    return outcome == "pass"


class _Search:
    def __init__(self, result: Comparison, differences: Differences, maker: AxisMaker) -> None:
        self._result, self._judge, self._maker = result, result.judge, maker
        self._differences = differences
        self._mixtures = Along[frozenset[Difference]](result.judge, differences.mixture)
        self._search = CulpritSearch(
            differences.all, self._mixtures, differences.needs, self._suspects
        )

    def _suspects(self, mixture: frozenset[Difference]) -> list[Difference]:
        if mixture in self._mixtures.problems:
            return []
        return self._differences.suspects_in(self._judge.of(self._mixtures[mixture]).failed)

    def run(self) -> None:
        result = self._result
        for number, cause in enumerate(self._search.causes()):
            self._note(cause, number)
        releases = {each.difference: self._releases_of(each) for each in result.culprits}
        for culprit in (each for each in result.culprits if not each.inseparable):
            name = culprit.difference.name
            culprit.boundary = releases[culprit.difference].first_bad(
                culprit.failing, culprit.passing
            )
            culprit.is_own_build = releases[culprit.difference].is_own_build
            if culprit.boundary and culprit.difference.kind in ("package", "cudnn"):
                package = culprit.failing.packages[name]
                package = package.model_copy(update={"version": culprit.boundary.first_bad})
                with suppress(CudamatrixError):
                    at_boundary = culprit.failing.with_packages({name: package})
                    days = release_days(self._judge.bases.sources, at_boundary, [name])
                    culprit.released = days.get(name)
        if result.culprits:
            result.fixed = least_change(result, releases, self._without)

    def _note(self, cause: Cause[Difference], number: int) -> None:
        result, order = self._result, self._differences.all
        found = [
            Culprit(
                each,
                self._mixtures[p.failing],
                self._mixtures[p.passing],
                number,
                len(p.culprits) > 1,
            )
            for p in cause.proofs
            for each in order
            if each in p.culprits
        ]
        if unproved := [each.difference.name for each in found if not self._is_separate(each)]:
            result.reason = (
                f"It follows {' and '.join(unproved)}, but a clean rebuild did not show that. "
                "So the cause may be in something that came along with it."
            )
            return
        if any(each.difference.kind == "installation" for each in found):
            result.reason = (
                f"With the packages and variables of {result.labels[0]}, it still fails in "
                f"{result.labels[1]}. So the cause is in something that could not be varied."
            )
            return
        named = {each.difference for each in found}
        result.verdict, result.culprits = "regression", result.culprits + found
        result.companions += [e for e in result.differences if e in cause.smallest - named]
        names = " and ".join(each.difference.name for each in found)
        self._judge.emit(Event("notice", f"Found: {names}. Now trying other releases."))

    def _is_separate(self, culprit: Culprit) -> bool:
        """Another Python or framework came with another installation, and all that is in that."""
        bases, difference = self._judge.bases, culprit.difference
        sides = culprit.failing, culprit.passing
        is_clean = all(bases.stacks[str(side.stack)].build for side in sides)
        unvaried = {each.name for each in self._result.not_varied} & {
            *sides[0].packages,
            *sides[1].packages,
        }
        if (
            not difference.is_of_the_stack
            or difference.kind == "installation"
            or (is_clean and not unvaried)
        ):
            return True
        held = {name: culprit.failing.packages.get(name) for name in unvaried}
        rebuilt = Along[int](self._judge, lambda n: bases.rebuilt(sides[n].with_packages(held)))
        if (rebuilt.judge(0), rebuilt.judge(1)) != ("fail", "pass") or not rebuilt.confirm(0, 1):
            return False
        culprit.failing, culprit.passing = rebuilt[0], rebuilt[1]
        return True

    def _releases_of(self, culprit: Culprit) -> Releases:
        others = [each for each in self._result.culprits if each is not culprit]
        held = {name for each in others for name in each.difference.packages}
        return Releases(culprit.difference, self._differences, held, self._judge, self._maker)

    def _without(self, undone: Collection[Difference], *, keeps_pins: bool) -> Environment:
        everything = frozenset(self._differences.all)
        left = self._search.without(everything, undone) if keeps_pins else everything - {*undone}
        return self._mixtures[left]
