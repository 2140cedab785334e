"""Reading tracebacks and stack dumps, and finding the user's own line in them."""

import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.diagnosis.failures import explain
from runner.diagnosis.stack_traces import (
    forward_trace,
    threads_at_deadline,
    trace_of_failure,
    users_frame,
)
from runner.guest.frames import is_framework
from runner.guest.output import DEADLINE_MARK, PROCESS_MARK
from runner.model.trial import Observation

DECODE = "import json\ndef read():\n    json.loads('{')\n"


def place_in(log):
    return explain(Observation(exit_code=1, log=log)).place


@pytest.mark.parametrize(
    ("code", "place"),
    [
        ("\nassert False", "train.py:2"),
        (DECODE + "read()", "train.py:3"),
        (DECODE + "try:\n    read()\nexcept ValueError:\n    {}[1]", "train.py:7"),
        ("\n\nexec('1 / 0')", "train.py:3"),
        ("def again():\n    again()\nagain()", "train.py:2"),
        ("raise SystemExit('no traceback')", None),
    ],
)
def test_place_in_a_real_traceback(tmp_path, code, place):
    (script := tmp_path / "train.py").write_text(code)
    log = subprocess.run([sys.executable, script], capture_output=True, text=True).stderr
    assert place_in(log) == place


@pytest.mark.parametrize("own", ["/tmp/a b/train.py", "<string>"])
@pytest.mark.parametrize(
    "inner",
    [
        "/opt/env/lib/python3.7/site-packages/torch/tensor.py",
        "/usr/lib/python3/dist-packages/six.py",
        "numpy/random/mtrand.pyx",
        "<frozen importlib._bootstrap>",
        "/tmp/cudamatrix-x/code/cudamatrix_guest/switches.py",
    ],
)
def test_frames_of_libraries_are_passed_over(own, inner):
    frames = f'  File "{own}", line 4, in <module>\n  File "{inner}", line 9, in f\n'
    assert place_in(f"{frames}ValueError: no") == f"{own.rpartition('/')[2]}:4"
    assert place_in(f'  File "{inner}", line 9, in f\nValueError: no') is None


def test_ranks_that_print_at_once_are_read_apart_and_the_first_to_fail_counts():
    log = """[rank1]: Traceback (most recent call last):
[rank0]: Traceback (most recent call last):
[rank1]:   File "/w/train.py", line 9, in <module>
[rank0]:   File "/w/train.py", line 10, in <module>
[rank1]: IndexError: index out of range in self
[rank0]: RuntimeError: Connection closed by peer
Traceback (most recent call last):
  File "/env/bin/torchrun", line 10, in <module>
torch.distributed.elastic.multiprocessing.errors.ChildFailedError:
"""
    failure = explain(Observation(exit_code=1, log=log))
    assert (failure.line, failure.place) == ("IndexError: index out of range in self", "train.py:9")


@pytest.mark.parametrize(
    "ending", ["ConnectionResetError: [Errno 104]", "RuntimeError: DataLoader worker exited"]
)
def test_segfault_of_a_worker_is_one_fault_whatever_its_parent_raises(ending):
    log = "ERROR: Unexpected segmentation fault encountered in worker.\n"
    log += f'  File "a.py", line 1\n{ending}'
    failure = explain(Observation(exit_code=1, log=log))
    assert (failure.cause, failure.line) == ("crash", "Killed by SIGSEGV, in a child process")


PIECES = [
    *('  File "a.py", line 3, in f', '  File "<string>", line 1 in <module>', "    x = 1", ""),
    *("Current thread 0x1 (most recent call first):", "Thread 0x2 (most recent call first):"),
    *(
        "ValueError: no",
        '[rank1]:   File "b.py", line 2, in g',
        f"{PROCESS_MARK} 1]",
        DEADLINE_MARK,
    ),
    "Traceback of forward call that caused the error:",
]


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=5), max_size=14))
def test_any_log_gives_only_frames_that_it_holds(lines):
    log = "\n".join(lines)
    traces = [
        trace_of_failure("ValueError: no", log),
        forward_trace(log),
        *threads_at_deadline(log),
    ]
    for trace in filter(None, traces):
        assert trace.frames
        assert all(f'"{frame.file}", line {frame.line}' in log for frame in trace.frames)


@pytest.mark.parametrize(
    ("path", "is_torch"),
    [
        ("/src/pytorch/torch/_dynamo/eval_frame.py", True),
        ("/src/pytorch/torch/nn/functional.py", True),
        ("/src/pytorch/torch/_ops.py", True),
        ("/home/alice/torch/train.py", False),
        ("/home/alice/torch/utils/plots.py", False),
    ],
)
def test_torch_built_from_source_is_not_the_users_code(path, is_torch):
    assert is_framework(path) == is_torch


@pytest.mark.parametrize(
    ("in_worker", "place"),
    [("/e/site-packages/torch/utils/data/collate.py", "train.py:9"), ("data.py", "data.py:4")],
)
def test_error_of_a_loaders_worker_has_a_line_of_the_users(in_worker, place):
    log = f"""Traceback (most recent call last):
  File "train.py", line 9, in <module>
  File "/e/site-packages/torch/_utils.py", line 785, in reraise
RuntimeError: Caught RuntimeError in DataLoader worker process 1.
Original Traceback (most recent call last):
  File "{in_worker}", line 4, in fetch
RuntimeError: no
"""
    trace = trace_of_failure("RuntimeError: no", log)
    assert str(users_frame(trace.outside_torch)) == place
