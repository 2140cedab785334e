"""Writing a call as a script and making it smaller, and `shrink` on a fake scheduler."""

import math
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.diagnosis.inputs import bounds_of
from runner.investigations.locate import locate
from runner.investigations.shrink import shrink
from runner.replay.script import Replay, can_replay, count_statements, script_of
from runner.replay.smaller import Shrinker, standing_alone
from runner.replay.tensors import dense_order, dense_strides
from runner.search.minimize import minimize
from tests.support.calls import call, index, tensor
from tests.support.fake_trials import passed, raised
from tests.unit.test_locate import RECORDED, recorded, reproducer

ILLEGAL = "torch.AcceleratorError: CUDA error: an illegal memory access was encountered"
CUDA = 'device="cuda"'


def smallest(called, fails, is_public=True):
    shrinker = Shrinker(Replay(standing_alone(called), is_public), lambda each: fails(each.call))
    shrinker.run()
    return shrinker.history[-1].call


@pytest.mark.parametrize(
    ("made", "text"),
    [
        (tensor(2, 3), f"torch.randn(2, 3, {CUDA})"),
        (tensor(device="cpu"), "torch.randn(())"),
        (tensor(2, 3, address=260), f"torch.randn(7, {CUDA})[1:].view(2, 3)"),
        (tensor(2, 3, 4, strides=[1, 8, 2]), f"torch.randn(3, 4, 2, {CUDA}).permute(2, 0, 1)"),
        (tensor(2, 3, strides=[10, 0]), f"torch.randn(11, {CUDA}).as_strided((2, 3), (10, 0))"),
        (tensor(3, values=[0.1, 0.9]), f"torch.rand(3, {CUDA})"),
        (index(5, 2, 7), f"torch.randint(2, 8, (3,), {CUDA})"),
        (index(1, 1), f"torch.ones(2, dtype=torch.int64, {CUDA})"),
        (
            tensor(2, dtype="bool", values=[1, 0]),
            f"torch.randint(2, (2,), dtype=torch.bool, {CUDA})",
        ),
    ],
)
def test_tensor_is_made_as_a_person_would(made, text):
    assert f"\nx = {text}\n" in script_of(Replay(standing_alone(call("abs", self=made))))


@given(st.lists(st.integers(2, 5), min_size=1, max_size=5).flatmap(
    lambda shape: st.tuples(st.just(shape), st.permutations(range(len(shape))))
))  # fmt: skip
def test_order_of_a_dense_tensor_is_found_from_its_strides(case):
    shape, order = case
    assert dense_order(tensor(*shape, strides=dense_strides(shape, order))) == tuple(order)


@given(st.text(max_size=20), st.text(max_size=20))
def test_text_of_a_call_stays_text(text, comment):
    script = script_of(
        Replay(call("gelu", self=tensor(2), approximate=text)), comment.replace("\0", "")
    )
    assert count_statements(script) == 5


def test_call_that_needs_the_users_own_code_is_not_replayed():
    assert can_replay(call("add", self=tensor(2), other=1))
    assert not can_replay(call("mylib::fused", self=tensor(2)))
    assert not can_replay(call("add", self=tensor(2), other={"other": "GraphModule"}))
    assert not can_replay(call("add", overload=None, self=tensor(2)))


@pytest.mark.parametrize("limit", [65_536, 32_769, 40_123])
def test_sizes_become_the_smallest_that_fail(limit):
    called = call("softmax", self=tensor(70_000, 16, 16), dim=-1)
    found = smallest(
        called, lambda each: each.tensors[0].shape[0] >= limit and each.tensors[0].shape[2] > 3
    )
    assert found.tensors[0].shape == (limit, 1, 4)


def test_only_the_misalignment_that_matters_stays():
    odd = tensor(4, 8, strides=[100, 1], address=264)
    found = smallest(call("mm", self=odd, mat2=odd), lambda each: each.tensors[1].offset % 4 > 0)
    assert [(each.shape, each.offset) for each in found.tensors] == [((1, 1), 0), ((1, 1), 2)]


