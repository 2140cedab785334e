"""A failure is one wherever it happens, and what a trial lacked is never its stack's fault."""

import os
import resource
import sys

import pytest

from tests.support.cli import by_workload, finish, stored_trials
from tests.support.wheels import wheel

ERROR = "raise RuntimeError('CUDA error: unspecified launch failure')"
FAILS = f"import ctypes, logging, multiprocessing, os, sys, threading\ndef f(): {ERROR}\n"
IN_A_CHILD = "child = multiprocessing.Process(target={}); child.start(); child.join()"
FINDER = """
import traceback
try:
    raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")
except RuntimeError:
    traceback.print_exc()
"""
SWALLOWED = f"import sys, torch\ndef f(): {ERROR}\n"
SWALLOWED += "torch.cuda._initialized, torch.cuda.synchronize = True, f"
SCRIPTS = {
    "thread.py": FAILS + "threading.Thread(target=f).start()",
    "own_error.py": FAILS + "threading.Thread(target=lambda: 1 / 0).start()",
    "child.py": FAILS + IN_A_CHILD.format("f"),
    "segfault.py": FAILS + IN_A_CHILD.format("ctypes.string_at, args=[0]"),
    "logged.py": FAILS + "try: f()\nexcept Exception: logging.exception('skipped')",
    "at_exit.py": FAILS + "import atexit; atexit.register(f)",
    "swallowed.py": SWALLOWED,
    "launcher.py": FAILS + "os.system('python -u ' + 'plain' + '.py')",
    "probe.py": "import subprocess\nsubprocess.run('python plain.py'.split(), stderr=-1)",
    "optional.py": "import subprocess, sys\nsubprocess.run([sys.executable, 'absent.py'])",
    "finder.py": FINDER,
    "killed.py": "import os; os.kill(os.getpid(), 11)",
    "piped.sh": "python -c 'import os; os.kill(os.getpid(), 14)' | tee log",
    "own_log.py": FAILS + "sys.stderr = open('log', 'w'); threading.Thread(target=f).start()",
    "plain.py": "1 / 0",
    "exits.py": "import sys\nprint('checkpoint best.pt: not found')\nsys.exit(3)",
    "suite.py": "import unittest\nclass A(unittest.TestCase):\n"
    "    def test_a(self): self.assertEqual(1, 2)\nunittest.main()",
}
CAUSES = {
    "python thread.py": "launch_failure",
    "python thread.py >log 2>&1": "launch_failure",
    "python own_error.py": "python_error",
    "python child.py": "launch_failure",
    "python segfault.py": "crash",
    "python logged.py": "launch_failure",
    "python at_exit.py": "launch_failure",
    "python swallowed.py": "launch_failure",
    "python launcher.py plain.py": "python_error",
    "python exits.py": "unknown",
    "python exits.py | tee log; python -c pass": "unknown",
    "python exits.py; python -c pass": "unknown",
    "python exits.py; echo done": "unknown",
    "python suite.py 2>&1 | tee log": "python_error",
    "python suite.py; python -c pass": "python_error",
    "(exit 3) | cat": "unknown",
    "python killed.py >/dev/null 2>&1; echo done": "crash",
    "bash piped.sh": "crash",
    "python own_log.py": "launch_failure",
    "python finder.py >log 2>&1; grep -c nan log | cat": None,
    "python -c 'import os; os._exit(0)' | cat": None,
    "python -c 'import time; time.sleep(99)' & python -c pass; kill -9 $!; sleep 0.1": None,
    "python exits.py || python finder.py": None,
    "yes | python -c 'input()' | head -1": None,
    "python probe.py plain.py": None,
    "python optional.py": None,
    "[[ -n 1 ]] && python finder.py": None,
}


def run_commands(project, stack, commands, *flags, **keys):
    project.matrix(
        workloads=[{"name": f"{n}", "command": c, **keys} for n, c in enumerate(commands)]
    )
    return dict(zip(commands, project.cells(*stack, "--trials", 1, *flags, code=None), strict=True))


