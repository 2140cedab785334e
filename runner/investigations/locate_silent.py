"""Find where a workload goes wrong that ends without an error."""

import re
from dataclasses import dataclass, field, replace

from runner.diagnosis.blame import Blame
from runner.diagnosis.location import Location
from runner.guest.tracing.not_finite import GIVEN
from runner.investigations import watching
from runner.investigations.measuring.against import AgainstReference
from runner.investigations.measuring.lines import LineChange, changed_lines
from runner.investigations.measuring.samples import NoValue
from runner.investigations.reproduction import Reproducer
from runner.investigations.watching import Attempt, tracing
from runner.model.findings import Call, TracedCall
from runner.model.trial import Observation

_ANOMALY = re.compile(r"Function '(\w+?)Backward\d*' returned nan")
_BY_LINES = "tracing each line"


@dataclass
class SilentFault:
    location: Location = field(default_factory=lambda: Location(""))
    blame: Blame = field(default_factory=lambda: Blame("no-operator"))
    lines: list[LineChange] = field(default_factory=list)


def locate_silent(reproducer: Reproducer, attempts: list[Attempt]) -> SilentFault:
    found, trials = reproducer.found, reproducer.trials
    if found.stack.framework != "torch":
        return SilentFault()
    if not isinstance(trials, AgainstReference) or found.baseline.workload.symptom == "nan":
        return _locate_nan(reproducer, attempts)
    try:
        lines = changed_lines(trials, found.baseline, found.failed[0].seed)
    except NoValue as problem:
        attempts.append(Attempt(_BY_LINES, "unavailable", 0, str(problem)))
        return SilentFault()
    if not lines:
        return SilentFault()
    first = lines[0]
    traced = TracedCall(call=Call(operator=f"aten::{first.operator}")) if first.operator else None
    return SilentFault(Location(_BY_LINES, (first.frame,), traced=traced), lines=lines)


def _locate_nan(reproducer: Reproducer, attempts: list[Attempt]) -> SilentFault:
    method = tracing(finds_nan=True, follows_forward=True)
    attempts.append(attempt := Attempt(method.name))
    watching.watch(method, reproducer, attempt)
    seen = attempt.trial.observation if attempt.trial else None
    if not (seen and seen.findings):
        return SilentFault()
    if seen.findings.tracer == "functions":
        return SilentFault(_by_anomaly_mode(seen))
    if not (traced := next(iter(seen.findings.failed), None)):
        return SilentFault()
    frames = traced.frames or (traced.forward.frames if traced.forward else ())
    location = Location(method.name, frames, traced.is_backward, traced=traced)
    if traced.error == GIVEN:
        return SilentFault(location, Blame("given-nan"))
    # A gradient's formula is the library's, so what it divides by is not the user's choice.
    is_users = traced.is_undefined and not traced.is_backward
    return SilentFault(location, Blame("undefined" if is_users else "no-reference"))


def _by_anomaly_mode(seen: Observation) -> Location:
    """It names the wrong place if the NaN was there before the backward pass."""
    assert seen.findings
    found = _ANOMALY.search(seen.log)
    if not found or any(call.error == GIVEN for call in seen.findings.failed):
        return Location("")
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", found[1]).lower()
    traced = TracedCall(call=Call(operator=f"aten::{name}"), is_backward=True)
    location = Location("anomaly mode", is_backward=True, traced=traced)
    return replace(location.with_forward_line(seen.log), lacks_forward_line=False)
