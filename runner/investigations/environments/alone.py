"""Explaining a failure by its environment, where no good one was given."""

from functools import partial

from runner.diagnosis.blame import Blame
from runner.investigations.environments.compare import (
    find_culprits,
    reproduce,
    until_stopped,
)
from runner.investigations.environments.history import find_good_past
from runner.investigations.environments.judging import EnvironmentJudge
from runner.investigations.environments.names import name_of
from runner.investigations.environments.remedies import faults_of, try_remedies
from runner.investigations.environments.result import Comparison
from runner.investigations.reproduction import Reproduction
from runner.model.errors import CudamatrixError
from runner.model.failure import Failure
from runner.stacks.axes import AxisMaker

_LABEL = "this environment"
# The framework stays as it is, and a fault on the GPU is nearly always in that.
_OF_PACKAGES = ("python_error", "crash", "unknown", "wrong_result")


def explain_alone(
    found: Reproduction,
    judge: EnvironmentJudge,
    blame: Blame,
    maker: AxisMaker,
    *,
    may_download: bool,
) -> Comparison:
    """First by the faults of its installation, and then by going back in time."""
    assert found.failure
    result = Comparison(found.run, found.goal, ("its past", _LABEL), judge)
    judge.name, judge.failure = partial(name_of, result=result), found.failure
    why_not = _why_not_go_back(judge, found.failure, blame, may_download)
    with until_stopped(result):
        try:
            result.bad = judge.bases.add(found.baseline.stack)
            if why_not and not faults_of(result):  # so no trial is spent on it
                result.reason = why_not
            elif reproduce(result, [judge]):
                try_remedies(result, may_download=may_download)
                if not result.proved:
                    result.reason = why_not or _go_back(result, maker)
        except CudamatrixError as problem:
            result.reason = str(problem)
    return result


def _why_not_go_back(
    judge: EnvironmentJudge, failure: Failure, blame: Blame, may_download: bool
) -> str | None:
    if judge.bundle.workload.needs_reference:
        return "`bisect --good` with its reference finds which difference matters."
    is_of_an_operator = judge.bundle.workload.checks_operators or blame.ground == "disagrees"
    if is_of_an_operator or failure.cause not in _OF_PACKAGES:
        return "Such a failure seldom comes from another package."
    return None if may_download else "Trying older packages would take downloads."


def _go_back(result: Comparison, maker: AxisMaker) -> str | None:
    if why_not := find_good_past(result):
        return why_not
    find_culprits(result, maker)
    return result.reason
