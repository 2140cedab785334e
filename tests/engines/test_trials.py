"""What a trial is and how its end is read, in both engines."""

import os
import shlex
import signal
import subprocess
import uuid

import pytest

from tests.support.cli import by_workload, wait_until
from tests.support.docker import path_with, programs
from tests.support.needs import need

STICKY = """
try:
    raise RuntimeError("CUDA error: an illegal memory access was encountered")
finally:
    raise RuntimeError("cuDNN error: CUDNN_STATUS_EXECUTION_FAILED")
"""
FLOOD = """
import sys
sys.stdout.write("early\\n" + "noise\\n" * 500_000)
print("RuntimeError: CUDA error: unspecified launch failure")
sys.stdout.buffer.write(b"\\xff\\x00 noise\\n" * 500_000)
raise RuntimeError("CUDA error: invalid resource handle")
"""
ENDINGS = {
    "sound": ("import torch", "pass", None),
    "raises": ("raise ValueError('no')", "fail", "python_error"),
    "sticky": (STICKY, "fail", "illegal_access"),
    "flood": (FLOOD, "fail", "launch_failure"),
    "aborts": ("import os; os.abort()", "fail", "crash"),
    "segfaults": ("import ctypes; ctypes.string_at(0)", "fail", "crash"),
    "killed": ("import os; os.kill(os.getpid(), 9)", "fail", "crash"),
    "exits": ("raise SystemExit(7)", "fail", "unknown"),
    "reads_stdin": ("input()", "error", None),
    "needs_gpu": (
        "raise AssertionError('Found no NVIDIA driver on your system.')",
        "error",
        "no_gpu_runtime",
    ),
    "for_mxnet": ("import mxnet", "skipped", None),
}


def run_scripts(project, stack, scripts, *flags, **options):
    for name, text in scripts.items():
        project.write(f"{name}.py", text)
    project.matrix(workloads=[{"script": f"{name}.py", **options} for name in scripts])
    return by_workload(project.cells(*stack, *flags))


def test_each_ending_gets_its_status_and_cause(project, stack):
    cells = run_scripts(project, stack, {name: row[0] for name, row in ENDINGS.items()}, trials=1)
    found = {name: (cell["status"], cell["cause"]) for name, cell in cells.items()}
    assert found == {name: row[1:] for name, row in ENDINGS.items()}
    assert project.trial(cells["aborts"])["observation"]["signal"] == "SIGABRT"
    assert project.trial(cells["exits"])["observation"]["exit_code"] == 7
    assert len(project.log(cells["flood"])) < 500_000
    assert cells["needs_gpu"]["trials"] == 0


def test_trial_records_what_was_loaded_and_that_it_was_no_gpu_result(project, stack):
    (cell,) = run_scripts(project, stack, {"sound": "import torch"}, trials=2).values()
    trial = project.trial(cell)
    assert trial["stack"] == cell["stack"]
    assert [cell["stack"][key] for key in ("version", "cuda", "cudnn")] == [
        "1.6.0",
        "10.2",
        "7.6.5",
    ]
    assert (trial["device"], trial["gpu"], cell["gpu"], cell["used_gpu"]) == (
        "cpu",
        None,
        None,
        False,
    )
    assert cell["rate"] == pytest.approx([0, 0.8419], abs=1e-4)
    assert project.trial(cell, 1)["reuse_key"] == trial["reuse_key"]
    assert "no GPU result" in project("log", trial["id"][:8]).stdout

    (edited,) = run_scripts(project, stack, {"sound": "import torch # edited"}, trials=1).values()
    assert project.trial(edited)["reuse_key"] != trial["reuse_key"]


def test_random_failure_is_flaky_and_its_replay_command_repeats_it(project, stack):
    project.write("my repro.py", "import random, torch\nassert random.random() < 0.5, torch.rand()")
    (cell,) = project.cells(*stack, "--script", "my repro.py", "--trials", 6, "--seed", 0)
    assert (cell["status"], cell["failures"], cell["trials"]) == ("flaky", 3, 6)  # seeds 0, 2 and 5
    (again,) = project.cells(*shlex.split(cell["replay"])[4:])
    assert (again["status"], again["error"]) == ("fail", cell["error"])


