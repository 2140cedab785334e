"""The search itself, on simulated failures. A benchmark measures its error rates."""

import math
import random
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import runner
from runner.search.belief import Belief, Tally
from runner.search.change import Goal, Interval, intervals


def search(rates, seed=0, **options):
    """None stands for a candidate that cannot be tested. Also returns the trials of each."""
    chance, tried = random.Random(seed), Counter()

    def trial(index):
        tried[index] += 1
        if rates[index] is None:
            raise runner.Untestable
        return chance.random() < rates[index]

    return runner.find_change(range(len(rates)), trial, **options), tried


@pytest.mark.parametrize("count", [2, 3, 8, 20])
def test_certain_failure_is_found_at_every_boundary_in_both_directions(count):
    for first in range(1, count):
        for verdict, old in (("regression", 0), ("fix", 1)):
            found, tried = search([old] * first + [1 - old] * (count - first))
            assert (found.verdict, found.before, found.after) == (verdict, first - 1, first)
            assert found.confidence >= 0.95
            assert found.trials == tried.total() <= 20
            assert count != 8 or len(tried) <= 6


@pytest.mark.parametrize(("good", "bad"), [(0, 0.3), (0.02, 0.3), (0.1, 0.6)])
def test_random_failure_is_found(good, bad):
    found = [search([good] * 3 + [bad] * 5, seed)[0] for seed in range(13)]
    assert sum((each.verdict, each.after) == ("regression", 3) for each in found) >= 12


def test_change_needs_more_evidence_once_its_good_side_has_failed():
    clean = Interval(range(2), [Tally(0, 12), Tally(8, 4)])
    assert clean.answer.confidence == pytest.approx(clean.belief.changes.max())
    noisy = Interval(range(2), [Tally(1, 13), Tally(9, 4)])
    assert noisy.belief.changes.max() > 0.95
    assert noisy.answer is None


def test_no_failure_gives_the_rate_that_is_ruled_out():
    for rarest in (0.1, 0.02):
        found, tried = search([0] * 8, rarest=rarest)
        assert (found.verdict, found.before, set(tried)) == ("not-reproduced", None, {0, 7})
        assert 0.95 * rarest < found.rate_ruled_out <= rarest
        # An end that fails that often is missed at most 5% of the time, and only just.
        assert (1 - rarest) ** min(tried.values()) <= 0.05 < (1 - rarest) ** (tried[0] - 1)
    assert search([0] * 8)[0].trials == 58


def test_failing_everywhere_is_also_seen_in_the_middle():
    found, tried = search([1] * 8)
    assert (found.verdict, found.after) == ("fails-everywhere", None)
    assert 4 in tried


def test_certain_failure_that_comes_back_is_not_taken_for_a_random_one():
    found, _ = search([1, 1, 1, 0, 0, 0, 1, 1])
    assert (found.verdict, found.after) == ("fix", 3)
    assert found.trials < 25


def test_untestable_candidate_is_stepped_round_and_never_asked_again():
    found, tried = search([0, 0, 0, None, None, 1, 1, None])
    assert (found.verdict, found.before, found.after) == ("regression", 2, 5)
    assert (found.remaining, found.untested) == ((2, 3, 4, 5), (3, 4, 7))
    assert [tried[index] for index in found.untested] == [1] * 3
    assert search([None, 1, None])[0].verdict == "inconclusive"


def test_spent_budget_gives_the_range_that_is_left():
    found, _ = search([0] * 20 + [1] * 12, max_trials=8)
    assert (found.verdict, found.trials, found.after) == ("inconclusive", 8, None)
    assert {19, 20} <= set(found.remaining) < set(range(32))


def test_more_confidence_takes_more_trials():
    usual, sure = (search([0] * 4 + [0.5] * 4, confidence=c)[0] for c in (0.95, 0.9999))
    assert sure.confidence >= 0.9999
    assert sure.trials > usual.trials


@pytest.mark.parametrize("options", [{"confidence": 1}, {"confidence": 95}, {"rarest": 0}])
def test_impossible_goal_is_refused(options):
    with pytest.raises(ValueError, match="must be"):
        search([0, 1], **options)


@settings(max_examples=40, derandomize=True)
@given(st.lists(st.sampled_from([None, 0, 0, 0.02, 0.3, 1]), min_size=2, max_size=9), st.integers())
def test_it_always_ends_and_blames_only_what_it_saw_fail(rates, seed):
    found, tried = search(rates, seed, max_trials=300)
    assert found.trials <= 300
    if found.verdict in ("regression", "fix"):
        assert tried[found.before]
        assert rates[found.after if found.verdict == "regression" else found.before]
    if found.verdict == "fails-everywhere":
        testable = [rate for rate in rates if rate is not None]
        assert testable[0]
        assert testable[-1]


def test_thousands_of_candidates_take_few_trials():
    found, _ = search([0] * 1456 + [1] * 544)
    assert (found.after, found.trials < 25) == (1456, True)


def test_flip_back_splits_the_range():
    tallies = [Tally(0, 9), Tally(), Tally(6, 0), Tally(), Tally(0, 9)]
    assert [list(part.indices) for part in intervals(tallies, (), Goal())] == [[0, 1, 2], [2, 3, 4]]
    tallies[2] = Tally(1, 8)
    assert len(intervals(tallies, (), Goal())) == 1


def test_dear_build_waits_while_a_built_stack_still_tells_something():
    interval = Interval(range(8), [Tally(0, 3), *[Tally()] * 6, Tally(1, 2)])
    assert interval.next_index({0, 7}, build_cost=0) not in (0, 7)
    assert interval.next_index({0, 7}, build_cost=1000) in (0, 7)


@settings(max_examples=40, derandomize=True)
@given(st.lists(st.builds(Tally, st.integers(0, 900), st.integers(0, 900)), min_size=2, max_size=9))
def test_belief_is_a_distribution_and_no_trial_takes_information_away(tallies):
    belief = Belief(tallies, 0.1)
    assert belief.changes.sum() + belief.flat == pytest.approx(1)
    assert belief.gains().min() > -1e-9
    assert Belief(tallies[::-1], 0.1).by_boundary == pytest.approx(belief.by_boundary[::-1])


def test_gain_is_the_expected_fall_in_the_entropy_of_the_answer():
    def entropy(tallies):
        belief = Belief(tallies, 0.1)
        return -sum(chance * math.log(chance) for chance in (*belief.changes, belief.flat))

    tallies = [Tally(0, 5), Tally(1, 3), Tally(), Tally(3, 2)]
    belief = Belief(tallies, 0.1)
    for index, fails in enumerate(belief.chances_of_failure()):
        failed, passed = (
            entropy([tally + new if n == index else tally for n, tally in enumerate(tallies)])
            for new in (Tally(1, 0), Tally(0, 1))
        )
        fall = entropy(tallies) - fails * failed - (1 - fails) * passed
        assert belief.gains()[index] == pytest.approx(fall, abs=1e-6)
