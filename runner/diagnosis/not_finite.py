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
# A count, the end of another field, or a word that one series has only on some of its lines.
_NO_OWNER = re.compile(
    r"[^\w./-]|^[^a-z_]|^(step|epoch|it(er)?|batch)[\d_-]*$|^(nan|inf|initial|start\w*|final)$"
)
_WRAPPERS = ("tensor", "array", "is", "np", "float32", "float64", "became", "was")
_COMPLAINT = re.compile(r"(?i)(?<![\w/.])nans?(?![\w/])|\bis(nan|finite)\b|\bno[nt].?finite")
_ABOUT_A_NAME = re.compile(r"(Attribute|Import|ModuleNotFound|Name|Type|Key|FileNotFound)Error")
_ASSERT = re.compile(r"(?m)^\s+assert .*")
_PERIOD = 60  # characters to show around a value in a long line


class NotFinite(NamedTuple):
    label: str
    line: str


class _Value(NamedTuple):
    owner: str
    """The name before its label, which tells the train loss from the validation loss."""
    label: str
    odd: str | None
    """Its text, if it is not finite."""
    is_direct: bool
    """Whether it stands alone, and not in an array or a list."""
    line: str


def first_not_finite(log: str) -> NotFinite | None:
    """A series that starts so and then has numbers is not one, as a loss before its first step."""
    if not NOT_FINITE.search(log.lower().encode(errors="replace")):
        return None
    had_numbers: set[tuple[str, str]] = set()
    found: dict[tuple[str, str], tuple[NotFinite, bool]] = {}
    for owner, label, odd, is_direct, line in _values(log):
        series = owner, label
        if odd is None:
            had_numbers.add(series)
            # Mixed precision skips a step whose gradient overflows, and goes on.
            if series in found and is_direct and (not found[series][1] or "grad_norm" in label):
                del found[series]
        elif _is_a_result(label, odd, is_direct, series in had_numbers):
            is_final = series in had_numbers or not is_direct
            found.setdefault(series, (NotFinite(label, line), is_final))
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


def _values(log: str) -> Iterator[_Value]:
    is_source = False
    for _, line in plain_lines(log):
        skips, is_source = is_source and line.startswith("  "), bool(_NO_OUTPUT.search(line))
        words, starts, end = ["", ""], [0, 0], 0
        for token in () if skips or is_source else _VALUE.finditer(line):
            if word := token["word"]:
                if word.lower() not in _WRAPPERS:
                    words, end = [words[1], word.lower()], token.end()
                    starts = [starts[1], token.start()]
                continue
            gap, odd = line[end : token.start()][-_PERIOD:], token["odd"]
            is_prose = _PROSE_BEFORE.fullmatch(words[1]) and not gap.strip()
            if not (odd and (is_prose or _PROSE_AFTER.match(line, token.end()))):
                has_two = bool(_PLACEHOLDER.search(words[0])) or words == ["grad", "norm"]
                label, start = ("_".join(words), starts[0]) if has_two else (words[1], starts[1])
                owner = _owner(line[max(0, start - _PERIOD) : start])
                shown = line[max(0, token.start() - 3 * _PERIOD) : token.end() + _PERIOD].strip()
                is_direct = "[" not in gap and "," not in gap
                yield _Value(owner, label, odd and odd.lower(), is_direct, shown)
            words = ["", words[1]]


def _owner(before_label: str) -> str:
    name = "".join(before_label.lower().rstrip(" :.").split()[-1:])
    return "" if _NO_OWNER.search(name) else name
