"""Telling the bug from other failures, on simulated releases."""

import random
from statistics import fmean
from string import ascii_lowercase

import pytest

from runner.diagnosis.failures import explain
from runner.diagnosis.faults import name_faults_along
from runner.model.trial import Observation, TrialSummary
from runner.search.change import Goal
from runner.search.fault_searches import FaultSearches

LAUNCH = "RuntimeError: CUDA error: unspecified launch failure"
ILLEGAL = "RuntimeError: CUDA error: an illegal memory access was encountered"
CUDNN = "RuntimeError: cuDNN error: CUDNN_STATUS_EXECUTION_FAILED"
NO_API = "AttributeError: module 'torch.nn' has no attribute 'GELU'"
MEMORY = "RuntimeError: CUDA out of memory. Tried to allocate 2 GiB"
MASK = "RuntimeError: a mask cannot be negated with a minus sign, so call {} on it instead"
BACKEND = "RuntimeError: expected backend CPU and dtype Float but got backend CPU and dtype Long"
DEVICE = "RuntimeError: expected device cpu and dtype Float but got device cpu and dtype Long"
CAST = "RuntimeError: result type Float can't be cast to the desired output type Long"
SHAPE = "RuntimeError: shape '[2]' is invalid for input of size 3"
FINE = {}


def failure_of(error):
    """It is raised on line 1, unless it ends in another, as in "KeyError @7"."""
    line, _, number = error.partition(" @")
    return explain(Observation(exit_code=1, log=f'  File "a.py", line {number or 1}\n{line}'))


def simulate(releases, seed, match=None):
    """Each release is {error: rate}. Returns the answers as text, and the releases that ran."""
    chance, trials = random.Random(seed), [[] for _ in releases]
    failures = {line: failure_of(line) for release in releases for line in release}
    for _ in range(2000):
        found = FaultSearches(trials, (), Goal(), is_matched=match is not None)
        index = found.next_index((), 0)
        if index is None:
            break
        line = next((k for k, rate in releases[index].items() if chance.random() < rate), None)
        outcome = "pass" if not line else "unrelated" if match and match not in line else "fail"
        trials[index].append(TrialSummary("", 0, outcome, failures.get(line), 1, True, ()))
    answers = [
        f"{answer.verdict} {answer.before}-{answer.after}" if answer.is_change else answer.verdict
        for search in found.by_fault
        for answer in search.answers
    ]
    return sorted(answers), sum(map(bool, trials))


CASES = {
    "nothing fails": ([FINE] * 8, ["not-reproduced"]),
    "one fault in three wordings": (
        [FINE] * 3 + [{LAUNCH: 0.15, ILLEGAL: 0.15, CUDNN: 0.15}] * 5,
        ["regression 2-3"],
    ),
    "a wording that changes with the release": (
        [FINE] * 2 + [{LAUNCH: 0.5}] * 3 + [{ILLEGAL: 0.5}] * 3,
        ["regression 1-2"],
    ),
    "a reworded message": (
        [FINE] + [{MASK.format("invert"): 1}] * 2 + [{MASK.format("logical_not"): 1}] * 5,
        ["regression 0-1"],
    ),
    "both ends, for different reasons": (
        [{CUDNN: 1}, FINE] + [{LAUNCH: 0.3}] * 6,
        ["fix 0-1", "regression 1-2"],
    ),
    "both ends, each for certain": (
        [{CUDNN: 1}, FINE] + [{LAUNCH: 1}] * 6,
        ["fix 0-1", "regression 1-2"],
    ),
    "an old end that the first search has no need of": (
        [{MEMORY: 1}] + [FINE] * 3 + [{LAUNCH: 1}] * 4,
        ["fix 0-1", "regression 3-4"],
    ),
    "a message that holds data": (
        [FINE] * 4
        + [{f"KeyError: '{key}'": 1 / (26 - n) for n, key in enumerate(ascii_lowercase)}] * 4,
        ["regression 3-4"],
    ),
    "one failure hidden behind another": (
        [{MEMORY: 1}] * 4 + [{LAUNCH: 1}] * 4,
        ["inconclusive"] * 2,
    ),
    "both ends, in the same words": (
        [{CUDNN: 1}, FINE] + [{CUDNN: 0.3}] * 6,
        ["fix 0-1", "regression 1-2"],
    ),
    "a missing API alone": ([{NO_API: 1}] * 4 + [FINE] * 4, ["fix 3-4"]),
    "a missing API beside the bug": (
        [{NO_API: 1}] * 2 + [FINE] * 3 + [{LAUNCH: 0.3}] * 3,
        ["regression 4-5"],
    ),
    "a missing API, and a bug that was fixed": (
        [{NO_API: 1}] * 2 + [{LAUNCH: 0.3}] * 3 + [FINE] * 3,
        ["fix 4-5"],
    ),
    "a flip back": (
        [{LAUNCH: 1}] * 3 + [FINE] * 3 + [{LAUNCH: 1}] * 2,
        ["fix 2-3", "regression 5-6"],
    ),
    "a message reworded past recognition": (
        [{BACKEND: 1}] * 2 + [{DEVICE: 1}] + [{CAST: 1}] * 2 + [FINE] * 3,
        ["fix 4-5"],
    ),
    "a reworded message that comes at random": (
        [{BACKEND: 0.5}] * 2 + [{DEVICE: 0.5}] * 2 + [FINE] * 4,
        ["fix 3-4"],
    ),
    "a reworded message everywhere": ([{BACKEND: 1}] * 3 + [{DEVICE: 1}] * 5, ["fails-everywhere"]),
    "an assertion that gains a message": (
        [FINE] * 2 + [{"AssertionError": 1}] * 3 + [{"AssertionError: no bias": 1}] * 3,
        ["regression 1-2"],
    ),
    "one line that raises for two reasons, with one release in between": (
        [{BACKEND: 1}, FINE] + [{SHAPE: 1}] * 6,
        ["fix 0-1", "regression 1-2"],
    ),
    "two bare assertions": (
        [{"AssertionError @3": 1}, FINE] + [{"AssertionError @9": 1}] * 6,
        ["fix 0-1", "regression 1-2"],
    ),
    "everywhere": ([{LAUNCH: 1}] * 8, ["fails-everywhere"]),
}


