"""`mitigate` on a fake scheduler."""

import ast

import pytest

from runner.diagnosis.workarounds import groups_to_try, known_workarounds, own_workarounds
from runner.guest import switches
from runner.investigations.mitigate import mitigate
from runner.investigations.reproduction import Reproducer
from runner.model.errors import BadInput, StackUnavailable
from runner.search.change import Goal
from runner.views.results.mitigation import mitigation_json
from tests.support.cli import ROOT
from tests.support.fake_trials import LAUNCH, FakeTrials, bundle, passed, raised, torch
from tests.unit.test_locate import recorded


def search(trials, *bundles, version="2.11.0", cuda="13.0"):
    stack = torch(version, cuda)
    return mitigate(Reproducer(stack, bundles or [bundle()], Goal(), trials, lambda _: None))


def names_of(variant):
    return set(variant.workaround.split("+")) if variant.workaround else set()


def cured_by(*cure, rate=0.6, failing=None, set_back=(), **seen):
    def behave(variant, chance):
        states = {name: name not in set_back for name in names_of(variant)}
        if cure and set(cure) <= names_of(variant):
            return passed(switches=states, **seen)
        if chance < rate:
            failed = failing(variant, chance) if failing else raised(LAUNCH)
            return failed.model_copy(update={"switches": states})
        return passed(switches=states)

    return behave


def statuses(result):
    return {each["name"]: each["status"] for each in mitigation_json(result)["mitigations"]}


def test_cure_is_found_with_its_slowdown_and_confirmed_on_new_seeds():
    result = search(trials := FakeTrials(cured_by("cudnn-off", duration=3.0)))
    assert (result.verdict, result.experiment.cure.names) == ("cured", ("cudnn-off",))
    assert result.slowdown(["cudnn-off"]) == 3.0
    seeds = [trial.seed for variant, trial in trials.new if not variant.method]
    assert len(set(seeds)) == len(seeds)


@pytest.mark.parametrize(
    ("name", "cure"),
    [
        ("flash_backward", "flash-attention-off"),
        ("efficient_attention", "efficient-attention-off"),
        ("batch_norm", "cudnn-off"),
        ("flex_attention", "compile-off"),
    ],
)
def test_location_leads_to_a_first_answer_within_15_trials(name, cure):
    trials = FakeTrials(cured_by(cure, rate=1, failing=recorded(name)), most_trials=15)
    found = mitigation_json(search(trials))
    assert (found["verdict"], found["cure"]) == ("promising", cure)
    assert next(variant.workaround for variant, _ in trials.new if variant.workaround) == cure
    assert 0.1 < found["rate_ruled_out"] < 0.7


@pytest.mark.parametrize("masking", ["eager-module-loading", "expandable-segments"])
def test_switch_that_only_moves_memory_is_no_cure_for_a_bad_address(masking):
    result = search(FakeTrials(cured_by(masking, rate=1, failing=recorded("prod"))))
    assert (result.verdict, statuses(result)[masking]) == ("no-cure", "not-applicable")


def test_pair_is_found_where_no_single_one_cures():
    found = mitigation_json(search(FakeTrials(cured_by("tf32-off", "cudnn-off"))))
    assert (found["verdict"], found["cure"]) == ("cured", "tf32-off+cudnn-off")
    assert found["cure_lines"][0] == "export NVIDIA_TF32_OVERRIDE=0"


def test_switch_that_brings_another_error_is_no_cure_and_hides_none():
    def behave(variant, chance):
        if "prefer-magma" in names_of(variant):
            return raised("RuntimeError: Cannot set preferred backend to MAGMA")
        return cured_by("mkldnn-off", rate=1)(variant, chance)

    found = mitigation_json(search(FakeTrials(behave)))
    (magma,) = (each for each in found["mitigations"] if each["name"] == "prefer-magma")
    assert (found["cure"], magma["status"]) == ("mkldnn-off", "fails")
    assert "MAGMA" in magma["other_failure"]


def test_certain_failure_with_no_cure_takes_few_trials():
    result = search(FakeTrials(cured_by(rate=1)))
    assert (result.verdict, result.reproduction.trials) == ("no-cure", 6)
    assert set(statuses(result).values()) == {"fails", "not-applicable"}


def test_switch_that_the_script_sets_back_is_no_cure():
    result = search(FakeTrials(cured_by("cudnn-off", set_back=["cudnn-off"])))
    assert (result.verdict, statuses(result)["cudnn-off"]) == ("no-cure", "not-applicable")


