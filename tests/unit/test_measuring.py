"""Comparisons of numbers, time and memory, against a fake scheduler."""

import itertools
import random
import statistics

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.silent_changes import SYMPTOMS, TEN_A_SIDE, simulate, step_at
from runner.guest.printed import Reader
from runner.investigations.measuring.against import with_reference
from runner.investigations.measuring.along_axis import measure_along
from runner.investigations.mitigate import mitigate
from runner.investigations.reproduction import Reproducer
from runner.search.change import Goal
from runner.search.differ import decide, estimate
from runner.stacks.axes import Axis
from runner.views.results.measured_json import measured_json
from tests.support.fake_trials import LAUNCH, FakeTrials, bundle, passed, raised, torch

STACKS = [torch(f"1.{minor}.0") for minor in range(1, 9)]


def measured(behave, symptom, **settings):
    axis = Axis("torch", [each.version for each in STACKS], STACKS)
    trials = FakeTrials(lambda variant, _: behave(STACKS.index(variant.stack), trials.seed))
    workload = bundle(symptom=symptom, **settings)
    return measured_json(measure_along(axis, workload, 0.95, None, trials, lambda _: None))


def steps(found):
    return [(c["before"]["value"], c["after"]["value"], c["verdict"]) for c in found["changes"]]


def took(seconds, **more):
    return passed(usage={"seconds": seconds, "megabytes": 0} | more)


def printing(text, draws=None):
    reader = Reader()
    reader.add(text.encode())
    return passed(printed=reader.finish(), usage={"seconds": 1, "megabytes": 0, "draws": draws})


def test_interval_holds_however_often_it_is_looked_at():
    chance, misses = random.Random(0), 0
    for _ in range(300):
        values = [chance.gauss(0, 1) for _ in range(40)]
        looks = (estimate(values[:n], 0.05) for n in range(1, 41))
        misses += any(abs(each.mean) > each.radius for each in looks)
    assert 0 < misses <= 15


@given(st.lists(st.floats(-3, 3), min_size=1, max_size=20))
def test_decision_is_the_same_with_the_sides_swapped(differences):
    swapped = [-each for each in differences]
    assert decide(differences, 0.1, 0.2, 0.05) == decide(swapped, 0.1, 0.2, 0.05)


@pytest.mark.parametrize("symptom", [each for each in SYMPTOMS if each != "nan"])
def test_no_change_is_seldom_called_one(symptom):
    assert sum(bool(simulate(n, symptom, step_at(0, 1)).steps) for n in range(20)) <= 1


def test_slowdown_of_a_fifth_is_found_under_noise():
    found = [simulate(n, "slow", step_at(3, 1.2)) for n in range(20)]
    assert sum(each.steps == [3] for each in found) >= 19
    assert statistics.mean(each.trials for each in found) < TEN_A_SIDE


def test_each_of_two_steps_is_found_and_the_larger_comes_first():
    found = measured(lambda n, _: took([1, 1, 2, 2, 2, 2, 9, 9][n]), "slow")
    assert steps(found) == [("1.6.0", "1.7.0", "regression"), ("1.2.0", "1.3.0", "regression")]
    assert found["values"]["ratio"] == pytest.approx(4.5)


def test_machine_that_slows_down_is_no_change():
    assert measured(lambda _, seed: took(1.05**seed), "slow")["verdict"] == "not-reproduced"


def test_machine_that_is_too_busy_is_named():
    chance = random.Random(0)
    found = measured(lambda *_: took(chance.lognormvariate(1, 0.8), waited=2), "slow")
    assert (found["verdict"], found["comparisons"][0]["caveat"]) == ("inconclusive", "busy")


def test_bursts_of_load_are_not_taken_for_a_change():
    def verdict(seed):
        chance = random.Random(seed)
        load = [2, 2, 4]  # how many processes share a core
        return measured(
            lambda *_: took(chance.choice(load) + chance.random() / 10, waited=1.5), "slow"
        )

    assert not {verdict(seed)["verdict"] for seed in range(8)} & {"regression", "fix"}


