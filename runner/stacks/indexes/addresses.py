"""Packages' addresses that hold `${VARIABLE}`: as the user wrote them, and as they are fetched.

Only the written form is stored or shown. An address is looked up whole and never expanded
here, so a lock can get no value that the user's own files do not send to that same place.
"""

import posixpath
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, unquote, urlsplit

from runner.guest.install import NOT_IN_YOUR_FILES
from runner.model.errors import StackUnavailable
from runner.model.requirement import plain_requirement, without_variables


@dataclass
class Addresses:
    filled: dict[str, str] = field(default_factory=dict)
    """By the written form. Neither has a login."""
    values: dict[str, str] = field(default_factory=dict)
    """Of the variables in those, and in the addresses of indexes."""

    def include(self, other: "Addresses") -> None:
        self.filled |= other.filled
        self.values |= other.values

    def secrets(self) -> list[str]:
        """Each value, and the long words in the path and query of one that is a whole address."""
        tails = (re.sub(r"^[^/]*//[^/]*", "", value) for value in self.values.values())
        return [*self.values.values(), *re.findall(r"[^/?&=@#\s]{16,}", " ".join(tails))]

    def fill(self, requirement: str) -> str:
        if "${" not in requirement:
            return requirement
        written = address_in(requirement)
        if written not in self.filled:
            raise StackUnavailable(NOT_IN_YOUR_FILES % written)
        return requirement.replace(written, self.filled[written])

    def for_installer(self) -> dict[str, str]:
        """By the address in a lock, less its commit."""
        return {
            _at_commit(written, filled, ""): _at_commit(filled, filled, "")
            for written, filled in self.filled.items()
        }

    def for_lock(self, link: str, requirements: Iterable[str]) -> str | None:
        """The written form of an address that uv gives, if it came from one of `requirements`."""
        asked = (address_in(text) for text in requirements if "${" in text)
        same = [each for each in asked if _place(self.filled[each]) == _place(link)]
        if not same:
            return None
        written = max(same, key=lambda each: _query(self.filled[each]) == _query(link))
        commit = "@" + link.partition("#")[0].rpartition("@")[2]
        return _at_commit(written, self.filled[written], commit)


def address_in(link: str) -> str:
    """A link is an address, or `name @ address` with perhaps a marker."""
    named = plain_requirement(without_variables(link))
    return link.partition("@")[2].split()[0] if named and named.url else link


def _at_commit(address: str, filled: str, commit: str) -> str:
    """A git address with `commit` in place of its branch. Any other stays as it is."""
    if not filled.startswith("git+"):
        return address
    head, mark, fragment = address.removeprefix("git+").partition("#")
    path_start = head.find("/", head.index("://") + 3) if "://" in head else 0
    if head.rfind("@") > path_start:
        head = head.rpartition("@")[0]
    return f"git+{head}{commit}{mark}{fragment}"


def _place(address: str) -> tuple[object, ...]:
    """What stays of an address when uv has tidied it."""
    parts = urlsplit(_at_commit(address, address, ""))
    path = posixpath.normpath(unquote(parts.path)).removesuffix(".git")
    inner = dict(parse_qsl(parts.fragment)).get("subdirectory", "")
    port = None if parts.port in (80, 443) else parts.port
    return parts.hostname, port, path, posixpath.normpath(inner)


def _query(address: str) -> list[tuple[str, str]]:
    return parse_qsl(urlsplit(address).query)
