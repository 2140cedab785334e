"""The built-in workloads that are most like what a report was running."""

import re
from collections.abc import Iterable

from runner.guest.workloads.parameters import BUILTINS
from runner.model.bug_report import Line, ReportedStack

RECURRENT = re.compile(r"(?i)lstm|(?<![a-z])(?:gru|rnn)s?(?![a-z])")
# Of those for recurrent models, the first that fits is the nearest.
_SIGNS = {
    "lstm-to-gpu": r"flatten_parameters|_cudnn_rnn_flatten_weight",
    "awd-lstm": r"awd[-_ ]?lstm|weight[-_ ]?drop",
    "lstm-decoder": r"(?:lstm|rnn|attention)[-_ ]?decoder|decoder[-_ ]?(?:lstm|rnn)",
    "bilstm-dropout": r"bi[-_ ]?lstm|bidirectional ?= ?True|gluon[./]rnn",
    "char-word-rnn": r"",
}


def nearest_workload(stack: ReportedStack) -> str:
    lines = [line for line in stack.lines if RECURRENT.search(line.text) or "flatten" in line.text]
    text = "\n".join(line.text for line in lines)
    framework = stack.get("framework") or "torch"
    fitting = (
        name
        for name, sign in _SIGNS.items()
        if text and framework in BUILTINS[name].frameworks and re.search(sign, text, re.IGNORECASE)
    )
    return next(fitting, "bilstm-dropout" if text else "smoke")


def line_with(pattern: re.Pattern[str], lines: Iterable[Line]) -> Line | None:
    return next((line for line in lines if pattern.search(line.text)), None)
