"""From an index to a running stack, in both engines."""

import hashlib
import json
import re
import shutil
import socket

import pytest

from runner.diagnosis.workarounds import known_workarounds
from runner.execution.variant import Variant
from runner.investigations.workaround_variants import applied
from tests.support.cli import ROOT
from tests.support.compiler import pin_a_tiny_compiler
from tests.support.facts import ON_PYPI
from tests.support.fake_trials import bundle
from tests.support.fake_trials import torch as torch_stack
from tests.support.wheels import torch_wheel, wheel

IMPORT = ["--trials", 1, "--", "python", "-c", "import torch"]
CP37 = "cp37-cp37m-linux_x86_64"


def versions(cell):
    return tuple(cell["stack"][key] for key in ("version", "cuda", "cudnn", "python"))


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


SWITCHES = """
import torch
from torch.utils.data import DataLoader
loader = DataLoader(range(8), 4, num_workers=1, timeout=60)
lstm, ones = torch.nn.LSTM(2, 2, 2, dropout=0.5), torch.ones(99)
on = {
    "cudnn-off": not torch.backends.cudnn.enabled,
    "anomaly-mode": torch.is_anomaly_enabled(),
    "deterministic": torch.backends.cudnn.deterministic,
    "no-dropout": not lstm.dropout and torch.nn.Dropout()(ones).equal(ones),
    "smaller-batch": len(next(iter(loader))) == 2,
    "no-workers": not loader.num_workers,
}
print("on:", *filter(on.get, on))
"""


def switched_on(workaround):
    variant = Variant(torch_stack("1.6.0", "10.2"), bundle())
    return dict(applied([workaround], variant, False, None).env)


@pytest.mark.slow_in_docker
def test_real_old_torch_runs_every_workload(project, engine, unpacked_python):
    version = {"local": "1.1.0", "docker": "1.6.0"}[engine[1]]
    shutil.copytree(ROOT / "dockerfiles", project.folder / "dockerfiles")
    cells = project.cells(*engine, "--torch", version, "--trials", 1)
    assert [cell["status"] for cell in cells] == ["pass"] * 6
    assert "Traceback" not in project.log(cells[0])
    assert versions(cells[0]) == (version, *ON_PYPI[version], "3.7")

    # Its files say what the catalogue says, though they also hold cuDNN's code for other GPUs.
    (built,) = project.json("build", *engine, "--torch", version)["stacks"]
    existing = ["--env" if "local" in engine else "--image", built["location"]]
    for flags in (existing, ["--torch", version]):
        (found,) = project.json("check", *flags, "--gpu-model", "GTX 680")["predictions"]
        kernels = {"1.1.0": "3.5 5.0 6.0 7.0 5.0+PTX", "1.6.0": "3.7 5.0 6.0 7.0 7.5"}[version]
        assert found["reason"].endswith(f"only for {kernels}.")

    # Each workaround reaches a script that knows nothing of it.
    project.write("switches.py", SWITCHES)
    switches = re.findall(r'"([\w-]+)":', SWITCHES)
    project.matrix(
        workloads=[
            {"name": each.name, "script": "switches.py", "env": switched_on(each)}
            for each in known_workarounds()
            if each.name in switches
        ]
    )
    for cell in project.cells(*engine, "--torch", version, "--trials", 1):
        seen = project.trial(cell)["observation"]
        assert (seen["log"].split()[-2:], seen["switched"]) == (["on:", cell["workload"]], True)
    (project.folder / "matrix.yaml").unlink()

    # The checks can fail: here single precision alone is made to go wrong.
    run = "import runpy; runpy.run_module('cudamatrix_guest.workloads', run_name='__main__')"
    faults = {
        "smoke": "torch.nn.Linear.forward = lambda m, x: "
        "x @ m.weight.t() * (1.1 if x.dtype == torch.float32 else 1)",
        "awd-lstm": "torch.nn.Embedding.forward = lambda m, x: m.weight[x] / 0",
    }
    for name, fault in faults.items():
        command = ["python", "-c", f"import torch; {fault}; {run}", "torch", name]
        (cell,) = project.cells(*engine, "--torch", version, "--trials", 1, "--", *command)
        assert (cell["status"], cell["cause"]) == ("fail", "wrong_result")


