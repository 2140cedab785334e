"""Trying other releases of one culprit: to find its first bad one, and the nearest that works."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

from packaging.version import Version

from runner.investigations.environments.bases import on_base
from runner.investigations.environments.differences import Difference, Differences
from runner.investigations.environments.judging import Along, EnvironmentJudge
from runner.model.environment import Environment, Package
from runner.model.errors import CudamatrixError, StackUnavailable
from runner.model.stack import Stack
from runner.model.versions import numbers
from runner.search.culprits import boundary
from runner.stacks.axes import AxisMaker, VersionRange
from runner.stacks.environments.frameworks import (
    cuda_of,
    framework_in,
    is_part_of_framework,
    request_for,
)
from runner.stacks.environments.listing import is_version
from runner.stacks.environments.pins import meets, required_by, unmet
from runner.stacks.environments.resolving import release_days
from runner.stacks.indexes.published import published
from runner.stacks.indexes.releases import look_up
from runner.stacks.locking.pip_rules import DOMAIN_LIBRARIES

_MOST_MOVED = 20


@dataclass(frozen=True)
class Boundary:
    last_good: str
    first_bad: str
    untested: tuple[str, ...]
    """Releases between the two that were no evidence, so the change may lie in any of them."""
    distance: int
    """From the bad release to the last good one, in releases."""


class Releases:
    """The releases of one culprit, each tried in the environment in which that failed."""

    def __init__(
        self,
        culprit: Difference,
        differences: Differences,
        held: Collection[str],
        judge: EnvironmentJudge,
        maker: AxisMaker,
    ) -> None:
        """The `held` packages stay as they are, whatever a release requires."""
        self._culprit, self._good, self._held = culprit, differences.good, held
        self._judge, self._bases, self._maker = judge, judge.bases, maker
        self._stacks: dict[str, Stack] = {}
        self._published: list[str] = []
        self.is_own_build = False
        """An end's package was built or edited by hand, and its published release differs."""

    def first_bad(self, failing: Environment, passing: Environment) -> Boundary | None:
        """None if the culprit has no releases, or they cannot be looked up."""
        good, bad = self._culprit.good, self._culprit.bad
        if not (good and bad and is_version(good) and is_version(bad)) or good == bad:
            return None
        try:
            values = [good, *self._between(good, bad, failing), bad]
        except CudamatrixError:
            return None
        name = self._culprit.name
        known = {
            good: self._bases.as_published(passing, [name]),
            bad: self._bases.as_published(failing, [name]),
        }
        along = Along[str](self._judge, lambda v: known.get(v) or self.moved(failing, v))
        self.is_own_build = along.judge(bad) != "fail" or along.judge(good) != "pass"
        if self.is_own_build or not (found := boundary(values, along)):
            return None
        last, first = found
        between = tuple(values[last + 1 : first])
        return Boundary(values[last], values[first], between, len(values) - 1 - last)

    def nearest_beyond(self, failing: Environment, within: int) -> Environment | None:
        """With the first release past the bad one that passes, if one of the next few does."""
        bad, good = Version(self._culprit.bad or "0"), Version(self._culprit.good or "0")
        later = [each for each in self._published if Version(each) > bad][:within]
        if not later or bad < good:
            return None
        values = [*reversed(later), str(self._culprit.bad)]
        along = Along[str](self._judge, lambda v: self.moved(failing, v) if v in later else failing)
        found = boundary(values, along)
        return along[values[found[0]]] if found else None

    def _between(self, good: str, bad: str, failing: Environment) -> list[str]:
        low, high = sorted(Version(Version(each).public) for each in (good, bad))
        if self._culprit.kind == "python":
            values = [f"3.{minor}" for minor in range(low.minor, high.minor)]
        elif self._culprit.is_of_the_stack:
            values = self._stacks_between(str(low), str(high), failing)
        else:
            python = ".".join(map(str, numbers(failing.python or "")))
            values = self._published = published(self._bases.sources, self._culprit.name, python)
        inside = [value for value in values if low < Version(value) < high]
        return inside[:: 1 if Version(good) < Version(bad) else -1]

    def _stacks_between(self, low: str, high: str, failing: Environment) -> list[str]:
        if low == high:
            return []
        if not (request := request_for(failing)):
            raise StackUnavailable("No recipe has this kind of build.")
        is_cuda, shared = self._culprit.kind == "cuda", cuda_of(failing) == cuda_of(self._good)
        pip = tuple(name for name in DOMAIN_LIBRARIES if name in failing.packages)
        held = {"pip": pip, "cuda": request.cuda if shared else None}
        span = VersionRange("cuda" if is_cuda else str(request.framework), low, high)
        axis = self._maker.make(request.model_copy(update=held), span)
        self._stacks = dict(zip(axis.values, axis.stacks, strict=True))
        return list(axis.values)

    def moved(self, environment: Environment, release: str) -> Environment:
        """With that release, and with what it takes to meet its pins and those on it."""
        name = self._culprit.name
        if self._culprit.kind == "python":
            return environment.model_copy(update={"python": release, "stack": None})
        if self._culprit.is_of_the_stack:
            base = self._bases.add(self._stacks[release])
            names = filter(is_part_of_framework, environment.packages | base.packages)
            new = environment.with_packages({each: base.packages.get(each) for each in names})
            return self._mended(environment, on_base(new, base), str(framework_in(base)))
        return self._mended(environment, self._with(environment, name, release), name)

    def _with(self, environment: Environment, name: str, release: str) -> Environment:
        package, python = self._good.packages.get(name), str(environment.python)
        if package and package.version == release:
            package = self._bases.packages.as_published(name, package, python)
        else:
            package = self._bases.packages.described(name, Package(version=release), python)
        return environment.with_packages({name: package})

    def _mended(self, old: Environment, new: Environment, first: str) -> Environment:
        moved = [first]
        for name in moved:  # which grows
            for other, release in self._to_move(old, new, name).items():
                if other not in moved and len(moved) < _MOST_MOVED:
                    with suppress(CudamatrixError):
                        new = self._with(new, other, release)
                        moved.append(other)
        return new

    def _to_move(self, old: Environment, new: Environment, name: str) -> dict[str, str]:
        """The good side's release is the first choice, and then the newest of that time."""
        good, python, broken = self._good.packages, str(new.python), dict(unmet(old, name))
        free = {
            n for n in new.packages | good if n not in self._held and not is_part_of_framework(n)
        }
        found, wanted = {}, {}
        for needed, specifier in unmet(new, name):
            if needed in broken or needed in self._held or is_part_of_framework(needed):
                continue
            if meets(good.get(needed), specifier):
                found[needed] = good[needed].version
            else:
                wanted[needed] = str(specifier)
        if wanted:
            day = release_days(self._bases.sources, new, [name]).get(name)
            pins = look_up(self._bases.sources, wanted, python, day)
            found |= {needed: pin.version for needed, pin in pins.items()}
        for other in sorted(free & good.keys()):
            is_newly_broken = name in dict(unmet(new, other)) and name not in dict(
                unmet(old, other)
            )
            pin = required_by(good[other], python).get(name)
            if is_newly_broken and (pin is None or meets(new.packages[name], pin)):
                found[other] = good[other].version
        return found
