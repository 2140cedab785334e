"""A run's cells, filled by a fake scheduler."""

import pytest

from runner.diagnosis.stack_prediction import StackPrediction
from runner.execution.variant import Variant
from runner.investigations.expectations import how_unexpected
from runner.investigations.matrix import add_cells, fill_cells, new_run
from runner.model.errors import HostProblem, StackUnavailable, WorkloadLacks
from runner.model.prediction import Contents, Prediction
from tests.support.fake_trials import GPU, LAUNCH, FakeTrials, bundle, passed, raised, torch

OLD, NEW = torch("1.1.0"), torch("1.6.0")
NO_KERNEL = "RuntimeError: CUDA error: no kernel image is available for execution on the device"


def filled(trials, *stacks, **settings):
    bundles = [bundle(**settings)]
    run = new_run(trials, bundles)
    for stack in stacks:
        add_cells(run, stack, bundles)
        fill_cells(run, stack, bundles, trials)
    return run


def predicted_to_fail(trials, probe_saw):
    prediction = Prediction("fails", "It has no kernels.", "arch_unsupported")
    probe = trials.trial(Variant(OLD, bundle("probe", builtin="smoke")), 0, probe_saw)
    trials.info = {
        "predicted": StackPrediction(OLD, GPU.card, Contents(), prediction),
        "probe": probe,
    }
    return trials


def test_every_stack_gets_the_same_seeds():
    def behave(variant, chance):
        return raised(LAUNCH) if variant.stack == NEW else passed()

    run = filled(FakeTrials(behave, seed=7), OLD, NEW)
    assert [cell.status for cell in run.cells] == ["pass", "fail"]
    assert [[trial.seed for trial in cell.results] for cell in run.cells] == [[7, 8, 9]] * 2


@pytest.mark.parametrize(
    ("problem", "status", "code"),
    [
        (StackUnavailable("No wheel."), "unavailable", None),
        (WorkloadLacks("No data."), "error", "lacks"),
        (HostProblem("No daemon."), "error", "host"),
    ],
)
def test_problem_after_a_pass_is_no_pass_and_no_failure(problem, status, code):
    def behave(variant, chance):
        if trials.new:
            raise problem
        return passed()

    (cell,) = filled(trials := FakeTrials(behave), OLD).cells
    assert (cell.status, cell.code, cell.reason, cell.failures) == (status, code, str(problem), 0)


def test_trial_that_never_started_is_kept_and_not_counted():
    (cell,) = filled(FakeTrials(lambda *_: passed(start_error="No such program")), OLD).cells
    assert (cell.status, cell.trials, cell.not_counted) == ("error", 0, 1)


def test_failures_that_are_not_the_match_give_no_verdict():
    (cell,) = filled(FakeTrials(lambda *_: raised("KeyError: 1")), OLD, match="launch").cells
    assert (cell.status, cell.trials, cell.not_counted) == ("error", 0, 3)


@pytest.mark.parametrize(("error", "trials"), [(NO_KERNEL, 1), (LAUNCH, 3)])
def test_only_the_predicted_failure_ends_a_cell_early(error, trials):
    fake = predicted_to_fail(FakeTrials(lambda *_: raised(error)), raised(NO_KERNEL))
    (cell,) = filled(fake, OLD).cells
    assert (cell.status, cell.trials) == ("fail", trials)


def test_stalled_probe_spares_the_workloads():
    fake = predicted_to_fail(FakeTrials(None), passed(exit_code=None, timed_out=True))
    run = filled(fake, OLD)
    assert (run.cells[0].is_stalled, len(run.stalled), fake.new) == (True, 1, [])


def test_missing_package_is_not_an_expected_failure():
    lacking = raised("ModuleNotFoundError: No module named 'tqdm'")
    run = filled(FakeTrials(lambda *_: lacking), OLD)
    assert how_unexpected(run.cells[0], run) == "could not be tested, since it lacks tqdm"
