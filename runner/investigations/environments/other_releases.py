"""Looking for a good environment in a clean rebuild of a bad one, and in other releases."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice

from packaging.version import Version

from runner.investigations.environments.bases import Bases, on_base
from runner.investigations.environments.compare import find_culprits, reproduce, until_stopped
from runner.investigations.environments.judging import Along
from runner.investigations.environments.names import name_of
from runner.investigations.environments.result import Comparison, OtherRelease, Role
from runner.model.environment import Environment
from runner.model.errors import CudamatrixError, StackUnavailable
from runner.model.events import Event
from runner.model.stack import Stack, StackRequest
from runner.model.versions import truncate
from runner.search.belief import Tally
from runner.stacks.axes import AxisMaker
from runner.stacks.environments.frameworks import is_part_of_framework, request_for
from runner.stacks.environments.pins import unmet
from runner.stacks.indexes.releases import check_index
from runner.stacks.locking.pip_rules import DOMAIN_LIBRARIES


@dataclass(frozen=True)
class Plan:
    """Which releases are worth their gigabytes. Distances are in series, as from 2.6 to 2.5."""

    rebuilds: bool = True
    first_distance: int = 1
    most_each_way: int = 4


FOR_A_BUG = Plan()
"""A bug seldom lives through many series."""
FOR_AN_EXCEPTION = Plan(first_distance=4, most_each_way=3)
"""What torch has removed or forbidden stays so, and the code may be years old."""
FOR_OWN_ARITHMETIC = Plan(rebuilds=False, first_distance=4, most_each_way=1)
"""Another torch is unlikely to help."""


def try_other_releases(earlier: Comparison, maker: AxisMaker, plan: Plan) -> Comparison:
    """`earlier` has read the bad environment, and found no culprit among the packages."""
    judge, bad = earlier.judge, earlier.bad
    assert bad
    result = Comparison(earlier.run, earlier.goal, earlier.labels, judge, bad=bad)
    judge.name = partial(name_of, result=result)
    with until_stopped(result):
        try:
            if _find_good_end(result, maker, plan):
                find_culprits(result, maker)
        except CudamatrixError as problem:
            result.reason = str(problem)
    return result


def _find_good_end(result: Comparison, maker: AxisMaker, plan: Plan) -> bool:
    judge, bad, bases = result.judge, result.bad, result.judge.bases
    assert bad
    request = _request(bad)
    check_index(bases.sources, str(bad.python))
    if not reproduce(result, [judge]):
        raise StackUnavailable("The failure did not come again.")
    text = "Next, other builds of torch are downloaded and tried. Ctrl-C keeps what is known."
    judge.emit(Event("notice", text))
    stacks = {stack.version: stack for stack in _stacks(request, maker)}

    def with_release(version: str) -> Environment:
        if version == request.version:
            return bases.as_published(bases.rebuilt(bad), bad.packages)
        return _on_other_release(bad, stacks[version], bases)

    along = Along[str](judge, with_release)
    for version, role in _candidates(str(request.version), list(map(str, stacks)), result, plan):
        outcome, problem = along.judge(version), along.problems.get(version)
        tally = Tally() if problem else judge.tally(along[version])
        reason = str(problem) if problem else judge.of(along[version]).reason
        result.other_releases.append(
            OtherRelease(version, role, outcome, tally, reason if outcome == "other" else None)
        )
        if outcome == "pass":
            label = "a clean rebuild" if role == "rebuild" else f"torch {version}"
            result.good, result.labels = along[version], (label, result.labels[1])
            return True
    return False


def _request(bad: Environment) -> StackRequest:
    request = request_for(bad)
    if request is None or request.framework != "torch":
        raise StackUnavailable(
            "Its torch is no published build for CUDA. `bisect --torch` tries those."
        )
    pip = tuple(name for name in DOMAIN_LIBRARIES if name in bad.packages)
    return request.model_copy(update={"pip": pip})


def _stacks(request: StackRequest, maker: AxisMaker) -> list[Stack]:
    """One for each release that has this Python, and can start on this GPU."""
    stacks = maker.each_release(request.model_copy(update={"cuda": None}), "0", None)
    return [stack for stack in stacks if stack.build and maker.can_start(stack.build)]


def _candidates(
    own: str, releases: Sequence[str], result: Comparison, plan: Plan
) -> Iterator[tuple[str, Role]]:
    """Each choice depends on how the one before it has ended, which the result holds by then."""
    assert result.bad
    tried, bases = result.other_releases, result.judge.bases
    if plan.rebuilds and not bases.stacks[str(result.bad.stack)].build:
        yield own, "rebuild"
    lasts = list({truncate(each, 2): each for each in releases}.values())
    newer = [each for each in lasts if Version(each) > Version(own)]
    older = [each for each in reversed(lasts) if Version(each) < Version(truncate(own, 2))]

    def gave_no_evidence() -> bool:
        return tried[-1].outcome == "other"

    if newer:
        yield newer.pop(), "newest"
        if gave_no_evidence():  # the code may be too old for it
            for away in islice(distances(len(newer), 1, gave_no_evidence), plan.most_each_way):
                yield newer[away - 1], "newer"
    further = distances(len(older), plan.first_distance, gave_no_evidence)
    for away in islice(further, plan.most_each_way):
        yield older[away - 1], "older"


def distances(count: int, first: int, gave_no_evidence: Callable[[], bool]) -> Iterator[int]:
    """They double. Once one gives no evidence, only those before it can fare better."""
    failed, unusable = 0, count + 1
    while unusable - failed > 1:
        away = min(2 * failed or first, count) if unusable > count else (failed + unusable) // 2
        yield away
        failed, unusable = (failed, away) if gave_no_evidence() else (away, unusable)


def _on_other_release(environment: Environment, stack: Stack, bases: Bases) -> Environment:
    """What that release requires and the environment lacks comes from the stack too."""
    base = bases.add(stack)
    names = list(filter(is_part_of_framework, environment.packages | base.packages))
    moved = environment.with_packages({name: base.packages.get(name) for name in names})
    for name in names:  # which grows
        for needed, _ in list(unmet(moved, name)):
            if needed in base.packages and needed not in names:
                moved = moved.with_packages({needed: base.packages[needed]})
                names.append(needed)
    return on_base(moved, base)
