import json
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from runner.guest.install import TOOLS
from tests.support import docker
from tests.support.index import Index, serving
from tests.support.needs import need
from tests.support.wheels import torch_files, torch_wheel, wheel


def real_wheels(folder, pins):
    command = [sys.executable, "-m", "pip", "download", "--no-deps", "--dest", folder, *pins]
    need(subprocess.run(command, capture_output=True).returncode == 0, "needs a pip index")
    return [(path.name, path.read_bytes()) for path in folder.iterdir()]


@pytest.fixture(scope="session")
def tool_wheels(tmp_path_factory):
    """The real uv and rattler, which images install from the index under test."""
    pins = [f"{name}=={version}" for name, (version, _) in TOOLS.items()]
    return real_wheels(tmp_path_factory.mktemp("tools"), pins)


@pytest.fixture(scope="session")
def build_wheels(tmp_path_factory):
    """What it takes to build a source package on Python 3.7."""
    return real_wheels(tmp_path_factory.mktemp("builders"), ["setuptools==49.2.0", "wheel==0.34.2"])


@pytest.fixture(scope="session")
def unpacked_python(real_python, cache):
    """Spares a test of conda-forge's own Python 3.7 a second unpacking. It still downloads it."""
    for unpacked in filter(Path.is_dir, real_python.glob("conda/python-3.7*")):
        target = cache / "cudamatrix-v1/downloads/conda"
        shutil.copytree(unpacked, target / unpacked.name, True, copy_function=os.link)
        shutil.copy(f"{unpacked}.lock", target)


@pytest.fixture
def conda_forge(project, index):
    """The real channel, for a test that needs more from it than Python 3.7."""
    index.channel = project.env["CUDAMATRIX_CONDA_CHANNEL"] = None


@pytest.fixture
def index(project, tool_wheels, small_python):
    """Serves a tiny torch 1.6.0, and a conda channel that has only a small Python 3.7."""
    index = Index()
    index.channel = small_python
    for tool in tool_wheels:
        index.add(tool)
    index.add(wheel("setuptools", "40.0"))
    index.add(wheel("numpy", "1.16"))
    index.add(torch_wheel("1.6.0", "10.2"))
    with serving(index) as index.url:
        project.env |= index.settings()
        yield index


@pytest.fixture(scope="session")
def torch_env(tmp_path_factory):
    folder = tmp_path_factory.mktemp("env")
    venv.create(folder, symlinks=True)
    site = next(folder.glob("lib/*/site-packages"))
    (site / "torch").mkdir()
    for name, text in torch_files("1.6.0", "10.2").items():
        (site / name).write_text(text)
    return folder


@pytest.fixture(scope="session")
def torch_image(client, base):
    files = torch_files("1.6.0", "10.2")
    files["torch-1.6.0.dist-info/METADATA"] = "Metadata-Version: 2.1\nName: torch\nVersion: 1.6.0\n"
    script = (
        "import pathlib, sysconfig\n"
        f"for name, text in {files!r}.items():\n"
        "    path = pathlib.Path(sysconfig.get_path('purelib'), name)\n"
        "    path.parent.mkdir(parents=True, exist_ok=True); path.write_text(text)"
    )
    run = json.dumps(["python3", "-c", script])
    return docker.build(client, f'FROM {base}\nRUN {run}\nENTRYPOINT ["false"]', base + "-torch")


@pytest.fixture(params=["local", "docker"])
def stack(request):
    """The flags for an existing stack with a tiny torch, in each engine in turn."""
    if request.param == "local":
        return ["--env", request.getfixturevalue("torch_env")]
    return ["--image", request.getfixturevalue("torch_image")]


@pytest.fixture(scope="session")
def fake_driver(tmp_path_factory):
    need(shutil.which("cc"), "needs a C compiler, to make a stand-in for the NVIDIA driver")
    folder = tmp_path_factory.mktemp("driver")
    source = Path(__file__).parents[1] / "support/fake_driver.c"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", folder / "libcuda.so.1", source], check=True)
    for name in ("libnvidia-ml.so.1", "libcudart.so.11.0", "libcudnn.so.9"):
        shutil.copy(folder / "libcuda.so.1", folder / name)
    return folder


@pytest.fixture
def fake_gpu(project, fake_driver, tmp_path):
    """Puts a Titan RTX into the machine. Returns the folder that holds its state."""
    state = tmp_path / "gpu"
    state.mkdir()
    project.env |= {
        "LD_LIBRARY_PATH": fake_driver,
        "FAKE_GPU_STATE": state,
        "CUDA_VISIBLE_DEVICES": None,
    }
    return state


@pytest.fixture(scope="module")
def browser():
    names = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
    program = next(filter(None, map(shutil.which, names)), None)
    need(program, "needs Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def visit(browser):
    def visit(path, **options):
        page, asked = browser.new_page(**options), []
        page.on("request", lambda request: asked.append(request.url))
        page.goto(path.as_uri())
        assert asked == [path.as_uri()]
        return page

    return visit
