"""Whether a trial counts as a pass, as a failure of its stack, or as neither."""

import re

from runner.diagnosis import suite_output
from runner.diagnosis.failures import explain, failure_of, hidden_error, hung_on_error
from runner.diagnosis.log import read_log, without_source
from runner.diagnosis.not_finite import first_not_finite, stops_for_nan
from runner.model.failure import Failure
from runner.model.gpu import Device
from runner.model.trial import Observation, Outcome
from runner.model.workload import Workload
from runner.stacks.matrix.patterns import matching_line

_NO_SCRIPT = re.compile(
    r"(?m)^\S*python[\d.]*: (can't open file|No module named|Error while find).*"
)
_SHELL_GAVE_UP = re.compile(
    r"(?m)^(?:\S*sh|\S+: line \d+): (?:(?:line )?\d+: )?"
    r"(?:.*: (?:command )?not found|.*No such file(?: or directory)?|.*can't cd .*)$"
)
# With any of these, a command line may itself deal with a status, or expect one.
_CHECKS = re.compile(r"[|&!`]|\$[?(]|\b(if|while|until)\b|sh\b|\bmake\b")
_NOT_FOUND = {126, 127}  # a shell's own statuses
_MISSING_MODULE = re.compile(r"ModuleNotFoundError: No module named '(\w+)'")
_WHAT_IS_SENT = (
    "A trial gets only its script, the modules it imports, and the files named in its arguments. "
    "`project` (--project) sends a whole folder, and `pip` (--pip) adds packages."
)
_TO_CHECK = (
    "That takes torch 1.13 or later, and work on the chosen device. To compare what it prints, "
    "give --against cpu or a stack."
)
_IN_A_PROJECT = "Its paths start from the project. `pip` and `system` add programs."


def judge(
    seen: Observation, workload: Workload, device: Device, framework: str | None
) -> tuple[Outcome, Failure | None]:
    matched = workload.match and matching_line(workload.match, without_source(seen.log))
    hidden = hidden_error(seen)
    if not hidden and (unfinished := _why_it_did_not_run(seen, workload)):
        return "error", unfinished
    if silent := _silent_outcome(seen, workload):
        return silent
    if not _has_ended_well(seen, workload):
        failure = explain(seen)
    elif hidden or matched:
        failure = explain(seen, hidden or matched)
    else:
        return "pass", None
    if seen.cell:
        failure = failure.model_copy(update={"summary": f"{failure.summary} in cell {seen.cell}"})
    # With no driver at all, CUDA calls it too old.
    is_driverless = failure.cause == "driver_too_old" or "stub library" in failure.line
    if failure.cause == "no_gpu_runtime" or (device == "cpu" and is_driverless):
        return "error", failure_of("no_gpu_runtime", failure.line)
    if missing := _MISSING_MODULE.search(failure.line):
        if {missing[1], framework} == {"torch", "mxnet"}:
            return "skipped", failure_of(
                failure.cause, failure.line, summary=f"written for {missing[1]}"
            )
        advice = (
            f"That is no fault of the GPU. Add the package with {missing[1]} to `pip`, or --pip."
        )
        failure = failure_of(
            failure.cause, failure.line, summary=f"lacks {missing[1]}", advice=advice
        )
    if workload.match and not (matched or matching_line(workload.match, failure.line)):
        return "unrelated", failure
    return _by_symptom(failure, workload, seen.log)


def _by_symptom(failure: Failure, workload: Workload, log: str) -> tuple[Outcome, Failure]:
    if workload.symptom != "nan":
        return "fail" if workload.symptom == "crash" else "unrelated", failure
    # A script that checks its own numbers raises where another prints NaN.
    if stops_for_nan(failure, log):
        return "fail", not_finite_failure(failure.line)
    return "fail" if failure.cause == "wrong_result" else "unrelated", failure


def _silent_outcome(seen: Observation, workload: Workload) -> tuple[Outcome, Failure] | None:
    if workload.symptom == "nan" and (found := first_not_finite(seen.log)):
        return "fail", not_finite_failure(found.line)
    if not workload.checks_operators:
        return None
    if wrong := seen.findings and seen.findings.wrong:
        advice = "`locate --symptom numbers` says where."
        failure = failure_of(
            "wrong_result", wrong.error or "", summary="wrong numbers", advice=advice
        )
        return "fail", failure.model_copy(update={"signature": "an operator is wrong"})
    if _has_ended_well(seen, workload) and not (seen.findings and seen.findings.checked):
        line = "None of its operators could be checked"
        return "error", failure_of("unknown", line, summary="nothing checked", advice=_TO_CHECK)
    return None


def not_finite_failure(line: str) -> Failure:
    advice = "`locate --symptom nan` finds the operator that makes it."
    failure = failure_of("wrong_result", line, summary="NaN or infinity", advice=advice)
    return failure.model_copy(update={"signature": "printed NaN or infinity"})


def _why_it_did_not_run(seen: Observation, workload: Workload) -> Failure | None:
    cure = _IN_A_PROJECT if workload.project else _WHAT_IS_SENT
    if line := seen.start_error or _what_was_not_found(seen):
        advice = f"The command never started. {cure}"
        failure = failure_of("unknown", line, summary="could not start", advice=advice)
        return failure.model_copy(update={"has_started": False})
    if seen.not_run:
        advice = "Run tests with their runner, and give a notebook as the script (--script)."
        return failure_of("unknown", seen.not_run, summary="nothing ran", advice=advice)
    is_tidy = seen.exit_code in (0, 4, 5) and not seen.python_raised  # as the runners then exit
    if is_tidy and (line := suite_output.why_none_ran(seen.log)):
        advice = f"No test ran: none was found, or each was skipped. {cure}"
        return failure_of(
            "unknown", f"The tests ended with: {line}", summary="no test ran", advice=advice
        )
    return None


def _what_was_not_found(seen: Observation) -> str | None:
    """The statuses say that a program or a script was missing, and the log only says which."""
    statuses = {seen.exit_code, seen.hidden_exit, *seen.python_exits}
    no_script, gave_up = _NO_SCRIPT.search(seen.log), _SHELL_GAVE_UP.search(seen.log)
    if seen.python_raised or (seen.timed_out and seen.python_began):
        return None
    if no_script and (2 if no_script[1] == "can't open file" else 1) in statuses:
        is_last = no_script[0].strip() == read_log(seen.log[-2000:]).last_line
        return no_script[0] if is_last or seen.exit_code == 0 else None
    has_done_nothing = seen.python_began is False and seen.exit_code is not None
    return gave_up[0] if gave_up and (statuses & _NOT_FOUND or has_done_nothing) else None


def _has_ended_well(seen: Observation, workload: Workload) -> bool:
    # A shell reports its last command's status, so `python train.py | tee log` always exits 0.
    has_failed_tests = seen.python_exits and suite_output.has_failed(seen.log)
    is_unchecked = isinstance(workload.command, str) and not _CHECKS.search(workload.command)
    if seen.python_raised or seen.python_killed or has_failed_tests:
        return False
    if seen.timed_out:
        return bool(workload.survive) and not (seen.hung or hung_on_error(seen))
    return seen.exit_code == 0 and not (seen.hidden_exit or (is_unchecked and seen.python_exits))
