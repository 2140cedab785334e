"""The workloads and real faults on a real GPU, by every way that this host has.

The stack is `torch: auto`. To use what is already here, name an image in CUDAMATRIX_TEST_IMAGE
and an environment in CUDAMATRIX_TEST_ENV. Each needs torch 2.
"""

import os
from dataclasses import replace
from pathlib import Path

import pytest

from runner.engines.docker.engine import DockerEngine
from runner.engines.gpus import find_gpus
from runner.guest.workloads.parameters import BUILTINS
from runner.model.errors import HostProblem
from runner.model.events import Progress
from runner.model.settings import GPU_WAYS, Settings
from runner.stacks.indexes.sources import Sources
from tests.support.cli import Project, by_workload

pytestmark = [pytest.mark.gpu, pytest.mark.timeout(3600)]

FAULTS = Path(__file__).parent / "faults"
CAUSES = {
    "no_kernel_image": "arch_unsupported",
    "illegal_access": "illegal_access",
    "device_assert": "device_assert",
    "out_of_memory": "out_of_memory",
    "hang": "timeout",
}
ON_GPU = "import torch; x = torch.ones(1).cuda()"
SHORT = {"seconds": 1}


def fault(script, **more):
    return {"script": str(FAULTS / f"{script}.py"), **more}


WORKLOADS = [
    *(fault(name) for name in CAUSES if name != "hang"),
    fault("hang", timeout="15s"),
    fault("loader"),
    fault("loader", name="small-shm", shm_size="8m", timeout="60s"),
    {"name": "starved", "builtin": "awd-lstm", "args": {"leave-free-mib": 64}},
    {"name": "gru", "builtin": "char-word-rnn", "args": {"cell": "gru", **SHORT}},
    {"name": "idle", "command": "python -c 'import torch'"},
    {
        "name": "in-project",
        "project": str(FAULTS),
        "mounts": f"{FAULTS.parent}:data",
        "setup": f"python -c \"{ON_GPU}; torch.save(x, 'x.pt')\"",
        "command": f"test -f data/test_real_gpu.py && python -c \"{ON_GPU} + torch.load('x.pt')\"",
    },
    # After the faults, so that these also show that none of them lingers.
    *({"name": n, "args": SHORT if "seconds" in b.defaults else {}} for n, b in BUILTINS.items()),
]


@pytest.fixture(scope="module", params=[*GPU_WAYS, "local"])
def way(request):
    host = find_gpus()
    if not host.gpus:
        pytest.skip(f"needs a GPU, and {host.why_none}")
    return request.param


def skip_unless_docker_can(way, image):
    settings = Settings.from_environment()
    settings = replace(settings, gpu_way=way, base=image or settings.base)
    try:
        engine = DockerEngine.connect(settings, Sources(settings.cache))
        engine.check_base(find_gpus().choose()[0], Progress(lambda event: None))
    except HostProblem as problem:
        pytest.skip(str(problem))


@pytest.fixture(scope="module")
def project(way, tmp_path_factory):
    key, variable = (
        ("env", "CUDAMATRIX_TEST_ENV") if way == "local" else ("image", "CUDAMATRIX_TEST_IMAGE")
    )
    project = Project(tmp_path_factory.mktemp(way))
    stack = {key: os.environ[variable]} if variable in os.environ else {"torch": "auto"}
    project.matrix(stacks=[stack], workloads=WORKLOADS)
    if way != "local":
        project.env = {"CUDAMATRIX_GPU_WAY": way}
        skip_unless_docker_can(way, stack.get("image"))
    return project


@pytest.fixture(scope="module")
def run(project, way):
    engine = "local" if way == "local" else "docker"
    return project.json("run", "--engine", engine, "--device", "gpu", "--trials", 1)


@pytest.fixture(scope="module")
def cells(run):
    return by_workload(run["cells"])


def test_prediction_stands_beside_the_result(project, run, cells):
    (predicted,) = run["predictions"]
    assert project.json("check")["predictions"] == [predicted]
    assert (cells["smoke"]["predicted"], cells["smoke"]["disagrees"]) == ("runs", False), predicted
    assert cells["no_kernel_image"]["disagrees"]
    assert run["probes"] == []


@pytest.mark.parametrize("name", [*BUILTINS, "gru", "loader", "in-project"])
def test_sound_workload_passes_on_the_gpu(project, cells, name):
    assert (cells[name]["status"], cells[name]["used_gpu"]) == ("pass", True), cells[name]
    trial = project.trial(cells[name])
    assert trial["gpu"]["uuid"] == find_gpus().choose()[0].uuid
    assert trial["stack"]["cuda"]
    assert trial["stack"]["cudnn"]
    memory = trial["observation"]["gpu_memory"]
    assert memory["before"] < memory["peak"] <= memory["total"]


@pytest.mark.parametrize(("name", "cause"), [*CAUSES.items(), ("starved", "out_of_memory")])
def test_fault_gets_its_cause(project, cells, name, cause):
    assert (cells[name]["status"], cells[name]["cause"]) == ("fail", cause), project.log(
        cells[name]
    )


def test_small_shared_memory_is_named(project, cells, way):
    if way == "local":
        pytest.skip("only a container has a /dev/shm of its own")
    assert cells["small-shm"]["cause"] == "shm", project.log(cells["small-shm"])


def test_hang_shows_where(project, cells):
    assert "in synchronize" in project.log(cells["hang"])


def test_pass_that_never_used_the_gpu_says_so(cells):
    assert (cells["idle"]["status"], cells["idle"]["used_gpu"]) == ("pass", False)
