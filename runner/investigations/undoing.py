"""The culprits of a change along one axis, and the commands that undo it."""

from collections.abc import Iterator
from typing import NamedTuple

from runner.investigations.bisect import Bisection, FaultResult
from runner.investigations.component import Blame
from runner.model.environment import Environment, Package
from runner.model.stack import Stack
from runner.stacks.axes import Axis
from runner.stacks.environments.commands import commands_between
from runner.stacks.environments.frameworks import cuda_tag

_KINDS = ("python", "cuda", "cudnn")


class AxisCulprit(NamedTuple):
    kind: str
    name: str
    good: str | None
    bad: str | None
    first_bad: str | None


class Sides(NamedTuple):
    """A change, by places on its axis."""

    axis: Axis
    blame: Blame
    good: int
    bad: int
    """These two are the neighbours, and the next two the furthest that are known to be alike."""
    good_end: int
    bad_end: int


def sides_of(result: Bisection, change: FaultResult) -> Sides:
    before, after, tallies = change.answer.before, change.answer.after, change.search.tallies
    assert before is not None
    assert after is not None
    assert change.blame
    step = -1 if change.answer.verdict == "fix" else 1
    places, (good, bad) = range(len(tallies))[::step], (before, after)[::step]
    first = next(n for n in places if tallies[n].passes)
    last = next(n for n in reversed(places) if tallies[n].failures)
    return Sides(result.axis, change.blame, good, bad, first, last)


def culprits_of(sides: Sides) -> Iterator[AxisCulprit]:
    """All the suspects that are left, if no build could tell them apart."""
    values, step = sides.axis.values, 1 if sides.good < sides.bad else -1
    changed = {each.name: [each.before, each.after][::step] for each in sides.blame.changed}
    for name in sides.blame.suspects:
        kind = name if name in _KINDS else "package"
        if name == sides.axis.name:
            yield AxisCulprit(
                kind, name, values[sides.good_end], values[sides.bad_end], values[sides.bad]
            )
        else:
            old, new = changed[name]
            yield AxisCulprit(kind, name, old, new, None)


def fix_for(sides: Sides) -> list[str]:
    """What gives the failing neighbour the culprits as the passing one has them."""
    good, bad = sides.axis.stacks[sides.good], sides.axis.stacks[sides.bad]
    culprits = list(culprits_of(sides))
    if good.source == "conda-forge" and good.cuda:
        build = f"pytorch={good.version}=cuda{good.cuda.replace('.', '')}*"
        return [f"conda install -c conda-forge '{build}' python={good.python}"]
    old, new = _environment(bad), _environment(good)
    if all(each.kind != "python" for each in culprits):
        new = new.model_copy(update={"python": old.python})
    moved: dict[str, Package | None] = {}
    for each in (
        each for each in culprits if each.kind == "package" and each.name != good.framework
    ):
        version = sides.axis.values[sides.good] if each.first_bad else each.good
        moved[each.name] = Package(version=version) if version else None
    is_of_packages = len(moved) == len(culprits)
    return commands_between(old, (old if is_of_packages else new).with_packages(moved))


def _environment(stack: Stack) -> Environment:
    packages, build = {}, stack.build
    if build:
        tag = cuda_tag(build.cuda) if build.cuda and build.source == "pytorch" else ""
        packages[build.package] = Package(version=build.version + tag)
        if stack.request.cudnn and (build.cudnn_package or "").startswith("nvidia-"):
            packages[str(build.cudnn_package)] = Package(version=f"{stack.cudnn}.*")
    return Environment(python=stack.python, packages=packages)
