"""Find where a workload goes wrong that ends without an error."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from runner.diagnosis.blame import Blame, Ground
from runner.diagnosis.location import Location
from runner.guest.tracing.not_finite import GIVEN
from runner.investigations import watching
from runner.investigations.measuring.against import AgainstReference
from runner.investigations.measuring.lines import LineChange, changed_lines
from runner.investigations.measuring.samples import NoValue
from runner.investigations.reproduction import Reproducer, Reproduction
from runner.investigations.watching import Attempt, Method, tracing
from runner.model.findings import Call, TracedCall
from runner.model.trial import Observation

_ANOMALY = re.compile(r"Function '(\w+?)Backward\d*' returned nan")
_BY_LINES, _BY_CHECKS = "tracing each line", "a check of each operator"
_GROUNDS: dict[str | None, Ground] = {
    "undefined": "undefined",
    "overflow": "overflow",
    "wrong": "disagrees",
    None: "no-reference",
}


@dataclass
class SilentFault:
    location: Location = field(default_factory=lambda: Location(""))
    blame: Blame = field(default_factory=lambda: Blame("no-operator"))
    lines: list[LineChange] = field(default_factory=list)
    saved_inputs: Mapping[int, bytes] = field(default_factory=dict)


def locate_silent(reproducer: Reproducer, attempts: list[Attempt]) -> SilentFault:
    found, trials = reproducer.found, reproducer.trials
    if found.stack.framework != "torch":
        return SilentFault()
    if found.baseline.workload.checks_operators:
        return _Watcher(reproducer, attempts).confirm_wrong(found.failed[0].observation)
    if found.baseline.workload.symptom == "nan":
        return _Watcher(reproducer, attempts).locate_nan()
    assert isinstance(trials, AgainstReference)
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


def first_wrong(found: Reproduction) -> SilentFault | None:
    """What the trial that checked the operators has shown by itself."""
    findings = found.failed[0].observation.findings
    wrong = findings.wrong if findings else None
    return _unconfirmed(wrong) if wrong else None


def _unconfirmed(wrong: TracedCall) -> SilentFault:
    return SilentFault(Location.of_call(_BY_CHECKS, wrong), Blame("unconfirmed"))


def first_look(reproducer: Reproducer) -> Location | None:
    """What one trial at most can show."""
    found = reproducer.found
    if found.baseline.workload.symptom == "nan" and found.stack.framework == "torch":
        seen = _Watcher(reproducer, []).look(_finding_nan(), once=True)
    else:
        seen = found.failed[0].observation
    traced = next(iter(seen.findings.failed), None) if seen and seen.findings else None
    is_true = traced and (traced.is_wrong or traced.error != GIVEN)
    return Location.of_call("", traced) if traced and is_true else None


def _finding_nan(**options: object) -> Method:
    return tracing(finds_nan=True, follows_forward=True, is_eager=False, **options)


class _Watcher:
    def __init__(self, reproducer: Reproducer, attempts: list[Attempt]) -> None:
        self._reproducer, self._attempts = reproducer, attempts

    def look(self, method: Method, *, once: bool = False) -> Observation | None:
        """None if the fault does not show under this method."""
        self._attempts.append(attempt := Attempt(method.name, is_eager=method.is_eager))
        watching.watch(method, self._reproducer, attempt, once=once)
        return attempt.trial.observation if attempt.trial else None

    def confirm_wrong(self, seen: Observation) -> SilentFault:
        """A second trial confirms the call and saves its inputs, or narrows compiled code down."""
        assert seen.findings
        first = seen.findings.wrong
        assert first
        operator = first.call.operator if first.call else ""
        method = replace(tracing(inspect=[operator, first.number, first.rank]), name=_BY_CHECKS)
        again = self.look(method)
        traced = again.findings.wrong if again and again.findings else None
        is_compiled = first.stage is not None
        if not (traced and (traced.stage is not None if is_compiled else _is_at(traced, first))):
            return _unconfirmed(first)
        blame = Blame("only-compiled" if is_compiled else "disagrees")
        return SilentFault(Location.of_call(_BY_CHECKS, traced), blame, [], self._saved(traced))

    def _saved(self, traced: TracedCall) -> Mapping[int, bytes]:
        trials, baseline = self._reproducer.trials, self._reproducer.found.baseline
        return trials.saved_inputs(baseline) if traced.has_saved_inputs else {}

    def locate_nan(self) -> SilentFault:
        method = _finding_nan()
        if not ((seen := self.look(method)) and seen.findings):
            return SilentFault()
        if seen.findings.tracer == "functions":
            return SilentFault(_by_anomaly_mode(seen))
        traced = next(iter(seen.findings.failed), None)
        if seen.findings.has_compiled and not (traced and traced.error != GIVEN):
            method = tracing(finds_nan=True, follows_forward=True, is_eager=True)
            if not ((seen := self.look(method)) and seen.findings):
                is_hidden = self._attempts[-1].ending == "hid"
                return self._in_compiled_code() if is_hidden else SilentFault()
            traced = next(iter(seen.findings.failed), None)
        return self._of_origin(method, traced) if traced else SilentFault()

    def _of_origin(self, method: Method, traced: TracedCall) -> SilentFault:
        location = Location.of_call(method.name, traced)
        if traced.error == GIVEN:
            return SilentFault(location, Blame("given-nan"))
        if _divides_in_half_optimizer(traced):
            return SilentFault(location, Blame("half-optimizer"))
        # A gradient's formula is the library's, so what it divides by is not the user's choice.
        is_open = traced.reference == "undefined" and traced.is_backward
        blame = Blame("no-gradient" if is_open else _GROUNDS[traced.reference])
        if blame.party == "library" and traced.call:
            inspect = [traced.call.operator, traced.number, traced.rank]
            again = self.look(_finding_nan(inspect=inspect))
            same = next(iter(again.findings.failed), None) if again and again.findings else None
            if not (same and _is_at(same, traced)):
                return SilentFault(location, Blame("unconfirmed"))
            return SilentFault(Location.of_call(method.name, same), blame, [], self._saved(same))
        return SilentFault(location, blame)

    def _in_compiled_code(self) -> SilentFault:
        """No tracer sees its operators, but its results can be compared with eager ones."""
        method = replace(tracing(checks="compiled", inspect=["", 0, None]), name=_BY_CHECKS)
        found = self._reproducer.found
        trial = self._reproducer.draw(
            watching.watched(method, self._reproducer), found.failed[0].seed
        )
        wrong = trial.observation.findings and trial.observation.findings.wrong
        location = Location.of_call(_BY_CHECKS, wrong) if wrong else Location("")
        return SilentFault(location, Blame("only-compiled"))


def _divides_in_half_optimizer(traced: TracedCall) -> bool:
    """Adam and its kin take their step with `addcdiv_`."""
    if not (traced.call and traced.call.name.endswith("addcdiv_")):
        return False
    updated = traced.call.tensors[0]
    return updated.requires_grad and updated.dtype == "float16" and traced.reference != "wrong"


def _is_at(one: TracedCall, other: TracedCall) -> bool:
    first, second = (Location.of_call("", each) for each in (one, other))
    return (first.operator, first.frame) == (second.operator, second.frame)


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
