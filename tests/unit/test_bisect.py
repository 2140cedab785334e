"""`bisect` on a fake scheduler."""

import itertools
import re
import statistics

import pytest

from runner.investigations.bisect import bisect
from runner.investigations.tests import differing_tests
from runner.model.errors import StackUnavailable
from runner.search.change import Goal
from runner.stacks.axes import Axis
from runner.store.results import StoreProblem
from tests.support.fake_trials import LAUNCH, FakeTrials, bundle, passed, raised, torch

RELEASES = [f"1.{minor}.0" for minor in range(8)]
STACKS = [torch(version) for version in RELEASES]
NUMPY = "TypeError: 'numpy.float64' object cannot be interpreted as an integer"
MISSING = "AttributeError: module 'torch' has no attribute 'gesv'"


def search(trials, stacks=STACKS, bundles=None, emit=lambda event: None):
    axis = Axis("torch", [stack.version for stack in stacks], stacks)

    def resolve(request):
        return torch(request.version, request.cuda)

    return bisect(axis, bundles or [bundle()], Goal(), resolve, trials, emit)


def fails_from(first, error=LAUNCH, rate=1.0):
    def behave(variant, chance):
        return raised(error) if variant.stack.version >= first and chance < rate else passed()

    return behave


def changes(result):
    ends = ((each.answer.verdict, each.answer.before, each.answer.after) for each in result.changes)
    return [(verdict, RELEASES[before], RELEASES[after]) for verdict, before, after in ends]


@pytest.mark.parametrize("error", [LAUNCH, NUMPY, MISSING])
@pytest.mark.parametrize("build_cost", [0, 30, 1000])
def test_certain_failure_over_eight_releases_takes_few_trials(error, build_cost):
    counts = []
    for before, after in itertools.pairwise(RELEASES):
        result = search(trials := FakeTrials(fails_from(after, error), build_cost=build_cost))
        assert changes(result) == [("regression", before, after)]
        assert result.new_trials == len(trials.new)
        counts.append(result.new_trials)
    assert statistics.mean(counts) <= 16


def test_random_failure_is_found_and_no_seed_is_used_twice():
    result = search(trials := FakeTrials(fails_from("1.3.0", rate=0.5)))
    assert changes(result) == [("regression", "1.2.0", "1.3.0")]
    assert len({trial.seed for _, trial in trials.new}) == len(trials.new)


def test_no_failure_builds_only_the_ends():
    result = search(trials := FakeTrials(lambda variant, chance: passed()))
    assert result.verdict == "not-reproduced"
    assert trials.built == [STACKS[-1], STACKS[0]]
    assert trials.prefetched[0] == STACKS[0]


class TimedTrials(FakeTrials):
    """A build takes 60 seconds and a trial 2. As in the scheduler, one build runs at a time."""

    now, ahead, ahead_is_done = 0, None, 0

    def is_built(self, stack):
        return stack in self.built or (stack == self.ahead and self.now >= self.ahead_is_done)

    def _build(self, stack):
        if stack not in self.built:
            if self.ahead and self.is_built(self.ahead):
                super()._build(self.ahead)
            self.now = max(self.now, self.ahead_is_done) if stack == self.ahead else self.now + 60
            self.ahead, self.ahead_is_done = None, 0
            super()._build(stack)

    def _run(self, variant, seed):
        self.now += 2
        return super()._run(variant, seed)

    def prefetch(self, stack):
        assert not self.is_built(stack)
        if self.now >= self.ahead_is_done:
            if self.ahead:
                self._build(self.ahead)
            self.ahead, self.ahead_is_done = stack, self.now + 60


class WithoutPrefetching(TimedTrials):
    def prefetch(self, stack):
        pass


def test_weighing_builds_saves_time_and_building_ahead_saves_more():
    def seconds(kind, build_cost):
        total = 0
        for first in RELEASES[1::2]:
            trials = kind(fails_from(first, rate=0.5), build_cost=build_cost)
            assert search(trials).verdict == "regression"
            total += trials.now
        return total

    ignored, weighed = seconds(WithoutPrefetching, 0), seconds(WithoutPrefetching, 30)
    assert seconds(TimedTrials, 30) < weighed < 0.9 * ignored


def answers_so_far(behave):
    events = []
    search(FakeTrials(behave), emit=events.append)
    assert {event.subject for event in events if event.kind == "answer-so-far"} <= {"train"}
    return [event.text for event in events if event.kind == "answer-so-far"]


def test_answer_so_far_comes_before_the_search_is_sure_and_only_when_it_changes():
    texts = answers_so_far(fails_from("1.3.0", rate=0.5))
    sentence = r"So far: the failure most likely begins between torch 1.2.0 and 1.3.0 \((\d+)%\)\."
    percents = [int(found[1]) for text in texts if (found := re.fullmatch(sentence, text))]
    assert 70 <= percents[0] < 95
    assert re.fullmatch(sentence, texts[-1])
    assert len(texts) < 10
    assert all(one != other for one, other in itertools.pairwise(texts))


