"""The likely causes of a reported failure, each with its evidence."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from runner.bug_reports.builds import Candidate, candidates, cards_of, contents_of
from runner.bug_reports.workloads import RECURRENT, line_with
from runner.diagnosis.causes import DESCRIPTIONS
from runner.diagnosis.compatibility import accounts_for, nearest_that_runs, predict
from runner.diagnosis.inference import NEARLY_FULL, SHORT_OF_MEMORY
from runner.diagnosis.known_causes import known_cause, without_an_error
from runner.diagnosis.toolkits import toolkits
from runner.model.bug_report import Line, Report, ReportedStack
from runner.model.failure import Cause
from runner.model.gpu import Card
from runner.model.prediction import Contents, Prediction
from runner.model.stack import Build
from runner.model.versions import numbers, truncate
from runner.stacks.builds.catalogue import wheels_like

Strength = Literal["stated", "likely", "possible"]
_STRONGEST_FIRST = ("likely", "stated", "possible")
_VAGUE: tuple[Cause, ...] = ("unknown", "launch_failure", "illegal_access")
_MEMORY = re.compile(r"(\d{1,7}) ?MiB */ *(\d{3,7}) ?MiB")
_NAN_LOSS = re.compile(r"(?i)loss\w{0,20}\W{1,4}(?:is |was |became |becomes )?nan\b")
_CAPABILITY_WARNING = re.compile(r"(?i)capability|kernels for this GPU")


@dataclass(frozen=True)
class Finding:
    strength: Strength
    """`stated` by the error itself; `likely` where a rule accounts for it; else `possible`."""
    cause: Cause | None
    message: str
    evidence: tuple[Line, ...]
    remedy: str = ""
    builds: tuple[Build, ...] = ()
    """Those to compare, to put this to the test."""
    source: str | None = None


def subject_of(report: Report) -> ReportedStack | None:
    """The stack that the thread is about: the opener's, unless that shows no trouble."""
    troubled = (stack for stack in report.stacks if stack.outcome == "fails")
    return next(troubled, report.stacks[0] if report.stacks else None)


def findings_for(stack: ReportedStack) -> list[Finding]:
    if stack.get("variant") == "cpu" and stack.outcome == "fails":
        message, remedy = "This torch was built without CUDA.", "Install a CUDA build."
        return [Finding("likely", "no_gpu_runtime", message, _lines(stack, "variant"), remedy)]
    if stack.get("variant") == "rocm":
        message = "This is a ROCm build, of which cudamatrix knows nothing."
        return [Finding("possible", None, message, _lines(stack, "variant"))]
    card, builds = card_in_question(stack), candidates(stack)
    known = list(_from_known_causes(stack))
    found = list(_from_rules(stack, builds, card))
    if all(finding.strength == "possible" for finding in known):
        found += _from_the_error(stack, builds, card)
    likely = {finding.cause for finding in found if finding.strength == "likely"}
    found = [f for f in found if f.strength != "stated" or f.cause not in likely]
    found += known
    if stack.outcome == "fails" and (stack.error is None or stack.error.cause in _VAGUE):
        found += _from_the_circumstances(stack)
        found += [] if likely else _from_known_defects(stack, builds, card)
    return sorted(found, key=lambda finding: _STRONGEST_FIRST.index(finding.strength))


def card_in_question(stack: ReportedStack) -> Card | None:
    """One card that the build has no code for is enough, even beside others that it has."""
    cards, builds = cards_of(stack), candidates(stack)
    contents = contents_of(builds[0].build, stack) if builds else Contents()
    failing = (card for card in cards if predict(contents, card).verdict == "fails")
    return next(failing, cards[0] if cards else None)


def cause_of(stack: ReportedStack, findings: Sequence[Finding]) -> Cause | None:
    firm = (f.cause for f in findings if f.strength != "possible" and f.cause)
    otherwise: Cause | None = "unknown" if stack.outcome == "fails" else None
    return next(firm, stack.error.cause if stack.error else otherwise)


def _lines(stack: ReportedStack, *names: str) -> tuple[Line, ...]:
    lines = [stack.said[name].line for name in names if name in stack.said]
    return tuple(dict.fromkeys(lines))


