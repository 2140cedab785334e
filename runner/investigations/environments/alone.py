"""Explaining a failure by its environment, where no good one was given."""

from functools import partial

from runner.investigations.environments.compare import (
    find_culprits,
    reproduce,
    until_stopped,
)
from runner.investigations.environments.history import find_good_past
from runner.investigations.environments.judging import EnvironmentJudge
from runner.investigations.environments.names import name_of
from runner.investigations.environments.remedies import try_remedies
from runner.investigations.environments.result import Comparison
from runner.investigations.reproduction import Reproduction
from runner.model.errors import CudamatrixError
from runner.stacks.axes import AxisMaker

_LABEL = "this environment"
# The framework stays as it is, and a fault on the GPU is nearly always in that.
_OF_PACKAGES = ("python_error", "crash", "unknown", "wrong_result")


def explain_alone(found: Reproduction, judge: EnvironmentJudge, maker: AxisMaker) -> Comparison:
    """First by the faults of its installation, and then by going back in time."""
    assert found.failure
    result = Comparison(found.run, found.goal, ("its past", _LABEL), judge)
    judge.name, judge.failure = partial(name_of, result=result), found.failure
    with until_stopped(result):
        try:
            result.bad = judge.bases.add(found.baseline.stack)
            if reproduce(result, [judge]):
                try_remedies(result)
                result.reason = None if result.proved else _go_back(result, maker)
        except CudamatrixError as problem:
            result.reason = str(problem)
    return result


def _go_back(result: Comparison, maker: AxisMaker) -> str | None:
    if result.judge.bundle.workload.needs_reference:
        return "`bisect --good` with its reference finds which difference matters."
    failure, is_of_torch = result.judge.failure, result.judge.bundle.workload.checks_operators
    if is_of_torch or (failure and failure.cause not in _OF_PACKAGES):
        return "Such a failure seldom comes from another package. `bisect --torch` tries releases."
    if why_not := find_good_past(result):
        return why_not
    find_culprits(result, maker)
    return result.reason
