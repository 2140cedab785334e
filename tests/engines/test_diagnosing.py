"""The steps of `diagnose`, its folder and its page, with tiny real wheels."""

import json
import shlex
import shutil
import signal
import subprocess

import pytest
from playwright.sync_api import expect

from runner.investigations.diagnose import Diagnosis
from runner.views.renderers import html
from runner.views.results.diagnosis import page_document
from runner.views.results.diagnosis_json import diagnosis_json
from tests.support.cli import Project, finish, stored_trials, wait_until
from tests.support.environments import install, make_environment, package
from tests.support.fake_trials import GPU
from tests.support.wheels import torch_files, torch_wheel, wheel
from tests.unit.test_locate import located, recorded

BAD_IN = """import torch
def step():
    if {condition}:
        raise RuntimeError("a kernel is wrong")
step()
"""
GOOD_TORCH = wheel("torch", "1.5.1", torch_files("1.5.1", "10.2"))


def steps(found):
    return {each["name"]: each for each in found["steps"]}


def tried(found):
    releases = steps(found)["releases"]["found"]["other_releases"]
    return [(each["role"], each["version"], each["outcome"]) for each in releases]


def words_of(line):
    return shlex.split(line)[3:]


@pytest.fixture
def own(project, index, real_python):
    """An environment with torch 1.12.1, and an index with its neighbours for Python 3.7."""
    for version, cuda in {"1.11.0": "10.2", "1.12.0": "10.2", "1.12.1": "10.2"}.items():
        index.add(torch_wheel(version, cuda))
    for version in ("1.13.0", "1.13.1"):
        index.add(torch_wheel(version, "11.7", 8500))
    index.add(package("unused", "1"))
    folder = project.folder.parent / "env"
    python = real_python / "env/bin/python"
    subprocess.run([python, "-m", "venv", "--without-pip", folder], check=True)
    torch = wheel("torch", "1.12.1", torch_files("1.12.1", "10.2"), is_hashed=True)
    return ["--env", install(folder, torch, package("unused", "1")), "--script", "a.py"]


def test_later_release_is_found_and_somebody_else_reruns_the_folder(project, own, visit, tmp_path):
    project.write("a.py", BAD_IN.format(condition="torch.__version__ < '1.13'"))
    found = project.json("diagnose", *own)
    assert tried(found) == [("rebuild", "1.12.1", "fail"), ("newest", "1.13.1", "pass")]
    assert (found["verdict"], found["fix"]) == ("explained", ["pip install torch==1.13.0"])
    page = visit(project.folder / found["page"]).locator("main")
    expect(page).to_contain_text("broken by torch 1.12.1 (mended in 1.13.0)")
    expect(page).to_contain_text("The last bad release is 1.12.1")
    expect(page).not_to_contain_text("To report it")
    assert {each.name for each in project.folder.iterdir()} == {"a.py", "diagnosis", ".cudamatrix"}
    assert "unused" not in (project.folder / "diagnosis/bad.txt").read_text()
    for name, version in (("bad", "1.12.1"), ("good", "1.13.0")):
        recipe = project.folder / found["recipes"][name]
        assert json.loads((recipe / "lock.json").read_text())["inputs"]["version"] == version
        assert (recipe / "Dockerfile").exists()

    other = Project(tmp_path / "other", project.env)
    shutil.copytree(project.folder / "diagnosis", other.folder / "diagnosis")
    cells = other.json(*words_of(found["rerun"]), "--engine", "local")["cells"]
    assert [(c["stack"]["version"], c["status"], c["news"]) for c in cells] == [
        ("1.12.1", "fail", None),
        ("1.13.0", "pass", None),
    ]
    assert words_of(found["share"])[:2] == ["share", "save"]


@pytest.mark.slow
def test_older_release_is_found_where_the_newest_fails_too(project, own):
    project.write("a.py", BAD_IN.format(condition="torch.__version__ >= '1.12'"))
    found = project.json("diagnose", *own)
    assert tried(found)[1:] == [
        ("newest", "1.13.1", "fail"),
        ("older", "1.8.1", "other"),  # the index lacks these two
        ("older", "1.10.2", "other"),
        ("older", "1.11.0", "pass"),
    ]
    assert (found["culprits"][0]["first_bad"], found["fix"]) == (
        "1.12.0",
        ["pip install torch==1.11.0"],
    )
    issue = (project.folder / found["report"]).read_text()
    assert "torch 1.13.1, the newest for this Python, failed too" in issue


