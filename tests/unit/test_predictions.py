"""Whether a build can run on a GPU."""

from dataclasses import replace
from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.diagnosis import rule_facts
from runner.diagnosis.compatibility import nearest_that_runs, predict
from runner.diagnosis.gpu_names import card_named, known_cards
from runner.diagnosis.rules import rules
from runner.model.failure import Cause
from runner.model.prediction import Contents, Kernels
from runner.stacks.builds import catalogue

WHEELS = [build for build in catalogue.builds() if build.source != "conda-forge"]


def wheel(name):
    version, _, cuda = name.partition("/")
    (build,) = [b for b in WHEELS if (b.framework, b.version, b.cuda) == ("torch", version, cuda)]
    return Contents.of(build)


def outcome(contents, gpu, driver=None):
    prediction = predict(contents, card_named(gpu, driver))
    return " ".join([prediction.verdict, *(ground.rule for ground in prediction.grounds)])


@pytest.mark.parametrize(
    ("build", "gpu", "driver", "expected"),
    [
        ("1.9.0/10.2", "RTX 2080", None, "runs"),  # through its 7.0 code
        ("1.7.1/11.0", "RTX 3090", None, "runs"),
        ("2.0.1/11.8", "RTX 4090", None, "runs"),
        ("2.9.0/13.0", "GB10", "580.82", "unknown arm-host"),
        ("2.11.0/13.0", "Jetson Orin", None, "unknown arm-host"),
        ("2.2.2/12.1", "NVIDIA GH200 480GB", None, "unknown arm-host"),
        ("2.8.0/12.8", "GB200", None, "unknown arm-host"),
        ("2.8.0/12.8", "B200", None, "runs"),
        ("2.8.0/12.8", "RTX 5090", "565.77", "fails driver-older-than-gpu"),
        ("2.8.0/12.8", "RTX 5090", "570.86", "runs"),
        ("2.0.1/11.8", "RTX 4090", "470.86", "fails driver-older-than-gpu"),
        ("2.4.0/12.4", "Jetson Orin", None, "fails jetson"),
        ("1.13.1/11.7", "H100", None, "fails no-kernels"),
        ("2.6.0/12.6", "B200", None, "fails no-kernels"),
        ("1.6.0/10.2", "RTX 3070", None, "fails no-kernels"),
        ("1.3.0/10.1", "K40", None, "runs"),
        ("1.3.1/10.1", "K40", None, "fails no-kernels"),
        ("2.10.0/12.8", "V100", None, "runs"),
        ("2.11.0/12.8", "V100", None, "fails no-kernels"),
        ("1.1.0/9.0", "Titan RTX", None, "fails cuda-9-on-turing"),
        ("1.1.0/9.0", "V100", None, "runs"),
        ("1.1.0/10.0", "Titan RTX", None, "runs"),
        ("1.0.0/8.0", "RTX 2080", None, "fails cuda-9-on-turing"),
        ("1.0.0/8.0", "V100", None, "caveat cuda-8-on-volta ptx-only"),
        ("1.4.0/10.1", "A100", None, "fails libraries-older-than-gpu"),
        ("1.8.0/10.2", "T4", None, "fails torch-1.8.0"),
        ("1.8.0/10.2", "V100", None, "runs"),
        ("1.8.1/10.2", "T4", None, "runs"),
        ("1.7.0/11.0", "RTX 3090", None, "caveat nvrtc-on-ampere"),
        ("1.7.0/11.0", "A100", None, "runs"),
        ("1.11.0/11.3", "RTX 4060 Ti", None, "caveat nvrtc-on-ada"),
        ("1.12.1/11.6", "L4", None, "caveat nvrtc-on-ada cufft-on-ada"),
        ("2.0.1/11.7", "RTX 4090", None, "caveat cufft-on-ada"),
        ("2.3.0/12.1", "NVIDIA H20", None, "caveat cublas-on-h20"),
        ("2.3.0/12.1", "H200", None, "runs"),
        ("2.9.1/12.8", "GB10", None, "unknown arm-host nvrtc-on-gb10"),
        ("1.6.0/10.2", "T4", "440.33", "runs"),
        ("1.6.0/10.2", "T4", "440", "runs"),
        ("1.6.0/10.2", "T4", "435.21", "fails driver-too-old"),
        ("2.0.1/11.7", "RTX 3090", "470.86", "runs"),
        ("1.9.0/11.1", "T4", "450.51.06", "unknown driver-just-below"),
        ("2.1.0/12.1", "A100", "515.65.01", "fails driver-too-old"),
        ("2.6.0/12.6", "A100", "525.60.13", "runs"),
        ("2.9.0/13.0", "GTX 1080", "550.54", "fails driver-too-old no-kernels"),
        ("1.12.1/11.3", "K80", "470.82", "runs"),
        ("1.12.1/11.3", "K80", "510.47", "fails kepler-driver"),
        ("2.7.1/12.6", "GTX 1080 Ti", "595.45", "fails maxwell-to-volta-driver"),
        ("2.7.1/12.6", "GTX 750 Ti", "590.44", "fails maxwell-to-volta-driver"),
        ("2.7.1/12.6", "V100", "610.43", "fails maxwell-to-volta-driver"),
        ("2.7.1/12.6", "GTX 1080 Ti", "582.28", "runs"),
        ("2.7.1/12.6", "GTX 1660", "595.45", "runs"),
        ("1.0.0/8.0", "GTX 580", "418.39", "fails fermi-driver no-kernels"),
        ("2.7.0/12.8", "13.0", "600.10", "caveat ptx-only"),
        ("2.7.0/12.8", "13.0", "560.35", "fails ptx-newer-than-driver"),
        ("2.11.0/12.9", "H100", None, "unknown kernels-not-known"),
        ("2.11.0/12.9", "K80", None, "fails older-than-toolkit"),
    ],
)
def test_known_pairings(build, gpu, driver, expected):
    assert outcome(wheel(build), gpu, driver) == expected


