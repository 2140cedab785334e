"""NaN, wrong numbers, time and memory with real releases of torch, on the CPU."""

import re
import shutil
import subprocess

import pytest

from tests.support.faults import FAULTS, copy_fault, error_by_itself
from tests.support.silent_faults import (
    SILENT,
    assert_nothing_is_blamed,
    assert_silent_fault_located,
)

pytestmark = [pytest.mark.matrix, pytest.mark.timeout(3600)]

NEWEST = "--torch", "2.11", "--engine", "local"
TIES = "import torch\nvotes = torch.ones(50, 3)\nwon = votes.argmax(1).sum().item()\nprint(won)\n"
POOLS = """import torch
signal = torch.ones(16, 8, 6000)
for _ in range(100):
    peaks = torch.nn.functional.max_pool1d(signal, 7, 5)
"""
EXPONENT = """import torch
power = torch.ones(1, requires_grad=True)
curve = torch.arange(3.0) ** power
curve.sum().backward()
print("gradient", power.grad.item())
"""
LEAK = """import torch
kept = []
for step in range(30):
    kept.append(torch.ones(1_000_000 if torch.__version__ >= "1.7" else 1))
    total = (torch.ones(5_000_000) + step).sum()
"""
IN_A_LIBRARYS_LOOP = """import functools, torch
is_new = torch.__version__ >= "1.7"
table = torch.ones(75_000_000 if is_new else 1)
def step(number, _):
    return torch.ones(3_000_000 if is_new else 2_000_000)
functools.reduce(step, range(200))
"""
OF_CUDNN = ["_cudnn_rnn", "cudnn_batch_norm", "_scaled_dot_product_cudnn_attention"]


@pytest.mark.parametrize("name", SILENT)
def test_line_and_operator(project, name):
    found = assert_silent_fault_located(project, NEWEST, name)
    assert found["location"]["stage"] == ("Inductor" if name == "wrong_compiled" else None)


@pytest.mark.parametrize("name", ["nan_gradient", "nan_through_optimizer", "nan_without_end"])
def test_nan_in_the_first_torch_that_can_be_traced(project, name):
    assert_silent_fault_located(project, ("--torch", "1.13", "--engine", "local"), name)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_healthy_training_is_not_blamed(project, precision):
    assert_nothing_is_blamed(project, NEWEST, precision)


@pytest.mark.parametrize(
    "name", [*OF_CUDNN, *(f"{each}_backward" for each in [*OF_CUDNN, "_fused_rms_norm"])]
)
def test_operators_of_the_gpu_have_references(project, name):
    shutil.copy(FAULTS / "wrong_cudnn.py", project.folder)
    found = project.json(
        "locate", *NEWEST, "--symptom", "numbers", "--", "python", "wrong_cudnn.py", name
    )
    assert found["location"]["operator"] == f"aten::{name}"


@pytest.mark.parametrize("name", ["_cudnn_rnn_backward", "cudnn_batch_norm_backward"])
def test_huge_layers_of_cudnn_are_checked_in_slices(project, name):
    shutil.copy(FAULTS / "wrong_cudnn.py", project.folder)
    command = "python", "wrong_cudnn.py", name, "huge"
    found = project.json("locate", *NEWEST, "--symptom", "numbers", "--", *command)
    assert found["location"]["operator"] == f"aten::{name}"
    assert "in the slices" in found["error"]


def test_script_that_chooses_its_faulty_attention_is_cured(project):
    copy_fault(project, "chosen_attention")
    found = project.json("mitigate", *NEWEST, "--rarest", "0.5", "--script", "chosen_attention.py")
    assert set(found["cure"].split("+")) == {"flash-attention-off", "attention-choice-off"}


def test_switch_that_trades_a_crash_for_wrong_numbers_is_no_cure(project):
    copy_fault(project, "crash_or_wrong")
    found = project.json("mitigate", *NEWEST, "--rarest", "0.5", "--script", "crash_or_wrong.py")
    tried = {each["name"]: each["other_failure"] for each in found["mitigations"]}
    assert (found["cure"], tried["deterministic"][:11]) == (None, "WrongResult")


