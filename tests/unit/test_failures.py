"""From a process's end to its cause."""

import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.diagnosis.causes import DESCRIPTIONS, cause_of_line
from runner.diagnosis.failures import explain
from runner.diagnosis.outcome import judge
from runner.diagnosis.signature import signature_of
from runner.guest.output import BoundedLog
from runner.model.errors import BadInput
from runner.model.trial import Observation
from runner.model.workload import Workload
from runner.stacks.matrix import patterns

ILLEGAL = "RuntimeError: CUDA error: an illegal memory access was encountered"
VAGUE = "RuntimeError: cuDNN error: CUDNN_STATUS_EXECUTION_FAILED"
OOM = "RuntimeError: CUDA out of memory. Tried to allocate 20.00 MiB (GPU 0; 10.92 GiB total)"
ASSERTION = (
    "Indexing.cu:1515: indexSelect: block: [0,0,0], thread: [7,0,0] Assertion `i < n` failed."
)
ARCH_WARNING = (
    "__init__.py:104: UserWarning: \nGeForce RTX 3090 with CUDA capability sm_86 is not "
    "compatible with the current PyTorch installation.\n  warnings.warn(text)\n"
)
PLAN_WARNING = (
    "conv.py:456: UserWarning: Plan failed with a CuDNNError: cuDNN error: "
    "CUDNN_STATUS_EXECUTION_FAILED"
)


def raised(exception, source="step()"):
    frame = f'  File "a.py", line 1, in f\n    {source}'
    return f"Traceback (most recent call last):\n{frame}\n{exception}\n"


def chained(*exceptions):
    link = "\nDuring handling of the above exception, another exception occurred:\n\n"
    return link.join(map(raised, exceptions))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (
            "CUDA error: no kernel image is available for execution on the device",
            "arch_unsupported",
        ),
        (
            "cuda runtime error (8) : invalid device function at THCTensorMath.cu:35",
            "arch_unsupported",
        ),
        ("The NVIDIA driver on your system is too old (found version 9010).", "driver_too_old"),
        ("Error 804: forward compatibility was attempted on non supported HW", "driver_too_old"),
        ("OSError: libcudart.so.9.2: cannot open shared object file", "library_mismatch"),
        ("OSError: libcuda.so.1: cannot open shared object file", "no_gpu_runtime"),
        ("torch.AcceleratorError: CUDA error: out of memory", "out_of_memory"),
        ("MXNetError: storage.h:143: cudaMalloc failed: out of memory", "out_of_memory"),
        ("cuDNN error: CUDNN_STATUS_ALLOC_FAILED", "out_of_memory"),
        ("cuda runtime error (59) : device-side assert triggered", "device_assert"),
        ("CUDA error: misaligned address", "illegal_access"),
        ("CUDA error: unspecified launch failure", "launch_failure"),
        ("unable to allocate shared memory(shm) for file </torch_42_4_0>", "shm"),
        ("CUDA error: uncorrectable ECC error encountered", "hardware"),
        ("NVRM: Xid (PCI:0000:01:00): 79, pid=1", "hardware"),
        (
            "e == CUDNN_STATUS_SUCCESS (8 vs. 0) cuDNN: CUDNN_STATUS_EXECUTION_FAILED",
            "unknown",
        ),
        ("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED", "unknown"),
        ("Compile with `TORCH_USE_CUDA_DSA` to enable device-side assertions.", None),
        ("CUDA kernel errors might be asynchronously reported at some other API call", None),
        ("epoch 3: error rate 0.2, on cuda:0", None),
    ],
)
def test_line_points_to_its_cause(line, cause):
    assert cause_of_line(line) == cause


