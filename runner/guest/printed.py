"""Reading the results that a script prints, as they stream by and in bounded memory.

A series is the numbers that follow the same words, such as every loss. Times, speeds, dates,
versions, paths and warnings are no results.
"""

import math
import re
from typing import Any, Dict, Iterator, List, Tuple

MOST_SERIES, MOST_POINTS = 100, 256
_LONGEST_LINE, _MOST_COLUMNS = 2000, 8
NUMBER = r"[-+]?(?:\d{1,3}(?:,\d{3})+(?![\d.,])|\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_UNIT = (
    r"(?:[nuµm]?s|secs?|seconds?|mins?|minutes?|h|hours?|[kKMGT]i?B|bytes|[TG]FLOP\w*|fps|Hz|x"
    r"|\w*/(?:s|sec|second|min)|s/\w+|ms/\w+|\w+ per (?:sec|second))\b"
)
_NO_RESULT = re.compile(
    r"\x1b\[[\d;?]*[A-Za-z]"
    r"|\d{2,4}[-/]\d\d?[-/]\d{2,4}(?:T|\b)|\d+:\d\d(?::\d\d)?(?:[.,]\d+)?|^[IWEF]\d{4} [\s\d:.]+"
    r"|\b(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]* +\d\d?\b(?:[ ,\d:]*\d{4})?"
    r"|\bv?\d+\.\d+\.\d[\w.+]*|\b0x[0-9a-f]+|(?<![\w.])(?:\w+:/|~|\.\.?)?/[\w.-]+/\S*"
    r"|(?:device|dtype|grad_fn)=(?:'[^']*'|<[^>]*>|[\w.]+)|\bcuda:\d+"
    r"|(?<![\w.])%s ?%s" % (NUMBER, _UNIT)
)
_NO_RESULTS_LABEL = re.compile(
    r"(?:^|[\W_])(?:time\w*|took|elapsed|eta|duration|latency|runtime|seconds?|secs?|ms|dt|wall"
    r"|speed(?:up)?|throughput|fps|ips|tps|mfu|t?flops|mem(?:ory)?|rss|allocated|reserved|[mg]i?b"
    r"|pid|port|version|torch|python|cuda|cudnn|numpy|[cg]pus?|devices?|threads|workers|rank)"
    r"(?:$|[\W_])"
)
_TOKEN = re.compile(
    r"(?<![\w.])(?P<number>%s|(?i:[-+]?inf|nan))(?![\w]|\.\d)|(?P<word>[^\W\d][\w/@]*)" % NUMBER
)
_BAR = re.compile(r"\d%\s*\||[█━▏▎▍▌▋▊▉]|\[=*>?\.*\] - |\d\s?it \[")
_IN_A_BAR = re.compile(r"[\w/]+ ?[=:] ?%s" % NUMBER)
_WARNING = re.compile(r"(?i)warn|deprecat|^\[W|^\s*File \"|^\[cudamatrix:")
_WRAPPERS = ("tensor", "array", "is", "of", "np", "float32", "float64")


def numbers_in(line: str) -> Iterator[Tuple[str, str]]:
    """Each result's label and its text. The label has the line's first word and the last one."""
    first = word = ""
    column, is_timing = 0, False
    tokens = list(_TOKEN.finditer(_NO_RESULT.sub(" ", line)))
    is_array = "[" in line.partition("] ")[2] or len(tokens) > 2 * _MOST_COLUMNS or "([" in line
    for token in tokens:
        if token.group("number"):
            column += 1
            if not is_timing:
                words = [first] * (first != word) + [word]
                place = [] if is_array or column == 1 else ["(%d)" % column]
                yield " ".join(filter(None, words + place)), token.group("number")
        elif token.group("word").lower() not in _WRAPPERS:
            # In "time per step: 3", the first word since the last number counts too.
            word = token.group("word")[:40]
            is_timing = bool(_NO_RESULTS_LABEL.search(word.lower())) or (is_timing and not column)
            first, column = first or word, 0


def last_digit(text: str) -> float:
    """How much the printing may have rounded. A whole number is taken to be exact."""
    digits, _, exponent = text.lower().partition("e")
    places = len(digits.partition(".")[2])
    return 10.0 ** max(-300, min(300, int(exponent or 0) - places)) if places or exponent else 0.0


class _Series:
    """Each point stands for `stride` values in a row, by their lowest and their highest."""

    def __init__(self) -> None:
        self.count, self.stride, self.rounding = 0, 1, 0.0
        self.lows: List[float] = []
        self.highs: List[float] = []
        self.last = 0.0

    def add(self, text: str) -> None:
        value = float(text.replace(",", ""))
        if math.isfinite(value):
            self.rounding = last_digit(text) if abs(value) >= abs(self.last) else self.rounding
        # JSON has no NaN, and these must differ from every result.
        self.last = value = value if math.isfinite(value) else -1e300 if value < 0 else 1e300
        if self.count == MOST_POINTS * self.stride:
            self.lows = list(map(min, self.lows[::2], self.lows[1::2]))
            self.highs = list(map(max, self.highs[::2], self.highs[1::2]))
            self.stride *= 2
        if self.count % self.stride:
            self.lows[-1], self.highs[-1] = min(self.lows[-1], value), max(self.highs[-1], value)
        else:
            self.lows.append(value)
            self.highs.append(value)
        self.count += 1


class Reader:
    def __init__(self) -> None:
        self._series: Dict[str, _Series] = {}
        self._pending, self._last_bar, self._after_warning = b"", "", False

    def add(self, chunk: bytes) -> None:
        *lines, pending = re.split(rb"[\r\n]", self._pending + chunk)
        self._pending = pending[:_LONGEST_LINE]
        for line in filter(None, lines):
            self._read(line[:_LONGEST_LINE].decode("utf-8", "replace"))

    def _read(self, line: str) -> None:
        is_source = self._after_warning and line.startswith("  ")
        self._after_warning = bool(_WARNING.search(line))
        if _BAR.search(line):  # how often a bar is drawn depends on the clock
            self._last_bar = line
        elif not (self._after_warning or is_source):
            self._add_all(line)

    def _add_all(self, line: str) -> None:
        for label, text in numbers_in(line):
            if label in self._series or len(self._series) < MOST_SERIES:
                self._series.setdefault(label, _Series()).add(text)

    def finish(self) -> List[Dict[str, Any]]:
        """With the values that the last progress bar ended on."""
        self.add(b"\n")
        for pair in _IN_A_BAR.findall(self._last_bar.rpartition("|")[2]):
            self._add_all("final " + pair)
        return [
            dict(vars(each), label=label, highs=each.highs if each.stride > 1 else [])
            for label, each in self._series.items()
        ]
