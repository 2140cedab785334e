"""Whether a workaround cures, on simulated failures."""

import random

import pytest

from runner import Untestable
from runner.search.change import Goal
from runner.search.cures import Experiment
from runner.search.rates import chance_of_so_few


def experiment(baseline, rates, seed=0, **options):
    chance, order = random.Random(seed), []

    def trial(name):
        order.append(name)
        rate = baseline if name is None else rates[name]
        if rate is None:
            raise Untestable("It has none.")
        return chance.random() < rate

    done = Experiment(list(rates), trial, Goal(), seed=seed, **options)
    done.run()
    return done, order


@pytest.mark.parametrize(("baseline", "others"), [(0.3, 0.3), (0.1, 0.1), (0.03, 0.03), (1, 0.1)])
def test_cure_is_seldom_named_where_there_is_none(baseline, others):
    rates = dict.fromkeys("abcdefgh", others)
    assert sum(bool(experiment(baseline, rates, seed)[0].cure) for seed in range(300)) <= 15


def test_cure_is_confirmed_on_new_trials_beside_a_new_baseline():
    rates = {"slow": 0, "quick": 0, "useless": 0.4, "absent": None}
    done, order = experiment(0.4, rates, slowdown={"slow": 5, "quick": 1, "useless": 1}.get)
    statuses = {arm.name: done.status(arm) for arm in done.arms}
    assert statuses == {
        "slow": "unconfirmed",
        "quick": "cured",
        "useless": "fails",
        "absent": "not-applicable",
    }
    assert order.count("absent") == 1
    assert done.baseline.confirmed.failures >= 6
    # Two could have been chosen, so each gets half of the 5%.
    assert (1 - done.rate_ruled_out) ** done.cure.confirmed.passes == pytest.approx(0.025)
    assert done.rate_ruled_out <= 0.1


def test_with_no_failure_nothing_else_is_tried():
    done, order = experiment(0, {"a": 0})
    assert (done.verdict, set(order)) == ("not-reproduced", {None})
    assert done.rate_ruled_out < 0.1


def test_failure_that_came_only_once_ends_the_experiment():
    outcomes = iter([True])
    done = Experiment(["a"], lambda name: next(outcomes, False), Goal())
    done.run()
    assert (done.verdict, done.baseline.total.trials) == ("inconclusive", 58)


def test_fishers_tail():
    assert chance_of_so_few(1, 4, 3, 4) == pytest.approx(17 / 70)  # the lady tasting tea
    assert chance_of_so_few(4, 4, 0, 4) == 1