@pytest.mark.parametrize("busy_trials", [10, 30, 50])
@pytest.mark.parametrize("seed", range(5))
def test_load_that_ends_during_the_search_does_not_hide_the_largest_step(busy_trials, seed):
    chance, trials = random.Random(seed), itertools.count()

    def behave(n, _):
        if next(trials) < busy_trials:
            seconds = chance.uniform(0.4, 0.85)
            return took(seconds, waited=seconds / 2)
        return took([0.17, 0.13, 0.13, 0.13, 0.13, 0.13, 0.05, 0.05][n] * chance.gauss(1, 0.04))

    found = measured(behave, "slow")
    if next(trials) <= busy_trials:  # it has ended before the load did
        assert (found["verdict"], found["comparisons"][0]["caveat"]) == ("inconclusive", "busy")
    else:
        assert steps(found)[0] == ("1.6.0", "1.7.0", "fix")


def test_release_that_crashes_is_left_out():
    found = measured(lambda n, _: raised("OSError") if n in (0, 4) else took(1 + (n < 4)), "slow")
    assert steps(found) == [("1.4.0", "1.6.0", "fix")]
    assert [each["value"] for each in found["untested"]] == ["1.1.0", "1.5.0"]


def test_numbers_say_where_they_part():
    found = measured(lambda n, _: printing(f"loss 2.00\nloss {1 + (n > 2)}.00\n"), "numbers")
    assert steps(found) == [("1.3.0", "1.4.0", "changed")]
    assert (found["values"]["label"], found["values"]["place"]) == ("loss", 2)


def test_other_random_numbers_are_no_change():
    def behave(n, seed):
        loss = random.Random(f"{seed} {n > 3}").gauss(1, 0.2)
        return printing(f"loss {loss:.4f}\n", draws=f"{seed} {n > 3}")

    found = measured(behave, "numbers")
    assert (found["changes"], found["comparisons"][0]["caveat"]) == ([], "other-draws")


def test_other_random_numbers_from_a_scripts_own_seed_are_inconclusive():
    found = measured(lambda n, _: printing(f"loss {1 + (n > 3)}.00\n", str(n > 3)), "numbers")
    assert (found["verdict"], found["comparisons"][0]["caveat"]) == ("inconclusive", "other-draws")


def test_metric_that_has_moved_a_little_is_found():
    def behave(n, _):
        return passed(log=f"accuracy 0.1\naccuracy {0.91 if n < 5 else 0.88}")

    found = measured(behave, "metric", metric=r"accuracy (\S+)")
    assert steps(found) == [("1.5.0", "1.6.0", "changed")]


def cure_of(behave, workload, against=None):
    trials = with_reference(FakeTrials(behave), against, follows_first=True)
    result = mitigate(Reproducer(torch("2.5.0"), [workload], Goal(), trials, lambda _: None))
    return result.experiment.cure and result.experiment.cure.names


def with_switches(variant, seen):
    names = (variant.workaround or "").split("+")
    return seen.model_copy(update={"switches": dict.fromkeys(filter(None, names), True)})


def test_switch_that_brings_the_cpus_numbers_back_is_a_cure():
    def behave(variant, _):
        is_right = variant.on_cpu or "compile-off" in (variant.workaround or "")
        return with_switches(variant, printing(f"grad norm {5.68 if is_right else 4.59}\n"))

    assert cure_of(behave, bundle(symptom="numbers"), "cpu") == ("compile-off",)


def test_switch_that_turns_a_crash_into_a_wrong_operator_is_no_cure():
    wrong = {"tracer": "operators", "failed": [{"error": "WrongResult: 3 of 9 values are wrong"}]}

    def behave(variant, _):
        if "cudnn-off" not in (variant.workaround or ""):
            return with_switches(variant, raised(LAUNCH))
        is_checked = variant.workload.checks_operators
        return with_switches(variant, passed(findings=wrong) if is_checked else passed())

    assert not cure_of(behave, bundle())


def test_switch_that_turns_a_crash_into_nan_is_no_cure():
    def behave(variant, _):
        is_hidden = "cudnn-off" in (variant.workaround or "")
        seen = passed(log="loss nan") if is_hidden else raised("RuntimeError: cuDNN error")
        return with_switches(variant, seen)

    assert not cure_of(behave, bundle())