@pytest.mark.parametrize(
    ("error", "flags", "why"),
    [("KeyError", [], "seldom changes"), ("RuntimeError", ["--no-downloads"], "downloads")],
)
def test_no_torch_is_downloaded_in_vain_or_against_the_flag(project, own, index, error, flags, why):
    project.write("a.py", f"import torch\nraise {error}('no')")
    found = project.json("diagnose", *own, *flags)
    assert why in steps(found)["releases"]["left_out"]
    assert bool(found["recipes"]) == (not flags)
    assert not (flags and index.requests)


def test_call_that_no_longer_fits_torch_is_tried_in_other_releases(project, own):
    project.write("a.py", "import torch\nint(torch.__version__, verbose=True)")
    found = project.json("diagnose", *own, "--no-downloads")
    assert "downloads" in steps(found)["releases"]["left_out"]


def test_files_that_it_reads_are_mounted_only_in_the_users_own_environment(project, own):
    project.write("conf/a.txt", "x")
    project.write("data/b.txt", "y")
    project.write("a.py", "raise KeyError(open('conf/a.txt').read() + open('data/b.txt').read())")
    done = project("diagnose", *own, "--no-downloads", "--trials", 4)
    assert "KeyError: 'xy'" in done.stdout
    assert "--mount=conf:conf --mount=data:data" in done.stdout
    assert done.stderr.count("No GPU") == 1
    elsewhere = "--torch", "1.12.1", "--engine", "local", "--script", "a.py"
    assert "--mount conf" in project("diagnose", *elsewhere, code=3).stderr


def test_script_that_stops_itself_for_nan_has_that_symptom(project, torch_env):
    project.write("a.py", "print('Loss is nan, stopping training')\nraise SystemExit(1)")
    found = project.json("diagnose", "--env", torch_env, "--script", "a.py", "--trials", 4)
    assert found["symptom"] == "nan"


def test_nothing_is_locked_once_the_budget_is_spent(project, own, index):
    project.write("a.py", BAD_IN.format(condition="True"))
    found = project.json("diagnose", *own, "--trials", 2)
    assert (found["recipes"], index.requests) == ({}, [])
    assert found["recipes_left_out"] == "It is written once the diagnosis is finished."


def test_with_no_small_script_the_rerun_has_the_users_own_workload(project, own):
    project.write("data/x.txt", "x")
    project.write("src/a.py", "import sys\nraise KeyError(open('in/x.txt').read() + sys.argv[1])")
    flags = ["--env", own[1], "--trials", 2, "--script", "src/a.py", "--mount", "data:in"]
    found = project.json("diagnose", *flags, "--", "two words")
    _, *words = words_of(found["rerun"])
    (cell,) = project.cells("--engine", "local", "--trials", 1, *words)
    assert cell["error"] == "KeyError: 'xtwo words'"


def test_without_a_network_the_other_steps_still_run(project, own, index):
    index.before_answer = lambda path: 503
    project.write("a.py", BAD_IN.format(condition="True"))
    found = project.json("diagnose", *own, env={"UV_HTTP_RETRIES": 0})
    assert (tried(found), found["fix"], found["recipes"]) == ([], [], {})
    assert steps(found)["releases"]["found"]["reason"]
    assert found["recipes_left_out"]
    assert (found["location"]["line"], found["reproduction"]) == (4, "diagnosis/repro.py")
    assert (project.folder / "diagnosis/rerun.yaml").exists()


def test_time_limit_ends_the_trial_that_is_under_way(project, torch_env):
    project.write("a.py", "import time\nwhile True:\n    print('step')\n    time.sleep(0.1)")
    found = project.json(
        "diagnose", "--env", torch_env, "--script", "a.py", "--max-time", 2, code=4
    )
    assert (found["stopped"], found["page"]) == ("The budget of 2.0 s is spent.", None)
    assert stored_trials(project) == []


def test_it_says_what_is_left_and_goes_on_after_ctrl_c(project, torch_env, tmp_path):
    hold, held = tmp_path / "hold", tmp_path / "held"
    hold.touch()
    project.write(
        "a.py",
        "import os, time\nif 'NCCL_P2P_DISABLE' not in os.environ:\n    raise OSError('no')\n"
        f"while os.path.exists({str(hold)!r}):\n    open({str(held)!r}, 'w')\n    time.sleep(0.05)",
    )
    process = project.begin("diagnose", "--env", torch_env, "--fresh", "--script", "a.py")
    wait_until(held.exists)
    process.send_signal(signal.SIGINT)
    first = finish(process, 130)
    unfinished = {name for name, each in steps(first).items() if each["is_unfinished"]}
    assert (first["location"]["line"], unfinished) == (3, {"mitigate", "shrink", "releases"})
    before = {trial.id for trial in stored_trials(project)}
    hold.unlink()
    done = project(*words_of(first["continue"]))
    assert json.loads(done.stdout)["cure"] == "nccl-p2p-off"
    assert f"Going on from {len(before)} trials" in done.stderr


