"""A second Docker engine, reached by TLS, by ssh and by a context. It alone has the GPU."""

import hashlib
import json
import os
import shutil
import socket
import subprocess
from types import SimpleNamespace

import pytest
import trustme

from tests.support import toolkit
from tests.support.cli import wait_until
from tests.support.docker import client_with_base, private_daemon
from tests.support.index import free_port
from tests.support.needs import need

RENAMED = ["unshare", "--uts", "sh", "-c", 'hostname gpu-box; exec "$@"', "sh"]


@pytest.fixture(scope="module")
def remote(client, fake_driver, tmp_path_factory):
    folder, port, authority = tmp_path_factory.mktemp("remote"), free_port(), trustme.CA()
    issued = authority.issue_cert("127.0.0.1")
    files = {"ca": authority.cert_pem, "cert": issued.cert_chain_pems[0]}
    config = toolkit.install(folder, fake_driver)
    for name, pem in (files | {"key": issued.private_key_pem}).items():
        pem.write_to_path(folder / f"{name}.pem")
        config["tlscacert" if name == "ca" else f"tls{name}"] = str(folder / f"{name}.pem")
    address = f"tcp://127.0.0.1:{port}"
    with private_daemon(config | {"hosts": [address], "tlsverify": True}, folder, RENAMED) as host:
        own = client_with_base(host)
        yield SimpleNamespace(folder=folder, address=address, socket=host, client=own)


@pytest.fixture
def by_tls(project, remote):
    tls = {"DOCKER_TLS_VERIFY": "1", "DOCKER_CERT_PATH": remote.folder}
    project.env |= {"DOCKER_HOST": remote.address, "CUDAMATRIX_BASE": "base", **tls}


@pytest.fixture
def by_context(project, remote, tmp_path):
    name = hashlib.sha256(b"lab").hexdigest()
    meta = {
        "Name": "lab",
        "Metadata": {},
        "Endpoints": {"docker": {"Host": remote.address, "SkipTLSVerify": False}},
    }
    project.write(f"../docker/contexts/meta/{name}/meta.json", json.dumps(meta))
    project.write("../docker/config.json", '{"currentContext": "lab"}')
    for pem in remote.folder.glob("*.pem"):
        project.write(f"../docker/contexts/tls/{name}/docker/{pem.name}", pem.read_text())
    project.env |= {"DOCKER_HOST": None, "DOCKER_CONFIG": tmp_path / "docker"}
    project.env |= {"CUDAMATRIX_BASE": "base"}


@pytest.fixture
def by_ssh(project, remote, tmp_path):
    """The host is an alias in the user's ssh settings."""
    sshd = shutil.which("sshd", path="/usr/sbin")
    need(sshd and shutil.which("docker"), "needs sshd and the docker command")
    os.makedirs("/run/sshd", exist_ok=True)
    key, port = tmp_path / "key", free_port()
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    settings = (
        f"HostName 127.0.0.1\nPort {port}\nIdentityFile {key}\nUserKnownHostsFile {key}.hosts"
    )
    settings += "\nKexAlgorithms curve25519-sha256"  # the default one is slow, for each connection
    config = project.write("../ssh_config", f"Host lab\n{settings}\nStrictHostKeyChecking no\n")
    ssh = project.write("../bin/ssh", f'#!/bin/sh\nexec {shutil.which("ssh")} -F "{config}" "$@"\n')
    ssh.chmod(0o755)
    options = [f"HostKey={key}", f"AuthorizedKeysFile={key}.pub", "StrictModes=no", "PidFile=none"]
    options += [f"ListenAddress=127.0.0.1:{port}"]
    # With a home of its own, no connection waits for the user's .bashrc.
    options += [f"SetEnv=DOCKER_HOST={remote.socket} HOME={tmp_path}"]
    with subprocess.Popen([sshd, "-D", "-f", os.devnull, *(f"-o{o}" for o in options)]) as server:
        wait_until(lambda: _listens(port))
        project.env |= {"DOCKER_HOST": "ssh://lab", "CUDAMATRIX_BASE": "base"}
        project.env["PATH"] = f"{ssh.parent}:{os.environ['PATH']}"
        yield key
        server.terminate()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.mark.parametrize("way", ["by_tls", "by_context", "by_ssh"])
@pytest.mark.slow
def test_matrix_runs_on_its_gpu_with_nothing_mounted(request, project, remote, index, way):
    request.getfixturevalue(way)
    project.write("code/data", "x" * 3_000_000)
    project.write("code/a.py", "print(len(open('data').read()), 'y' * 50_000)")
    project.matrix(
        stacks=[{"image": "base", "pip": "numpy"} if way == "by_ssh" else {"image": "base"}],
        workloads=[{"project": "code", "command": "python a.py", "trials": 2}],
    )
    (cell,) = project.cells("--gpu", "all")
    assert (cell["status"], cell["host"], cell["gpu"]["name"]) == ("pass", "gpu-box", "TITAN RTX")
    assert project.log(cell).startswith("3000000 y")
    mounts = json.loads((remote.folder / "nvidia-container-runtime.json").read_text())["mounts"]
    root = remote.client.info()["DockerRootDir"]
    assert all(m["source"].startswith(root) for m in mounts if m["type"] == "bind")
    assert remote.client.containers.list(all=True) == []


@pytest.mark.slow
def test_what_must_run_here_is_never_given_its_gpu(project, by_tls, torch_env):
    (here,) = project.cells("--env", torch_env, "--trials", 1, "--", "true")
    assert (here["gpu"], here["host"]) == (None, socket.gethostname())
    _, mixed = project.cells("--image", "base", "--env", torch_env, "--trials", 1, "--", "true")
    assert mixed["status"] == "unavailable"
    (mounting,) = project.cells("--image", "base", "--mount", torch_env, "--", "true", code=3)
    assert "`mounts` need" in mounting["reason"]


def test_refusals_name_their_cause(project, by_ssh):
    flags = ["run", "--engine", "docker", "--image", "base", "--", "true"]
    by_ssh.with_suffix(".pub").unlink()
    assert "Permission denied" in project(*flags, code=3).stderr
    assert "ssh://lab" in project("run", "--torch", "1.6", code=3).stderr  # and never falls back
    unknown = {"DOCKER_HOST": None, "DOCKER_CONTEXT": "labb"}
    assert "no Docker context labb" in project(*flags, env=unknown, code=3).stderr
