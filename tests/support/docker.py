"""Docker for tests: a base image whose offspring can be told apart, and a daemon of our own."""

import io
import json
import os
import shutil
import subprocess
import tempfile
import time
import uuid
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import docker
from docker.errors import DockerException

from runner.engines.docker.images import Images
from runner.model.settings import DEFAULT_BASE
from tests.support.needs import need


def connect():
    client = None
    with suppress(DockerException):
        client = docker.from_env(timeout=600)
    need(client, "needs a Docker daemon")
    return client


@cache
def programs():
    """Each `docker` program on PATH, and whether it can use BuildKit."""
    found = filter(None, (shutil.which("docker", path=folder) for folder in os.get_exec_path()))
    options = {"env": {**os.environ, "DOCKER_BUILDKIT": "1"}, "capture_output": True}
    return {
        program: b"--progress" in subprocess.run([program, "build", "--help"], **options).stdout
        for program in dict.fromkeys(map(os.path.realpath, found))
    }


def path_with(program, folder):
    """A PATH on which `docker` is this program, by a link in `folder`."""
    (folder / "docker").symlink_to(program)
    return os.pathsep.join([str(folder), os.environ["PATH"]])


def need_buildkit():
    need(any(programs().values()), "needs a docker program with BuildKit")


def users_base(client):
    name = os.environ.get("CUDAMATRIX_BASE") or DEFAULT_BASE
    with suppress(DockerException):
        return client.images.get(name)
    with suppress(DockerException):
        return client.images.pull(name)
    return need(False, f"needs the image {name}, or another in CUDAMATRIX_BASE")


@cache
def _saved_base():
    saved = tempfile.TemporaryFile()  # noqa: SIM115
    saved.writelines(users_base(connect()).save())
    return saved


def client_with_base(host):
    """A client of a private daemon, which is given the base image as `base`."""
    own = docker.DockerClient(host, timeout=600)
    _saved_base().seek(0)
    own.images.load(_saved_base())[0].tag("base")
    return own


def build(client, dockerfile, tag):
    client.images.build(
        fileobj=io.BytesIO(dockerfile.encode()), tag=tag, rm=True, network_mode="host"
    )
    return tag


@contextmanager
def disposable_base(client):
    """All that is built on it is removed afterwards, and the user's own images stay."""
    mark = uuid.uuid4().hex[:12]
    label = f"cudamatrix.test={mark}"
    # BuildKit's cache takes no heed of labels.
    dockerfile = f"FROM {users_base(client).id}\nLABEL {label}\nENV TEST_BASE={mark}"
    try:
        yield build(client, dockerfile, f"cudamatrix-test:{mark}")
    finally:
        for image in client.images.list(filters={"label": label}):
            with suppress(DockerException):
                client.images.remove(image.id, force=True)
        Images(client.api).free_build_cache()


class Daemon(str):
    """Its DOCKER_HOST."""

    def start(self):
        with (self.home / "log").open("a") as log:
            environment = {**os.environ, "PATH": self.path}
            self.process = subprocess.Popen(self.command, env=environment, stdout=log, stderr=log)
        for _ in range(1200):
            with suppress(DockerException):
                return docker.DockerClient(self).close()
            assert self.process.poll() is None, (self.home / "log").read_text()
            time.sleep(0.05)
        return None

    def stop(self):
        self.process.terminate()
        self.process.wait(60)


@contextmanager
def private_daemon(config, folder, wrapper=()):
    """`folder` comes first on the daemon's PATH."""
    path = os.pathsep.join([str(folder), os.environ["PATH"], "/usr/sbin"])
    dockerd = shutil.which("dockerd", path=path)
    need(dockerd and os.getuid() == 0, "needs dockerd and root, to start a daemon of its own")
    home = Path(tempfile.mkdtemp(prefix="cm-dockerd-"))  # short, for the sake of its sockets
    daemon = Daemon(f"unix://{home}/docker.sock")
    daemon.home, daemon.path = home, path
    daemon.command = [*wrapper, dockerd, "--config-file", str(home / "daemon.json")]
    own = {name: str(home / name) for name in ("data-root", "exec-root", "pidfile")}
    own |= {"bridge": "none", "iptables": False, "ip-forward": False}
    own |= {"containerd-namespace": home.name.replace("_", "x")}
    hosts = {"hosts": [daemon, *config.get("hosts", ())]}
    (home / "daemon.json").write_text(json.dumps(own | config | hosts))
    try:
        daemon.start()
        yield daemon
    finally:
        daemon.stop()
        subprocess.run(["umount", home / "exec-root/netns/default"], capture_output=True)
        shutil.rmtree(home, ignore_errors=True)
