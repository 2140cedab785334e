"""The rules in data/rules.toml, and when one applies."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Literal

import tomli
from packaging.specifiers import SpecifierSet

from runner.model.failure import Cause
from runner.model.prediction import Ground
from runner.model.versions import truncate

_FILE = Path(__file__).parent / "data" / "rules.toml"


@dataclass(frozen=True)
class Rule:
    name: str
    when: dict[str, str | list[str]]
    """For each fact, the states or version ranges of which one must hold."""
    verdict: Literal["caveat", "unknown", "fails", "note"]
    reason: str
    source: str
    cause: Cause | None = None
    error: str | None = None
    topic: Literal["rnn"] | None = None
    """What a note needs to be of interest."""
    cured_by: dict[str, str] = field(default_factory=dict)
    """Packages, each with the range of its versions that has no such fault."""

    def given(self, packages: Mapping[str, str]) -> "Rule":
        """The rule itself, or a note that one of these packages cures it."""
        for name, span in self.cured_by.items():
            if _is_in(packages.get(name), span):
                reason = f"Your {name} {packages[name]} cures a known fault of this build here."
                return replace(self, verdict="note", reason=reason)
        return self

    def applies(self, states: Mapping[str, str], versions: Mapping[str, str | None]) -> bool:
        for fact, wanted in self.when.items():
            choices = [wanted] if isinstance(wanted, str) else wanted
            if fact in states:
                holds = states[fact] in choices
            else:
                holds = any(_is_in(versions[fact], span) for span in choices)
            if not holds:
                return False
        return True

    def ground(self, wording: Mapping[str, object]) -> Ground:
        reason = self.reason.format_map(wording)
        return Ground(self.name, reason, self.source, self.cause, self.error)


@cache
def rules() -> tuple[Rule, ...]:
    return tuple(Rule(**entry) for entry in tomli.loads(_FILE.read_text("utf-8"))["rule"])


@cache
def _is_in(version: str | None, span: str) -> bool:
    """A bare major, as in cuDNN 7, is in a range only if all of its releases are."""
    plain = truncate(version or "", 3)
    ends = [plain] if "." in plain else [f"{plain}.0", f"{plain}.999"]
    return bool(plain) and all(end in _parsed(span) for end in ends)


_parsed = cache(SpecifierSet)
