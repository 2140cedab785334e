"""The errors in data/known_causes.toml, each with its cause and its remedy."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path

import tomli

from runner.model.failure import Cause

_FILE = Path(__file__).parent / "data" / "known_causes.toml"


@dataclass(frozen=True)
class KnownCause:
    name: str
    message: str
    remedy: str
    source: str
    error: Sequence[str] = ()
    """Patterns of which the error must have one. The two texts may use their named groups."""
    beside: Sequence[str] = ()
    """Patterns that must all be somewhere in the output, or in the report."""
    cause: Cause | None = None
    """Needed only where the error would otherwise be put in no class, or in a vaguer one."""
    is_certain: bool = True
    """False where the same error has other causes too."""

    @cached_property
    def patterns(self) -> list[re.Pattern[str]]:
        return [re.compile(pattern, re.IGNORECASE) for pattern in self.error]

    @property
    def advice(self) -> str:
        lead = "" if self.is_certain else "This error has several causes. "
        return f"{lead}{self.message} {self.remedy}"

    def fits(self, text: str) -> bool:
        return all(re.search(pattern, text, re.IGNORECASE) for pattern in self.beside)


@cache
def known_causes() -> tuple[KnownCause, ...]:
    return tuple(KnownCause(**entry) for entry in tomli.loads(_FILE.read_text("utf-8"))["known"])


def known_cause(error: str, text: str) -> KnownCause | None:
    """Of one error, in the whole output or report that it stands in."""
    for known in known_causes():
        match = next(filter(None, (pattern.search(error) for pattern in known.patterns)), None)
        if match and known.fits(text):
            words = match.groupdict()
            message, remedy = known.message.format_map(words), known.remedy.format_map(words)
            return replace(known, message=message, remedy=remedy)
    return None


def without_an_error(text: str) -> Iterator[KnownCause]:
    """Those that show only in how people describe them, as a hang does."""
    return (known for known in known_causes() if not known.error and known.fits(text))
