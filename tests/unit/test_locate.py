"""`locate` on a fake scheduler, with trials that were recorded on an H200 with torch 2.11."""

import json
from pathlib import Path

import pytest

from runner.diagnosis.inputs import oddities
from runner.diagnosis.kernels import short_name
from runner.investigations import watching
from runner.investigations.locate import locate
from runner.investigations.reproduction import Reproducer
from runner.model.errors import StackUnavailable
from runner.model.findings import Frame, TracedCall
from runner.model.trial import Observation
from runner.search.change import Goal
from runner.views.renderers import markdown
from runner.views.results.location import locate_document
from runner.views.results.location_json import locate_json
from tests.support.calls import call
from tests.support.fake_trials import GPU, FakeTrials, bundle, passed, raised, torch

RECORDED = json.loads(Path(__file__).with_name("gpu_trials.json").read_text())
ILLEGAL = "RuntimeError: CUDA error: an illegal memory access was encountered"


def recorded(name, **others):
    """A method with no recording passes. `others` replace some, with _ for each space."""
    trials = {method: Observation(**seen) for method, seen in RECORDED[name].items()}
    trials |= {method.replace("_", " "): seen for method, seen in others.items()}

    def behave(variant, chance):
        method = variant.method or "plain"
        is_second = "inspect" in variant.env.get("CUDAMATRIX_TRACE", "")
        again = trials.get(f"{method}, again") if is_second else None
        return again or trials.get(method, passed())

    return behave


def reproducer(behave, workload=None, **options):
    workload = workload or bundle()
    workload.sent.contents |= dict.fromkeys(["race.py", "triton_kernel.py"], b"")
    trials = FakeTrials(behave, **options)
    trials.saved = dict.fromkeys(range(9), b"")
    return Reproducer(torch("2.11.0", "13.0"), [workload], Goal(), trials, lambda event: None)


def located(behave, **options):
    return locate(reproducer(behave, **options), lambda variant: ("compute-sanitizer", variant))


def text_of(result):
    return markdown.render(locate_document(locate_json(result), GPU))


@pytest.mark.parametrize(
    ("name", "line", "operator", "kernel", "blame"),
    [
        (
            "flash_backward",
            67,
            "aten::_scaled_dot_product_flash_attention_backward",
            "flash_bwd_dot_do_o_kernel",
            "library",
        ),
        (
            "cdist_backward",
            9,
            "aten::_cdist_backward",
            "cdist_backward_kernel_cuda_impl",
            "library",
        ),
        ("prod", 10, "aten::prod", "reduction_prod_kernel", "library"),
        ("batch_norm", 14, "aten::cudnn_batch_norm", "batchnorm_fwtr_nhwc_semiPersist", "library"),
        ("reflection_pad", 9, "aten::reflection_pad1d_backward", None, "library"),
        (
            "efficient_attention",
            64,
            "aten::_scaled_dot_product_efficient_attention",
            "fmha_cutlassF_f32_aligned_64x64_rf_sm80",
            "library",
        ),
        (
            "flex_attention",
            13,
            "higher_order::flex_attention",
            "triton_tem_fused__to_copy_flex_attention_ones_slice_sort_sum_transpose_zeros_2",
            "library",
        ),
        (
            "embedding_bag",
            13,
            "aten::_embedding_bag",
            "EmbeddingBag_updateOutputKernel_sum_mean",
            "input",
        ),
        ("label", 12, "aten::nll_loss_forward", "nll_loss_forward_reduce_cuda_kernel_2d", "input"),
        ("compiled_index", 9, "aten::index", "triton_poi_fused_index_mul_sin_0", "input"),
        ("rank", 9, "aten::index_select", "indexSelectSmallIndex", "input"),
        ("triton_kernel", 12, None, "scatter_far", "unknown"),
    ],
)
def test_real_crash(name, line, operator, kernel, blame):
    result = located(recorded(name))
    location = result.location
    assert (location.frame.line, location.operator, result.blame.party) == (line, operator, blame)
    assert (location.kernel and short_name(location.kernel)) == kernel
    assert location.is_backward == (operator or "").endswith("_backward")
    assert result.reproduction.trials <= 4


def test_bad_label_is_shown_with_its_limit():
    text = text_of(located(recorded("label")))
    assert "`target` holds the value 10. With 10 classes, its values must be from 0 to 9." in text
    assert "Its traceback shows `train.py:13`, where the error only surfaced." in text


@pytest.mark.parametrize(
    ("name", "odd"),
    [
        ("prod", {("many-elements", "self")}),
        ("batch_norm", {("misaligned", "bias")}),
        ("flex_attention", {("wide-span", "key"), ("wide-span", "value")}),
        ("reflection_pad", {("many-rows", "grad_output"), ("many-rows", "self")}),
        ("cdist_backward", set()),
    ],
)
def test_what_is_suspicious(name, odd):
    call = located(recorded(name)).location.traced.call
    assert {(each.kind, each.tensor) for each in oddities(call)} == odd


def test_library_is_not_blamed_where_the_cpu_refuses_the_same_call():
    refusal = raised("RuntimeError: padding must be less than the input's size")
    assert located(recorded("reflection_pad", replay=refusal)).blame.party == "unknown"
    lacking = raised("RuntimeError: \"reflection_pad1d\" not implemented for 'Half'")
    assert located(recorded("reflection_pad", replay=lacking)).blame.party == "library"


