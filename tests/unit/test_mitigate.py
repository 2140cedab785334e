"""`mitigate` on a fake scheduler."""

import pytest

from runner.investigations.mitigate import mitigate
from runner.model.errors import StackUnavailable
from runner.search.change import Goal
from tests.support.fake_trials import LAUNCH, FakeTrials, bundle, passed, raised, torch


def search(trials, *bundles):
    return mitigate(torch("1.6.0", "10.2"), bundles or [bundle()], Goal(), trials, lambda _: None)


def cured_by(name, rate=0.6, **seen):
    def behave(variant, chance):
        switched = variant.workaround and True
        if variant.workaround == name:
            return passed(**{"switched": True} | seen)
        return raised(LAUNCH, switched=switched) if chance < rate else passed(switched=switched)

    return behave


def statuses(result):
    return {arm.name: result.experiment.status(arm) for arm in result.experiment.arms}


def test_cure_is_found_with_its_slowdown_and_confirmed_on_new_seeds():
    result = search(trials := FakeTrials(cured_by("cudnn-off", duration=3.0)))
    assert (result.experiment.cure.name, result.slowdown("cudnn-off")) == ("cudnn-off", 3.0)
    assert len({trial.seed for _, trial in trials.new}) == result.trials


def test_switch_that_the_script_sets_back_is_no_cure():
    result = search(FakeTrials(cured_by("cudnn-off", switched=False)))
    assert (result.experiment.verdict, statuses(result)["cudnn-off"]) == (
        "no-cure",
        "not-applicable",
    )


def test_variable_that_the_user_has_already_is_not_tried():
    trials = FakeTrials(cured_by("launch-blocking"))
    trials.info = {"inherited": {"CUDA_LAUNCH_BLOCKING": "1"}}
    assert statuses(search(trials))["launch-blocking"] == "not-applicable"
    assert all(variant.workaround != "launch-blocking" for variant, _ in trials.new)


def test_later_deadline_alone_is_no_cure():
    def behave(variant, chance):
        is_in_time = variant.workload.timeout > 10
        return passed(switched=True) if is_in_time else passed(exit_code=None, timed_out=True)

    result = search(FakeTrials(behave), bundle(timeout=10))
    assert (result.experiment.verdict, result.experiment.cure) == ("inconclusive", None)


def test_it_works_on_the_workload_that_fails():
    def behave(variant, chance):
        is_lstm = variant.workload.name == "lstm"
        return cured_by("deterministic")(variant, chance) if is_lstm else passed()

    result = search(FakeTrials(behave), bundle("conv"), bundle("lstm"))
    assert (result.workload.name, result.experiment.cure.name) == ("lstm", "deterministic")


def test_missing_package_is_not_a_failure_to_cure():
    lacking = raised("ModuleNotFoundError: No module named 'tqdm'")
    with pytest.raises(StackUnavailable, match="tqdm"):
        search(FakeTrials(lambda variant, chance: lacking))


def test_resumed_search_runs_only_the_trials_that_are_missing():
    whole = search(FakeTrials(behave := cured_by("cudnn-off", duration=3.0)))
    stopped = search(first := FakeTrials(behave, most_trials=40))
    assert (stopped.experiment.verdict, stopped.stopped) == ("inconclusive", "The budget is spent.")
    resumed = search(second := FakeTrials(behave, earlier=first))
    assert (resumed.experiment.cure.name, resumed.trials) == ("cudnn-off", whole.trials)
    assert len(second.new) == whole.trials - 40