def _from_rules(
    stack: ReportedStack, builds: Sequence[Candidate], card: Card | None
) -> Iterator[Finding]:
    if not builds or stack.outcome == "works":
        return
    build, is_stated = builds[0].build, "cuda" in stack.said
    if card is None:
        yield from _from_the_drivers_cuda(stack, build, is_stated)
        return
    # A CUDA that is only named is often the system's, while pip gave them its usual build.
    usual = [] if is_stated else [b for b in wheels_like(build) if b.source == "pypi"]
    for suspect in dict.fromkeys([build, *usual]):
        prediction = predict(contents_of(suspect, stack), card)
        if strength := _strength(stack, prediction, suspect, card):
            yield _prediction_finding(stack, suspect, card, prediction, strength)
            return
    if card.driver is None:
        yield from _from_the_drivers_cuda(stack, build, is_stated)


def _strength(
    stack: ReportedStack, prediction: Prediction, build: Build, card: Card
) -> Strength | None:
    error = stack.error
    if prediction.verdict in ("caveat", "unknown"):
        return "likely" if error and accounts_for(prediction, error.text) else None
    if prediction.verdict != "fails":
        return None
    if error and error.cause in {ground.cause for ground in prediction.grounds}:
        return "likely"
    if error and error.cause != "unknown":
        return "possible"
    # A build that is only assumed needs more: the fault's own sign, or that any build would fail.
    signs = [
        re.compile(ground.error, re.IGNORECASE) for ground in prediction.grounds if ground.error
    ]
    others = (predict(contents_of(other, stack), card).verdict for other in wheels_like(build))
    is_firm = (
        "cuda" in stack.said
        or any(line_with(sign, stack.lines) for sign in signs)
        or all(verdict == "fails" for verdict in others)
    )
    return "likely" if is_firm else "possible"


def _prediction_finding(
    stack: ReportedStack, build: Build, card: Card, prediction: Prediction, strength: Strength
) -> Finding:
    name = f"{build.framework} {build.version}"
    if "cuda" in stack.said:
        message = f"{name} with CUDA {build.cuda}: {prediction.reason}"
    else:
        origin = "PyPI's" if build.source == "pypi" else f"the CUDA {build.cuda} build of"
        message = (
            f"The build is not stated; take {origin} {name}, whatever CUDA the system has. "
            + prediction.reason
        )
    cure = nearest_that_runs(Contents.of(build), card)
    if cure is None:
        remedy = "No other build is known to run there."
    elif cure.version == build.version:
        remedy = f"The CUDA {cure.cuda} build of {name} should work."
    else:
        remedy = f"The nearest build that should work is {cure}."
    causes = [ground.cause for ground in prediction.grounds]
    cause = stack.error.cause if stack.error and stack.error.cause in causes else None
    cause = cause or next(filter(None, causes), None)
    names = ["version", "cuda", "gpu" if "gpu" in stack.said else "capability"]
    evidence = _lines(stack, *names, *["driver"] * ("driver_too_old" in causes))
    evidence += tuple(said.line for said in stack.other_gpus if said.line not in evidence)
    builds = tuple(b for b in (build, cure) if b and b.package)
    return Finding(strength, cause, message, evidence, remedy, builds)


def _from_the_drivers_cuda(
    stack: ReportedStack, build: Build, is_stated: bool
) -> Iterator[Finding]:
    """Some errors give no driver version, but only the newest CUDA that it can run."""
    ceiling, driver = stack.get("driver_cuda"), stack.get("driver")
    toolkit = toolkits().get(build.cuda or "")
    if not (toolkit and (ceiling or driver)):
        return
    digits = 1 if numbers(toolkit.cuda) >= (11,) else 2  # from CUDA 11 a driver serves its major
    if driver:
        is_too_old = numbers(driver)[0] < numbers(toolkit.never_below)[0]
    else:
        is_too_old = numbers(truncate(f"{ceiling}.9", digits)) < numbers(toolkit.cuda)[:digits]
    if is_too_old:
        is_firm = stack.error.cause == "driver_too_old" if stack.error else is_stated
        has = f"is {driver}" if driver else f"goes up to CUDA {ceiling}"
        yield Finding(
            "likely" if is_firm and stack.outcome == "fails" else "possible",
            "driver_too_old",
            f"{build} needs driver {toolkit.needs_linux} or newer. This one {has}.",
            _lines(stack, "version", "cuda", "driver" if driver else "driver_cuda"),
            DESCRIPTIONS["driver_too_old"][1],
        )


