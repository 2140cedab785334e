"""The least change to the bad environment that stops its failure, as trials have shown."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Protocol

from runner.investigations.environments.differences import Difference
from runner.investigations.environments.judging import Along
from runner.investigations.environments.releases import Releases
from runner.investigations.environments.result import Comparison, Culprit
from runner.model.environment import Environment
from runner.search.minimize import minimize
from runner.stacks.environments.commands import changed_packages


class Without(Protocol):
    """Gives the bad environment with these differences undone."""

    def __call__(self, undone: Collection[Difference], *, keeps_pins: bool) -> Environment: ...


def least_change(
    result: Comparison, releases: Mapping[Difference, Releases], without: Without
) -> Environment | None:
    """The nearest release that passes, up or down, or else the good side of the culprits."""
    bad, judge, culprits = result.bad, result.judge, result.culprits
    assert bad
    causes = [[c for c in culprits if c.cause == n] for n in {each.cause for each in culprits}]
    nearest = [min(cause, key=_cost) for cause in causes]
    undone = [each.difference for each in culprits if each in nearest or each.inseparable]
    ways: list[Callable[[], Environment]] = [
        partial(without, undone, keeps_pins=True),
        partial(without, undone, keeps_pins=False),
        partial(_with_more_undone, result, undone, without),
    ]
    if all(each.boundary and each.boundary.last_good != each.difference.good for each in nearest):
        ways.insert(0, partial(_with_last_good, result, nearest, releases))
    if len(causes) == 1 and (later := _later_release(bad, causes[0], releases)):
        ways.insert(0, lambda: later)
    if own_builds := [each.difference.name for each in nearest if each.is_own_build]:
        ways.insert(0, partial(judge.bases.as_published, bad, own_builds))
    along = Along[int](judge, lambda place: _as_installed_by_pip(ways[place](), result))
    for place in range(len(ways)):
        if along.judge(place) == "pass" and judge.confirm(bad, along[place]):
            return along[place]
    return None


def _as_installed_by_pip(fixed: Environment, result: Comparison) -> Environment:
    """What is tried must be what the commands give."""
    bad, bases = result.bad, result.judge.bases
    assert bad
    fixed = bases.placed(fixed)
    own = {
        name: package for name, package in (fixed.packages | bad.packages).items() if package.fixed
    }
    fixed = fixed.with_packages({name: bad.packages.get(name) for name in own})
    return bases.as_published(fixed, changed_packages(bad, fixed))


def _with_more_undone(
    result: Comparison, undone: list[Difference], without: Without
) -> Environment:
    """A second breakage may lie behind the first, with an error of its own."""
    along = Along[frozenset[Difference]](result.judge, partial(without, keeps_pins=True))
    others = [each for each in result.differences if each not in undone]
    more = minimize(others, lambda some: along.judge(frozenset(undone + some)) == "pass")
    result.hidden_error = result.judge.of(along[frozenset(undone)]).reason
    return along[frozenset(undone + more)]


def _cost(culprit: Culprit) -> tuple[bool, int]:
    """Of undoing it. Another Python or framework is a larger change than any other."""
    return culprit.difference.is_of_the_stack, culprit.boundary.distance if culprit.boundary else 0


def _with_last_good(
    result: Comparison, culprits: Sequence[Culprit], releases: Mapping[Difference, Releases]
) -> Environment:
    fixed = result.bad
    assert fixed
    for culprit in culprits:
        assert culprit.boundary
        moved = releases[culprit.difference].moved(fixed, culprit.boundary.last_good)
        fixed = result.judge.bases.placed(moved)
    return fixed


def _later_release(
    bad: Environment, cause: Sequence[Culprit], releases: Mapping[Difference, Releases]
) -> Environment | None:
    """One that has been mended since, and is no further off than the nearest good one."""
    own = {each.difference: each.boundary.distance for each in cause if each.boundary}
    later = (
        releases[difference].nearest_beyond(bad, min(own.values()))
        for difference in own
        if not difference.is_of_the_stack
    )
    return next(filter(None, later), None)