@pytest.mark.slow
def test_built_stack_is_reused_and_needs_no_network(project, engine, index):
    index.add(wheel("extra", "1.0"))
    flags = [*engine, "--torch", "1.6", "--pip", "extra"]
    (built,) = project.json("build", *flags)["stacks"]
    assert (built["status"], built["measured"]["cuda"]) == ("built", "10.2")
    index.requests.clear()
    for text in ("import torch", "import torch, extra"):
        project.write("repro.py", text)
        done = project("run", *flags, "--script", "repro.py", "--trials", 1)
        assert "passed 1 of 1" in done.stdout
        assert "Installing" not in done.stderr
    project("shell", built["id"], *engine, "--", "python", "-c", "import extra")
    assert index.requests == []


@pytest.mark.slow_in_docker
def test_guest_code_runs_on_python_3_6(project, engine, conda_forge):
    code = "import compileall, cudamatrix_guest as g, sys, torch;"
    code += "sys.exit(not compileall.compile_dir(g.__path__[0]))"
    flags = ["--torch", "1.6", "--python", "3.6", "--trials", 1]
    (cell,) = project.cells(*engine, *flags, "--", "python", "-c", code)
    assert (cell["status"], cell["stack"]["python"]) == ("pass", "3.6")


def test_gpu_is_watched_on_python_3_6_and_the_trial_gets_no_pynvml(project, conda_forge, fake_gpu):
    (fake_gpu / "used").write_text("300")
    code = "import importlib.util as u; assert not u.find_spec('pynvml')"
    flags = ["--engine=local", "--torch", "1.6", "--python", "3.6", "--trials", 1]
    (cell,) = project.cells(*flags, "--", "python", "-c", code)
    seen = project.trial(cell)["observation"]
    assert (seen["exit_code"], seen["gpu_memory"]["peak"]) == (0, 300)


@pytest.mark.slow_in_docker
def test_builds_on_pytorchs_index_in_its_old_layouts(project, engine, index):
    # torch 1.1.0 has one version and one file name for every CUDA.
    index.add(torch_wheel("1.1.0", "9.0.176", 7501))
    index.add_to_pytorch("cpu", torch_wheel("1.1.0", None, tag=CP37))
    index.add_to_pytorch("cu100", torch_wheel("1.1.0", "10.0.130", 7501, tag=CP37))
    index.add_to_pytorch(
        "cu100", torch_wheel("1.4.0+cu100", "10.0", 7603, tag=CP37, requires=["six"])
    )
    index.add_to_pytorch(
        "cu100", wheel("torchvision", "0.5.0+cu100", requires=["torch==1.4.0"], tag=CP37)
    )
    index.add(wheel("torchvision", "0.5.0", requires=["torch==1.4.0"]))
    index.add(wheel("six", "1.12"))
    project.matrix(
        stacks=[
            {"torch": "1.1", "cuda": ["9.0", "10.0"]},
            {"torch": "1.4", "cuda": "10.0", "pip": "torchvision"},
        ]
    )
    cells = project.cells(*engine, *IMPORT)
    assert [versions(cell) for cell in cells] == [
        ("1.1.0", "9.0", "7.5.1", "3.7"),
        ("1.1.0", "10.0", "7.5.1", "3.7"),
        ("1.4.0", "10.0", "7.6.3", "3.7"),
    ]
    code = "import six, torchvision; print(torchvision.__version__)"
    assert project("shell", "1.4", *engine, "--", "python", "-c", code).stdout == "0.5.0+cu100\n"


