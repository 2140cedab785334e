"""Predictions for what is installed, and what a run makes of them, with a stand-in Titan RTX."""

import json
import venv

import pytest

from tests.support.cli import by_workload
from tests.support.compiler import pin_a_tiny_compiler
from tests.support.elf import FROM_NVCC, library, module
from tests.support.wheels import torch_files, torch_wheel, wheel

VAGUE = "raise RuntimeError('cuDNN error: CUDNN_STATUS_EXECUTION_FAILED')"
USES_GPU = "echo 900 > $FAKE_GPU_STATE/used; sleep 0.8; echo 0 > $FAKE_GPU_STATE/used"


@pytest.fixture
def env_with(tmp_path):
    """Makes an environment. `nn` is what happens when a workload starts to use its torch."""

    def make(version, cuda, flags, nn="", **libraries):
        venv.create(tmp_path / "env", symlinks=True)
        site = next(tmp_path.glob("env/lib/*/site-packages"))
        files = torch_files(version, cuda) | {"torch/nn.py": nn}
        files["torch/__init__.py"] += f"_C._cuda_getArchFlags = lambda: {flags!r}\n"
        files = {name: text.encode() for name, text in files.items()}
        for name, content in (files | {f"{k}/_C.so": v for k, v in libraries.items()}).items():
            (site / name).parent.mkdir(exist_ok=True)
            (site / name).write_bytes(content)
        return tmp_path / "env"

    return make


def test_extension_that_was_built_for_another_gpu_is_named(project, env_with, tmp_path):
    env = env_with(
        "2.1.0",
        "12.1",
        "sm_75 sm_80 sm_90",
        for_turing=library(module(75)),
        many=library(FROM_NVCC),
    )
    project.write("../checkout/editable/ops.so", "").write_bytes(library(module(61)))
    origin = {"url": (tmp_path / "checkout").as_uri(), "dir_info": {"editable": True}}
    site = next(env.glob("lib/*/site-packages"))
    project.write(site / "editable-1.dist-info/direct_url.json", json.dumps(origin))

    (found,) = project.json("check", "--env", env, "--gpu-model", "H100")["predictions"]
    assert (found["verdict"], found["cause"], found["from_files"]) == (
        "caveat",
        "arch_unsupported",
        True,
    )
    assert (found["stack"]["version"], found["stack"]["cuda"]) == ("2.1.0", "12.1")
    assert "when used: editable (6.1), for_turing (7.5). Rebuild" in found["reason"]


def test_torch_without_cuda_fails(project, env_with):
    env = env_with("2.1.0+cpu", None, None)
    (found,) = project.json("check", "--env", env, "--gpu-model", "T4")["predictions"]
    assert (found["verdict"], found["cause"]) == ("fails", "no_gpu_runtime")


def test_image_is_read_but_never_pulled(project, torch_image):
    flags = ["--image", torch_image, "127.0.0.1:1/absent:1", "--gpu-model", "T4", "--driver", "418"]
    here, absent = project.json("check", *flags)["predictions"]
    assert (here["stack"]["version"], here["cause"]) == ("1.6.0", "driver_too_old")
    assert absent["verdict"] == "unknown"
    assert "downloads nothing" in absent["reason"]


@pytest.mark.slow_in_docker
def test_release_that_the_catalogue_lacks_is_read_once_it_is_built(project, engine, index):
    files = torch_files("9.1.0", "13.0") | {"torch/lib/libtorch_cuda.so": library(module(100))}
    index.add(wheel("torch", "9.1.0", files), "2040-01-01")
    flags = [*engine, "--torch", "9.1", "--python", "3.7"]
    pin_a_tiny_compiler(project)

    def verdicts():
        found = project.json("check", *flags, "--gpu-model", "B200", "--gpu-model", "H100")
        return [prediction["verdict"] for prediction in found["predictions"]]

    assert verdicts() == ["unknown", "unknown"]
    project("build", *flags)
    assert verdicts() == ["runs", "fails"]


