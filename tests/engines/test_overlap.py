"""Builds that run beside each other and beside trials, and what they share."""

import signal
import threading
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.cli import finish, wait_until
from tests.support.compiler import pin_a_tiny_compiler
from tests.support.needs import need
from tests.support.wheels import torch_wheel, wheel


def hold(index, part):
    """Downloads of that file wait. Returns the events for its arrival and for its release."""
    arrived, released = threading.Event(), threading.Event()

    def wait(path):
        if path.startswith("/files/") and part in path:
            arrived.set()
            released.wait(120)

    index.before_answer = wait
    return arrived, released


@pytest.mark.slow
def test_trials_run_while_the_next_stack_downloads(project, engine, index):
    index.add(torch_wheel("1.2.0", "10.0", 7602))
    index.add(wheel("late", "1.0"))
    project.matrix(stacks=[{"torch": "1.2"}, {"torch": "1.6", "pip": "late"}])
    project("render")
    arrived, released = hold(index, "late-1.0")
    process = project.begin("run", *engine, "--trials", 1, "--", "true")
    assert arrived.wait(120)
    store = project.folder / ".cudamatrix/results.sqlite"
    wait_until(lambda: b'"outcome":"pass"' in store.read_bytes())
    released.set()
    assert [cell["status"] for cell in finish(process)["cells"]] == ["pass"] * 2


def is_any_process_in(base):
    mark = f"TEST_BASE={base.partition(':')[2]}".encode()
    for environment in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            if mark in environment.read_bytes():
                return True
    return False


def test_ctrl_c_ends_the_builds(project, engine, index, cache):
    index.add(wheel("never", "1.0"))
    flags = [*engine, "--torch", "1.6", "--pip", "never"]
    project("render", *flags[2:])
    arrived, released = hold(index, "never-1.0")
    process = project.begin("run", *flags, "--", "true")
    assert arrived.wait(120)
    base = project.env.get("CUDAMATRIX_BASE")
    need(not base or is_any_process_in(base), "needs root, to see the processes of a build")
    process.send_signal(signal.SIGINT)
    (cell,) = finish(process, 130)["cells"]
    assert not list(cache.glob(f"*/stacks/{cell['stack']['id']}*"))
    wait_until(lambda: not (base and is_any_process_in(base)), 30)
    released.set()


@pytest.mark.slow
def test_trial_that_builds_may_have_slowed_runs_again(project, index, tmp_path):
    index.add(wheel("slow", "1.0"))
    project.matrix(stacks=[{"torch": "1.6"}, {"torch": "1.6", "pip": "slow"}])
    project("render")
    _, released = hold(index, "slow-1.0")
    mark = tmp_path / "first"
    hangs_once = f"[ -e {mark} ] || {{ touch {mark}; sleep 600; }}"
    process = project.begin("run", "--engine=local", "--timeout", "2s", "--", hangs_once)
    assert any("while stacks were being built" in line for line in process.stderr)
    released.set()
    cells = finish(process)["cells"]
    assert [(cell["status"], len(cell["warnings"])) for cell in cells] == [("pass", 1), ("pass", 0)]


def test_gpu_error_beside_a_build_still_counts(project, index, tmp_path):
    index.add(wheel("slower", "1.0"))
    project.matrix(stacks=[{"torch": "1.6"}, {"torch": "1.6", "pip": "slower"}])
    project("render")
    _, released = hold(index, "slower-1.0")
    error = "RuntimeError: CUDA error: an illegal memory access was encountered"
    once = f"[ -e {tmp_path}/first ] || {{ touch {tmp_path}/first; echo {error}; sleep 600; }}"
    process = project.begin("run", "--engine=local", "--timeout", "1s", "--", once)
    assert any("1 of 3 trials failed" in line for line in process.stderr)
    released.set()
    assert finish(process)["cells"][0]["cause"] == "illegal_access"


def test_bisect_fetches_its_next_stack_during_a_trial(project, index, tmp_path):
    index.add(torch_wheel("1.5.1", "10.2"))
    index.add(wheel("early", "1.0"))
    mark = tmp_path / "fetched"
    index.before_answer = lambda path: mark.touch() if "torch-1.5.1" in path else None
    flags = ["--torch", "1.5.1", "1.6", "--pip", "early", "--trials", 1, "--timeout", "90s"]
    waits = f"until [ -e {mark} ]; do sleep 0.1; done"
    found = project.json("bisect", "--engine=local", *flags, "--", waits, code=4)
    assert (found["trials"], found["searches"][0]["signature"]) == (1, None)


@pytest.mark.slow
def test_same_libraries_are_fetched_once_and_shared(project, engine, index, conda_forge, client):
    pin_a_tiny_compiler(project)
    needs = ["nvidia-cublas-cu12==12.4.5.8", "triton==3.1.0"]
    index.add(wheel("nvidia-cublas-cu12", "12.4.5.8"))
    index.add(wheel("triton", "3.1.0"))
    for version in ("2.5.0", "2.5.1"):
        index.add(torch_wheel(version, "12.4", 90100, requires=needs))
    flags = ["--torch", "2.5.0", "2.5.1", "--python", "3.9"]
    project("render", *flags)
    index.requests.clear()
    index.cache_control = "max-age=600"  # as a real index says
    places = [s["location"] for s in project.json("build", *engine, *flags)["stacks"]]
    assert [len(index.fetched(f"/files/{name}")) for name in ("nvidia", "triton")] == [1, 1]
    if "local" in engine:
        files = [next(Path(p).parents[1].glob("lib/*/*/triton/__init__.py")) for p in places]
        assert files[0].samefile(files[1])
    else:
        older, newer = (client.images.get(p).attrs["RootFS"]["Layers"] for p in places)
        assert older[:-4] == newer[:-4]
