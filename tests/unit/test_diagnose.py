"""The steps of `diagnose` on a fake scheduler, for workloads that are slow or never end."""

from dataclasses import replace
from pathlib import Path

import pytest

from runner.investigations.diagnose import Diagnoser
from runner.investigations.mitigate import mitigate
from runner.investigations.reduce import is_quick_enough
from runner.model.errors import HostProblem
from runner.search.belief import Tally
from runner.views.results.diagnosis_json import diagnosis_json
from tests.support.fake_trials import LAUNCH, passed, raised
from tests.unit.test_locate import recorded, reproducer
from tests.unit.test_mitigate import names_of


def no_network(*_):
    raise HostProblem("There is no network.")


def endless(fails_after=None, cure=None, **while_running):
    """Training that goes on until its deadline, unless it fails before."""

    def behave(variant, chance):
        states, seconds = dict.fromkeys(names_of(variant), True), variant.workload.survive
        if fails_after and fails_after < seconds and cure not in states:
            return raised(LAUNCH, duration=fails_after, switches=states)
        return passed(
            exit_code=None, timed_out=True, duration=seconds, switches=states, **while_running
        )

    found = reproducer(behave, most_trials=4 if fails_after is None else 200)
    found.limit_runs()
    return found


def limits(found):
    return [variant.workload.survive for variant, _ in found.trials.new]


def test_runs_grow_until_one_fails_and_a_cure_must_outlast_that():
    found = endless(fails_after=100, cure="cudnn-off")
    result = mitigate(found, confirms=False)
    assert result.experiment.cure.names == ("cudnn-off",)
    assert limits(found)[:2] == [60, 240]
    assert min(v.workload.survive for v, _ in found.trials.new if v.workaround) >= 300
    assert found.found.has_survivors


def test_run_that_was_ended_is_no_pass():
    found = endless()
    with found.until_stopped():
        found.reproduce()
    assert limits(found) == [60, 240, 960, 3840]
    assert (found.found.rate_ruled_out, found.found.longest_unfinished) == (None, 3840)


def test_idle_minute_is_no_hang_yet():
    found = endless(hung=True)
    assert found.reproduce()
    assert (limits(found), found.found.failure.cause) == ([60, 240], "timeout")


def test_cure_for_a_slow_failure_is_sought_on_the_small_script_and_confirmed_on_the_original():
    crashes = recorded("flash_backward")

    def behave(variant, chance):
        states, is_small = dict.fromkeys(names_of(variant), True), variant.workload.name == "replay"
        if "flash-attention-off" in states or "collect_env" in str(variant.bundle.sent.contents):
            return passed(switches=states)
        method = "tracing" if is_small else variant.method
        seen = crashes(replace(variant, method=method), chance)
        return seen.model_copy(update={"duration": 5 if is_small else 90, "switches": states})

    found = reproducer(behave)
    result = Diagnoser(found, no_network, no_network, None, True, lambda _: None).run()
    told = diagnosis_json(result, Path())
    steps = {each["name"]: each for each in told["steps"]}
    assert steps["mitigate-script"]["found"]["cure"] == told["cure"] == "flash-attention-off"
    on_original = {v.workaround for v, _ in found.trials.new if v.workload.name == "train"}
    assert on_original == {None, "flash-attention-off"}
    assert (steps["bisect"]["left_out"], told["verdict"]) == ("There is no network.", "explained")


def test_nan_that_was_seen_once_is_reproduced_though_it_never_comes_again():
    logs = iter(["loss 0.5", "loss nan"])
    found = reproducer(lambda *_: passed(log=next(logs, "loss 0.5")))
    found.follows_nan = True
    assert found.reproduce()
    assert found.found.baseline.workload.symptom == "nan"
    assert (found.found.failure.line, found.found.tally) == ("loss nan", Tally(1, 1))


@pytest.mark.parametrize(
    ("durations", "expected"), [([2], True), ([9, 2], True), ([9, 8], False), ([90], False)]
)
def test_slow_first_run_alone_does_not_rule_out_cutting_down(durations, expected):
    left = list(durations)
    found = reproducer(lambda *_: raised(LAUNCH, duration=left.pop(0)))
    found.reproduce()
    assert (is_quick_enough(found, 6), left) == (expected, [])
