"""The search among differences, with a function in place of environments."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.search.change import Goal
from runner.search.culprits import CulpritSearch, boundary
from runner.search.evidence import Evidence

ALL = range(80)


def search(behave, differences=ALL, needs=None, suspects=()):
    """The culprits of each cause, the causes, and the mixtures that were tried."""
    evidence = Evidence(behave, Goal())
    assert evidence.judge(frozenset(differences)) == "fail"
    evidence.learn_rate(frozenset(differences))
    evidence.judge(frozenset())
    causes = list(CulpritSearch(differences, evidence, needs, lambda _: suspects).causes())
    blamed = [{each for proof in cause.proofs for each in proof.culprits} for cause in causes]
    return blamed, causes, list(evidence.outcomes)


def fails_with(*culprits):
    return lambda mixture: "fail" if mixture >= set(culprits) else "pass"


@pytest.mark.parametrize("suspects", [(), (7, 41, 66)])
def test_one_of_eighty_takes_sixteen_environments_at_most(suspects):
    for culprit in ALL:
        blamed, _, tried = search(fails_with(culprit), suspects=suspects)
        assert (blamed, len(tried) <= 16) == ([{culprit}], True)


@given(
    st.sets(st.sampled_from(ALL), min_size=2, max_size=2),
    st.lists(st.sampled_from(ALL), max_size=3),
)
def test_pair_takes_thirty_two_at_most(pair, suspects):
    blamed, _, tried = search(fails_with(*pair), suspects=suspects)
    assert blamed == [pair]
    assert len(tried) <= 32


def test_what_the_traceback_points_to_comes_first():
    assert len(search(fails_with(61), suspects=[61])[2]) == 4


@pytest.mark.parametrize("culprits", [1, 2])
def test_failure_of_three_in_ten_is_seldom_blamed_wrongly(culprits):
    wrong = 0
    for seed in range(60):
        chance = random.Random(seed)
        truth = set(chance.sample(ALL, culprits))

        def behave(mixture, chance=chance, truth=truth):
            return "fail" if truth <= mixture and chance.random() < 0.3 else "pass"

        wrong += search(behave)[0] != [truth]
    assert wrong < 3


@given(st.lists(st.sampled_from(ALL), min_size=2, max_size=5, unique=True))
def test_what_only_averts_another_error_is_no_culprit(drawn):
    culprit, *companions = drawn

    def behave(mixture):
        return "pass" if culprit not in mixture else "fail" if mixture >= {*companions} else "other"

    blamed, (cause,), _ = search(behave)
    assert (blamed, cause.smallest) == ([{culprit}], set(drawn))


def test_two_causes_are_both_found():
    def behave(mixture):
        return "fail" if 5 in mixture or mixture >= {20, 70} else "pass"

    assert search(behave)[0] == [{5}, {20, 70}]


def test_search_keeps_to_the_pins():
    needs = {n: [n + 1] for n in range(0, 80, 2)}
    blamed, _, tried = search(fails_with(31), needs=needs)
    broken = [m for m in tried if any(n in m and n + 1 not in m for n in needs)]
    # Only the proof takes the culprit alone out of the bad side.
    assert (blamed, broken) == ([{31}], [frozenset(ALL) - {31}])


@pytest.mark.parametrize(("when_split", "expected"), [("other", {8, 9}), (None, {9})])
def test_two_that_pin_each_other_are_told_apart_if_they_run_apart(when_split, expected):
    def behave(mixture):
        return (
            when_split
            if when_split and (8 in mixture) != (9 in mixture)
            else fails_with(9)(mixture)
        )

    assert search(behave, needs={8: [9], 9: [8]})[0] == [expected]


def test_nothing_is_blamed_if_the_good_side_fails_too():
    assert search(lambda mixture: "fail")[0] == []


@given(st.integers(1, 29), st.sets(st.integers(1, 28), max_size=6))
def test_boundary_steps_round_releases_that_are_no_evidence(first_bad, broken):
    def behave(release):
        return "other" if release in broken else "fail" if release >= first_bad else "pass"

    evidence = Evidence(behave, Goal())
    evidence.judge(29)
    good = max(set(range(first_bad)) - broken)
    assert boundary(range(30), evidence) == (good, min(set(range(first_bad, 30)) - broken))


def test_lucky_passes_are_taken_back():
    outcomes = {"bad": iter(["fail"] * 9), "lucky": iter(["pass", "pass", "fail"])}
    evidence = Evidence(lambda key: next(outcomes[key]), Goal())
    evidence.judge("bad")
    evidence.learn_rate("bad")
    assert evidence.judge("lucky") == "pass"
    assert not evidence.confirm("bad", "lucky")
    assert evidence.judge("lucky") == "fail"


def test_stored_trials_are_not_run_again():
    stored = {"bad": ["fail"] * 5, "good": ["pass"] * 5}
    evidence = Evidence(pytest.fail, Goal(), stored.get)
    assert (evidence.judge("bad"), evidence.judge("good")) == ("fail", "pass")
    assert evidence.confirm("bad", "good")
