"""The order in which `run --oldest` tries releases."""

from hypothesis import given
from hypothesis import strategies as st

from runner.search.oldest import next_to_try


def search(ends):
    faults = {}
    while (index := next_to_try(range(len(ends)), faults)) is not None:
        assert index not in faults
        faults[index] = ends[index]
    return faults


@given(st.integers(0, 25), st.integers(1, 25), st.integers(0, 25))
def test_finds_the_first_of_those_that_are_neither_too_old_nor_too_new(old, working, new):
    faults = search(["too old"] * old + [None] * working + ["too new"] * new)
    assert min(index for index, fault in faults.items() if fault is None) == old
    assert old == 0 or old - 1 in faults
    assert len(faults) <= 13


def test_one_fault_everywhere_takes_few_builds_and_reaches_the_newest():
    assert list(search(["gone"] * 40)) == [0, 1, 2, 4, 8, 16, 32, 39]
