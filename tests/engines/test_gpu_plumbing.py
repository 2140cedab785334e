"""The GPU path with a stand-in driver, and a real daemon whose NVIDIA toolkit is a recorder."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.support.cli import ROOT
from tests.support.docker import build, client_with_base, private_daemon
from tests.support.toolkit import PROGRAMS, install

UUID = "GPU-11111111-1111-1111-1111-111111111111"


@pytest.fixture(scope="module")
def toolkit(tmp_path_factory):
    return tmp_path_factory.mktemp("toolkit")


@pytest.fixture(scope="module")
def daemon(client, toolkit, fake_driver):
    with private_daemon(install(toolkit, fake_driver), toolkit) as host:
        own = client_with_base(host)
        yield host, own


@pytest.fixture
def gpu_host(project, daemon, toolkit, fake_gpu):
    for left in [*toolkit.glob("*.json"), *toolkit.glob("*.broken")]:
        left.unlink()
    project.env |= {"DOCKER_HOST": daemon[0], "CUDAMATRIX_BASE": "base", "DOCKER_TLS_VERIFY": None}
    return project


def break_ways(toolkit, *ways):
    for way in ways:
        (toolkit / PROGRAMS[way]).with_suffix(".broken").touch()


def docker_finding(project):
    findings = project.json("doctor", code=None)["findings"]
    return next(finding["message"] for finding in findings if finding["topic"] == "Docker")


@pytest.mark.parametrize("way", PROGRAMS)
def test_toolkit_is_asked_for_the_chosen_gpu(gpu_host, toolkit, way):
    (cell,) = gpu_host.cells(
        "--image", "base", "--trials", 1, "--", "true", env={"CUDAMATRIX_GPU_WAY": way}
    )
    assert (cell["status"], cell["gpu"]["uuid"]) == ("pass", UUID)
    assert [path.stem for path in toolkit.glob("*.json")] == [PROGRAMS[way]]
    variables = json.loads(next(toolkit.glob("*.json")).read_text())["process"]["env"]
    assert {v for v in variables if "_VISIBLE_" in v} == {
        f"NVIDIA_VISIBLE_DEVICES={UUID}",
        f"CUDA_VISIBLE_DEVICES={UUID}",
    }
    assert "NVIDIA_DRIVER_CAPABILITIES=compute,utility" in variables


@pytest.mark.parametrize(
    ("broken", "words"),
    [
        ([], "the nvidia runtime"),
        (["runtime"], "a --gpus request"),
        (list(PROGRAMS), "its device nodes"),
    ],
)
def test_way_that_starts_but_brings_no_gpu_is_passed_over(gpu_host, toolkit, index, broken, words):
    break_ways(toolkit, *broken)
    assert docker_finding(gpu_host).endswith(f"gets the GPU through {words}")


def test_gpu_that_never_arrives_is_the_hosts_error(gpu_host, toolkit, index):
    break_ways(toolkit, "runtime")
    gpu_host.env["CUDAMATRIX_GPU_WAY"] = "runtime"
    (cell,) = gpu_host.cells("--image", "base", "--", "true", code=3)
    assert (cell["status"], cell["trials"]) == ("error", 0)
    assert "libcuda.so.1" in cell["reason"]
    assert gpu_host.json("run", "--torch", "1.6", "--trials", 1, "--", "true")["engine"] == "local"


@pytest.mark.slow
def test_clean_removes_only_ours(gpu_host, daemon, index, tmp_path):
    own = daemon[1]
    gpu_host.env["CUDAMATRIX_CACHE"] = tmp_path / "cache"
    theirs = gpu_host.write("../cache/stacks/notes.txt", "mine")
    flags = ["--torch", "1.6"]
    (image,) = gpu_host.json("build", *flags, "--engine", "docker")["stacks"]
    (folder,) = gpu_host.json("build", *flags, "--engine", "local")["stacks"]
    build(own, f"FROM {image['location']}\nENV A=1", "mine:derived")
    build(own, "FROM base\nENV A=1", "cudamatrix:mine")
    stopped = own.containers.create("mine:derived")

    gpu_host("clean")
    tags = {tag for image in own.images.list() for tag in image.tags}
    assert tags == {"base:latest", "mine:derived", "cudamatrix:mine"}
    assert own.containers.list(all=True) == [stopped]
    assert not Path(folder["location"]).exists()
    assert theirs.exists()
    assert list(gpu_host.folder.glob("dockerfiles/*/lock.json"))


@pytest.mark.parametrize("wait", ["nvmlEventSetWait_v2", "nvmlEventSetWait"])
def test_memory_and_xid_are_recorded_and_explain_a_vague_error(
    project, torch_env, fake_gpu, fake_driver, wait
):
    """Drivers before 450 have only the first version of the function that waits for events."""
    source, library = ROOT / "tests/support/fake_driver.c", fake_gpu / "libnvidia-ml.so.1"
    command = ["cc", "-shared", "-fPIC", f"-DnvmlEventSetWait_v2={wait}", "-o", library, source]
    subprocess.run(command, check=True)
    project.env["LD_LIBRARY_PATH"] = f"{fake_gpu}:{fake_driver}"
    (fake_gpu / "used").write_text("300")
    (fake_gpu / "xid").write_text("13")  # from before the trial
    script = (
        "cd $FAKE_GPU_STATE; echo 9000 >used; sleep 1; echo 300 >used; echo 79 >xid;"
        "echo 'RuntimeError: CUDA error: unknown error'; exit 1"
    )
    (cell,) = project.cells("--env", torch_env, "--trials", 1, "--", "sh", "-c", script, code=3)
    assert cell["status"] == "error"
    trial = project.trial(cell)
    assert (trial["gpu"]["name"], trial["gpu"]["driver"]) == ("TITAN RTX", "440.59")
    assert trial["observation"]["gpu_memory"]["peak"] == 9000
    assert (trial["observation"]["xids"], cell["cause"]) == ([79], "hardware")


def test_script_that_fell_back_to_the_cpu_is_not_passed_off_as_a_gpu_result(
    project, torch_env, fake_gpu
):
    flags = ["--env", torch_env, "--trials", 1, "--", "python", "-c", "import torch"]
    assert "GPU not used" in project("run", *flags).stdout
    (cell,) = project.cells(*flags, env={"TINY_TORCH_SEES_NO_GPU": "1"}, code=3)
    assert cell["status"] == "error"
    assert "ran on the CPU" in cell["reason"]


def test_choosing_a_gpu(project, fake_gpu):
    flags = ["list", "--torch", "1.6", "--device", "gpu"]
    project(*flags, "--gpu", UUID[:12])
    assert "0 (TITAN RTX" in project(*flags, "--gpu", "1", code=2).stderr
    assert (
        "CUDA_VISIBLE_DEVICES" in project(*flags, env={"CUDA_VISIBLE_DEVICES": ""}, code=3).stderr
    )
