"""A machine that lets a run down. None of that may count against a stack."""

import os
import shutil
import subprocess
import threading
import time
import uuid
from collections import Counter

import pytest

from tests.support.cli import finish, stored_trials, wait_until
from tests.support.docker import client_with_base, private_daemon
from tests.support.needs import need
from tests.support.wheels import torch_wheel, wheel

CP37 = "cp37-cp37m-linux_x86_64"


def ends(cells):
    return [(cell["status"], cell["failures"]) for cell in cells]


@pytest.mark.slow
def test_engine_restarts_during_a_build_and_a_trial(project, client, index, tmp_path):
    index.add(wheel("held", "1.0"))
    (tmp_path / "gate").mkdir()
    once = "[ -e gate/open ] || { touch out/mark; sleep 600; }"
    with private_daemon({}, tmp_path) as daemon:
        own = client_with_base(daemon)
        project.env |= {"DOCKER_HOST": daemon, "CUDAMATRIX_BASE": "base"}

        def restart():
            daemon.stop()
            daemon.start()

        def restart_once(path):
            if "/files/uv-" in path and not restarted:
                restarted.append(restart())

        restarted, index.before_answer = [], restart_once
        flags = ["--image", "base", "--pip", "held", "--mount", f"{tmp_path}/out:out:rw"]
        flags += [f"{tmp_path}/gate:gate"]
        process = project.begin("run", *flags, "--", once)
        wait_until(lambda: (tmp_path / "out/mark").exists() or process.poll() is not None, 200)
        (tmp_path / "gate/open").touch()
        restart()
        (cell,) = finish(process)["cells"]
        assert (cell["status"], cell["trials"], len(restarted)) == ("pass", 3, 1)
        assert own.containers.list(all=True) == []


@pytest.fixture
def small_disk(tmp_path):
    """Returns its folder, and a function that gives it another size."""
    (folder := tmp_path / "small").mkdir()
    command = ["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", folder]
    need(subprocess.run(command).returncode == 0, "needs root, to mount a small disk")
    yield folder, lambda size: subprocess.run(["mount", "-o", f"remount,size={size}", folder])
    subprocess.run(["umount", "--lazy", folder])


def test_disk_of_the_trials_fills_up(project, torch_env, small_disk):
    fills = "head -c 9000000 /dev/zero >big 2>/dev/null || python -c 'raise OSError(\"cut\")'"
    project.matrix(workloads=[{"name": "fills", "command": fills}, {"command": "true"}])
    cells = project.cells("--env", torch_env, env={"TMPDIR": small_disk[0]})
    assert ends(cells) == [("error", 0), ("pass", 0)]
    assert "The disk is full" in cells[0]["reason"]


@pytest.mark.slow
def test_disk_of_the_results_fills_up(project, torch_env, small_disk):
    project.folder, resize = small_disk
    flags = ["--env", torch_env, "--trials", 60, "--", "seq 30000"]
    assert "disk is full" in project("run", *flags, code=3).stderr
    kept = [trial.id for trial in stored_trials(project)]
    resize("20m")
    (cell,) = project.cells(*flags)
    assert (cell["status"], cell["trials"]) == ("pass", 60)
    assert 0 < len(kept) < 60
    assert cell["trial_ids"][: len(kept)] == kept


@pytest.mark.slow
def test_disk_fills_up_during_a_build(project, index, conda_forge, small_disk):
    folder, resize = small_disk
    resize("2g")
    project.env["CUDAMATRIX_CACHE"] = folder
    flags = [
        "--engine=local",
        "--torch",
        "1.6",
        "--trials",
        1,
        "--",
        "python",
        "-c",
        "import torch",
    ]
    project("render", *flags[1:3])
    shutil.rmtree(next(folder.glob("*/resolver")))
    index.before_answer = lambda path: resize("6m") if "conda-forge" in path else None
    project.env["CUDAMATRIX_CONDA_CHANNEL"] = f"{index.url}/conda-forge"
    (cell,) = project.cells(*flags, code=3)
    assert (cell["status"], list(folder.glob("*/stacks/*"))) == ("error", [])
    assert "disk filled up" in cell["reason"]


@pytest.fixture
def from_both_indexes(project, index):
    """The flags for a stack with a new wheel from each: uv fetches one, and the installer one."""
    index.add(wheel(name := "p" + uuid.uuid4().hex, "1.0"))
    own = torch_wheel("1.6.0+cu101", "10.1", 7603, tag=CP37, requires=[name])
    index.add_to_pytorch("cu101", own)
    project.env["UV_HTTP_TIMEOUT"] = "2"
    project("render", "--torch", "1.6.0+cu101")
    return name, ["--engine=local", "--torch", "1.6.0+cu101", "--trials", 1, "--", "true"]


@pytest.mark.slow
def test_passing_faults_of_an_index_are_ridden_out(project, index, from_both_indexes):
    name, flags = from_both_indexes
    faults = {
        "/whl/": ["cut", 429],
        f"/simple/{name}": [500, 429],
        f"/files/{name}": ["hang", "cut"],
    }

    def next_fault(path):
        fault = next((left.pop(0) for part, left in faults.items() if part in path and left), None)
        return time.sleep(4) if fault == "hang" else fault

    index.before_answer = next_fault
    assert ends(project.cells(*flags)) == [("pass", 0)]
    assert not any(faults.values())


