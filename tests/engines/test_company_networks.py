"""Mirrors, proxies and a private CA work, and their passwords go nowhere."""

import ssl
import uuid
from contextlib import nullcontext
from urllib.parse import quote

import pytest
import trustme

from tests.support import docker
from tests.support.index import serving
from tests.support.wheels import torch_wheel, wheel

STACK = {"torch": "1.5.0", "cuda": "9.2", "pip": "extra"}
PRINT_EVERYTHING = ["--trials", 1, "--", "python", "-c", "import os, torch; print(os.environ)"]


@pytest.fixture
def password(index, project, tmp_path):
    secret = uuid.uuid4().hex
    index.login = f"me:{secret}@/%"
    project.env["CUDAMATRIX_CACHE"] = tmp_path / "cache"  # cold, so that everything is fetched
    for tag in ("cp37-cp37m-linux_x86_64", "cp38-cp38-linux_x86_64"):
        index.add_to_pytorch("cu92", torch_wheel("1.5.0+cu92", "9.2", tag=tag))
    index.add(wheel("extra", "1.0"))
    project.matrix(stacks=[STACK])
    return secret


def with_login(url, login):
    user, password = login.split(":")
    return url.replace("://", f"://{user}:{quote(password, safe='')}@")


def files_holding(secret, *folders):
    paths = (path for folder in folders for path in folder.rglob("*") if path.is_file())
    return [path for path in paths if secret.encode() in path.read_bytes()]


@pytest.mark.slow
def test_mirrors_behind_a_private_ca_and_a_password(
    project, engine, index, password, tmp_path, request
):
    # For one engine the mirror leads to the real conda-forge, whose 3.8 unpacks sooner than 3.7.
    channel, python = ("conda-forge", "3.8") if "local" in engine else ("channel", "3.7")
    project.matrix(stacks=[STACK | {"python": python}])
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    # A bundle as large as a big company's, which no one environment variable can hold.
    bundle = [authority, *(trustme.CA() for _ in range(150))]
    (tmp_path / "ca.pem").write_bytes(b"".join(ca.cert_pem.bytes() for ca in bundle))
    client = request.getfixturevalue("client") if engine[1] == "docker" else None
    with (
        docker.disposable_base(client) if client else nullcontext() as cold_base,
        serving(index, tls) as url,
    ):
        url = with_login(url, index.login)
        project.write("pip.conf", f"[global]\nindex-url = {url}/simple\ncert = {tmp_path}/ca.pem\n")
        project.env |= index.settings(url) | {"PIP_INDEX_URL": None, "PIP_CERT": None}
        project.env |= {
            "PIP_CONFIG_FILE": (project.folder / "pip.conf").rename(tmp_path / "pip.conf")
        }
        project.env |= {
            "CUDAMATRIX_CONDA_CHANNEL": f"{url}/{channel}",
            "CUDAMATRIX_BASE": cold_base,
        }
        done = project("run", *engine, *PRINT_EVERYTHING)
        assert "passed 1 of 1" in done.stdout
        assert index.fetched(f"/{channel}/linux-64/python-{python}")
        assert password not in done.stdout + done.stderr
        assert files_holding(password, project.folder, tmp_path / "cache") == []
        if client:
            label = "cudamatrix.test=" + cold_base.partition(":")[2]
            images = client.images.list(all=True, filters={"label": label})
            assert len(images) > 5
            assert not any(password in str([image.attrs, image.history()]) for image in images)
            (built,) = [image for image in images if any("torch" in tag for tag in image.tags)]
            assert password.encode() not in b"".join(built.save())


@pytest.mark.slow_in_docker
def test_proxy_with_a_password(project, engine, index, password):
    # Only the proxy knows this name.
    project.env |= index.settings("http://mirror.invalid") | {"PIP_TRUSTED_HOST": "mirror.invalid"}
    project.env |= {"http_proxy": with_login(index.url, index.login), "HTTP_PROXY": None}
    index.add(wheel("extra", "1.1"))
    done = project("run", *engine, *PRINT_EVERYTHING)
    assert "passed 1 of 1" in done.stdout
    assert index.fetched("/files/extra-1.1")
    assert files_holding(password, project.folder) == []


@pytest.mark.slow_in_docker
def test_netrc_login_reaches_the_build(project, engine, index, password, tmp_path):
    (tmp_path / "netrc").write_text(f"machine 127.0.0.1 login me password {index.login[3:]}\n")
    index.add(wheel("extra", "1.2"))
    assert (
        "passed 1 of 1"
        in project("run", *engine, *PRINT_EVERYTHING, env={"NETRC": tmp_path / "netrc"}).stdout
    )


def test_wrong_password_is_explained_and_not_shown(project, index, password):
    settings = index.settings(with_login(index.url, "me:not-the-password"))
    done = project("run", "--engine", "local", *PRINT_EVERYTHING, env=settings, code=3)
    assert "401" in done.stdout
    assert "not-the-password" not in done.stdout + done.stderr
