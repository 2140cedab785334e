"""Whether a trial has printed NaN or infinity as a result, and not as a word or a placeholder."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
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
    r"[^\w./-]|^[^a-z_]|^(nan|inf|initial|start\w*|final|true|false|debug|info|error|[mun]?s)$"
)
_SPLIT = re.compile(r"train|val|test|eval|dev")
# As transformers 5 prints them.
_QUOTED = re.compile(r"""((?:loss|grad_norm|accuracy|perplexity)['"]: )['"]([-+\w.]+)['"]""")
_MOST_SERIES = 20  # that are not finite, of which only the first is wanted
_WRAPPERS = ("tensor", "array", "is", "np", "float32", "float64", "became", "was")
_COMPLAINT = re.compile(r"(?i)(?<![\w/.])nans?(?![\w/])|\bis(nan|finite)\b|\bno[nt].?finite")
_ABOUT_A_NAME = re.compile(r"(Attribute|Import|ModuleNotFound|Name|Type|Key|FileNotFound)Error")
_ASSERT = re.compile(r"(?m)^\s+assert .*")
_PERIOD = 60  # characters to show around a value in a long line


class Value(NamedTuple):
    owner: str
    """The name before its label, which tells the train loss from the validation loss."""
    label: str
    odd: str | None
    """Its text, if it is not finite."""
    is_direct: bool
    """Whether it stands alone, and not in an array or a list."""
    line: str
    line_number: int
    text: str
    """From its label to its end."""


def first_not_finite(log: str) -> Value | None:
    """A series that starts so and then has numbers is not one, as a loss before its first step."""
    if not NOT_FINITE.search(log.lower().encode(errors="replace")):
        return None
    owners_of_numbers: dict[str, set[str]] = defaultdict(set)
    found: dict[tuple[str, str], tuple[Value, bool]] = {}
    for value in _values(log):
        owners = owners_of_numbers[value.label]
        if value.odd is None:
            owners.add(value.owner)
            # Mixed precision skips a step whose gradient overflows, and goes on.
            for key, (earlier, is_final) in list(found.items()) if value.is_direct else ():
                if _are_one_series(earlier, value) and (not is_final or "grad_norm" in value.label):
                    del found[key]
        elif len(found) < _MOST_SERIES and _is_a_result(value, bool(owners)):
            is_final = value.owner in owners or not value.is_direct
            found.setdefault((value.owner, value.label), (value, is_final))
    return next((each for each, _ in found.values()), None)


def sign_of_first(log: str) -> str | None:
    """A text that it first prints with that value, by which another run can be seen to reach it."""
    if not (value := first_not_finite(log)) or not (value.text in log and value.text.isprintable()):
        return None
    earlier = islice(plain_lines(log), value.line_number)
    return None if any(value.text in line for _, line in earlier) else value.text


def _are_one_series(one: Value, other: Value) -> bool:
    """One of a series' lines may have a remark before the label."""
    owners = {one.owner, other.owner}
    is_a_remark = "" in owners and not _SPLIT.match(max(owners))
    return one.label == other.label and (len(owners) == 1 or is_a_remark)


def stops_for_nan(failure: Failure, log: str) -> bool:
    """Whether the script or a library has looked for NaN, and has ended the run on finding it."""
    line = failure.line
    if failure.cause not in ("python_error", "unknown") or _ABOUT_A_NAME.match(line):
        return False
    asserted = _ASSERT.findall(log)[-1:] if line.startswith("AssertionError") else []
    if any(map(_COMPLAINT.search, [line, *asserted])):
        return True
    return line.startswith("Exit code") and first_not_finite(log) is not None


def _is_a_result(value: Value, had_numbers: bool) -> bool:
    is_nan = "nan" in str(value.odd)
    if _PLACEHOLDER.search(value.label) and not (had_numbers and is_nan):
        return False
    # An array's infinity is most often a mask.
    return is_nan or (value.is_direct and (had_numbers or bool(_RESULT.search(value.label))))


def _values(log: str) -> Iterator[Value]:
    is_source = False
    for number, (_, printed) in enumerate(plain_lines(log)):
        line = _QUOTED.sub(r"\1 \2 ", printed)  # of the same length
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
                shown = printed[max(0, token.start() - 3 * _PERIOD) : token.end() + _PERIOD].strip()
                is_direct = "[" not in gap and "," not in gap
                text = printed[max(start, token.end() - _PERIOD) : token.end()]
                yield Value(owner, label, odd and odd.lower(), is_direct, shown, number, text)
            words = ["", words[1]]


def _owner(before_label: str) -> str:
    name = "".join(before_label.lower().rstrip(" :.").split()[-1:])
    # The number in `blocks.3.attn` names a layer, and that in `round3` counts.
    return "" if _NO_OWNER.search(name) else name if "." in name else name.rstrip("0123456789_-")