@pytest.mark.parametrize(
    ("seen", "cause", "line"),
    [
        ({"log": chained(ILLEGAL, VAGUE)}, "illegal_access", ILLEGAL),
        ({"log": chained(VAGUE, ILLEGAL)}, "unknown", VAGUE),
        ({"log": chained(OOM, "KeyError: 'loss'")}, "out_of_memory", OOM),
        ({"log": raised("RuntimeError: step failed:\n" + OOM)}, "out_of_memory", OOM),
        (
            {"log": raised(OOM) + "retrying\n" + raised("KeyError: 1")},
            "python_error",
            "KeyError: 1",
        ),
        ({"log": f"{ILLEGAL}\n" + raised("Exception: gave up")}, "illegal_access", ILLEGAL),
        ({"log": raised("NameError: x", source=f"x('{OOM}')")}, "python_error", "NameError: x"),
        (
            {"log": "".join(f"[rank0]: \x1b[31m{x}\n" for x in raised(ILLEGAL).splitlines())},
            "illegal_access",
            ILLEGAL,
        ),
        (
            {"log": f"{ASSERTION}\nterminate called after throwing", "exit_code": 139},
            "device_assert",
            ASSERTION,
        ),
        ({"log": raised(VAGUE) + ASSERTION}, "device_assert", VAGUE),
        ({"log": ARCH_WARNING + raised(VAGUE)}, "arch_unsupported", VAGUE),
        ({"log": ARCH_WARNING + raised("KeyError: 1")}, "python_error", "KeyError: 1"),
        ({"log": raised(VAGUE), "xids": (31,)}, "illegal_access", VAGUE),
        ({"log": raised(VAGUE), "xids": (43,)}, "unknown", VAGUE),
        ({"log": raised(ILLEGAL), "xids": (48,)}, "hardware", ILLEGAL),
        (
            {"log": "  what():  boom", "exit_code": None, "signal": "SIGABRT"},
            "crash",
            "what():  boom",
        ),
        ({"log": f"{OOM}\nretrying\n" + raised(ILLEGAL)}, "illegal_access", ILLEGAL),
        ({"log": "Failed to initialize NVML: Unknown Error\n" + raised(VAGUE)}, "unknown", VAGUE),
        (
            {
                "log": "00.1: W tf/a.cc:6] libcudart.so.11.0: cannot open shared object file\n"
                + raised(VAGUE)
            },
            "unknown",
            VAGUE,
        ),
        ({"log": f"WARNING:root:{ILLEGAL}"}, "illegal_access", f"WARNING:root:{ILLEGAL}"),
        ({"exit_code": 139}, "crash", "Killed by SIGSEGV"),
        (
            {"exit_code": 137, "oom_killed": True},
            "out_of_memory",
            "Killed by the kernel when the host's memory ran out",
        ),
        ({"log": raised("KeyError: 1"), "oom_killed": True}, "python_error", "KeyError: 1"),
        ({"log": raised("MemoryError")}, "out_of_memory", "MemoryError"),
        (
            {"log": OOM, "exit_code": None, "timed_out": True},
            "timeout",
            "Still running at the deadline",
        ),
        ({"log": ILLEGAL, "exit_code": None, "timed_out": True}, "illegal_access", ILLEGAL),
        ({"log": "a\nbad config\n", "exit_code": 4}, "unknown", "Exit code 4: bad config"),
    ],
)
def test_first_real_error_counts(seen, cause, line):
    failure = explain(Observation(**{"exit_code": 1} | seen))
    assert (failure.cause, failure.line) == (cause, line)


