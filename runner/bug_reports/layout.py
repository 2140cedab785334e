"""Putting a value on one line with its label, where a report has them apart."""

import re
from collections import deque
from collections.abc import Iterator, Sequence

from runner.model.bug_report import Line

# MXNet's diagnose.py, Lightning's details, `pip show`, and Ultralytics' checks.
_SECTION = re.compile(
    r"-{3,} ?(\w+) Info ?-{3,}|[*-] (CUDA|Packages|System|Lightning):|Name: (\S+)|Setup complete.*"
)
_VERSION_KEY = re.compile(r"(?i)(?:- )?version *:")
_CUDA_ROW = re.compile(r"CUDA \d+\.\d")
_LABEL = re.compile(
    r"(?i)[#*\- ]*(?:what |which )?(?:nvidia |gpu )?"
    r"(?:(?:py)?torch|mxnet|tensorflow|jax(?:lib)?|cuda|cudnn|cuda/cudnn|python|driver|gpu)"
    r"(?: versions?| model| ?版本| are you using)*(?: \([^()]*\))? ?[:?]?"
)
_ASKS = re.compile(
    r"\b\w{1,30}\.__version__|torch\.version\.cuda|cudnn\.version\(\)|is_available\(\)"
)
_PRINTED = re.compile(
    r"(?:Out ?\[\d+\]: ?|returns |gives |prints |[=-]> ?)?"
    r"[('\" ]*(?:\d[\w.+]*|None|True|False)(?:[,'\") ]|$)"
)
_PRINTED_VALUE = re.compile(r"(?<![\w\[])(?:\d+\.[\w.+]+|\d{4,5}\b|None|True|False)")
_IS_NO_QUESTION = re.compile(r"\d\.\d|\d{4}|[<>=]=|\.split|True|False| else |:$")
_MOST_LINES_APART = 8  # lines between a question and its answer


def labelled(lines: Sequence[Line]) -> Iterator[tuple[Line, str]]:
    """Each line that has text, and that text with single spaces and its label in front."""
    section = previous = ""
    questions = _Questions()
    for line in lines:
        if text := " ".join(line.text.split()):
            if heading := _SECTION.fullmatch(text):
                section = heading[1] or heading[3] or f"torch {heading[2] or 'checks'}"
            yield line, questions.answer(text) or _with_label(text, section, previous)
            previous = text


def _with_label(text: str, section: str, previous: str) -> str:
    if section and _VERSION_KEY.match(text):
        return f"{section} {text.lstrip('- ')}"
    if section == "torch checks" and _CUDA_ROW.fullmatch(text):
        return f"torch {text}"
    if previous.startswith("Driver Version :") and text.startswith("CUDA Version :"):
        return f"driver {text}"  # nvidia-smi -q
    if _LABEL.fullmatch(previous) and re.match(r"[-* ]*v?\d", text):
        return f"{previous.strip('#*-:? ')}: {text.lstrip('-* ')}"
    return text


class _Questions:
    """Pairs what a Python session asks for with what it prints, a few lines on."""

    def __init__(self) -> None:
        self._open: deque[str] = deque(maxlen=_MOST_LINES_APART)
        self._waited = 0

    def answer(self, text: str) -> str | None:
        self._waited += 1
        if self._waited > _MOST_LINES_APART:
            self._open.clear()
        if self._open and _PRINTED.match(text):
            values = _PRINTED_VALUE.findall(text)
            return "; ".join(filter(None, map(self._paired, values)))
        asked = _ASKS.findall(text)
        if asked and not _IS_NO_QUESTION.search(_ASKS.split(text)[-1]):
            self._open.extend(asked)
            self._waited = 0
        return None

    def _paired(self, value: str) -> str | None:
        """Only `is_available()` prints True or False, and it may have been asked in passing."""
        is_truth = value in ("True", "False")
        while self._open and not is_truth and self._open[0] == "is_available()":
            self._open.popleft()
        if self._open and is_truth == (self._open[0] == "is_available()"):
            return f"{self._open.popleft()}: {value}"
        return None
