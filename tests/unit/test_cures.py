"""Whether a set of workarounds cures, on simulated failures."""

import random

import pytest

from runner.search.belief import Tally
from runner.search.change import Goal
from runner.search.cures import Experiment
from runner.search.rates import chance_of_so_few


def experiment(rate_of, seed=0, goes_on=True):
    chance = random.Random(seed)
    done = Experiment(
        lambda names: "fail" if chance.random() < rate_of(names) else "pass", Goal(), seed
    )
    done.search(["a", "abcd", "abcdefgh"], Tally(1, 0), lambda: goes_on)
    return done


@pytest.mark.parametrize(("baseline", "others"), [(0.3, 0.3), (0.1, 0.1), (0.03, 0.03), (1, 0.1)])
def test_cure_is_seldom_named_where_there_is_none(baseline, others):
    runs = (experiment(lambda names: others if names else baseline, seed) for seed in range(200))
    assert sum(each.verdict == "cured" for each in runs) <= 10


@pytest.mark.parametrize("cure", ["a", "g", "bh"])
def test_cure_is_confirmed_on_new_trials_beside_a_new_baseline(cure):
    done = experiment(lambda names: 0 if set(cure) <= set(names) else 0.4)
    assert (done.verdict, done.cure.names) == ("cured", tuple(cure))
    assert done.beside_candidate.failures >= 5
    assert (1 - 0.1) ** done.cure.confirmed.passes < 0.05
    assert done.rate_ruled_out <= 0.1


def test_promising_cure_claims_only_what_its_few_trials_show():
    done = experiment(lambda names: "a" not in names, goes_on=False)
    assert (done.verdict, done.cure.confirmed.trials) == ("promising", 3)
    assert 0.6 < done.rate_ruled_out < 0.7


def test_failure_that_came_only_once_ends_the_experiment():
    done = experiment(lambda names: 0)
    assert (done.verdict, done.baseline.total.trials) == ("inconclusive", 87)


def test_fishers_tail():
    assert chance_of_so_few(1, 4, 3, 4) == pytest.approx(17 / 70)  # the lady tasting tea
    assert chance_of_so_few(4, 4, 0, 4) == 1