@pytest.mark.slow
def test_prediction_explains_a_vague_error_and_spares_its_repeats(project, env_with, fake_gpu):
    env = env_with("1.1.0", "9.0", "sm_60 sm_70", nn=VAGUE)
    project.matrix(
        stacks=[{"env": str(env)}],
        workloads=[
            {"name": "lstm", "command": "python -c 'import torch.nn'"},
            {"name": "linear", "command": USES_GPU},
            {"name": "typo", "command": "python -c 'import torch; torch.nope'"},
        ],
    )
    run = project.json("run", "--trials", 2)
    lstm, linear, typo = run["cells"]
    assert (lstm["status"], lstm["trials"], lstm["predicted"]) == ("fail", 1, "fails")
    assert (lstm["cause"], lstm["cause_is_inferred"]) == ("arch_unsupported", True)
    assert (linear["status"], linear["trials"], linear["disagrees"]) == ("pass", 2, True)
    assert (typo["cause"], typo["trials"], typo["disagrees"]) == ("python_error", 2, False)
    assert [probe["status"] for probe in run["probes"]] == ["fail"]

    text = " ".join(project("run", "--trials", 2).stdout.split())
    assert "whose cuDNN does not support the TITAN RTX" in text
    assert "The run disagrees: linear passed on the GPU" in text
    assert "--torch 1.1.0 --cuda 10.0" in text
    assert by_workload(project.cells("--trials", 2, "--probe", "off"))["lstm"]["trials"] == 2


def test_stall_is_named_and_never_counts_as_surviving(project, env_with, fake_gpu):
    env = env_with("1.0.0", "8.0", "sm_50 compute_50", nn="import time; time.sleep(600)")
    workload = {"name": "train", "command": "python -c 'import torch.nn'", "survive": "10m"}
    project.matrix(stacks=[{"env": str(env)}], workloads=[workload, "awd-lstm"])
    run = project.json("run", "--probe", "1s")
    assert [(cell["status"], cell["trials"]) for cell in run["cells"]] == [("skipped", 0)] * 2
    assert [(p["status"], p["cause"]) for p in run["probes"]] == [("fail", "arch_unsupported")]
    assert "stalls compiling PTX" in project("run", "--probe", "1s", "--strict", code=1).stdout


def test_failure_that_was_not_predicted_is_pointed_out(project, env_with, fake_gpu):
    env = env_with("1.6.0", "10.2", "sm_75", nn=VAGUE)
    script = "echo 23900 > $FAKE_GPU_STATE/used; sleep 0.8; python -c 'import torch.nn'"
    script = f"trap 'echo 0 > $FAKE_GPU_STATE/used' EXIT; {script}"
    flags = ["--env", env, "--trials", 1, "--", script]
    run = project.json("run", *flags)
    (cell,) = run["cells"]
    assert (cell["predicted"], cell["disagrees"], cell["cause"]) == ("runs", True, "unknown")
    assert run["probes"] == []
    text = " ".join(project("run", *flags).stdout.split())
    assert "no known incompatibility explains it" in text
    assert "memory was 99.6% full" in text


def test_with_no_gpu_every_stack_is_predicted_on_the_files_cards(project, index):
    index.add(torch_wheel("1.1.0", "9.0", 7501), "2019-04-30")
    project.matrix(
        stacks=[{"torch": ["1.1", "1.6"]}],
        gpus=["Titan RTX", "V100"],
        workloads={"command": "true"},
    )
    flags = ["--engine", "local", "--trials", 1, "--cpu-sample", "1.6"]
    run = project.json("run", *flags)
    assert [p["verdict"] for p in run["predictions"]] == ["fails", "runs", "runs", "runs"]
    assert {cell["predicted"] for cell in run["cells"]} == {None}
    text = " ".join(project("run", *flags).stdout.split())
    assert "Predicted, not run" in text
    assert "torch1.1.0-cuda9.0-cudnn7.5.1-py3.7 fails runs" in text