@pytest.mark.parametrize("has_pages", [True, False])
def test_lock_gains_its_hash_once_the_index_is_reached(project, index, closed_port, has_pages):
    name, content = torch_wheel("1.5.0+cu92", "9.2", 7603, tag=CP37)
    index.add_to_pytorch("cu92", (name, content))
    index.has_torch_pages = index.has_ranges = has_pages
    project.matrix(stacks=[{"torch": "1.5.0", "cuda": "9.2"}, {"torch": "1.6"}])
    lock = project.folder / "dockerfiles/torch1.5.0-cuda9.2-cudnn7.6.3-py3.7/lock.json"

    cut_off, other = project.cells(
        "--engine=local", *IMPORT, env={"CUDAMATRIX_TORCH_INDEX": closed_port}
    )
    assert (cut_off["status"], cut_off["stack"]["cuda"], other["status"]) == (
        "unavailable",
        None,
        "pass",
    )
    assert "connection refused" in cut_off["reason"]
    assert "No hash" in lock.read_text()

    index.add(wheel("numpy", "1.17"))
    assert project.cells("--engine=local", *IMPORT)[0]["status"] == "pass"
    assert "1.17" not in re.findall(r'"numpy", "version": "(.*?)"', lock.read_text())
    assert hashlib.sha256(content).hexdigest() in lock.read_text()
    assert "No hash" not in lock.read_text()
    assert "127.0.0.1" not in lock.read_text()


@pytest.mark.slow_in_docker
def test_one_broken_stack_never_stops_the_rest(project, engine, index):
    index.add(torch_wheel("1.2.0", "9.2"))  # the catalogue, and so the user, expects 10.0
    index.add(torch_wheel("1.3.0", None))
    index.add(
        wheel("torch", "1.3.1", {"torch/__init__.py": "raise ImportError('libx.so is missing')"})
    )
    index.add(changed := torch_wheel("1.4.0", "10.1"))
    index.add_to_pytorch("cu101", changed_too := torch_wheel("1.5.1+cu101", "10.1", tag=CP37))
    project.matrix(
        stacks=[{"torch": ["1.2", "1.3.0", "1.3.1", "1.4", "1.5.0", "1.5.1+cu101", "1.6"]}]
    )
    project("render", code=3)
    index.tampered = {changed[0], "cu101/" + changed_too[0]}
    cells = project.cells(*engine, *IMPORT)
    expected = [
        ("error", "Asked for CUDA 10.0, but the build holds CUDA 9.2"),
        ("error", "built without CUDA"),
        ("unavailable", "libx.so is missing"),
        ("unavailable", "Hash mismatch"),
        ("unavailable", "no version of torch"),
        ("unavailable", "Hash mismatch"),
    ]
    for cell, (status, words) in zip(cells[:-1], expected, strict=True):
        assert (cell["status"], cell["trials"]) == (status, 0), cell
        assert words in cell["reason"]
    assert cells[-1]["status"] == "pass"
    project("build", *engine, "--stack", "1.2", "1.6", code=3)


def test_library_that_the_trial_really_loads_is_what_counts(project, index, fake_driver):
    intruder = str(fake_driver / "libcudart.so.11.0")
    late = f"import os; os.environ['TINY_TORCH_LOADS'] = {intruder!r}; import torch"
    project.matrix(
        workloads=[
            {"name": "by-variable", "command": "true", "env": {"TINY_TORCH_LOADS": intruder}},
            {"name": "by-script", "command": ["python", "-c", late]},
            {"name": "sound", "command": "true"},
        ]
    )
    *wrong, sound = project.cells("--engine", "local", "--torch", "1.6", "--trials", 1)
    for cell in wrong:
        assert (cell["status"], cell["trials"]) == ("error", 0)
        assert f"loaded CUDA 11.8 from {intruder}" in cell["reason"]
    assert sound["status"] == "pass"


