"""A daemon that keeps its images in containerd, as Docker 29 does."""

import io
import json
import shutil
import subprocess
import tempfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import docker
import pytest

from runner.engines.docker import buildkit
from runner.engines.docker.engine import DockerEngine
from runner.engines.docker.storage import image_folders
from runner.model.settings import Settings
from runner.stacks.indexes.sources import Sources
from tests.support.cli import wait_until
from tests.support.docker import private_daemon, users_base
from tests.support.index import free_port, running
from tests.support.needs import need
from tests.support.wheels import wheel

DISK = 2_000_000_000


@pytest.fixture(scope="module")
def containerd():
    """A service of its own, whose root is on a small disk. Yields its address."""
    need(shutil.which("containerd"), "needs containerd")
    with tempfile.TemporaryDirectory(prefix="cm-containerd-") as name:  # short, for its sockets
        home = Path(name)
        (root := home / "root").mkdir()
        address = home / "containerd.sock"
        (home / "config.toml").write_text(
            f'version = 2\nroot = "{root}"\nstate = "{home}/state"\n'
            'disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]\n'
            f'[grpc]\naddress = "{address}"\n'
        )
        mounted = subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={DISK}", "disk", root])
        need(mounted.returncode == 0, "needs root, to mount a small disk")
        command = ["containerd", "--config", home / "config.toml"]
        process = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        try:
            wait_until(address.exists)
            yield str(address)
        finally:
            process.terminate()
            process.wait()
            subprocess.run(["umount", "--lazy", root])


@pytest.fixture(scope="module")
def daemon(containerd, tmp_path_factory):
    dockerd = shutil.which("dockerd") or "/usr/sbin/dockerd"
    need(Path(dockerd).exists(), "needs dockerd")
    version = subprocess.check_output([dockerd, "--version"], text=True).split()[2]
    if int(version.partition(".")[0]) < 27:
        need(False, "needs dockerd 27 or newer on PATH, for containerd's image store")
    config = {"containerd": containerd, "features": {"containerd-snapshotter": True}}
    with private_daemon(config, tmp_path_factory.mktemp("bin")) as host:
        yield host


@pytest.fixture
def open_registry(tmp_path):
    """It needs no login, so BuildKit can pull from it."""
    program = shutil.which("docker-registry") or shutil.which("registry")
    need(program, "needs the program docker-registry, to push to")
    host, log = f"127.0.0.1:{free_port()}", tmp_path / "registry.log"
    storage = {"filesystem": {"rootdirectory": str(tmp_path / "registry")}}
    config = {"version": "0.1", "storage": storage, "http": {"addr": host}}
    (tmp_path / "registry.yml").write_text(json.dumps(config))
    with log.open("w") as file:
        command = [program, "serve", tmp_path / "registry.yml"]
        process = subprocess.Popen(command, stdout=file, stderr=file)
    try:
        wait_until(lambda: "listening on" in log.read_text())
        yield host
    finally:
        process.kill()
        process.wait()
        shutil.rmtree(tmp_path / "registry", ignore_errors=True)


def test_root_is_found_by_containerds_address(containerd):
    store = {"DockerRootDir": "/data", "DriverStatus": [["", "io.containerd.snapshotter.v1"]]}
    ours, other = ({"Containerd": {"Address": at}} for at in (containerd, containerd + ".other"))
    assert image_folders(store | ours) == [Path("/data"), Path(containerd).with_name("root")]
    assert image_folders(store | other) == [Path("/data")]
    assert image_folders({"DockerRootDir": "/data"} | ours) == [Path("/data")]


@pytest.mark.matrix
def test_free_space_is_that_of_containerds_disk(daemon, tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", daemon)
    free = DockerEngine.connect(Settings(tmp_path), Sources(tmp_path)).free_space()
    assert DISK // 4 < free <= DISK < shutil.disk_usage(daemon.home).free


@pytest.mark.matrix
def test_stack_is_built_on_the_local_image_when_its_tag_has_moved(
    daemon, client, open_registry, project, index, tmp_path
):
    own, name = docker.DockerClient(daemon, timeout=600), f"{open_registry}/base:1"
    (base,) = own.images.load(users_base(client).save())
    for owner in ("registry", "user"):
        dockerfile = f"FROM {base.id}\nENV OWNER={owner}"
        own.images.build(fileobj=io.BytesIO(dockerfile.encode()), tag=name, rm=True)
        assert owner == "user" or "error" not in own.images.push(name)
    index.add(wheel("extra", "1.0"))
    project.env |= {"DOCKER_HOST": daemon, "CUDAMATRIX_CACHE": tmp_path / "cache"}
    done = project("build", "--json", "--engine=docker", "--image", name, "--pip", "extra")
    (built,) = json.loads(done.stdout)["stacks"]
    assert "OWNER=user" in own.images.get(built["location"]).attrs["Config"]["Env"]
    assert "BuildKit" not in done.stderr  # as it says when the classic builder had to step in


class _LaterDaemon(BaseHTTPRequestHandler):
    """No released daemon has dropped the key `BuildCache` yet."""

    def do_GET(self):
        items = [{"ID": "ours", "Description": "RUN install.py"}] * ("verbose=1" in self.path)
        self._send({"BuildCacheUsage": {"Items": items}})

    def do_POST(self):
        self._send({"SpaceReclaimed": 7 * ("ours" in self.path)})

    def _send(self, document):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(document).encode())


def test_build_cache_is_freed_through_the_newer_api():
    server = ThreadingHTTPServer(("127.0.0.1", 0), _LaterDaemon)
    address = f"tcp://127.0.0.1:{server.server_port}"
    with running(server), docker.APIClient(address, version="1.53") as api:
        assert buildkit.prune(api, "install.py") == 7