def test_variable_that_the_user_has_and_switch_that_torch_lacks_are_not_tried():
    trials = FakeTrials(cured_by("launch-blocking"))
    trials.info = {"inherited": {"CUDA_LAUNCH_BLOCKING": "1"}}
    result, left_out = search(trials, version="1.6.0", cuda="10.1"), "not-applicable"
    never = {"launch-blocking", "flash-attention-off", "cublas-workspace"}
    assert {statuses(result)[name] for name in never} == {left_out}
    assert all(never.isdisjoint(names_of(variant)) for variant, _ in trials.new)


def test_later_deadline_alone_is_no_cure():
    def behave(variant, chance):
        is_in_time = variant.workload.timeout > 10
        states = dict.fromkeys(names_of(variant), True)
        return passed(switches=states) if is_in_time else passed(exit_code=None, timed_out=True)

    result = search(FakeTrials(behave), bundle(timeout=10))
    assert (result.verdict, result.experiment.cure) == ("inconclusive", None)


def test_it_works_on_the_workload_that_fails():
    def behave(variant, chance):
        is_lstm = variant.workload.name == "lstm"
        return cured_by("deterministic")(variant, chance) if is_lstm else passed()

    found = mitigation_json(search(FakeTrials(behave), bundle("conv"), bundle("lstm")))
    assert (found["workload"], found["cure"]) == ("lstm", "deterministic")


def test_with_no_failure_nothing_else_is_tried():
    found = mitigation_json(search(trials := FakeTrials(cured_by(rate=0))))
    assert (found["verdict"], len(trials.kept)) == ("not-reproduced", 1)
    assert found["rate_ruled_out"] < 0.1


def test_missing_package_is_not_a_failure_to_cure():
    lacking = raised("ModuleNotFoundError: No module named 'tqdm'")
    with pytest.raises(StackUnavailable, match="tqdm"):
        search(FakeTrials(lambda variant, chance: lacking))


def test_resumed_search_runs_only_the_trials_that_are_missing():
    whole = search(FakeTrials(behave := cured_by("cudnn-off", duration=3.0))).reproduction.trials
    stopped = search(first := FakeTrials(behave, most_trials=10))
    assert (stopped.verdict, stopped.reproduction.stopped) == (
        "inconclusive",
        "The budget is spent.",
    )
    resumed = search(second := FakeTrials(behave, earlier=first))
    assert (resumed.experiment.cure.names, resumed.reproduction.trials) == (("cudnn-off",), whole)
    assert len(second.new) == whole - 10


def test_each_workaround_is_whole_documented_and_in_a_group_without_its_rivals():
    known, page = known_workarounds(), (ROOT / "docs/diagnosing.md").read_text()
    by_name, groups = {each.name: each for each in known}, groups_to_try(known, "")
    for each in known:
        assert sum(map(bool, (each.code, each.env, each.rewrite))) == 1
        assert not each.rewrite or (each.how and hasattr(switches, f"_{each.rewrite}"))
        assert not each.code or each.holds != "True"
        assert f"`{each.name}`" in page
    assert {name for group in groups for name in group} == set(by_name)
    for group in groups:
        choices = [by_name[name].choice for name in group if by_name[name].choice]
        assert len(set(choices)) == len(choices)


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("NCCL_ALGO=Ring", "export NCCL_ALGO=Ring"),
        (" export A='b c' ", "export A='b c'"),
        ("torch.backends.cudnn.benchmark=False", "torch.backends.cudnn.benchmark=False"),
        ("torch.set_num_threads(1)", "torch.set_num_threads(1)"),
    ],
)
def test_own_switch_is_read_as_it_is_typed(text, line):
    assert own_workarounds([text])[0].line == line


@pytest.mark.parametrize("text", ["", "cudnn-off", "A='b", "torch.f(", "A\0=1"])
def test_own_switch_that_does_nothing_is_refused(text):
    with pytest.raises(BadInput, match="NCCL_ALGO=Ring"):
        own_workarounds([text])


@pytest.mark.parametrize(
    ("error", "verdict"),
    [
        ("IndexError: Target 10 is out of bounds.", "no-cure"),
        ("RuntimeError: CUDA error: device-side assert triggered", "no-cure"),
        ("RuntimeError: CUDA out of memory. Tried to allocate 2.00 GiB", "cured"),
    ],
)
def test_smaller_batch_is_no_cure_for_a_bad_sample(error, verdict):
    behave = cured_by("smaller-batch", rate=1, failing=lambda *_: raised(error))
    assert search(FakeTrials(behave)).verdict == verdict


@pytest.mark.parametrize(("version", "statements"), [("1.6.0", 2), ("2.11.0", 3)])
def test_cure_is_python_that_the_stack_understands(version, statements):
    result = search(FakeTrials(cured_by("deterministic")), version=version, cuda="10.2")
    (line,) = mitigation_json(result)["cure_lines"]
    assert len(ast.parse(line).body) == statements