@pytest.mark.slow_in_docker
def test_failure_counts_wherever_it_happens(project, stack):
    for name, text in SCRIPTS.items():
        project.write(name, text)
    cells = run_commands(project, stack, CAUSES)
    found = {command: (cell["status"], cell["cause"]) for command, cell in cells.items()}
    assert found == {c: ("fail" if cause else "pass", cause) for c, cause in CAUSES.items()}
    assert cells["python suite.py 2>&1 | tee log"]["error"] == "test_a: AssertionError: 1 != 2"


def test_error_that_is_caught_and_printed_counts_if_it_matches(project, torch_env):
    project.write("a.py", "try: 1 / 0\nexcept Exception as error: print('skipped:', error)")
    (cell,) = project.cells("--env", torch_env, "--script", "a.py", "--match", "by zero")
    assert (cell["status"], cell["error"]) == ("fail", "skipped: division by zero")


@pytest.mark.slow
def test_deadlock_is_no_survival_but_silent_work_is(project, torch_env):
    scripts = {
        "deadlock": "import threading\nprint('ready')\nthreading.Event().wait()",
        "polling": "import time\nwhile True: time.sleep(0.2)",
        "logging": "import time\nwhile True: time.sleep(0.2); open('log', 'a').write('step')",
        "working": "while True: pass",
        "pausing": "import time\nwhile True: time.sleep(4); print('step')",
    }
    flags = ["--env", torch_env, "--survive", "2s", "--trials", 1, "--", "python", "-c"]
    runs = {name: project.begin("run", *flags, code) for name, code in scripts.items()}
    cells = {name: finish(process)["cells"][0] for name, process in runs.items()}
    assert {name: (cell["status"], cell["cause"]) for name, cell in cells.items()} == {
        "deadlock": ("fail", "timeout"),
        "polling": ("fail", "timeout"),
        "logging": ("pass", None),
        "working": ("pass", None),
        "pausing": ("pass", None),
    }
    assert "in wait" in project.log(cells["deadlock"])


NOT_SENT = {
    "import sys; sys.path.append('lib'); import helper": "lib/helper.py",
    "import importlib; importlib.import_module('sib' + 'ling')": "sibling.py",
    "import os; assert os.path.isfile('conf/' + 'a.yaml'), 'no primary config'": "conf/a.yaml",
    "import glob, os; [n for n in glob.glob('data/*.csv') if os.path.exists(n)]": "data/a.csv",
    "import contextlib\nwith contextlib.suppress(OSError): open('tuned.json')": "tuned.json",
    "import glob; [open(name) for name in glob.glob('*.npy')]": "a.npy",
}


def test_file_that_was_not_sent_gives_neither_a_failure_nor_a_pass(project, stack):
    for number, (code, name) in enumerate(NOT_SENT.items()):
        project.write(f"s{number}.py", code)
        project.write(name, "")
    project.write("out/last.pt", "the user's")
    project.write("writes.py", "import os; os.path.exists('out/last.pt'); open('out/last.pt', 'w')")
    commands = [*(f"python s{n}.py" for n in range(len(NOT_SENT))), "python writes.py"]
    *lacking, writing = run_commands(project, stack, commands).values()
    for cell, name in zip(lacking, NOT_SENT.values(), strict=True):
        assert (cell["status"], cell["trials"]) == ("error", 0)
        assert f"It needs {name}, which is not sent" in cell["reason"]
        assert "--project" in cell["reason"]
    assert (writing["status"], (project.folder / "out/last.pt").read_text()) == (
        "pass",
        "the user's",
    )
    cells = run_commands(project, stack, commands, "--project", ".")
    assert {cell["status"] for cell in cells.values()} == {"pass"}


def test_folder_that_is_too_large_to_stand_in_for_is_missed_when_listed(project, torch_env):
    for number in range(300):
        project.write(f"images/{number}.png", "")
    project.write("a.yaml", "root: images")
    project.write(
        "a.py", "import os, sys; assert len(os.listdir(open(sys.argv[1]).read()[6:])) > 256"
    )
    (cell,) = project.cells("--env", torch_env, "--", "python", "a.py", "a.yaml", code=3)
    assert "It needs images/" in cell["reason"]


