"""What differs between two environments, and the mixtures of the two."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from runner.building.packages import NotInstallable
from runner.diagnosis.stack_traces import trace_of_failure
from runner.investigations.environments.bases import Bases
from runner.model.environment import Environment, Package
from runner.model.trial import TrialResult
from runner.model.versions import truncate
from runner.stacks.environments.commands import changed_packages, changed_variables
from runner.stacks.environments.frameworks import cuda_of, framework_in, is_part_of_framework
from runner.stacks.environments.pins import meets, required_by

Kind = Literal["package", "python", "variable", "cuda", "cudnn", "installation"]
_MOST_SUSPECTS = 3
_IN_A_PACKAGE = re.compile(r"-packages/(\w+)")
_OF_THE_MACHINE = {"gpu": "the GPU", "driver": "the driver", "system": "the operating system"}


@dataclass(frozen=True)
class Difference:
    """A side is None where it lacks the package or the variable."""

    kind: Kind
    name: str
    good: str | None
    bad: str | None
    packages: tuple[str, ...] = ()
    """Those that it moves."""
    is_of_the_stack: bool = False


@dataclass(frozen=True)
class NotVaried:
    name: str
    good: str | None
    bad: str | None
    reason: str


class Differences:
    """Fetches both sides of every package that differs, since their pins say what may be mixed."""

    def __init__(self, good: Environment, bad: Environment, bases: Bases) -> None:
        self.good, self.bad, self._bases = good, bad, bases
        self.all: list[Difference] = []
        self.not_varied = list(self._of_the_machine())
        self.needs: dict[Difference, set[Difference]] = {}
        names = list(changed_packages(good, bad))
        self._add_stack(names)
        moved = {name for difference in self.all for name in difference.packages}
        self._add_packages([name for name in names if name not in moved])
        for name in changed_variables(good, bad):
            old, new = ((side.variables or {}).get(name) for side in (good, bad))
            self.all.append(Difference("variable", name, old, new))
        self._add_pins()

    def _of_the_machine(self) -> Iterator[NotVaried]:
        for key, name in _OF_THE_MACHINE.items():
            good, bad = self.good.machine.get(key), self.bad.machine.get(key)
            if good and bad and good != bad:
                yield NotVaried(name, good, bad, "It is no part of a Python environment.")

    def _add_stack(self, names: list[str]) -> None:
        good, bad = self.good, self.bad
        if good.stack == bad.stack:
            return
        old, new = (truncate(side.python or "", 2) for side in (good, bad))
        if old != new:
            self.all.append(Difference("python", "python", old, new, is_of_the_stack=True))
        elif good.python != bad.python:
            reason = "It comes with each environment's own installation."
            self.not_varied.append(
                NotVaried("Python's patch release", good.python, bad.python, reason)
            )
        if (name := framework_in(bad) or framework_in(good)) in names:
            self.all.append(
                self._of_framework(str(name), tuple(filter(is_part_of_framework, names)))
            )
        if not self.all:
            self.all.append(Difference("installation", "the rest", good.stack, bad.stack, (), True))
        self.needs = {each: set(self.all) for each in self.all}  # splitting them takes a build

    def _of_framework(self, name: str, packages: tuple[str, ...]) -> Difference:
        old, new = (side.versions.get(name, "") for side in (self.good, self.bad))
        cudas = cuda_of(self.good), cuda_of(self.bad)
        if old.partition("+")[0] == new.partition("+")[0] and all(cudas) and cudas[0] != cudas[1]:
            return Difference("cuda", "cuda", *cudas, packages, True)
        return Difference("package", name, old or None, new or None, packages, True)

    def _add_packages(self, names: list[str]) -> None:
        on_bad = self._fetched(self.good, self.bad, names)
        on_good = self._fetched(self.bad, self.good, names)
        python = next((each for each in self.all if each.kind == "python"), None)
        for name in names:
            sides = [side.packages.get(name) for side in (self.good, self.bad)]
            good, bad = (str(side) if side else None for side in sides)
            fixed = next((f"It is {side.fixed}." for side in sides if side and side.fixed), None)
            problem = on_bad.get(name) or on_good.get(name)
            if fixed or (problem and not python):
                self.not_varied.append(NotVaried(name, good, bad, fixed or str(problem)))
                continue
            kind: Kind = "cudnn" if name.startswith("nvidia-cudnn-cu") else "package"
            self.all.append(difference := Difference(kind, name, good, bad, (name,)))
            if python and name in on_good:
                self.needs.setdefault(difference, set()).add(python)
            if python and name in on_bad:
                self.needs[python].add(difference)
        if any(each.name in names for each in self.not_varied) and not self.needs:
            self.all.insert(0, Difference("installation", "the rest", None, None, (), True))

    def _fetched(
        self, side: Environment, other: Environment, names: list[str]
    ) -> dict[str, NotInstallable]:
        """Fetches one side's packages for the other's stack. Returns those that cannot be had."""
        wanted = {name: side.packages[name] for name in names if name in side.packages}
        swapped = self._bases.swapped(other.with_packages({**wanted}))
        wanted = {name: package for name, package in wanted.items() if name in swapped}
        found = self._bases.packages.fetch_all(wanted, str(other.python), str(other.stack))
        return {name: each for name, each in found.items() if isinstance(each, NotInstallable)}

    def _add_pins(self) -> None:
        """A pin that an end breaks itself binds nothing."""
        by_name = {name: each for each in self.all for name in each.packages}
        for name, own in by_name.items():
            for side, other in ((self.bad, self.good), (self.good, self.bad)):
                for needed, wanted in required_by(side.packages.get(name), side.python).items():
                    is_met = meets(side.packages.get(needed), wanted)
                    if (
                        needed in by_name
                        and is_met
                        and not meets(other.packages.get(needed), wanted)
                    ):
                        first, then = (own, by_name[needed])[:: 1 if side is self.bad else -1]
                        self.needs.setdefault(first, set()).add(then)

    def mixture(self, taken: Iterable[Difference]) -> Environment:
        """It has no stack yet if its Python and its framework are from different sides."""
        taken = set(taken)
        own = {each in taken for each in self.all if each.is_of_the_stack}
        pythons = [each in taken for each in self.all if each.kind == "python"]
        start = self.good if pythons == [False] or own == {False} else self.bad
        mixed = start if len(own) < 2 else start.model_copy(update={"stack": None})
        packages: dict[str, Package | None] = {}
        for each in self.all:
            side = self.bad if each in taken else self.good
            packages |= {name: side.packages.get(name) for name in each.packages}
            if each.kind == "variable":
                mixed = mixed.with_variables({each.name: (side.variables or {}).get(each.name)})
        return mixed.with_packages(packages)

    def suspects_in(self, trial: TrialResult | None) -> list[Difference]:
        """Those that its error names, and then those of its traceback, from the inside out."""
        if not (trial and trial.failure):
            return []
        trace = trace_of_failure(trial.failure.line, self._bases.trials.log_of(trial))
        files = [frame.file for frame in reversed(trace.frames)] if trace else []
        words = re.findall(r"[\w-]+", trial.failure.line.lower())
        words += (module.lower() for file in files for module in _IN_A_PACKAGE.findall(file))
        by_word: dict[str, list[Difference]] = {}
        for each in self.all:
            sides = (side.packages.get(each.name) for side in (self.good, self.bad))
            for word in {each.name, *(module for p in sides if p for module in p.modules)}:
                by_word.setdefault(word.lower(), []).append(each)
        named = (each for word in words for each in by_word.get(word, ()))
        return list(dict.fromkeys(named))[:_MOST_SUSPECTS]