def test_hang_is_stopped_and_located_but_surviving_is_a_pass(project, stack):
    script = "import signal, time\nsignal.signal(15, signal.SIG_IGN)\n"
    script += "def stuck(): time.sleep(600)\nstuck()"
    hang = run_scripts(project, stack, {"hang": script}, trials=1, timeout="2s")["hang"]
    assert (hang["status"], hang["cause"]) == ("fail", "timeout")
    assert "in stuck" in project.log(hang)
    long = run_scripts(project, stack, {"long": script}, trials=1, survive="1s")["long"]
    assert long["status"] == "pass"
    assert long["seconds_survived"] >= 1


def test_only_the_matching_error_counts(project, stack):
    script = "import os\nseed = int(os.environ['CUDAMATRIX_SEED'])\n"
    script += "raise ValueError(['the bug', 'another'][seed % 2])"
    cell = run_scripts(project, stack, {"s": script}, "--seed", 0, trials=4, match="the b.g")["s"]
    assert (cell["failures"], cell["trials"], cell["not_counted"]) == (2, 2, 2)
    project(
        "run",
        *stack,
        "--strict",
        "--device=cpu",
        "--match=another",
        "--",
        "sh",
        "-c",
        "exit $((CUDAMATRIX_SEED % 2))",
        code=1,
    )
    assert project.cells(*stack, "--match", "never", code=3)[0]["status"] == "error"


def test_trials_share_no_files_and_no_processes(project, stack):
    mark = uuid.uuid4().hex
    script = f"""
import contextlib, glob, os, subprocess
assert not os.path.exists("left-behind")
open("left-behind", "w").close()
for path in glob.glob("/proc/[0-9]*/cmdline"):
    with contextlib.suppress(OSError):
        assert b"{mark}" not in open(path, "rb").read()
subprocess.Popen(["sh", "-c", "sleep 600; : {mark}"], start_new_session=True)
"""
    assert run_scripts(project, stack, {"litter": script}, trials=2)["litter"]["status"] == "pass"
    assert not processes_with(mark)
    assert not (project.folder / "left-behind").exists()


def test_users_files_arguments_and_variables_arrive_as_written(project, stack):
    odd = "a b; $(touch x) 'é' \"q\""
    project.write("lib/__init__.py", "from lib.deep import VALUE")
    project.write("lib/deep.py", "VALUE = 42")
    project.write("conf/a.txt", "config")
    project.write(
        "train.py",
        "import os, sys, lib\n"
        f"assert (sys.argv[2], os.environ['ODD']) == ({odd!r},) * 2, sys.argv\n"
        "assert (lib.VALUE, open(sys.argv[1].partition('=')[2]).read()) == (42, 'config')",
    )
    shared = {"args": ["--config=conf/a.txt", odd], "env": {"ODD": odd}, "trials": 1}
    project.matrix(
        workloads=[
            {"name": "script", "script": "train.py", **shared},
            {"name": "shell", "command": "true && python train.py", **shared},
            {"name": "words", "command": ["python", str(project.folder / "train.py")], **shared},
            {"name": "module", "command": ["python3", "-m", "train"], **shared},
        ]
    )
    assert [(c["status"], c["error"]) for c in project.cells(*stack)] == [("pass", None)] * 4


@pytest.mark.parametrize(
    "command", [["no-such-program"], ["python", "absent.py"], ["sh", "-c", "nope"]]
)
def test_command_that_never_starts_is_no_failing_stack(project, stack, command):
    (cell,) = project.cells(*stack, "--", *command, code=3)
    assert (cell["status"], cell["failures"]) == ("error", 0)
    assert "never started" in cell["reason"]


@pytest.mark.slow_in_docker
def test_failure_that_a_shell_or_a_stuck_thread_hides_is_still_one(project, stack):
    project.write("boom.py", "raise RuntimeError('CUDA error: unspecified launch failure')")
    project.write("run.sh", "python boom.py\npython -c pass\necho done")
    project.write("stuck.py", "import threading, time\nthreading.Timer(600, print).start()\n1 / 0")
    project.write("plain.py", "1 / 0")
    worker = "threading.Thread(target=lambda: 1 / 0).start()"
    project.write("worker.py", f"import threading, time\n{worker}\ntime.sleep(600)")
    project.matrix(
        workloads=[
            {"name": "piped", "command": "python boom.py 2>&1 | tee log"},
            {"name": "crash", "command": "python -c 'import os; os.abort()' | cat"},
            {"script": "run.sh"},
            {"script": "stuck.py", "survive": "2s"},
            {"script": "worker.py", "survive": "2s"},
            {"name": "first", "command": "python plain.py; python -c pass"},
            {"name": "handled", "command": "python -c 'import absent' || python -c pass"},
        ]
    )
    causes = [cell["cause"] for cell in project.cells(*stack, "--trials", 1)]
    assert causes == ["launch_failure", "crash", "launch_failure", *["python_error"] * 3, None]


