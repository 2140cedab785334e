"""Naming the faults of an installed environment, each with the environment that would cure it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from runner.model.environment import Environment, Package
from runner.model.installation import Installation
from runner.model.units import abridged, count
from runner.stacks.builds import catalogue
from runner.stacks.environments.frameworks import framework_in, is_part_of_framework
from runner.stacks.environments.pins import required_by, unmet
from runner.stacks.locking.pip_rules import DOMAIN_LIBRARIES

_AS_PUBLISHED = "as published"  # a content that no installed package has


@dataclass(frozen=True)
class InstallationFault:
    """It is only a suspicion until a trial with its remedy has passed."""

    kind: Literal["shadowed", "overwritten", "changed", "cpu-build", "extension"]
    name: str
    """The variable or the package that is at fault."""
    text: str
    file: str | None
    packages: dict[str, Package | None] = field(default_factory=dict)
    variables: dict[str, str | None] = field(default_factory=dict)

    unseen: tuple[str, ...] = ()
    """Its files, if none was seen to load. Their folder may then be to blame for another reason."""

    def may_be_proved(self, log: str) -> bool:
        """`log` is that of a trial which failed."""
        is_involved = not self.unseen or any(file in log for file in self.unseen)
        return bool(self.packages or self.variables) and is_involved

    def remedied(self, environment: Environment) -> Environment:
        new = environment.with_packages(self.packages).with_variables(self.variables)
        return new.model_copy(update={"stack": None}) if framework_in(new) in self.packages else new


def faults_in(
    seen: Installation, environment: Environment, *, has_gpu: bool
) -> list[InstallationFault]:
    faults = [*_shadowed(seen, environment), *_overwritten(seen, environment)]
    if has_gpu and seen.has_cuda is False:
        faults.append(_cpu_build(seen, environment))
    return [*faults, *_extensions(seen, environment), *_changed(seen, environment)]


def _published(name: str, environment: Environment) -> Package:
    own = environment.packages[name]
    return own.model_copy(update={"content": _AS_PUBLISHED, "path": None})


def _shadowed(seen: Installation, environment: Environment) -> Iterator[InstallationFault]:
    for variable in dict.fromkeys(each.variable for each in seen.shadowed):
        found = [each for each in seen.shadowed if each.variable == variable]
        first = max(found, key=lambda each: each.was_loaded)
        others = sorted({each.name for each in found} - {first.name})
        how = "is loaded in place of" if first.was_loaded else "comes before"
        text = f"Through {variable}, {first.other} {how} the {first.name} of {first.package}."
        text += f" It also offers {abridged(others, 4)}." if others else ""
        entries = re.split("[: ]", (environment.variables or {}).get(variable, ""))
        kept = [entry for entry in entries if entry and all(entry != f.entry for f in found)]
        unseen = () if first.was_loaded else tuple(each.other for each in found)
        remedy: dict[str, str | None] = {variable: ":".join(kept) or None}
        yield InstallationFault("shadowed", variable, text, first.other, {}, remedy, unseen)


def _overwritten(seen: Installation, environment: Environment) -> Iterator[InstallationFault]:
    """Of two wheels with the same files, the one that torch needs is the one to keep."""
    needed = required_by(environment.packages.get("torch"), environment.python)
    found = [
        each
        for each in seen.changed
        if each.overwritten_by and each.overwritten_by not in needed
        if each.package in needed or not is_part_of_framework(each.package)
    ]
    for group in (
        [e for e in found if e.package in needed],
        *([e] for e in found if e.package not in needed),
    ):
        if group:
            first = group[0]
            text = f"{first.overwritten_by} has overwritten {first.file} of {first.package}."
            if others := [each.package for each in group[1:]]:
                text += f" The same has happened to {abridged(others, 4)}."
            remedy: dict[str, Package | None] = {str(each.overwritten_by): None for each in group}
            remedy |= {each.package: _published(each.package, environment) for each in group}
            yield InstallationFault(
                "overwritten", str(first.overwritten_by), text, first.file, remedy
            )


def _changed(seen: Installation, environment: Environment) -> Iterator[InstallationFault]:
    for each in (each for each in seen.changed if not each.overwritten_by):
        text = (
            f"{each.package} has {count(each.files, 'file')} that changed or went missing after "
            f"it was installed, such as {each.file}."
        )
        remedy = {each.package: _published(each.package, environment)}
        yield InstallationFault("changed", each.package, text, each.file, {**remedy})


def _cpu_build(seen: Installation, environment: Environment) -> InstallationFault:
    own = {n: v for n, v in environment.versions.items() if n in ("torch", *DOMAIN_LIBRARIES)}
    text = f"Its torch {own.get('torch', '')}, at {seen.torch_file}, was built without CUDA."
    remedy: dict[str, Package | None] = {
        name: Package(version=version.partition("+")[0], content=_AS_PUBLISHED)
        for name, version in own.items()
    }
    return InstallationFault("cpu-build", "torch", text, seen.torch_file, remedy)


def _extensions(seen: Installation, environment: Environment) -> Iterator[InstallationFault]:
    torch, broken = environment.versions.get("torch", ""), {e.package: e for e in seen.extensions}
    release, plus, tag = torch.partition("+")
    build = next(
        (b for b in catalogue.builds() if (b.package, b.version) == ("torch", release)), None
    )
    for name in dict.fromkeys(
        [*broken, *(n for n in DOMAIN_LIBRARIES if n in environment.packages)]
    ):
        own = f"{name} {environment.versions[name]}"
        matching = getattr(build, name) if build and name in DOMAIN_LIBRARIES else None
        wanted = dict(unmet(environment, name)).get("torch")
        if name in broken:
            text = f"{own} was built for another torch than {torch}: {broken[name].error}"
        elif wanted and torch:
            text = f"{own} was built for torch{wanted}, and this is {torch}."
        else:
            continue
        remedy = {name: Package(version=matching + plus + tag)} if matching else {}
        file = broken[name].file if name in broken else None
        yield InstallationFault("extension", name, text, file, {**remedy})