def _from_known_causes(stack: ReportedStack) -> Iterator[Finding]:
    error, text = stack.error, "\n".join(line.text for line in stack.lines)
    if error and (known := known_cause(f"{error.text}\n{error.line.text}", text)):
        strength: Strength = "likely" if known.is_certain else "possible"
        cause = None if error.cause == "unknown" else error.cause
        message, remedy, source = known.message, known.remedy, known.source
        yield Finding(strength, cause, message, (error.line,), remedy, source=source)
    elif stack.outcome == "fails" and (error is None or error.cause == "unknown"):
        for known in without_an_error(text):
            line = line_with(re.compile(known.beside[-1], re.IGNORECASE), stack.lines)
            evidence = (line,) if line else ()
            yield Finding(
                "possible", None, known.message, evidence, known.remedy, source=known.source
            )


def _from_the_error(
    stack: ReportedStack, builds: Sequence[Candidate], card: Card | None
) -> Iterator[Finding]:
    error = stack.error
    if error is None or error.cause == "unknown":
        return
    summary, advice = DESCRIPTIONS[error.cause]
    is_known = card and builds and "cuda" in stack.said and error.cause == "arch_unsupported"
    if is_known and card and predict(Contents.of(builds[0].build), card).verdict == "runs":
        fits = f"{builds[0].build} has kernels for the {card.name}"
        evidence = tuple(dict.fromkeys([*_lines(stack, "version", "gpu"), error.line]))
        if error.is_warning and _CAPABILITY_WARNING.search(error.text):
            remedy = "If it is the build that ran, the warning is harmless."
            yield Finding("possible", None, f"{fits}, whatever the warning says.", evidence, remedy)
        else:
            yield Finding(
                "likely",
                error.cause,
                f"{fits}. So suspect a compiled extension, another GPU in the machine, or another "
                "environment than the one described.",
                evidence,
                "`check --env FOLDER`, on that machine, reads what each extension was built for.",
            )
        return
    cure = None
    if card and builds and error.cause in ("arch_unsupported", "driver_too_old"):
        cure = nearest_that_runs(Contents.of(builds[0].build), card)
        if predict(Contents.of(builds[0].build), card).verdict == "runs":
            cure = None  # that would be the very build under suspicion
    advice += f" The nearest wheel that should work is {cure}." if cure else ""
    message = f"The error means: {summary}."
    yield Finding("stated", error.cause, message, (error.line,), advice, (cure,) if cure else ())


def _from_the_circumstances(stack: ReportedStack) -> Iterator[Finding]:
    uses = [
        (m, line) for line in stack.lines for m in [_MEMORY.search(line.text)] if m and int(m[2])
    ]
    if full := [(m, line) for m, line in uses if NEARLY_FULL <= int(m[1]) / int(m[2]) <= 1]:
        (used, total), line = map(int, full[0][0].groups()), full[0][1]
        yield Finding(
            "possible",
            "out_of_memory",
            f"The GPU's memory was nearly full: {used} of {total} MiB, or {used / total:.1%}. "
            + SHORT_OF_MEMORY,
            (line,),
            DESCRIPTIONS["out_of_memory"][1],
        )
    if nan := line_with(_NAN_LOSS, stack.lines):
        remedy = "Find where the NaN starts: the crash may only follow from it."
        yield Finding("possible", "wrong_result", "The loss was NaN.", (nan,), remedy)
    if "os" in stack.said and stack.error:
        yield Finding(
            "possible",
            stack.error.cause,
            "It ran on Windows, where random crashes of this kind have come and gone with the "
            "driver (pytorch#27837).",
            _lines(stack, "os"),
            "Try another driver. No stack varies the driver or the system, so a pass on Linux "
            "says little.",
        )


def _from_known_defects(
    stack: ReportedStack, builds: Sequence[Candidate], card: Card | None
) -> Iterator[Finding]:
    if not (builds and card):
        return
    build = builds[0].build
    prediction, recurrent = predict(Contents.of(build), card), line_with(RECURRENT, stack.lines)
    for note in prediction.notes:
        yield Finding("possible", None, f"{note.reason} ({note.source})", _lines(stack, "gpu"))
    if recurrent and prediction.rnn_notes:
        yield Finding(
            "possible",
            None,
            f"The model is recurrent, and {build} has known defects there. "
            + " ".join(note.reason for note in prediction.rnn_notes),
            (recurrent,),
            "See whether it still fails with `torch.backends.cudnn.enabled = False`.",
        )
