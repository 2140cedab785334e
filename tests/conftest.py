import os
import shutil
import subprocess
import uuid

import pytest
from filelock import FileLock
from hypothesis import settings

from runner.guest.install import layer_command, split
from tests.support import docker
from tests.support.cli import ROOT, Project
from tests.support.needs import need
from tests.support.registry import serving_registry
from tests.support.small_python import make_channel

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("slow_in_docker") and "docker" in item.callspec.id.split("-"):
            item.add_marker("slow")


@pytest.fixture(scope="session")
def cache(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache")
    yield folder
    shutil.rmtree(folder)


@pytest.fixture(scope="session")
def real_python(tmp_path_factory):
    """The folder in which one worker has installed conda-forge's Python 3.7 for all."""
    own = tmp_path_factory.getbasetemp()
    folder = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "python"
    with FileLock(f"{folder}.lock"):
        if not (folder / "channel").exists():
            split(next(ROOT.glob("dockerfiles/torch*-py3.7/lock.json")), folder)
            command = layer_command(folder / "python.json", folder / "env", folder)
            need(subprocess.run(command, capture_output=True).returncode == 0, "needs conda-forge")
            make_channel(folder / "env", folder / "archives", folder / "channel")
    return folder


@pytest.fixture(scope="session")
def small_python(real_python):
    """The folder of a conda channel."""
    return real_python / "channel"


@pytest.fixture
def project(tmp_path, cache):
    """An empty folder on a machine whose GPU, if it has one, is hidden."""
    folder = tmp_path / "my projéct"
    folder.mkdir()
    settings = {name: None for name in os.environ if name.startswith("CUDAMATRIX_")}
    return Project(folder, settings | {"CUDAMATRIX_CACHE": cache, "CUDA_VISIBLE_DEVICES": ""})


@pytest.fixture(scope="session")
def client(tmp_path_factory):
    """It also puts a `docker` program with BuildKit first on PATH, if the machine has one."""
    with pytest.MonkeyPatch.context() as patch:
        if program := next(filter(docker.programs().get, docker.programs()), None):
            patch.setenv("PATH", docker.path_with(program, tmp_path_factory.mktemp("docker")))
        yield docker.connect()


@pytest.fixture(scope="session")
def base(client):
    with docker.disposable_base(client) as name:
        yield name


@pytest.fixture(params=["local", "docker"])
def engine(request, project):
    """The flags that choose each engine in turn."""
    if request.param == "docker":
        project.env["CUDAMATRIX_BASE"] = request.getfixturevalue("base")
    return ["--engine", request.param]


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with serving_registry(tmp_path_factory.mktemp("registry")) as registry:
        yield registry


@pytest.fixture(scope="module")
def empty_engine(tmp_path_factory):
    """DOCKER_HOST of a second daemon."""
    with docker.private_daemon(
        {"max-download-attempts": 1}, tmp_path_factory.mktemp("bin")
    ) as host:
        yield host


@pytest.fixture
def colleague(project, empty_engine, tmp_path):
    """Another folder, with another engine."""
    (tmp_path / "colleague").mkdir()
    return Project(tmp_path / "colleague", project.env | {"DOCKER_HOST": empty_engine})


@pytest.fixture
def logged_in(registry, project, colleague, tmp_path):
    """Returns the repository."""
    registry.bytes_left = float("inf")
    for each in (project, colleague):
        each.env |= registry.docker_config(tmp_path / "docker")
    return f"{registry.host}/team/stacks-{uuid.uuid4().hex[:6]}"
