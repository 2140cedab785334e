"""Whether an input or the library is blamed, and when neither is."""

import pytest

from runner.diagnosis.blame import after_cpu_check, blame_for
from runner.diagnosis.failures import explain
from runner.model.findings import ForwardCall, TracedCall, Values
from tests.support.calls import call, index, tensor
from tests.support.fake_trials import raised

ILLEGAL = explain(raised("RuntimeError: CUDA error: an illegal memory access was encountered"))
ASSERTED = explain(raised("RuntimeError: CUDA error: device-side assert triggered"))
X = tensor(4, 10)


def blame(called, failure=ILLEGAL, **traced):
    return blame_for(TracedCall(call=called, **traced), failure, is_confirmed=True)


@pytest.mark.parametrize(
    ("called", "value", "highest"),
    [
        (call("nll_loss_forward", self=X, target=index(0, 10), ignore_index=-100), 10, 9),
        (call("nll_loss_forward", self=X, target=index(-100, -1, 3), ignore_index=-100), -1, 9),
        (call("nll_loss2d_forward", self=X, target=index(255, 12, 0), ignore_index=255), 12, 9),
        (call("embedding", weight=X, indices=index(4)), 4, 3),
        (call("gather", self=X, dim=-1, index=index(-1, 2)), -1, 9),
        (call("scatter_add_", self=X, dim=0, index=index(4), src=X), 4, 3),
        (call("index", self=X, indices=[None, index(-11)]), -11, 9),
        (
            call(
                "index_put_", self=tensor(2, 3, 5), indices=[tensor(2, 3, dtype="bool"), index(5)]
            ),
            5,
            4,
        ),
        (call("take", self=X, index=index(40)), 40, 39),
        (call("_embedding_bag", weight=X, indices=index(0, 1), offsets=index(0, 3)), 3, 2),
        (call("binary_cross_entropy", self=tensor(3, values=[0.1, 1.5]), target=X), 1.5, 1),
    ],
)
def test_invalid_value_is_the_inputs_fault(called, value, highest):
    found = blame(called, ASSERTED)
    assert (found.party, found.bounds.bad_value, found.bounds.high) == ("input", value, highest)


@pytest.mark.parametrize(
    "called",
    [
        call("prod", self=X, dim=0),
        call("cumsum", self=index(-5, 10**12), dim=0),
        call("nll_loss_forward", self=X, target=index(-100, 0, 9), ignore_index=-100),
        call("index", self=X, indices=[index(-4, 3), index(-10, 9)]),
        call("bernoulli_", overload="float", self=tensor(3, values=[7.0]), p=0.5),
        call("_scaled_dot_product_flash_attention_backward", query=X, philox_offset=index(9)),
    ],
)
def test_bad_address_on_valid_inputs_is_the_librarys_fault(called):
    assert blame(called).party == "library"


@pytest.mark.parametrize(
    ("called", "ground"),
    [
        (call("segment_reduce", data=X, offsets=index(0, 99)), "unchecked-indices"),
        (call("embedding", weight=X, indices=tensor(3, dtype="int64")), "unchecked-indices"),
        (
            call("_embedding_bag", weight=X, indices=index(0, 1), offsets=index(2, 0)),
            "unchecked-indices",
        ),
        (call("mylib::fused", x=X), "foreign"),
        (call("add", self=X, other=tensor(4, 10, is_borrowed=True)), "foreign"),
        (call("add", self=X, other=tensor(4, 10, is_ordinary=False)), "foreign"),
    ],
)
def test_neither_is_blamed_without_evidence(called, ground):
    assert (blame(called).party, blame(called).ground) == ("unknown", ground)


def test_nan_is_no_probability_and_freed_memory_is_no_input():
    probabilities = X.model_copy(
        update={"values": Values(lowest=[0.0], highest=[1.0], has_nan=True)}
    )
    assert blame(call("multinomial", self=probabilities), ASSERTED).party == "input"
    assert blame(call("mm", self=X, mat2=tensor(10, 2, storage_bytes=0))).ground == "no-storage"


def test_indices_of_a_backward_operator_are_judged_by_its_forward_call():
    backward = call("max_pool2d_with_indices_backward", grad=X, self=X, indices=index(10**9))

    def with_forward(forward):
        return blame(backward, is_backward=True, forward=ForwardCall(call=forward, frames=[])).party

    assert with_forward(call("max_pool2d_with_indices", self=X)) == "library"
    assert with_forward(call("embedding", weight=X, indices=index(4))) == "input"
    assert blame(backward, is_backward=True).party == "unknown"


@pytest.mark.parametrize(
    ("error", "party"),
    [
        ("RuntimeError: mat1 and mat2 shapes cannot be multiplied (1x2 and 3x4)", "input"),
        ("RuntimeError: Expected all tensors to be on the same device", "input"),
        ("RuntimeError: false INTERNAL ASSERT FAILED at a.cpp:1, please report a bug", "library"),
        ("RuntimeError: input tensor must fit into 32-bit index math", "unknown"),
        (
            "RuntimeError: Expected canUse32BitIndexMath(input) to be true, but got false.",
            "unknown",
        ),
        ("RuntimeError: \"addmm\" not implemented for 'Half'", "unknown"),
    ],
)
def test_exception_of_an_operator(error, party):
    assert blame(call("mm", self=X, mat2=X), explain(raised(error)), error=error).party == party


@pytest.mark.parametrize(
    ("error", "party"),
    [
        ("RuntimeError: Number of elements of source < number of ones in mask", "input"),
        ("RuntimeError: expected scalar type Float but found Half", "unknown"),
        (
            "NotImplementedError: Could not run 'aten::x' with arguments from the 'CPU' backend",
            "unknown",
        ),
        (None, "unknown"),
    ],
)
def test_cpu_explains_an_assertion_only_by_refusing_the_values(error, party):
    found = blame(call("masked_scatter", self=X, mask=tensor(4, dtype="bool")), ASSERTED)
    assert after_cpu_check(found, error and explain(raised(error)), False).party == party