@pytest.mark.parametrize("fault", [404, 500, "cut", "hang"])
def test_lasting_fault_of_an_index_makes_a_stack_unavailable(
    project, index, from_both_indexes, fault
):
    flags, asked, over = from_both_indexes[1], Counter(), threading.Event()

    def refuse(path):
        if "/whl/" in path:
            asked[path] += 1
            return over.wait(60) and None if fault == "hang" else fault
        return None

    index.before_answer = refuse
    assert ends(project.cells(*flags, code=3)) == [("unavailable", 0)]
    assert list(asked.values()) == [1 if fault == 404 else 3]
    over.set()


LAUNCH_FAILURE = "echo 'RuntimeError: CUDA error: unspecified launch failure'; exit 1"
VAGUE = "echo 'RuntimeError: cuDNN error: CUDNN_STATUS_EXECUTION_FAILED'; exit 1"


@pytest.mark.parametrize("nvml_error", [15, 999])
def test_gpu_is_lost_mid_run_and_comes_back(project, torch_env, fake_gpu, nvml_error):
    (fake_gpu / "will-fall").touch()
    falls = f"cd {fake_gpu}; [ $CUDAMATRIX_SEED = 1 ] && rm will-fall || exit 0"
    falls += f"; echo {nvml_error} >lost"
    project.matrix(
        workloads=[{"name": "a", "command": f"{falls}; {LAUNCH_FAILURE}"}, {"command": "true"}]
    )
    flags = ["--env", torch_env, "--seed", 0]
    lost = project.cells(*flags)
    assert (ends(lost), lost[0]["cause"]) == ([("error", 0)] * 2, "hardware")
    (fake_gpu / "lost").unlink()
    back = project.cells(*flags)
    assert (ends(back), back[0]["trial_ids"][0]) == ([("pass", 0)] * 2, lost[0]["trial_ids"][0])


@pytest.mark.slow
def test_gpu_that_another_program_fills(project, torch_env, fake_gpu):
    used = fake_gpu / "used"
    commands = {
        "for-good": f"echo 23900 >{used}; {VAGUE}",
        "for-a-while": f"[ $(cat {used}) = 0 ] || {{ echo 0 >{used}; {VAGUE}; }}",
        "by-itself": f"echo 23900 >{used}; sleep 0.3; echo 0 >{used}; {VAGUE}",
    }
    project.matrix(workloads=[{"name": n, "command": c} for n, c in commands.items()])
    cells = project.cells("--env", torch_env, "--trials", 1)
    assert ends(cells) == [("error", 0), ("pass", 0), ("fail", 1)]
    assert "Other programs hold 23900" in cells[0]["reason"]


def test_trial_killed_from_outside_counts_only_if_its_seed_brings_that_back(
    project, torch_env, tmp_path
):
    once = f"[ -e {tmp_path}/mark ] || {{ touch {tmp_path}/mark; kill -9 $$; }}"
    project.matrix(workloads=[{"name": "once", "command": once}, {"command": "kill -9 $$"}])
    assert ends(project.cells("--env", torch_env)) == [("pass", 0), ("fail", 3)]


def test_suspended_trial_keeps_its_time(project, torch_env, tmp_path):
    stops = "(sleep 3; kill -CONT $PPID; sleep 0.5; kill -CONT $$) & kill -STOP $PPID $$"
    assert ends(project.cells("--env", torch_env, "--trials=1", "--timeout=2s", "--", stops)) == [
        ("pass", 0)
    ]


MISBEHAVES = {
    "deaf": "trap '' TERM INT HUP; sleep 600",
    "asks": "python -c 'input()'",
    "binary": "head -c 300000 /dev/urandom; printf '\\0\\033[2J\\377'; exit 1",
    "endless": "yes",
    "sound": "true",
}


@pytest.mark.slow
def test_workloads_that_misbehave_are_stopped_and_named(project, stack):
    project.matrix(workloads=[{"name": n, "command": c} for n, c in MISBEHAVES.items()])
    flags = [*stack, "--trials=1", "--timeout=2s"]
    done = project("run", *flags, "--report", "r.xml")
    assert not {"\0", "\x1b"} & set(done.stdout + done.stderr)
    assert "It asks for input" in done.stdout
    assert [(t.outcome, t.failure and t.failure.cause) for t in stored_trials(project)] == [
        ("fail", "timeout"),
        ("error", "python_error"),
        ("fail", "unknown"),
        ("fail", "timeout"),
        ("pass", None),
    ]
    assert os.path.getsize(project.folder / ".cudamatrix/results.sqlite") < 3_000_000


@pytest.mark.parametrize("damage", ["a page", "its end", "another program's"])
def test_damaged_store_is_refused_and_left_untouched(project, torch_env, damage):
    flags = ["run", "--env", torch_env, "--", "seq 9000"]
    project(*flags)
    path = project.folder / ".cudamatrix/results.sqlite"
    whole = path.read_bytes()
    spoilt = {
        "a page": whole[:-20480] + bytes(4096) + whole[-16384:],
        "its end": whole[:-8192],
        "another program's": whole[:60] + bytes(4) + whole[64:],
    }[damage]
    path.write_bytes(spoilt)
    assert "Move it away" in project(*flags, code=2).stderr
    assert path.read_bytes() == spoilt
