"""Whether a trial counts as a pass, as a failure of its stack, or as neither."""

import re

from runner.diagnosis.failures import explain, failure_of, hung_on_error, is_beyond_recovery
from runner.diagnosis.log import read_log, without_source
from runner.model.failure import Failure
from runner.model.gpu import Device
from runner.model.trial import Observation, Outcome
from runner.model.workload import Workload

_NO_SCRIPT = re.compile(r"(?m)^\S*python[\d.]*: can't open file .*")
_SHELL_GAVE_UP = re.compile(r": (command )?not found$|: cannot open \S+: No such|: cd: |: can't cd")
_MISSING_MODULE = re.compile(r"ModuleNotFoundError: No module named '(\w+)'")
_WHAT_IS_SENT = (
    "A trial gets only its script, the modules it imports, and the files named in its arguments. "
    "`project` (--project) sends a whole folder."
)
_IN_A_PROJECT = "Its paths start from the project. `pip` and `system` add programs."


def judge(
    seen: Observation, workload: Workload, device: Device, framework: str | None
) -> tuple[Outcome, Failure | None]:
    if line := _why_it_never_started(seen):
        advice = (
            f"The command never started. {_IN_A_PROJECT if workload.project else _WHAT_IS_SENT}"
        )
        return "error", failure_of("unknown", line, summary="could not start", advice=advice)
    if _passed(seen, workload):
        return "pass", None
    failure = explain(seen)
    # With no driver at all, CUDA calls it too old.
    is_driverless = failure.cause == "driver_too_old" or "stub library" in failure.line
    if failure.cause == "no_gpu_runtime" or (device == "cpu" and is_driverless):
        return "error", failure_of("no_gpu_runtime", failure.line)
    if missing := _MISSING_MODULE.match(failure.line):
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
    said = (without_source(seen.log), failure.line)
    if workload.match and not any(re.search(workload.match, text, re.MULTILINE) for text in said):
        return "unrelated", failure
    return "fail", failure


def _why_it_never_started(seen: Observation) -> str | None:
    if seen.start_error:
        return seen.start_error
    if no_script := _NO_SCRIPT.search(seen.log):
        return no_script[0]
    last_line = read_log(seen.log[-2000:]).last_line
    return last_line if seen.exit_code and _SHELL_GAVE_UP.search(last_line) else None


def _passed(seen: Observation, workload: Workload) -> bool:
    if seen.timed_out and workload.survive:
        # A process can hang for good on its way out of an error. That is not surviving.
        is_dead = any(map(is_beyond_recovery, read_log(seen.log).errors))
        return not (seen.python_raised or is_dead or hung_on_error(seen))
    # A shell reports its last command's status, so `python train.py | tee log` always exits 0.
    may_be_shell = workload.command or (workload.script and workload.script.suffix == ".sh")
    is_masked = may_be_shell and (seen.python_raised or "\nFatal Python error: " in "\n" + seen.log)
    return seen.exit_code == 0 and not is_masked
