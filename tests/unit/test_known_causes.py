"""Errors with a known remedy, in a report and in a trial's log; and today's kinds of report."""

import re
import string
from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.bug_reports.snippets import snippet_in
from runner.commands.triage import triage
from runner.diagnosis.failures import explain
from runner.diagnosis.known_causes import known_cause, known_causes
from runner.model.failure import Cause
from runner.model.trial import Observation

FRAME = 'Traceback (most recent call last):\n  File "/e/site-packages/{}/a.py", line 1, in f\n'


@pytest.mark.parametrize(
    ("package", "error", "cause", "remedy"),
    [
        (
            "torch",
            "ImportError: /e/libcusparse.so.12: undefined symbol: __nvJitLinkAddData_12_1",
            "library_mismatch",
            "LD_LIBRARY_PATH",
        ),
        (
            "torch",
            "ImportError: libtorch_cuda.so: undefined symbol: ncclCommRegister",
            "library_mismatch",
            "LD_LIBRARY_PATH",
        ),
        (
            "mmcv",
            "ImportError: /e/site-packages/mmcv/_ext.abi3.so: undefined symbol: _ZN2at4_ops5zeros",
            "library_mismatch",
            "release of mmcv",
        ),
        (
            "a",
            "ImportError: selective_scan.cpython-310-x86_64.so: undefined symbol: _ZNK3c106SymInt",
            "library_mismatch",
            "release of selective_scan",
        ),
        (
            "triton",
            "RuntimeError: ptxas fatal : Value 'sm_121a' is not defined for option 'gpu-name'",
            "arch_unsupported",
            "TRITON_PTXAS_PATH",
        ),
        (
            "torch",
            "RuntimeError: CUDA error: system not yet initialized",
            "no_gpu_runtime",
            "fabric",
        ),
        (
            "torch",
            "RuntimeError: [Rank 1] Watchdog caught collective operation timeout: WorkNCCL",
            "unknown",
            "NCCL_P2P_DISABLE",
        ),
        ("torch", "_pickle.UnpicklingError: Weights only load failed.", "python_error", "=False"),
        (
            "torch/utils/data/_utils/collate",
            "RuntimeError: Trying to resize storage that is not resizable",
            "python_error",
            "collate_fn",
        ),
        (
            "torch",
            "RuntimeError: one of the variables needed for gradient computation has been modified "
            "by an inplace operation",
            "python_error",
            "a = a + b",
        ),
    ],
)
def test_report_and_trial_get_the_same_remedy(package, error, cause, remedy):
    log = f"{FRAME.format(package)}{error}\n"
    found, failure = (
        triage(log.encode(), "r"),
        explain(Observation(exit_code=1, duration=1, log=log)),
    )
    assert (found.cause, failure.cause) == (cause, cause)
    (finding,) = [each for each in found.findings if each.source]
    assert remedy in finding.remedy
    assert (finding.remedy in failure.advice, finding.source) == (True, failure.source)


@pytest.mark.parametrize(
    "error",
    [
        "/e/site-packages/torch/lib/libtorch_python.so: undefined symbol: _ZN3c1012Dispatcher",
        "nvcc fatal : Value 'sm_89' is not defined for option 'gpu-name'",
        "CUDA_ERROR_INVALID_PTX",
        "RuntimeError: stack expects each tensor to be equal size",
    ],
)
def test_error_that_only_looks_alike_gets_none(error):
    assert known_cause(error, error) is None


def test_every_entry_is_whole():
    for known in known_causes():
        assert known.source
        assert known.error or known.beside
        assert known.cause in (None, *get_args(Cause))
        named = {field for _, field, *_ in string.Formatter().parse(known.advice) if field}
        assert all(named <= pattern.groupindex.keys() for pattern in known.patterns)
        re.compile("|".join(known.error if known.cause else known.beside))


def test_hang_without_an_error_is_only_a_possibility():
    (finding,) = triage(b"With torch 2.4.0, my DDP training hangs on two cards.", "r").findings
    assert (finding.strength, "NCCL_P2P_DISABLE" in finding.remedy) == ("possible", True)