@pytest.mark.parametrize(
    ("seen", "options", "device", "outcome"),
    [
        ({"exit_code": 0, "log": OOM}, {}, "gpu", "pass"),
        ({"timed_out": True}, {"survive": 5}, "gpu", "pass"),
        ({"timed_out": True, "log": ILLEGAL}, {"survive": 5}, "gpu", "fail"),
        ({"exit_code": 1, "log": "CUDA driver version is insufficient"}, {}, "gpu", "fail"),
        ({"exit_code": 1, "log": "CUDA driver version is insufficient"}, {}, "cpu", "error"),
        (
            {"exit_code": 1, "log": raised(VAGUE)},
            {"match": "^RuntimeError.*FAILED$"},
            "gpu",
            "fail",
        ),
        (
            {"exit_code": 1, "log": raised("KeyError: 1", "flatten()")},
            {"match": "flatten"},
            "gpu",
            "unrelated",
        ),
        ({"timed_out": True, "log": VAGUE}, {"survive": 5}, "gpu", "fail"),
        ({"exit_code": 1, "log": "Torch not compiled with CUDA enabled"}, {}, "gpu", "error"),
        ({"signal": "SIGSEGV"}, {"match": "SIGSEGV"}, "gpu", "fail"),
        ({"timed_out": True, "hung": True}, {"survive": 5}, "gpu", "fail"),
        ({"exit_code": 0, "log": raised(OOM) + "trying 16"}, {}, "gpu", "pass"),
        ({"exit_code": 0, "log": raised(OOM)}, {"match": "out of memory"}, "gpu", "fail"),
        ({"exit_code": 0, "log": "Process Process-1:\n" + raised(OOM)}, {}, "gpu", "pass"),
        (
            {"exit_code": 0, "log": "Process Process-1:\n" + raised("KeyError: 1")},
            {},
            "gpu",
            "fail",
        ),
        ({"exit_code": 0, "log": raised("KeyError: 1")}, {}, "gpu", "pass"),
        (
            {"exit_code": 0, "log": "Exception in thread Thread-1:\n" + raised("EOFError")},
            {},
            "gpu",
            "pass",
        ),
        ({"exit_code": 0, "log": f"WARNING:root:skipped a batch: {ILLEGAL}"}, {}, "gpu", "fail"),
        ({"exit_code": 0, "log": f"WARNING:root:{VAGUE}"}, {}, "gpu", "fail"),
        ({"exit_code": 0, "log": ASSERTION}, {}, "gpu", "fail"),
        ({"exit_code": 0, "log": ARCH_WARNING}, {}, "gpu", "pass"),
        ({"exit_code": 0, "log": "cuDNN error: CUDNN_STATUS_NOT_SUPPORTED."}, {}, "gpu", "pass"),
        ({"exit_code": 0, "log": PLAN_WARNING}, {}, "gpu", "pass"),
        ({"exit_code": 0, "log": "testing for an illegal memory access"}, {}, "gpu", "pass"),
        ({"exit_code": 0, "log": raised("KeyError: 1", f"x({ILLEGAL!r})")}, {}, "gpu", "pass"),
        ({"exit_code": 1, "log": "checkpoint best.pt: not found"}, {}, "gpu", "fail"),
        ({"exit_code": 0, "log": "python: can't open file 'a.py': [Errno 2]"}, {}, "gpu", "pass"),
        ({"exit_code": 0, "log": "=== 2 skipped in 0.01s ==="}, {}, "gpu", "error"),
        ({"exit_code": 0, "log": "errors: 0 (illegal memory access: 0)"}, {}, "gpu", "pass"),
        ({"exit_code": 0, "log": "45 steps in 1.0 s"}, {}, "gpu", "pass"),
        ({"exit_code": 0, "log": "1 passed, 2 skipped in 0.01s"}, {}, "gpu", "pass"),
        ({"exit_code": 0, "log": "Ran 0 tests in 0.000s\n\nOK"}, {}, "gpu", "error"),
    ],
)
def test_what_counts(seen, options, device, outcome):
    workload = Workload(name="w", command="x", folder=Path(), **options)
    assert judge(Observation(**seen), workload, device, "torch")[0] == outcome


@given(st.integers(0, 10**9), st.integers(0, 99))
def test_signature_ignores_what_varies(n, second):
    forms = {
        f"CUDA out of memory. Tried to allocate {n} MiB": "CUDA out of memory",
        f"{ILLEGAL} (f at /build/{n}/a.cu:{n})": ILLEGAL,
        f"[rank{second}]: a.b.Error: {n:#x} in /tmp/x{n}/a.py": "Error: 0x_ in a.py",
        f"a.cu:1: thread: [{n},0,0] Assertion `t` failed.": "Assertion `t` failed.",
        f"mxnet.MXNetError: [10:10:{second:02}] src/a.h:{n}: Check": "MXNetError: Check",
    }
    assert {line: signature_of(line) for line in forms} == forms


def test_signature_keeps_faults_apart():
    statuses = ["EXECUTION_FAILED", "INTERNAL_ERROR"]
    assert len({signature_of(f"cuDNN error: CUDNN_STATUS_{status}") for status in statuses}) == 2


