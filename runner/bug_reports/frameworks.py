"""Which framework a poster is writing about, where their output names several."""

import re
from collections.abc import Sequence

from runner.model.bug_report import Line, ReportedError, StatedValue

_SIGNS = {
    "mxnet": re.compile(r"(?i)(?<![a-z-])mxnet|\bgluon"),
    "torch": re.compile(r"(?i)torch|THCuda|\baten[/\\]"),
    "jax": re.compile(r"(?i)(?<![a-z])jax|XlaRuntimeError"),
    "tensorflow": re.compile(r"(?i)tensorflow|\btf[-.](?:nightly|keras|config|test)"),
}
# TensorFlow logs these as soon as anything imports it, as TensorBoard and transformers do.
_LOGGED_ON_IMPORT = re.compile(r"\b[IWE] (?:tensorflow|external)/|^To enable the following")
_FRAME = re.compile(r"-packages[/\\]")
_WEIGHT_OF_A_FRAME, _WEIGHT_OF_THE_ERROR = 3, 10


def framework_of(lines: Sequence[Line], error: ReportedError | None) -> StatedValue | None:
    def weight(line: Line) -> float:
        if _LOGGED_ON_IMPORT.search(line.text):
            return 0.01
        if error and line is error.line:
            return _WEIGHT_OF_THE_ERROR
        return _WEIGHT_OF_A_FRAME if _FRAME.search(line.text) else 1

    found = {
        name: [line for line in lines if sign.search(line.text)] for name, sign in _SIGNS.items()
    }
    name = max(found, key=lambda name: sum(map(weight, found[name])))
    return StatedValue(name, found[name][0]) if found[name] else None