@pytest.mark.parametrize(
    ("text", "stacks"),
    [
        ("It fails.\n* 2.7.1+cu126\n* RTX 3060", [("torch", "2.7.1", "12.6", "fails")]),
        ("I get an error using 2.5.1+cu121", [("torch", "2.5.1", "12.1", "fails")]),
        ("torch 2.6.0 fails.\nflash-attn version 2.7.4+cu126", [("torch", "2.6.0", None, "fails")]),
        ("It crashes. uv resolved torch 2.8.0 for me.", [("torch", "2.8.0", None, "fails")]),
        (
            "torch 2.8.0 crashes. Installing torch 2.7.1 with pip resolved it.",
            [("torch", "2.8.0", None, "fails"), ("torch", "2.7.1", None, "works")],
        ),
        ("I am on torch 2.8.0.", [("torch", "2.8.0", None, None)]),
        (
            "jax: 0.4.30\njaxlib: 0.4.30\ntorch==2.3.0\n"
            "jaxlib.xla_extension.XlaRuntimeError: DNN library initialization failed.",
            [("jax", "0.4.30", None, "fails")],
        ),
        (
            "### TensorFlow version\n\n2.16.1\n\nIt crashes with CUDA 12.3.",
            [("tensorflow", "2.16.1", None, "fails")],
        ),
        (
            "tensorflow==2.15.0\ntorch==2.1.0\n"
            + "2024-01-01 10:00:00.1: I tensorflow/core/util/port.cc:113] oneDNN is on\n" * 3
            + FRAME.format("torch")
            + "RuntimeError: CUDA error: misaligned address",
            [("torch", "2.1.0", None, "fails")],
        ),
    ],
)
def test_stacks_of_a_report(text, stacks):
    found = triage(text.encode(), "r").report.stacks
    assert [(*map(s.get, ("framework", "version", "cuda")), s.outcome) for s in found] == stacks


@pytest.mark.parametrize(
    "hint", ["CUDA kernel errors might be asynchronously", "Search for `cudaError"]
)
def test_error_on_one_line_with_torchs_hints(hint):
    error = "CUDA error: an illegal memory access was encountered"
    assert triage(f"{error} {hint}NoDevice' and so on".encode(), "r").subject.error.text == error


def test_tensorflow_is_said_not_to_be_built(project):
    project.write("r.md", "tensorflow 2.19.0 fails on my RTX 5090")
    assert "cannot build this TensorFlow" in " ".join(project("import", "r.md").stdout.split())
    assert "cannot build" in project("import", "r.md", "--output", "m.yaml", code=2).stderr


CODE = "import torch\n\nx = torch.ones(2, device='cuda')\nfor _ in range(2):\n    x.sum()\n"
VERSIONS = "```\nimport torch\nprint(torch.__version__, torch.cuda.is_available())\n```\n"


@pytest.mark.parametrize(
    "text",
    [
        f"{VERSIONS}This fails:\n```python\n{CODE}```\n```\nRuntimeError: no\n```",
        f"This fails:\n{CODE}Versions\nPyTorch version: 2.1.0\nIt's odd.",
        f"~~~\n{CODE}~~~".replace("\n", "\r\n"),
        "1. Run\n   ```\n" + "".join(f"   {row}\n" for row in CODE.splitlines()) + "   ```",
        "".join(f">>> {row}\n" for row in CODE.splitlines()) + "tensor(2.)\n",
    ],
)
def test_snippet_is_the_same_however_it_was_pasted(project, text):
    project.write("r.md", f"torch 2.1.0 crashes\n{text}")
    assert project.json("import", "r.md")["snippet"] == CODE


def test_source_in_a_traceback_is_no_snippet():
    assert snippet_in([(None, FRAME.format("a") + "    import torch; torch.zeros(1)\n")]) is None


@given(st.lists(st.sampled_from([*CODE.splitlines(), "```", ">>> (", "\0", "a b", "  )", "'''"])))
def test_snippet_is_always_python(rows):
    if snippet := snippet_in([(None, "\n".join(rows))]):
        assert compile(snippet.code, "snippet", "exec")