@given(
    st.lists(st.text(max_size=30) | st.sampled_from(raised(ILLEGAL).splitlines())),
    st.integers(1, 255),
)
def test_any_output_gets_a_cause_and_a_signature(lines, exit_code):
    failure = explain(Observation(exit_code=exit_code, log="\n".join(lines)))
    assert failure.cause in DESCRIPTIONS
    assert 0 < len(failure.signature) <= 200


@given(st.integers(0, 100_000), st.integers(1000, 70_000))
def test_cut_log_keeps_an_error_and_a_match_wherever_they_are(before, chunk):
    data = b"noise\n" * before + f"{ILLEGAL}\nmy own words\n".encode() + b"noise\n" * 100_000
    log = BoundedLog(keep="own w.rds")
    for start in range(0, len(data), chunk):
        log.add(data[start : start + chunk])
    assert f"{ILLEGAL}\nmy own words\n" in log.text()
    assert len(log.text()) < 300_000


def cut_log(middle, keep=None):
    data = (b"noise\n" * 100_000).join([b"", middle.encode(), b""])
    log = BoundedLog(keep)
    for start in range(0, len(data), 60_000):
        log.add(data[start : start + 60_000])
    return log


@pytest.mark.parametrize(
    "middle",
    [
        "".join(OOM.replace("20", str(n)) + "\n" for n in range(500)) + ILLEGAL + "\n",
        "Exception in thread Thread-1:\n" + raised("KeyError: 1"),
        "Fatal Python error: Segmentation fault\n",
    ],
    ids=["after many others", "thread", "crash"],
)
def test_failure_in_the_cut_part_of_a_log_counts(middle):
    seen = Observation(exit_code=0, log=cut_log(middle).text())
    outcome, failure = judge(seen, Workload(name="w", command="x", folder=Path()), "gpu", "torch")
    assert (outcome, failure.line) == ("fail", middle.splitlines()[-1])


LONG_LINES = ("x" * 450 + "\n") * 300


@pytest.mark.timeout(60)
@pytest.mark.parametrize("start", [r"(.*\n)*", r"[\s\S]*", r"(?:.|\n)*?.*"])
def test_match_that_starts_with_anything_is_quick(start):
    workload = Workload(name="w", command="x", folder=Path(), match=start + "my fault")
    for log, outcome in ((LONG_LINES, "unrelated"), (LONG_LINES + "my fault", "fail")):
        assert judge(Observation(exit_code=1, log=log), workload, "cpu", None)[0] == outcome


@pytest.mark.timeout(60)
def test_match_that_takes_too_long_is_refused(monkeypatch):
    for module in ("runner.stacks.matrix.patterns", "runner.guest.output"):
        monkeypatch.setattr(f"{module}.MATCH_SECONDS", 0.05)
    with pytest.raises(BadInput, match="takes over"):
        patterns.matching_line(r"x.*x.*x.*x.*\d", LONG_LINES)
    assert cut_log(LONG_LINES, keep=r"x.*x.*x.*x.*\d").is_match_unknown


@given(st.from_regex(r"\A([ab.]\*\??|\([ab]\|?b\)\*|[ab|]){1,5}\Z"), st.text("ab\n", max_size=8))
def test_pattern_without_its_start_finds_the_same(pattern, text):
    assert bool(re.search(patterns.for_search(pattern), text)) == bool(re.search(pattern, text))


@pytest.mark.parametrize(
    "heading",
    [
        "Exception ignored in: <function Loader.__del__ at 0x7f83>",
        "Exception ignored in atexit callback: <function close at 0x7f83>",
        "Error in atexit._run_exitfuncs:",
    ],
)
def test_error_of_a_finalizer_does_not_stand_for_the_real_one(heading):
    real, ignored = raised("ValueError: no rows"), f"{heading}\n{raised('AttributeError: _pool')}"
    for log in (real + ignored, ignored + real, ignored + real + ignored * 2):
        seen = Observation(exit_code=1, duration=1, python_raised=True, log=log)
        assert explain(seen).line == "ValueError: no rows"