def test_file_that_was_not_sent_is_no_failing_stack(project, stack):
    project.write("settings.txt", "")
    project.write("src/models/net.py", "open('settings.txt')")
    project.write("train.py", "from src.models.net import *")
    (cell,) = project.cells(*stack, "--", "train.py", code=3)
    assert "It needs settings.txt" in cell["reason"]
    (cell,) = project.cells(*stack, "--trials", 1, "--", "python train.py settings.txt")
    assert cell["status"] == "pass"


def test_seed_holds_under_the_commands_own_python_path(project, stack):
    command = "PYTHONPATH=. python -c 'import random; print(random.random())'"
    (cell,) = project.cells(*stack, "--trials", 1, "--seed", 1, "--", command)
    assert project.log(cell).startswith("0.134364")


def test_workload_that_loads_another_torch_is_no_result(project, stack):
    code = "import sys; open('torch.py', 'w').write('__version__ = \"0.4\"'); import torch"
    (cell,) = project.cells(*stack, "--isolation=process", "--", "python", "-c", code, code=3)
    assert "has torch 1.6.0, but the workload loaded 0.4" in cell["reason"]


def test_strict_fails_only_for_a_failure(project, stack):
    project("run", *stack, "--strict", "--device", "cpu", "--trials", 1, "--", "true")
    project("run", *stack, "--strict", "--device", "cpu", "--trials", 1, "--", "false", code=1)
    project("run", *stack, "--trials", 1, "--", "false", code=0)


def processes_with(mark):
    listing = subprocess.run(["ps", "-eww", "-o", "args="], capture_output=True, text=True).stdout
    return [line for line in listing.splitlines() if mark in line and "-m runner" not in line]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_stopping_the_run_stops_the_trial_and_keeps_the_finished_ones(project, stack, stop):
    mark = uuid.uuid4().hex
    # The first trial passes. The second sleeps, under a name that only it has.
    code = "import os; os.environ['CUDAMATRIX_SEED'] == '0' or "
    code += f"os.execlp('sh', 'sh', '-c', 'sleep 600; : 1' + '{mark}')"
    run = project.start(
        *("run", *stack, "--seed", 0, "--", "python", "-c", code),
        stdout=subprocess.PIPE,
    )
    wait_until(lambda: processes_with("1" + mark))
    os.kill(run.pid, stop)
    output = run.communicate()[0]
    wait_until(lambda: not processes_with(mark))
    assert project.json("log", "")["outcome"] == "pass"  # the one trial in the store
    if stop != signal.SIGKILL:
        assert run.returncode == 130
        assert "passed 1 of 1" in output
        assert "Interrupted" in output


@pytest.mark.slow_in_docker
def test_shell_runs_in_the_stack(project, stack):
    script = "python3 -c 'import torch; print(torch.__version__)'; exit 5"
    assert project("shell", *stack, stdin=script, code=5).stdout == "1.6.0\n"
    assert project("shell", *stack, "--", "sh", "-c", "echo $CUDAMATRIX_DEVICE").stdout == "cpu\n"
    assert "no-such-program" in project("shell", *stack, "--", "no-such-program", code=3).stderr


def test_shell_works_with_each_docker_program(project, torch_image, tmp_path_factory):
    need(programs(), "needs the docker program")
    for program in programs():
        env = {"PATH": path_with(program, tmp_path_factory.mktemp("docker"))}
        done = project("shell", "--image", torch_image, stdin="echo hi; exit 5", env=env, code=5)
        assert done.stdout == "hi\n"


def test_shell_on_a_terminal(project, stack):
    terminal, child = os.openpty()
    shell = project.start("shell", *stack, stdin=child, stdout=child, stderr=child)
    os.close(child)
    with os.fdopen(terminal, "r+b", buffering=0) as screen:
        while screen.read(1) not in (b"$", b"#"):  # the prompt
            pass
        screen.write(b"test -t 0 && exit 7\n")
        assert shell.wait(60) == 7