@pytest.mark.parametrize("case", CASES)
def test_each_change_is_found(case):
    releases, expected = CASES[case]
    is_random = any(rate < 1 for release in releases for rate in release.values())
    found = [simulate(releases, seed)[0] for seed in range(20 if is_random else 1)]
    assert found.count(expected) >= 0.85 * len(found), found


def test_another_crash_is_neither_pass_nor_failure():
    releases = [FINE] * 3 + [{MEMORY: 1}] + [{MEMORY: 0.3, LAUNCH: 1}] * 4
    assert simulate(releases, 0, match="launch")[0] == ["regression 2-4"]
    releases = [{MEMORY: 0.5}] * 4 + [{MEMORY: 0.5, LAUNCH: 1}] * 4
    assert [simulate(releases, n, match="launch")[0] for n in range(10)].count(
        ["regression 3-4"]
    ) >= 9


@pytest.mark.parametrize("error", [LAUNCH, NO_API])
def test_certain_failure_runs_at_most_six_of_eight(error):
    for first in range(1, 8):
        for old, new in ((FINE, {error: 1}), ({error: 1}, FINE)):
            assert simulate([old] * first + [new] * (8 - first), 0)[1] <= 6


@pytest.mark.parametrize(
    "other", [f"{DEVICE} @2", DEVICE.replace("Runtime", "Type"), LAUNCH, MEMORY]
)
def test_another_place_type_or_cause_is_another_fault(other):
    (old,), (new,) = name_faults_along([[failure_of(BACKEND)], [failure_of(other)]])
    assert old != new


def test_two_errors_of_one_line_in_one_release_are_two_faults():
    old, new = name_faults_along([[failure_of(BACKEND)], [failure_of(SHAPE), failure_of(BACKEND)]])
    assert old[0] == new[1] != new[0]


def test_stored_trial_without_a_place_is_of_the_same_fault():
    failure = failure_of("AssertionError")
    (names,) = name_faults_along([[failure.model_copy(update={"place": None}), failure]])
    assert len(set(names)) == 1


def trials_until_done(lines):
    trials = [[] for _ in lines]
    while (
        index := FaultSearches(trials, (), Goal(), is_matched=False).next_index((), 0)
    ) is not None:
        failure = lines[index] and failure_of(lines[index])
        trials[index].append(
            TrialSummary("", 0, "fail" if failure else "pass", failure, 1, True, ())
        )
    return sum(map(len, trials))


@pytest.mark.parametrize("error", [LAUNCH, BACKEND])
def test_certain_failure_takes_at_most_sixteen_trials_on_average(error):
    for old, new in ((None, error), (error, None)):
        assert fmean(trials_until_done([old] * n + [new] * (8 - n)) for n in range(1, 8)) <= 16


def test_missing_api_is_believed_sooner_than_a_crash():
    removed, crashing = (trials_until_done([None] * 4 + [error] * 4) for error in (NO_API, LAUNCH))
    assert removed < crashing


def test_random_failure_still_has_its_good_end_cleared():
    settled = ["." * 28, "", "", "." * 20, "FFF.FFFFFF", "F"]
    assert searches_after(*settled, rarest=0.1).next_index((), 0) == 0
    assert searches_after("." * 29, *settled[1:], rarest=0.1).next_index((), 0) is None


def test_change_is_found_where_the_good_side_fails_too():
    found = [simulate([{LAUNCH: 0.2}] * 4 + [{LAUNCH: 0.8}] * 4, seed)[0] for seed in range(5)]
    assert found == [["regression 3-4"]] * 5


def searches_after(*patterns, rarest=0.3):
    failure = failure_of(ILLEGAL)
    kinds = {".": ("pass", None), "F": ("fail", failure)}
    trials = [[TrialSummary("", 0, *kinds[mark], 1, True, ()) for mark in p] for p in patterns]
    return FaultSearches(trials, (), Goal(rarest=rarest), is_matched=False)


def test_two_lucky_passes_beside_a_change_do_not_settle_it():
    assert searches_after("." * 11, ".", ".", ".", "..", "FFFF").next_index((), 0) == 4
    assert searches_after("." * 11, ".", ".", ".", "." * 6, "FFFF").next_index((), 0) is None


def test_stack_to_fetch_ahead_is_the_other_end_and_then_the_middle():
    assert searches_after(*[""] * 8).likely_build(7, (), 0) == 0
    assert searches_after(*[""] * 7, ".").likely_build(0, {7}, 0) is None
    assert searches_after(*[""] * 7, "F").likely_build(0, {7}, 0) in (3, 4)