@pytest.mark.slow
def test_imports_are_noted_on_python_3_9(project, index, conda_forge):
    index.add(package("helper", "1"))
    project.write("a.py", "import helper\nraise KeyError")
    stack = "--torch", "1.12.1", "--python", 3.9, "--pip", "helper", "--engine", "local"
    index.add(torch_wheel("1.12.1", "10.2"))
    found = project.json("diagnose", *stack, "--script", "a.py")
    assert "It did not pass with its packages" in steps(found)["bisect"]["found"]["reason"]


def test_prediction_comes_first_and_shows_on_the_page(project, fake_gpu, visit, tmp_path):
    too_new = make_environment(tmp_path / "env", torch_wheel("2.1.0", "12.1"))
    project.write("a.py", "import torch\nraise OSError('no')")
    found = project.json("diagnose", "--env", too_new, "--script", "a.py", "--no-downloads")
    assert steps(found)["host"]["found"]["verdict"] == "fails"
    expect(visit(project.folder / found["page"]).locator("main")).to_contain_text("cannot run")


@pytest.mark.parametrize(
    ("code", "flags", "shown"),
    [
        ("raise ValueError('<b>no</b>')", [], ["a.py:1 raises an error", "ValueError: <b>no</b>"]),
        ("import os\nos.environ['NCCL_IB_DISABLE']", [], ["seems to be cured by nccl-ib-off"]),
        ("import ctypes\nctypes.string_at(0)", ["--trials", 4], ["a.py:2 crashes", "Still to do"]),
        ("print('loss', float('nan'))", ["--trials", 4], ["prints NaN or infinity"]),
        ("import time\ntime.sleep(99)", ["--timeout", 1, "--trials", 1], ["each thread stood"]),
    ],
    ids=["error", "switch", "crash", "nan", "hang"],
)
def test_page_shows_each_kind_of_finding(project, torch_env, visit, code, flags, shown):
    project.write("a.py", code)
    found = project.json("diagnose", "--env", torch_env, "--script", "a.py", *flags)
    page = visit(project.folder / found["page"], viewport={"width": 380, "height": 700})
    for text in ["In short", *shown]:
        expect(page.get_by_text(text).first).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") <= 380
    assert page.locator("main b", has_text="no").count() == 0


@pytest.mark.parametrize("command", ["locate", "diagnose", "bisect"])
def test_remedy_of_a_known_cause_is_shown(project, torch_env, tmp_path, command):
    code = "import torch\nif torch.__version__ == '1.6.0':\n    raise OSError('{}')"
    flags = ["--env", torch_env]
    if command == "bisect":
        flags = ["--bad", torch_env, "--good", make_environment(tmp_path / "good", GOOD_TORCH)]
    flags += ["--script", "a.py", "--trials", 3]
    for error, is_known in (("Weights only load failed", True), ("no", False)):
        project.write("a.py", code.format(error))
        output = project(command, *flags, code=None).stdout
        assert ("weights_only=False" in output, "Source:" in output) == (is_known, is_known)


def test_issue_for_nan_is_titled_by_the_fault_and_not_by_one_runs_output(project, torch_env):
    project.write("a.py", "print('[10:00:01] step 7 loss', float('nan'))")
    found = project.json("diagnose", "--env", torch_env, "--script", "a.py", "--trials", 4)
    title = (project.folder / found["report"]).read_text().splitlines()[0]
    assert ("NaN" in title, "step 7" in title) == (True, False)


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("flash_backward", ["in the backward pass", "The kernel is", "this is a bug in torch"]),
        ("label", ["The input is invalid", "holds the value 10"]),
    ],
)
def test_page_shows_what_was_found_on_a_gpu(visit, tmp_path, name, shown):
    found = diagnosis_json(Diagnosis(located(recorded(name))), tmp_path)
    (tmp_path / "page.html").write_text(html.render(page_document(found, GPU), "title", ""))
    page = visit(tmp_path / "page.html")
    for text in [*shown, "aligned to"]:
        expect(page.get_by_text(text).first).to_be_visible()
