"""What an environment holds, whether it is installed, listed in a file, or a mixture of two."""

from contextlib import suppress

from packaging.version import InvalidVersion, Version
from pydantic import Field

from runner.model.base import Record, digest


class Package(Record):
    version: str
    """Empty if only its address is known."""
    link: str | None = None
    """The address that it comes from, where that is no index."""
    fixed: str | None = None
    """What keeps it from being installed elsewhere, such as "an editable install"."""
    content: str | None = None
    """Of an installed one: a digest that tells two builds of one version apart."""
    path: str | None = None
    """Of its metadata, if its files can be taken from an environment on this machine."""
    requires: tuple[str, ...] = ()
    modules: tuple[str, ...] = ()

    def __str__(self) -> str:
        return self.link or self.version or self.fixed or ""

    def is_same(self, other: "Package") -> bool:
        """As far as both are known."""
        if self.link or other.link:
            return self.link == other.link
        contents = {self.content, other.content} - {None}
        return len(contents) < 2 and _normal(self.version) == _normal(other.version)


def _normal(version: str) -> object:
    with suppress(InvalidVersion):
        return Version(version)
    return version


class Environment(Record):
    python: str | None = None
    packages: dict[str, Package] = Field(default_factory=dict)
    """By normalised name."""
    variables: dict[str, str] | None = None
    """None if they are not known."""
    machine: dict[str, str] = Field(default_factory=dict)
    """What is known of its `system`, `gpu` and `driver`."""
    stack: str | None = None
    """The id of the stack that provides its Python and its framework."""

    @property
    def versions(self) -> dict[str, str]:
        return {name: package.version for name, package in self.packages.items()}

    @property
    def id(self) -> str:
        packages = {name: [str(each), each.content] for name, each in self.packages.items()}
        return digest([self.python, packages, self.variables, self.stack])

    def with_packages(self, changed: dict[str, Package | None]) -> "Environment":
        """None removes one."""
        packages = {name: each for name, each in (self.packages | changed).items() if each}
        return self.model_copy(update={"packages": packages})

    def with_variables(self, changed: dict[str, str | None]) -> "Environment":
        merged = (self.variables or {}) | changed
        variables = {name: value for name, value in merged.items() if value is not None}
        return self.model_copy(update={"variables": variables})
