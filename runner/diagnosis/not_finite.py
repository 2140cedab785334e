"""Whether a trial has printed NaN or infinity as a result, and not as a word or a placeholder."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from runner.diagnosis.log import plain_lines
from runner.guest.output import NOT_FINITE
from runner.guest.printed import NUMBER
from runner.model.failure import Failure

_VALUE = re.compile(
    rf"(?<![\w.'\"/<-])(?:(?P<odd>[-+]?(?:nan|inf(?:inity)?))|{NUMBER})(?![\w'\"/(=>-]|\.\w|:\s*\S)"
    r"|(?P<word>[^\W\d][\w/@]*)",
    re.IGNORECASE,
)
_PROSE_BEFORE = re.compile(
    r"for|contains?|ha(s|ve)|no[tn]?|with(out)?|of|or|and|to|from|found|any|an?|the|as|if|be|by|on"
    r"|check\w*|skip\w*|replac\w+|ignor\w+|drop\w*|fill\w*|detect\w*|avoid\w*|handl\w+|remov\w+"
)
_PROSE_AFTER = re.compile(
    r"(?i) +(values?|entries|rows|or|and|detect\w+|found|check\w*|in|count|guard|to|is|are)\b"
)
# These are infinite or unknown by design.
_PLACEHOLDER = re.compile(
    r"best|lowest|highest|min_|max_|clip|limit|thresh|bound|missing|fill|default|patience|timeout"
    r"|norm_type|^(p|ord|eta|min|max)$|mask|bias|/s$|speed|remaining|null|na_|window"
)
_RESULT = re.compile(r"loss|grad|out|ppl|perplex|err|diff|sum|mean|norm|acc|logit|result|value")
_NO_OUTPUT = re.compile(r"(?i)warn|^\s*File \"|^\[cudamatrix:|^[\w.]*Error\b|Namespace\(")
_WRAPPERS = ("tensor", "array", "is", "np", "float32", "float64", "became", "was")
_COMPLAINT = re.compile(r"(?i)(?<![\w/.])nans?(?![\w/])|\bis(nan|finite)\b|\bno[nt].?finite")
_ABOUT_A_NAME = re.compile(r"(Attribute|Import|ModuleNotFound|Name|Type|Key|FileNotFound)Error")
_ASSERT = re.compile(r"(?m)^\s+assert .*")
_PERIOD = 60  # characters to show around a value in a long line


class NotFinite(NamedTuple):
    label: str
    line: str


def first_not_finite(log: str) -> NotFinite | None:
    """A series that starts so and then has numbers is not one, as a loss before its first step."""
    if not NOT_FINITE.search(log.lower().encode(errors="replace")):
        return None
    had_numbers: set[str] = set()
    found: dict[str, tuple[NotFinite, bool]] = {}
    for label, odd, is_direct, line in _values(log):
        if odd is None:
            had_numbers.add(label)
            # Mixed precision skips a step whose gradient overflows, and goes on.
            if label in found and is_direct and (not found[label][1] or "grad_norm" in label):
                del found[label]
        elif _is_a_result(label, odd, is_direct, label in had_numbers):
            found.setdefault(label, (NotFinite(label, line), label in had_numbers or not is_direct))
    return next((each for each, _ in found.values()), None)


def stops_for_nan(failure: Failure, log: str) -> bool:
    """Whether the script or a library has looked for NaN, and has ended the run on finding it."""
    line = failure.line
    if failure.cause not in ("python_error", "unknown") or _ABOUT_A_NAME.match(line):
        return False
    asserted = _ASSERT.findall(log)[-1:] if line.startswith("AssertionError") else []
    if any(map(_COMPLAINT.search, [line, *asserted])):
        return True
    return line.startswith("Exit code") and first_not_finite(log) is not None


def _is_a_result(label: str, odd: str, is_direct: bool, had_numbers: bool) -> bool:
    if _PLACEHOLDER.search(label) and not (had_numbers and "nan" in odd):
        return False
    # An array's infinity is most often a mask.
    return "nan" in odd or (is_direct and (had_numbers or bool(_RESULT.search(label))))


def _values(log: str) -> Iterator[tuple[str, str | None, bool, str]]:
    """Each with its label, its text if it is not finite, whether it stands alone, and its line."""
    is_source = False
    for _, line in plain_lines(log):
        skips, is_source = is_source and line.startswith("  "), bool(_NO_OUTPUT.search(line))
        words, end = ["", ""], 0
        for token in () if skips or is_source else _VALUE.finditer(line):
            if word := token["word"]:
                if word.lower() not in _WRAPPERS:
                    words, end = [words[1], word.lower()], token.end()
                continue
            gap, odd = line[end : token.start()][-_PERIOD:], token["odd"]
            is_prose = _PROSE_BEFORE.fullmatch(words[1]) and not gap.strip()
            if not (odd and (is_prose or _PROSE_AFTER.match(line, token.end()))):
                label = "_".join(words) if _PLACEHOLDER.search(words[0]) else words[1]
                label = "grad_norm" if words == ["grad", "norm"] else label
                shown = line[max(0, token.start() - 3 * _PERIOD) : token.end() + _PERIOD].strip()
                yield label, odd and odd.lower(), "[" not in gap and "," not in gap, shown
            words = ["", words[1]]
