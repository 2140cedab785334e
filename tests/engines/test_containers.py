"""What only Docker does: confine a trial, share layers, and build a folder by itself."""

import base64
import json
import re
import shutil
import ssl
import subprocess
import threading
import time
from contextlib import suppress

import certifi
import pytest
from docker.errors import APIError

from runner.engines.docker.container import CONTAINER_LABEL
from runner.guest.install import configured_sources, pip_settings, read_certificates
from tests.support.cli import by_workload
from tests.support.needs import need
from tests.support.wheels import torch_wheel, wheel

LOOK_AROUND = """
import json, os, re, shutil
status = open("/proc/self/status").read()
print(json.dumps({
    "uid": os.getuid(),
    "capabilities": int(re.search(r"CapBnd:\\s+(\\w+)", status)[1], 16),
    "no_new_privileges": "NoNewPrivs:\\t1" in status,
    "routes": len(open("/proc/net/route").readlines()) - 1,
    "shm": shutil.disk_usage("/dev/shm").total,
    "secret": os.environ.get("MY_SECRET"),
}))
"""


def test_container_gets_nothing_unless_asked(project, torch_image):
    project.write("look.py", LOOK_AROUND)
    asking = {"root": True, "network": True, "capabilities": "SYS_PTRACE", "shm_size": "32m"}
    project.matrix(
        workloads=[{"script": "look.py"}, {"name": "asks", "script": "look.py", **asking}]
    )
    cells = project.cells("--image", torch_image, "--trials", 1, env={"MY_SECRET": "x"})
    plain, asks = (json.loads(project.log(cell)) for cell in cells)
    assert plain["uid"] != 0
    assert plain["shm"] > 512 << 20
    assert [plain[key] for key in ("capabilities", "no_new_privileges", "routes", "secret")] == [
        0,
        True,
        0,
        None,
    ]
    assert [asks[key] for key in ("uid", "capabilities", "shm")] == [0, 1 << 19, 32 << 20]
    assert asks["routes"] > 0


def containers_of(client, image):
    return client.containers.list(
        filters={"label": CONTAINER_LABEL, "ancestor": image}, sparse=True
    )


def meanwhile(client, image, act, times=1):
    """Do something to so many of the run's containers, each once its trial runs `sleep`.

    A forked trial does not show its own command line.
    """

    def watch():
        done, deadline = set(), time.monotonic() + 120
        while len(done) < times and time.monotonic() < deadline:
            for container in containers_of(client, image):
                with suppress(APIError):
                    if container.id not in done and re.search(r"sleep \d", str(container.top())):
                        act(container)
                        done.add(container.id)
            time.sleep(0.05)

    threading.Thread(target=watch, daemon=True).start()


def test_kernels_oom_kill_is_told_from_a_crash(project, client, torch_image):
    need(client.info().get("SwapLimit"), "needs a Docker daemon that can limit memory")
    meanwhile(client, torch_image, lambda c: c.update(mem_limit="200m", memswap_limit="200m"))
    code = "import os; os.system('sleep 2'); [b'x' * 10**7 + bytes(n) for n in range(60)]"
    (cell,) = project.cells("--image", torch_image, "--trials", 1, "--", "python", "-c", code)
    assert (cell["status"], cell["cause"]) == ("fail", "out_of_memory")
    assert "host" in cell["error"]


def test_container_killed_from_outside_is_no_failing_stack(project, client, torch_image):
    meanwhile(client, torch_image, lambda container: container.kill(), times=3)
    sleeper = ["python", "-c", "import os; os.system('sleep 600')"]
    project.matrix(
        workloads=[{"name": "killed", "command": sleeper}, {"name": "next", "command": "true"}]
    )
    cells = by_workload(project.cells("--image", torch_image, "--trials", 1))
    assert [(c["status"], c["failures"]) for c in cells.values()] == [("error", 0), ("pass", 0)]
    assert containers_of(client, torch_image) == []


@pytest.mark.slow
def test_stacks_share_their_lower_layers(project, client, base, index, tmp_path):
    index.add(torch_wheel("1.2.0", "10.0", 7602))
    index.add(wheel("extra", "1.0"))
    project.matrix(stacks=[{"torch": "1.6"}, {"torch": "1.6", "pip": "extra"}, {"torch": "1.2"}])
    # A credential helper that is not installed must not matter to a build from a local base.
    (tmp_path / "config.json").write_text('{"credHelpers": {"registry.invalid": "absent"}}')
    settings = {"CUDAMATRIX_BASE": base, "DOCKER_CONFIG": tmp_path, "DOCKER_HOST": host_of(client)}
    built = project.json("build", "--engine", "docker", env=settings)["stacks"]
    plain, extra, other = (
        client.images.get(s["location"]).attrs["RootFS"]["Layers"] for s in built
    )
    # Each step is a COPY and a RUN: Python, torch, the other packages.
    assert plain[:-2] == extra[:-2]
    assert plain[:-4] == other[:-4]
    assert plain[-3] != other[-3]


def host_of(client):
    adapter = client.api.get_adapter(client.api.base_url)
    return (
        f"unix://{adapter.socket_path}" if hasattr(adapter, "socket_path") else client.api.base_url
    )


def private_authorities():
    """Those that this machine's own network may need."""
    trusted = configured_sources(pip_settings())["certificates"]
    private = set(trusted) - set(read_certificates([certifi.where()]))
    return "".join(ssl.DER_cert_to_PEM_cert(base64.b64decode(body)) for body in sorted(private))


@pytest.fixture
def docker_build(project, base, index):
    need(shutil.which("docker"), "needs the docker command")
    (stack,) = project.json("render", "--torch", "1.6")["stacks"]

    def build(tag, index_url):
        arguments = [f"--build-arg=BASE={base}", f"--build-arg=PIP_INDEX_URL={index_url}/simple"]
        arguments.append(f"--build-arg=CUDAMATRIX_CONDA_CHANNEL={index.url}/channel")
        arguments.append(f"--build-arg=CUDAMATRIX_EXTRA_CA={private_authorities()}")
        command = [
            "docker",
            "build",
            "--network=host",
            "--force-rm",
            "-t",
            tag,
            *arguments,
            stack["folder"],
        ]
        return subprocess.run(command, cwd=project.folder, capture_output=True, text=True)

    return build


@pytest.mark.slow
def test_plain_docker_build_gives_a_usable_image(docker_build, client, base, index):
    done = docker_build(base + "-plain", index.url)
    assert done.returncode == 0, done.stdout + done.stderr
    command = ["sh", "-c", "python -c 'import torch; print(torch.__version__)' && pip --version"]
    output = client.containers.run(base + "-plain", command, remove=True, network_mode="none")
    assert output.startswith(b"1.6.0\npip ")


def test_plain_docker_build_refuses_a_password_that_would_stay(docker_build, base, index):
    done = docker_build(base + "-leak", index.url.replace("//", "//me:hunter22@"))
    assert done.returncode != 0
    assert "would stay in the image's history" in done.stdout + done.stderr
