"""A workload's `match`: a regular expression that will be run over whole logs."""

import math
import re
import warnings

from runner.guest.output import MATCH_SECONDS
from runner.guest.printed import NUMBER
from runner.model.errors import BadInput

_ONE = r"(?:\\.|\[(?:\\.|[^]\\])+\]|[^\\()\[|*+?])"
# A repeated group that can take the same text in many ways, as in (\w+\s*)+ or (.|\s)*.
_ENDLESS = re.compile(
    rf"(?<!\\)\((?:\?:)?(?:(?:{_ONE}\?)*{_ONE}[*+]\??(?:{_ONE}[*?])*|\.\|\\s|\\s\|\.)\)[*+]"
)
# Whatever may be there any number of times, none included, as in (.*\n)* or [\s\S]*.
_OPTIONAL_START = re.compile(rf"(?:(?:{_ONE}|\((?:\?:)?(?!\?)[^()\[]*(?<!\\)\))\*\??(?![+{{]))+")
_BACKREFERENCE = re.compile(r"\\\d|\(\?\(")


def for_search(text: str) -> str:
    """The same pattern without a start that changes nothing, and is tried at every position."""
    start = None if _BACKREFERENCE.search(text) else _OPTIONAL_START.match(text)
    return text[start.end() :] or text if start else text


def matching_line(text: str, log: str) -> str | None:
    """The line of the log in which the first match ends."""
    import regex  # unlike `re`, it takes a time limit

    try:
        found = regex.search(for_search(text), log, regex.MULTILINE, timeout=MATCH_SECONDS)
    except TimeoutError:
        raise too_slow(text) from None
    if not found:
        return None
    last = max(found.start(), found.end() - 1)
    return log[log.rfind("\n", 0, last) + 1 :].partition("\n")[0].strip() or "An empty line"


def last_number(text: str, log: str) -> float | None:
    """What the pattern's first group holds in the last match that holds a finite number."""
    import regex

    try:
        matches = list(
            regex.finditer(for_search(text), log, regex.MULTILINE, timeout=MATCH_SECONDS)
        )
    except TimeoutError:
        raise too_slow(text) from None
    found = (re.search(NUMBER, match[1] or "") for match in reversed(matches))
    values = (float(number[0].replace(",", "")) for number in found if number)
    return next(filter(math.isfinite, values), None)


def metric(text: str) -> str:
    if not re.compile(text := pattern(text)).groups:
        raise ValueError(f"{text!r} has no group. Put the number in one, as in 'acc: ([\\d.]+)'.")
    return text


def too_slow(text: str) -> BadInput:
    return BadInput(
        f"`match` cannot be looked for in this trial's output: {text!r} takes over "
        f"{MATCH_SECONDS:g} s, or is too new for the stack's Python. Match a few words of one line."
    )


def pattern(text: str) -> str:
    text = text.rstrip("\n")  # YAML's | and > add one
    if re.search(r"[\x00\x08]|^[\u2018\u201c].*[\u2019\u201d]$", text):
        raise ValueError(f"{text!r} would never match. Put it in plain single quotes.")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            re.compile(text)
    except (re.error, OverflowError, RecursionError, ValueError) as error:
        raise ValueError(
            f"{text!r} is not a regular expression: {error}. Put a \\ before a sign such as ( to "
            "match the sign itself."
        ) from None
    if endless := _ENDLESS.search(text):
        raise ValueError(
            f"{endless[0]} can take hours on a log that does not match. Repeat one class of "
            r"characters instead, like [\w ]+ or [\s\S]*."
        )
    return text