def test_library_is_not_blamed_where_the_fault_moves():
    elsewhere = Observation(**RECORDED["prod"]["tracing"])
    others = {"tracing_and_a_core_dump": elsewhere, "tracing,_again": elsewhere}
    result = located(recorded("cdist_backward", **others))
    assert (result.location.operator, result.blame.ground) == (
        "aten::_cdist_backward",
        "unconfirmed",
    )
    assert result.location.kernel is None


def test_driver_without_dumps_leaves_the_kernel_to_the_sanitizer():
    sanitized = Observation(**RECORDED["triton_kernel"]["compute-sanitizer"])
    undumped = Observation(**RECORDED["prod"]["tracing"])
    others = {"tracing_and_a_core_dump": undumped, "compute-sanitizer": sanitized}
    assert located(recorded("prod", **others)).location.kernel == "scatter_far"


def test_race_hides_until_a_method_that_does_not_wait():
    result = located(recorded("race"))
    endings = [(each.method, each.ending) for each in result.attempts]
    assert endings[:2] == [("tracing", "hid"), ("blocking launches", "hid")]
    assert (result.location.frame.line, result.location.method) == (13, "compute-sanitizer")
    assert "watching in that way hides the fault" in text_of(result)


def test_line_where_an_error_surfaced_is_never_the_answer():
    def without_sanitizer(variant):
        raise StackUnavailable("It is not installed.")

    result = locate(
        reproducer(lambda variant, chance: passed() if variant.method else raised(ILLEGAL)),
        without_sanitizer,
    )
    assert (result.verdict, locate_json(result)["location"]["line"]) == ("inconclusive", None)
    assert result.attempts[-1].ending == "unavailable"


@pytest.mark.parametrize("rate", [0.5, 0.15])
def test_random_failure_is_seldom_taken_for_a_hidden_one(rate):
    def found(seed):
        real = recorded("prod")

        def behave(variant, chance):
            own = hash((chance, len(variant.method or ""))) % 1000 / 1000
            return real(variant, chance) if own < rate else passed()

        result = located(behave, seed=seed * 1000)
        return result.attempts and result.attempts[0].ending

    endings = list(map(found, range(40)))
    assert endings.count("hid") <= 4
    assert endings.count("failed") >= 35


def test_hung_kernel_and_held_memory():
    assert str(
        located(recorded("hung_kernel"), workload=bundle(timeout=20)).location.frame
    ).endswith("cuda_driver.py:22")
    held = located(recorded("leak")).memory
    assert [(each.line, each.bytes, each.tensors) for each in held] == [
        (7, 3 << 34, 3),
        (8, 1 << 31, 1),
    ]


def test_nothing_is_watched_where_nothing_fails():
    result = located(lambda variant, chance: passed())
    assert (result.verdict, result.attempts, result.reproduction.trials) == (
        "not-reproduced",
        [],
        29,
    )
    assert locate_json(result)["location"] is None


def test_spent_budget_leaves_what_is_known():
    result = located(recorded("label"), most_trials=2)
    assert (result.verdict, result.location.frame.line) == ("located", 12)
    assert (result.blame.party, result.reproduction.stopped) == ("unknown", "The budget is spent.")


def test_harmless_error_that_the_script_caught_is_not_the_fault():
    trials = {method: Observation(**seen) for method, seen in RECORDED["cdist_backward"].items()}
    error = "RuntimeError: CUDA error: CUBLAS_STATUS_NOT_SUPPORTED when calling `cublasLtMatmul`"
    probe = TracedCall(call=call("_scaled_mm"), frames=[Frame(file="a.py", line=3)], error=error)
    findings = trials["tracing"].findings
    both = findings.model_copy(update={"failed": (probe, *findings.failed)})
    tracing = trials["tracing"].model_copy(update={"findings": both})
    result = located(recorded("cdist_backward", tracing=tracing))
    assert result.location.operator == "aten::_cdist_backward"


def test_only_a_fault_that_blocking_launches_hide_is_called_a_race():
    assert "points to a race" in text_of(located(recorded("race")))
    hidden = recorded("prod", tracing=passed(), blocking_launches=raised(ILLEGAL))
    assert "points to a race" not in text_of(located(hidden))


def test_bad_index_that_compiled_code_words_otherwise_is_the_same_failure():
    compiled = raised("RuntimeError: kernel, main.cpp:26, index out of bounds: 0 <= tmp7 < 10L")

    def behave(variant, chance):
        is_eager = "TORCHDYNAMO_DISABLE" in variant.env
        return raised("IndexError: index 10 is out of bounds") if is_eager else compiled

    found = reproducer(behave)
    found.reproduce()
    watching.watch(watching.EAGER, found, attempt := watching.Attempt("eager"))
    assert attempt.ending == "failed"


def test_python_error_stays_at_its_own_line_if_tracing_moves_it():
    def behave(variant, chance):
        frame = f'  File "a.py", line {5 if variant.method else 6}, in <module>'
        log = f"Traceback (most recent call last):\n{frame}\nRuntimeError: integer out of range\n"
        return raised("RuntimeError: integer out of range").model_copy(update={"log": log})

    location = located(behave).location
    assert (location.frame.line, location.method) == (6, "its traceback")