@pytest.mark.slow
def test_release_newer_than_the_catalogue(project, index, conda_forge):
    pin_a_tiny_compiler(project)
    index.add(torch_wheel("9.1.0", "14.2", 100200), "2040-01-01")
    index.add_to_pytorch(
        "cu150", torch_wheel("9.1.0+cu150", "15.0", tag="cp311-cp311-manylinux_2_28_x86_64")
    )
    project.matrix(stacks=[{"torch": "9.1"}, {"torch": "9.1.0", "cuda": "15.0"}])
    cells = project.cells("--engine", "local", *IMPORT)
    assert [versions(cell)[:2] for cell in cells] == [("9.1.0", "14.2"), ("9.1.0", "15.0")]
    assert "The nearest are" in project("list", "--torch", "9.2", code=2).stderr


def test_packages_are_added_to_an_image_and_leave_its_torch(project, index, torch_image):
    index.add(torch_wheel("2.0.0", "11.7"))
    index.add(wheel("addon", "1.0", requires=["torch>=1.5"]))
    index.add(wheel("addon", "2.0", requires=["torch>=2"]))
    code = "import addon, torch; assert (addon.__version__, torch.__version__) == ('1.0', '1.6.0')"
    flags = ["--image", torch_image, "--pip", "addon", "--trials", 1]
    (cell,) = project.cells(*flags, "--", "python", "-c", code)
    assert cell["status"] == "pass", cell
    lock = json.loads(
        (project.folder / "dockerfiles" / cell["stack"]["id"] / "lock.json").read_text()
    )
    assert [package["name"] for package in lock["layers"][0]["pip"]] == ["addon"]


def test_auto_takes_local_and_says_why(project, index, closed_port):
    project.matrix(stacks=[{"torch": "1.6"}, {"image": "some/image"}])
    done = project("run", "--json", *IMPORT, env={"DOCKER_HOST": closed_port})
    (line,) = [line for line in done.stderr.splitlines() if line.startswith("Engine:")]
    assert all(words in line for words in ("local", "No Docker daemon", "no isolation"))
    assert [cell["status"] for cell in json.loads(done.stdout)["cells"]] == ["pass", "unavailable"]
    assert (
        "--engine local"
        in project("run", "--engine", "docker", env={"DOCKER_HOST": closed_port}, code=3).stderr
    )


@pytest.mark.slow
def test_auto_takes_docker_only_with_a_base_image(project, index, base, closed_port):
    flags = ["--torch", "1.6", *IMPORT]
    assert project.json("run", *flags, env={"CUDAMATRIX_BASE": base})["engine"] == "docker"
    absent = closed_port.removeprefix("http://") + "/absent"
    done = project("run", *flags, env={"CUDAMATRIX_BASE": absent})
    assert (
        f"Engine: local, because Docker cannot serve. Docker could not pull {absent}" in done.stderr
    )


def test_without_a_gpu_a_sample_runs_and_all_are_rendered(project, index):
    index.add(torch_wheel("1.2.0", "10.0", 7602))
    project.matrix(stacks=[{"torch": ["1.2", "1.6"]}])
    done = project("run", "--engine", "local", "--cpu-sample", "1.6.0", *IMPORT)
    assert "make matrix ALL=1" in done.stdout
    assert "torch1.2.0" not in done.stdout
    assert len(list(project.folder.glob("dockerfiles/*/Dockerfile"))) == 2


def test_doctor_names_what_is_missing(project, index, conda_forge, closed_port):
    def severities(**options):
        return {f["topic"]: f["severity"] for f in project.json("doctor", **options)["findings"]}

    index.add(wheel("six", "1.12"))
    index.add_to_pytorch("cu100", torch_wheel("1.1.0", "10.0", tag=CP37))
    project.env["DOCKER_HOST"] = closed_port
    found = severities()
    assert [found[topic] for topic in ("GPU", "Docker")] == ["warning"] * 2
    assert [found[topic] for topic in ("pip index", "conda-forge", "PyTorch index")] == ["ok"] * 3
    found = severities(env=index.settings(closed_port) | {"UV_HTTP_RETRIES": "0"}, code=3)
    assert (found["pip index"], found["PyTorch index"]) == ("error", "warning")
