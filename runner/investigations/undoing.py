"""The culprits of a change along one axis, and the commands that undo it."""

from collections.abc import Iterator
from typing import NamedTuple

from runner.investigations.bisect import Bisection, FaultResult
from runner.model.environment import Environment, Package
from runner.model.stack import Stack
from runner.stacks.environments.commands import commands_between
from runner.stacks.environments.frameworks import cuda_tag

_KINDS = ("python", "cuda", "cudnn")


class AxisCulprit(NamedTuple):
    kind: str
    name: str
    good: str | None
    bad: str | None
    first_bad: str | None


def _sides(change: FaultResult) -> tuple[int, int]:
    """The good and the bad neighbour at the boundary."""
    before, after = change.answer.before, change.answer.after
    assert before is not None
    assert after is not None
    return (after, before) if change.answer.verdict == "fix" else (before, after)


def culprits_of(result: Bisection, change: FaultResult) -> Iterator[AxisCulprit]:
    """All the suspects that are left, if no build could tell them apart."""
    assert change.blame
    axis, (good, bad) = result.axis, _sides(change)
    step = 1 if good < bad else -1
    changed = {each.name: [each.before, each.after][::step] for each in change.blame.changed}
    for name in change.blame.suspects:
        kind = name if name in _KINDS else "package"
        if name == axis.name:
            tallies = change.search.tallies
            places = range(len(tallies))[::step]
            first = next(n for n in places if tallies[n].passes)
            last = next(n for n in reversed(places) if tallies[n].failures)
            yield AxisCulprit(kind, name, axis.values[first], axis.values[last], axis.values[bad])
        else:
            old, new = changed[name]
            yield AxisCulprit(kind, name, old, new, None)


def fix_for(result: Bisection, change: FaultResult) -> list[str]:
    """What gives the failing neighbour the culprits as the passing one has them."""
    good, bad = (result.axis.stacks[place] for place in _sides(change))
    culprits = list(culprits_of(result, change))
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
        version = result.axis.values[_sides(change)[0]] if each.first_bad else each.good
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