def test_valid_indices_never_become_invalid_and_a_bad_one_keeps_its_limit():
    tried = []
    table = call("embedding", weight=tensor(5000, 8), indices=index(7, 4999, 12))
    found = smallest(table, lambda each: tried.append(each) or True)
    assert found.tensors[0].shape == (1, 1)
    assert all(bounds.bad_value is None for each in tried for bounds in bounds_of(each))
    labels = call("nll_loss_forward", self=tensor(200, 10), target=index(1, 10, shape=[200]))
    assert [each.shape for each in smallest(labels, lambda each: True).tensors] == [(1, 10), (1,)]


def test_inner_operator_is_only_given_a_smaller_batch():
    inner = call("reflection_pad1d_backward", grad=tensor(900, 3, 50), self=tensor(900, 3, 48))
    found = smallest(inner, lambda each: True, is_public=False)
    assert [each.shape for each in found.tensors] == [(1, 3, 50), (1, 3, 48)]


@given(st.sets(st.integers(0, 79), min_size=1, max_size=3))
def test_minimize_finds_what_is_needed_in_few_tests(needed):
    tests = []
    found = minimize(range(80), lambda part: tests.append(part) or needed <= set(part))
    assert found == sorted(needed)
    assert len(tests) <= len(needed) * (math.ceil(math.log2(80)) + 1)


def shrunk(name, ending, **options):
    """`ending` gives the observation for a replay's script and variant."""
    real = recorded(name)

    def behave(variant, chance):
        if variant.method != "replay":
            return real(variant, chance)
        script = variant.bundle.sent.contents["repro.py"].decode()
        return ending(script, variant) if "cuda" in script else passed()

    return shrink(locate(finder := reproducer(behave, **options)), finder, "small")


def batch_of(script):
    return int(re.search(r"query = torch.randn\((\d+)", script)[1])


@pytest.mark.parametrize(
    "name", sorted(set(RECORDED) - {"race", "triton_kernel", "hung_kernel", "compiled_index"})
)
def test_real_call_gives_a_short_script_with_no_trace_of_ours(name):
    error = RECORDED[name]["tracing"]["log"]
    result = shrunk(name, lambda script, variant: passed(exit_code=1, log=error))
    assert count_statements(result.script) <= 15
    assert "cudamatrix" not in result.script
    assert "torch.ops" not in result.script


def test_backward_operator_is_reached_through_its_forward_call():
    result = shrunk(
        "flash_backward", lambda s, _: raised(ILLEGAL) if batch_of(s) > 32_768 else passed()
    )
    assert "query = torch.randn(32769, 1, 1, 1, dtype=torch.bfloat16" in result.script
    assert "sdpa_kernel" not in result.script  # or the switch that cures it would not
    assert "result.backward(" in result.script
    assert (result.is_smallest, result.files) == (True, {})


def test_kernel_of_attention_is_chosen_where_torch_would_take_another():
    chosen = "sdpa_kernel(SDPBackend.FLASH_ATTENTION)"
    result = shrunk("flash_backward", lambda s, _: raised(ILLEGAL) if chosen in s else passed())
    assert chosen in result.script
    assert not result.replay.obeys_switches


def test_script_that_fails_only_as_a_fork_is_not_the_answer():
    def ending(script, variant):
        least = 20_000 if variant.in_new_process else 100
        return raised(ILLEGAL) if batch_of(script) >= least else passed()

    assert batch_of(shrunk("flash_backward", ending).script) >= 20_000


def test_another_error_is_no_reproduction():
    result = shrunk(
        "prod", lambda script, variant: raised("RuntimeError: CUDA error: misaligned address")
    )
    assert (result.verdict, result.obstacle) == ("inconclusive", "does-not-fail")


def test_users_data_is_kept_only_where_it_matters():
    result = shrunk(
        "embedding_bag", lambda s, _: raised(ILLEGAL) if "small_offsets.pt" in s else passed()
    )
    assert list(result.files) == ["small_offsets.pt"]


def test_spent_budget_leaves_a_script_that_has_failed():
    result = shrunk("prod", lambda script, variant: raised(ILLEGAL), most_trials=5)
    assert (result.verdict, result.is_smallest) == ("shrunk", False)
    assert "2147483648" in result.script


@pytest.mark.parametrize("marker", [-100, 255])
def test_generated_labels_leave_out_the_values_up_to_the_ignored_one(marker):
    labels = index(marker, 0, 9, 4)
    called = call("nll_loss_forward", self=tensor(4, 10), target=labels, ignore_index=marker)
    assert "torch.randint(10, (4,)" in script_of(Replay(standing_alone(called), False))
