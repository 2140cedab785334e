"""`run --oldest` on a fake scheduler."""

from runner.investigations.oldest import find_oldest
from runner.model.errors import StackUnavailable
from tests.support.fake_trials import FakeTrials, bundle, passed, raised, torch

STACKS = [torch(f"1.{minor}.0") for minor in range(10)]
TOO_OLD = raised("AttributeError: module 'torch.nn' has no attribute 'GELU'")
TOO_NEW = raised("RuntimeError: Integer division of tensors using div or / is no longer supported")
NO_KERNEL = raised("RuntimeError: CUDA error: no kernel image is available for execution")


def search(behave):
    trials = FakeTrials(lambda variant, chance: behave(STACKS.index(variant.stack), variant))
    return find_oldest(STACKS, [bundle()], trials, lambda event: None), trials


def test_oldest_that_works_is_found_without_building_all():
    found, trials = search(lambda n, _: TOO_OLD if n < 4 else passed() if n < 6 else TOO_NEW)
    assert (found.verdict, found.oldest) == ("found", STACKS[4])
    assert len(trials.built) == 5


def test_where_none_works_both_limits_are_given():
    def behave(n, variant):
        if n < 7 and not variant.on_cpu:
            return NO_KERNEL
        return TOO_NEW if n > 5 and not variant.workload.builtin else passed()

    found, _ = search(behave)
    assert (found.verdict, found.first_for_gpu) == ("none", STACKS[7])
    assert (found.code_limit.last, found.code_limit.evidence) == (STACKS[5], "passes")
    assert {cell.workload.name for cell in found.run.cells} == {"train"}


def test_release_that_cannot_be_built_is_listed_as_untested():
    def behave(n, variant):
        if n == 0:
            raise StackUnavailable("It has no wheel.")
        return passed()

    found, _ = search(behave)
    assert (found.oldest, found.untested) == (STACKS[1], [STACKS[0]])


def test_missing_package_ends_the_search_but_a_missing_part_of_torch_does_not():
    found, trials = search(lambda *_: raised("ModuleNotFoundError: No module named 'tqdm'"))
    assert (found.verdict, len(trials.built)) == ("inconclusive", 1)
    part = raised("ModuleNotFoundError: No module named 'torch.fx'")
    assert search(lambda n, _: part if n < 8 else passed())[0].oldest == STACKS[8]


def test_ctrl_c_gives_no_answer():
    def behave(n, variant):
        if n:
            raise KeyboardInterrupt
        return TOO_OLD

    found, _ = search(behave)
    assert (found.verdict, found.run.interrupted) == ("inconclusive", True)
