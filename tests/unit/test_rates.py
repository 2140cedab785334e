from collections import Counter
from fractions import Fraction
from itertools import combinations
from math import comb

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.search.rates import (
    chance_of_luck,
    chance_of_so_many,
    interval,
    rate_ruled_out,
    trials_to_rule_out,
)


@pytest.mark.parametrize(
    ("failures", "trials", "expected"),
    [
        (0, 10, (0, 0.3085)),
        (1, 10, (0.0025, 0.4450)),
        (5, 10, (0.1871, 0.8129)),
        (3, 3, (0.2924, 1)),
        (5000, 100_000, (0.0487, 0.0514)),
    ],
)
def test_interval_matches_published_tables(failures, trials, expected):
    assert interval(failures, trials) == pytest.approx(expected, abs=1e-4)


@given(st.integers(1, 40), st.floats(0.001, 0.999))
def test_interval_covers_the_true_rate_95_times_in_100(trials, rate):
    covered = sum(
        comb(trials, k) * rate**k * (1 - rate) ** (trials - k)
        for k, (low, high) in enumerate(interval(k, trials) for k in range(trials + 1))
        if low <= rate <= high
    )
    assert covered >= 0.95


@given(st.floats(0.001, 0.9))
def test_suggested_trials_are_just_enough(rate):
    trials = trials_to_rule_out(rate)
    assert rate_ruled_out(trials) <= rate + 1e-12 < rate_ruled_out(trials - 1) + 2e-12
    assert (1 - rate_ruled_out(trials)) ** trials == pytest.approx(0.05)


@given(st.integers(1, 6), st.integers(0, 5), st.integers(1, 6))
def test_chance_of_luck_is_what_counting_gives(failures, passes, elsewhere):
    trials = failures + passes
    placings = list(combinations(range(trials + elsewhere), failures))
    all_here = Fraction(sum(max(placing) < trials for placing in placings), len(placings))
    assert chance_of_luck(failures, trials, elsewhere) == pytest.approx(float(all_here))


@given(st.lists(st.tuples(*[st.integers(0, 4)] * 4), min_size=1, max_size=3))
def test_chance_of_so_many_counts_every_way_to_share_the_failures(counts):
    strata = [(f, f + p, g, g + q) for f, p, g, q in counts]
    shares = [
        [sum(n < trials for n in failed) for failed in combinations(range(trials + others), f + g)]
        for f, trials, g, others in strata
    ]
    totals = Counter({0: 1.0})
    for share in shares:
        totals, before = Counter(), totals
        for total, chance in before.items():
            for own in share:
                totals[total + own] += chance / len(share)
    seen = sum(stratum[0] for stratum in strata)
    expected = sum(chance for total, chance in totals.items() if total >= seen)
    assert chance_of_so_many(strata) == pytest.approx(expected)
