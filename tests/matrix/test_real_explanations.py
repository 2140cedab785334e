"""`locate`, `shrink` and the switches of `mitigate` on real releases of torch, on the CPU."""

import json
import subprocess

import pytest

from runner.commands.sanitizer import fetched
from runner.context import Context
from runner.diagnosis.workarounds import known_workarounds
from runner.model.settings import Settings
from runner.model.stack import StackFacts
from runner.stacks.indexes.sources import Sources
from tests.support.cli import stored_trials
from tests.support.faults import ANYWHERE, ON_CPU, assert_located, copy_fault, error_by_itself

pytestmark = [pytest.mark.matrix, pytest.mark.timeout(3600)]


def stack(version):
    return ["--torch", version, "--engine", "local"]


@pytest.mark.parametrize("name", [*ANYWHERE, *ON_CPU])
def test_newest_torch(project, name):
    assert_located(project, stack("auto"), name)


@pytest.mark.parametrize("version", ["1.1", "1.13", "2.1"])
@pytest.mark.parametrize("name", ["bad_label", "caught_then_fatal", "in_thread", "in_worker"])
def test_older_torch_gives_the_line(project, version, name):
    line = copy_fault(project, name)
    found = project.json("locate", *stack(version), "--script", f"{name}.py")
    assert found["location"]["line"] == line
    assert found["blame"] in ("input", "unknown")


@pytest.mark.parametrize("version", ["1.1", "1.13", "auto"])
def test_error_of_a_backward_pass_has_its_forward_line(project, version):
    code = "import torch\ny = torch.rand(3, requires_grad=True).exp()\ny += 1\ny.sum().backward()\n"
    project.write("a.py", code)
    location = project.json("locate", *stack(version), "--script", "a.py")["location"]
    assert (location["line"], location["phase"]) == (2, "backward")


def test_lines_that_hold_the_memory(project):
    found = assert_located(project, stack("auto"), "leak")
    assert [(each["line"], each["tensors"]) for each in found["memory"]] == [(7, 3), (8, 1)]


def test_segfault_in_a_backward_operator_has_its_forward_line(project):
    found = assert_located(project, stack("auto"), "freed_storage")
    assert [each["shape"] for each in found["location"]["inputs"]] == [[2000, 2000]] * 2
    assert found["trials"] == 3


def test_error_in_inference_mode_that_is_raised_anew_has_its_first_line(project):
    found = assert_located(project, stack("auto"), "raised_anew")
    assert (found["blame_evidence"]["value"], found["blame_evidence"]["highest"]) == (10, 9)


def test_bad_index_in_a_thread_is_shrunk_to_a_script_that_fails_by_itself(project):
    line = copy_fault(project, "in_thread")
    found = project.json(
        "shrink", *stack("auto"), "--output", "small.py", "--script", "in_thread.py"
    )
    assert (found["verdict"], found["location"]["line"], found["data_files"]) == (
        "shrunk",
        line,
        [],
    )
    (built,) = project.json("build", *stack("auto"))["stacks"]
    script, python = project.folder / "small.py", built["location"]
    assert "torch.gather(x, 1, index)" in script.read_text()
    assert "index 5 is out of bounds" in error_by_itself(python, script)
    # A trial that was watched or replayed is no evidence for or against sharing the stack.
    assert sum(trial.is_as_written for trial in stored_trials(project)) == 1


def test_values_that_matter_are_saved_and_no_others(project):
    project.write(
        "a.py",
        "import torch\nscale = torch.randn(40)\nweights = torch.tensor([[1.0, 2.0], [0.0, 0.0]])\n"
        "torch.multinomial(weights, 1)\n",
    )
    found = project.json("shrink", *stack("auto"), "--script", "a.py")
    assert (found["verdict"], found["data_files"]) == ("shrunk", ["shrunk_x.pt"])


@pytest.mark.parametrize("version", ["1.13", "2.1", "auto"])
def test_each_switch_takes_effect_in_the_releases_that_it_names(project, version):
    (built,) = project.json("build", *stack(version))["stacks"]
    facts = StackFacts(**built["measured"])
    switches = [
        {"name": each.name, "code": each.code, "holds": each.holds, "rewrite": "", "variables": []}
        for each in known_workarounds()
        if each.code and not each.why_not(facts, {})
    ]
    workloads = [
        {"name": s["name"], "script": "a.py", "env": {"CUDAMATRIX_SWITCHES": json.dumps([s])}}
        for s in switches
    ]
    project.write("a.py", "import torch")
    project.matrix(workloads=workloads)
    for cell in project.cells(*stack(version), "--trials", 1):
        assert project.trial(cell)["observation"]["switches"] == {cell["workload"]: True}


def test_sanitizer_is_locked_and_fetched(tmp_path):
    settings = Settings(tmp_path / "cache")
    context = Context(tmp_path, tmp_path, settings, Sources(settings.cache), lambda event: None)
    folder = fetched("12.4", context)
    said = subprocess.check_output([folder / "bin/compute-sanitizer", "--version"], text=True)
    assert "2024.1" in said
    (lock,) = (tmp_path / ".cudamatrix").glob("compute-sanitizer-*.json")
    assert all(len(each["sha256"]) == 64 for each in json.loads(lock.read_text())["conda"])