@pytest.mark.parametrize(
    ("sass", "ptx", "fits"),
    [
        (["8.6"], [], {"8.0": "none", "8.6": "cubin", "8.9": "older cubin", "9.0": "none"}),
        (["10.0"], [], {"10.3": "older cubin", "12.0": "none"}),
        (["7.0"], ["7.5"], {"6.1": "none", "7.5": "older cubin", "12.0": "ptx"}),
        (["10.0a"], ["9.0a"], {"9.0": "ptx", "10.0": "cubin", "10.3": "none"}),
        (["10.0f"], ["10.0f"], {"10.3": "older cubin", "12.0": "none"}),
    ],
)
def test_which_code_a_gpu_can_load(sass, ptx, fits):
    assert {gpu: rule_facts.load_mode(Kernels(sass, ptx), gpu) for gpu in fits} == fits


def test_what_else_is_installed_counts():
    newer = wheel("2.1.0/12.1")
    extensions = {"old": Kernels(("7.5",)), "portable": Kernels(("7.5",), ("7.5",))}
    prediction = predict(replace(newer, extensions=extensions), card_named("A100"))
    assert (prediction.verdict, prediction.cause) == ("caveat", "arch_unsupported")
    assert "when used: old (7.5). Rebuild" in prediction.reason

    with_compat = replace(newer, compat_driver="530.30.02")
    assert outcome(with_compat, "RTX 3090", "525.85") == "caveat error-804"
    assert outcome(with_compat, "RTX 3090", "535.54") == "runs"
    assert outcome(with_compat, "RTX 3090", "470.86") == "fails driver-too-old-despite-compat"
    assert outcome(with_compat, "A100", "470.86") == "unknown compat-package"
    assert (
        outcome(replace(wheel("2.8.0/12.6"), cudnn="9.11.0"), "V100")
        == "fails cudnn-dropped-the-gpu"
    )


def test_driver_that_lists_a_card_knows_it():
    card = replace(card_named("RTX 4090", "515.76"), is_detected=True)
    assert predict(wheel("2.0.1/11.8"), card).verdict == "runs"


@pytest.mark.parametrize(
    ("pin", "verdict"), [("==12.4.5.8", "runs"), (">=12.3.4.1", "runs"), ("<13", "caveat")]
)
def test_package_can_cure_a_caveat(project, pin, verdict):
    flags = "--torch", "2.3.0", "--gpu-model", "H20", "--pip", f"nvidia_cublas_cu12{pin}"
    assert project.json("check", *flags, code=None)["predictions"][0]["verdict"] == verdict


def test_rare_defect_is_a_note_and_no_caveat():
    prediction = predict(wheel("1.11.0/11.3"), card_named("GTX 1660"))
    assert (prediction.verdict, len(prediction.notes)) == ("runs", 1)
    defects = {
        name: "bidirectional-backward"
        in [note.rule for note in predict(wheel(name), card_named("V100")).rnn_notes]
        for name in ("1.5.1/10.1", "1.5.1/10.2")
    }
    assert defects == {"1.5.1/10.1": True, "1.5.1/10.2": False}


@pytest.mark.parametrize(
    ("build", "gpu", "driver", "expected"),
    [
        ("1.1.0/9.0", "Titan RTX", None, ("1.1.0", "10.0")),
        ("1.4.0/10.1", "RTX 3090", None, ("1.7.1", "11.0")),
        ("1.8.1/10.2", "RTX 4090", None, ("1.8.1", "11.1")),
        ("2.1.0/12.1", "A100", "470.86", ("2.1.0", "11.8")),
        ("2.16.0/13.2", "GTX 1080", None, ("2.14.1", "12.6")),
        ("1.6.0/10.2", "GTX 680", None, None),
    ],
)
def test_nearest_that_runs(build, gpu, driver, expected):
    found = nearest_that_runs(wheel(build), card_named(gpu, driver))
    assert (found and (found.version, found.cuda)) == expected


@given(st.sampled_from(WHEELS), st.sampled_from(known_cards()), st.integers(370, 620))
def test_newer_driver_hurts_only_a_dropped_card_and_the_nearest_never_fails(build, card, branch):
    contents, card = Contents.of(build), replace(card, driver=f"{branch}.99")
    before, after = predict(contents, card), predict(contents, replace(card, driver="650.10"))
    assert "None" not in before.reason
    assert (before.cause is not None) == (before.verdict in ("fails", "caveat"))
    if float(card.capability) < 7.5:
        assert after.verdict == "fails"
        after = predict(contents, replace(card, driver="580.99"))  # the last that any of them has
    if before.verdict == "runs" and float(card.capability) >= 5:
        assert after.verdict == "runs"
    if nearest := nearest_that_runs(contents, card):
        assert predict(Contents.of(nearest), card).verdict in ("runs", "caveat")


def test_every_rule_has_a_source_and_names_real_facts():
    contents, card = wheel("1.6.0/10.2"), card_named("T4")
    facts = {*rule_facts.states(contents, card), *rule_facts.versions(contents, card)}
    for rule in rules():
        assert rule.source
        assert rule.when.keys() <= facts
        assert rule.cause in (*get_args(Cause), None)
        assert rule.ground(rule_facts.wording(contents, card)).reason.endswith(".")