def test_answer_so_far_names_a_fix_or_a_failure_everywhere_and_is_silent_on_passes():
    def fixed(variant, chance):
        return raised(LAUNCH) if variant.stack.version < "1.3.0" else passed()

    assert "ends between torch 1.2.0 and 1.3.0" in answers_so_far(fixed)[-1]
    assert "is the same with every torch version" in answers_so_far(fails_from("1.0.0"))[-1]
    assert answers_so_far(fails_from("2.0.0")) == []


def test_answer_so_far_is_withdrawn_when_the_trials_turn_against_it():
    def behave(variant, chance):
        is_misleading = not any(event.kind == "answer-so-far" for event in events)
        return fails_from("1.3.0" if is_misleading else "1.2.0", rate=0.5)(variant, chance)

    events = []
    search(FakeTrials(behave), emit=events.append)
    first, second, *_, last = (event.text for event in events if event.kind == "answer-so-far")
    assert ("1.2.0 and 1.3.0" in first, second, "1.1.0 and 1.2.0" in last) == (True, "", True)


def test_stack_that_cannot_be_built_is_neither_good_nor_bad():
    def behave(variant, chance):
        if variant.stack.version == "1.4.0":
            raise StackUnavailable("It has no wheel.")
        return fails_from("1.4.0")(variant, chance)

    result = search(FakeTrials(behave))
    assert changes(result) == [("regression", "1.3.0", "1.5.0")]
    assert result.untested == {4: "It has no wheel."}


def test_error_that_stops_the_command_is_not_taken_for_an_untestable_stack():
    class Broken(FakeTrials):
        def get(self, variant, seed, label=""):
            raise StoreProblem("The disk is full.")

    with pytest.raises(StoreProblem):
        search(Broken(None))


def test_spent_budget_leaves_what_is_known_and_the_next_search_counts_it():
    behave = fails_from("1.3.0", rate=0.5)
    first = search(cut := FakeTrials(behave, most_trials=9))
    assert (first.verdict, first.new_trials, first.interrupted) == ("inconclusive", 9, False)
    assert 3 in first.faults[0].answer.left_open

    second = search(trials := FakeTrials(behave, earlier=cut, seed=0))
    assert (changes(second), second.reused_trials) == ([("regression", "1.2.0", "1.3.0")], 9)
    assert second.new_trials == len(trials.new)


def test_ctrl_c_leaves_what_is_known():
    def behave(variant, chance):
        if len(trials.new) == 4:
            raise KeyboardInterrupt
        return fails_from("1.3.0")(variant, chance)

    result = search(trials := FakeTrials(behave))
    assert (result.interrupted, result.new_trials, result.verdict) == (True, 4, "inconclusive")


def test_each_workload_has_its_own_answer_and_a_change_leads():
    def behave(variant, chance):
        is_lstm = variant.workload.name == "lstm"
        return fails_from("1.6.0")(variant, chance) if is_lstm else passed()

    result = search(FakeTrials(behave), bundles=[bundle("conv"), bundle("lstm")])
    found = [(each.workload.name, each.answer.verdict) for each in result.faults]
    assert found == [("lstm", "regression"), ("conv", "not-reproduced")]


@pytest.mark.parametrize(
    ("component", "is_bad"),
    [
        ("cuda", lambda stack: stack.cuda == "10.2"),
        ("torch", lambda stack: stack.version > "1.0.0"),
    ],
)
def test_release_that_also_changed_cuda_is_told_from_it(component, is_bad):
    def behave(variant, chance):
        return raised(LAUNCH) if is_bad(variant.stack) else passed()

    result = search(FakeTrials(behave), [torch("1.0.0", "10.1"), torch("1.1.0", "10.2")])
    assert result.changes[0].blame.component == component


def test_passes_that_left_the_gpu_idle_or_repeated_one_draw_are_noted():
    plain = search(FakeTrials(lambda variant, chance: passed(random_states=(str(chance),))))
    assert (plain.has_idle_passes, plain.with_own_seed) == (False, set())
    odd = search(FakeTrials(lambda variant, chance: passed(used_gpu=False, random_states=("a",))))
    assert (odd.has_idle_passes, odd.with_own_seed) == (True, {"train"})


def test_suite_is_followed_by_the_test_that_begins_to_fail():
    def behave(variant, _):
        is_new = variant.stack is STACKS[-1]
        outcomes = {"always": "failed", "fixed": "passed" if is_new else "failed"}
        tests = [{"id": f"a.py::{name}", "outcome": each} for name, each in outcomes.items()]
        own = (
            {"id": "b.py", "outcome": "failed"}
            if is_new
            else {"id": "b.py::x", "outcome": "passed"}
        )
        return raised("AssertionError", tests=[*tests, own])

    found = differing_tests([STACKS[0], STACKS[-1]], bundle(), FakeTrials(behave))
    assert found == ["b.py::x", "a.py::fixed"]
