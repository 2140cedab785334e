"""Whether the packages of an environment are those that they require of each other."""

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from runner.model.environment import Environment, Package
from runner.stacks.environments.listing import applies, is_version


def required_by(package: Package | None, python: str | None) -> dict[str, SpecifierSet]:
    """Without its extras."""
    return _required(package.requires if package else (), python or "3")


@lru_cache(maxsize=4096)
def _required(lines: tuple[str, ...], python: str) -> dict[str, SpecifierSet]:
    found: dict[str, SpecifierSet] = {}
    for line in lines:
        with suppress(ValueError):  # old metadata has lines that no installer reads any more
            requirement = Requirement(line)
            if applies(requirement.marker, python):
                name = canonicalize_name(requirement.name)
                found[name] = found.get(name, SpecifierSet()) & requirement.specifier
    return found


def meets(package: Package | None, specifier: SpecifierSet) -> bool:
    if package is None or not is_version(package.version):
        return package is not None
    return specifier.contains(package.version, prereleases=True)


def unmet(environment: Environment, name: str) -> Iterator[tuple[str, SpecifierSet]]:
    """What that package requires and does not get."""
    packages = environment.packages
    for needed, specifier in required_by(packages.get(name), environment.python).items():
        if not meets(packages.get(needed), specifier):
            yield needed, specifier