def test_tests_or_a_notebook_that_a_shell_hands_to_python_do_not_pass(project, torch_env):
    project.write("tests/test_a.py", "def test_a(): assert False")
    project.write("a.ipynb", '{"cells": [], "execution_count": null}')
    project.write("run.sh", "python a.ipynb")
    commands = ["cd tests && python test_a.py", "python -m tests.test_a", "bash run.sh"]
    cells = run_commands(project, ["--env", torch_env], commands, "--project", ".")
    assert [(cell["status"], cell["trials"]) for cell in cells.values()] == [("error", 0)] * 3
    assert "python -m pytest" in cells[commands[0]]["reason"]


def test_two_files_of_one_name_both_run(project, torch_env):
    project.write("a/t.py", "print('A')")
    project.write("b/t.py", "raise SystemExit('B')")
    project.write("w/matrix.yaml", "workloads: [{command: 'python ../a/t.py && python ../b/t.py'}]")
    (cell,) = project.cells("--matrix", "w/matrix.yaml", "--env", torch_env, "--trials", 1)
    assert (cell["status"], cell["error"]) == ("fail", "Exit code 1: B")


def test_missing_file_stops_a_search_and_a_run_at_the_first_stack(project, index):
    for version in "1234":
        index.add(wheel("lib", f"{version}.0"))
    project.write("d.py", "open('data/train.csv')")
    flags = ["--engine", "local", "--torch", "1.6", "--script", "d.py"]
    found = project.json("bisect", *flags, "--package", "lib", 1, 4, code=3)
    assert len(found["untested"]) == 4
    assert "It needs data/train.csv" in found["untested"][0]["reason"]
    assert len(stored_trials(project)) == 1
    project.matrix(stacks=[{"torch": "1.6", "pip": [f"lib=={n}.0"]} for n in "12"])
    cells = project.cells(*flags[:2], *flags[4:], code=3, env={"CUDAMATRIX_BUILDS": 0})
    assert [cell["status"] for cell in cells] == ["error"] * 2
    assert len(stored_trials(project)) == 2


def test_low_limit_on_open_files_is_lifted(project, torch_env):
    def lower():
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (256, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
        )

    code = "kept = [open('/dev/null') for _ in range(1000)]"
    process = project.begin("run", "--env", torch_env, "--", "python", "-c", code, preexec_fn=lower)
    assert finish(process)["cells"][0]["status"] == "pass"


TESTS = """
import os, pytest
def test_always(x):
    assert x == 2
def test_numpy():
    if "BAD" in os.environ:
        raise RuntimeError("Numpy is not available")
    "raise RuntimeError('CUDA error: an illegal memory access was encountered')"
@pytest.mark.skip
def test_skipped():
    pass
"""


def test_tests_are_run_and_each_failure_is_named(project):
    project.write("tests/conftest.py", "import pytest\n@pytest.fixture\ndef x(): return 1")
    project.write("tests/test_m.py", TESTS)
    project.matrix(
        workloads=[
            {"name": "script", "script": "tests/test_m.py"},
            {"name": "piped", "command": "pytest tests/test_m.py | tee log", "env": {"BAD": "1"}},
            {"name": "skipped", "command": "pytest tests/test_m.py::test_skipped"},
        ]
    )
    no_plugins = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1}
    flags = ["--env", os.path.dirname(os.path.dirname(sys.executable)), "--trials", 1]
    cells = by_workload(project.cells(*flags, env=no_plugins))
    assert [(cell["status"], cell["signature"]) for cell in cells.values()][:2] == [
        ("fail", "test_always: AssertionError"),
        ("fail", "test_always: AssertionError; test_numpy: RuntimeError"),
    ]
    assert "test_numpy: RuntimeError: Numpy is not available" in cells["piped"]["error"]
    assert (cells["skipped"]["status"], cells["skipped"]["trials"]) == ("error", 0)