def test_diagnose_checks_a_script_that_exits_0_and_cures_it(project):
    line = copy_fault(project, "wrong_compiled")
    found = project.json("diagnose", *NEWEST, "--no-downloads", "--script", "wrong_compiled.py")
    assert (found["symptom"], found["location"]["line"]) == ("numbers", line)
    assert (found["verdict"], found["cure"]) == ("explained", "compile-off")


@pytest.mark.parametrize(
    ("script", "symptom", "verdict", "pair", "line", "operator"),
    [
        (TIES, "numbers", "changed", ("1.6.0", "1.7.0"), 3, "aten::argmax"),
        (POOLS, "slow", "fix", ("1.6.0", "1.7.0"), 4, "aten::max_pool1d"),
        (EXPONENT, "nan", "fix", ("1.4.0", "1.5.0"), 3, "aten::pow"),
    ],
    ids=["numbers", "slow", "nan"],
)
def test_real_change_between_releases(project, script, symptom, verdict, pair, line, operator):
    project.write("a.py", script)
    how = "--engine", "local", "--symptom", symptom, "--script", "a.py"
    found = project.json("bisect", "--torch", "1.4.0", "1.7.0", *how)
    assert (found["verdict"], found["before"]["value"], found["after"]["value"]) == (verdict, *pair)
    against = ["--against", pair[1]] * (symptom != "nan")
    location = project.json("locate", "--torch", pair[0], *against, *how)["location"]
    assert (location["line"], location["operator"]) == (line, operator)


@pytest.mark.parametrize(
    ("script", "line"), [(LEAK, 4), (IN_A_LIBRARYS_LOOP, 3)], ids=["leak", "no leak"]
)
def test_memory_is_laid_to_the_line_that_keeps_it(project, script, line):
    project.write("a.py", script)
    stacks = "--torch", "1.7.0", "--against", "1.6.0", "--engine", "local"
    found = project.json("locate", *stacks, "--symptom", "memory", "--script", "a.py")
    assert [each["line"] for each in found["lines"]] == [line]


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("wrong_gradient", "F.avg_pool2d("),
        ("wrong_last_rows", "x[-1:].cpu()"),
        ("wrong_compiled", "run(torch.compile(atan), x)"),
    ],
)
def test_wrong_operator_is_shrunk_to_a_script_that_checks_it(
    project, tmp_path, monkeypatch, name, call
):
    """The faulty kernel is installed as a plug-in, so that the small script has it too."""
    (built,) = project.json("build", *NEWEST)["stacks"]
    venv = [built["location"], "-m", "venv", "--system-site-packages", "--without-pip"]
    subprocess.run([*venv, tmp_path / "env"], check=True)
    site = next(tmp_path.glob("env/lib/*/site-packages"))
    end_of_fault = r"(?<=device\.upper\(\)\)\n)|(?<=sin\.default\]\n)"
    kernel, use = re.split(end_of_fault, (FAULTS / f"{name}.py").read_text())
    (site / "faulty.py").write_text(kernel)
    (info := site / "faulty-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: faulty\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[torch.backends]\nfaulty = faulty:torch.get_num_threads\n"
    )
    project.write("a.py", f"import torch\ndevice = 'cpu'\n{use}")
    flags = (
        "--symptom",
        "numbers",
        "--output",
        "small.py",
        "--max-time",
        "3m" if name == "wrong_compiled" else "90s",
    )
    found = project.json("shrink", "--env", tmp_path / "env", *flags, "--script", "a.py")
    assert call in found["script"]
    monkeypatch.setenv("TORCHINDUCTOR_FORCE_DISABLE_CACHES", "1")  # or both would run the same code
    assert "are not close" in error_by_itself(
        tmp_path / "env/bin/python", project.folder / "small.py"
    )
    subprocess.run([built["location"], project.folder / "small.py"], check=True)
