"""Docker's two builders, in a daemon of their own."""

import json
import os
import subprocess
import threading
from pathlib import Path

import pytest

from runner.engines.base import Installed
from runner.engines.docker.engine import DockerEngine
from runner.engines.docker.images import uses_containerd
from runner.model.settings import Settings
from runner.recipes.recipe import RECIPE_LABEL
from runner.stacks.indexes.sources import Sources
from tests.support.cli import wait_until
from tests.support.docker import build, client_with_base, need_buildkit, private_daemon
from tests.support.wheels import wheel

BIG = 8_000_000


@pytest.fixture(scope="module")
def daemon(client, tmp_path_factory):
    """It alone knows the name `mirror.test`, from its /etc/hosts."""
    folder = tmp_path_factory.mktemp("builders")
    (folder / "hosts").write_text(Path("/etc/hosts").read_text() + "\n127.0.0.1 mirror.test\n")
    script = 'mount --bind "$0" /etc/hosts && exec "$@"'
    wrapper = ["unshare", "--mount", "sh", "-c", script, folder / "hosts"]
    with private_daemon({}, folder, wrapper) as host:
        own = client_with_base(host)
        yield host, own


@pytest.fixture
def own(project, daemon, tmp_path):
    project.env["CUDAMATRIX_CACHE"] = tmp_path / "cache"  # `clean` would empty the shared one
    project.env |= {"DOCKER_HOST": daemon[0], "DOCKER_TLS_VERIFY": None, "DOCKER_BUILDKIT": None}
    need_buildkit()
    return daemon[1]


@pytest.fixture
def flags(project, index, own):
    """Of a stack that only adds a package, and so is quick to build."""
    index.add(wheel("big", "1.0", {"big/data": os.urandom(BIG // 2).hex()}))
    return ["--engine=docker", "--image", "base", "--pip", "big"]


def cached(own):
    return {record["ID"]: record for record in own.df()["BuildCache"] or ()}


def cached_of_ours(own):
    return [record for record in cached(own).values() if "install.py" in record["Description"]]


def big_files(daemon):
    layers = ("overlay2/*/diff", "containerd/daemon/*/snapshots/*/fs")
    patterns = (f"data-root/{layer}/usr/local/lib/*/*/big/data" for layer in layers)
    return [file for pattern in patterns for file in daemon[0].home.glob(pattern)]


@pytest.mark.parametrize("has_buildkit", [True, False])
@pytest.mark.slow
def test_either_builds_and_clean_frees_its_files(project, daemon, own, flags, has_buildkit):
    if not has_buildkit:
        project.env["PATH"] = project.folder  # which holds no docker program
    done = project("run", *flags, "--trials", 1, "--", "python", "-c", "import big")
    assert "passed 1 of 1" in done.stdout
    assert done.stderr.count("Installing big 1.0") == 1
    assert "BuildKit" not in done.stderr
    assert any(record["Size"] >= BIG for record in cached_of_ours(own)) == has_buildkit
    assert len(big_files(daemon)) == 1 + (has_buildkit and uses_containerd(own.info()))
    project("clean")
    assert big_files(daemon) == []
    assert own.images.list(all=True, filters={"label": RECIPE_LABEL}) == []


@pytest.mark.slow
def test_removing_a_stack_frees_it_and_no_other_cache(project, daemon, own, flags, monkeypatch):
    command, options = ["docker", "build", "--network=host", "-"], {"DOCKER_BUILDKIT": 1}
    subprocess.run(command, input="FROM base\nRUN touch /mine", **project.options(options))
    own.images.prune()
    (mine,) = [key for key, record in cached(own).items() if "/mine" in record["Description"]]
    assert not cached(own)[mine]["Shared"]

    (built,) = project.json("build", *flags)["stacks"]
    monkeypatch.setenv("DOCKER_HOST", daemon[0])
    engine = DockerEngine.connect(Settings(project.folder), Sources(project.folder))
    assert big_files(daemon)
    engine.remove(Installed(built["location"], "", ours=True))
    assert big_files(daemon) == []
    assert mine in cached(own)


def test_builder_is_named_where_it_is_the_slower(project, own, daemon, monkeypatch):
    def describe(**variables):
        for name, value in (variables | {"DOCKER_HOST": daemon[0]}).items():
            monkeypatch.setenv(name, str(value))
        engine = DockerEngine.connect(Settings(project.folder), Sources(project.folder))
        return engine.describe_builder()

    assert describe(DOCKER_BUILDKIT="") == ""
    assert "DOCKER_BUILDKIT" in describe(DOCKER_BUILDKIT=0)
    assert "buildx" in describe(PATH=project.folder, DOCKER_BUILDKIT="")


@pytest.mark.slow
def test_without_the_program_one_image_is_saved_and_the_rest_names_its_cure(project, own):
    other = build(own, "FROM base\nENV OTHER=1", "other")
    project("run", "--image", "base", other, "--trials", 1, "--", "true")
    save, bare = ["share", "save", "--allow-cpu"], {"PATH": project.folder}
    for words in ([*save, "both.tar"], ["shell", "--image", "base"]):
        assert "needs the `docker` program" in project(*words, env=bare, code=3).stderr
    assert not (project.folder / "both.tar").exists()
    project(*save, "one.tar", "--image", other, env=bare)
    project(*save, "both.tar")
    one, both = (project.folder / name for name in ("one.tar", "both.tar"))
    assert one.stat().st_size < both.stat().st_size < one.stat().st_size * 1.1
    with both.open("rb") as file:
        assert len(own.images.load(file)) == 2
    one.unlink()
    both.unlink()


def command_lines_with(text):
    listing = subprocess.run(["ps", "-eww", "-o", "args="], capture_output=True, text=True).stdout
    return [line for line in listing.splitlines() if text in line]


def test_build_shows_no_setting_in_a_command_line_and_ends_with_a_kill(project, index, own):
    index.add(wheel("held", "1.0"))
    arrived, released = threading.Event(), threading.Event()

    def hold(path):
        if "/files/uv-" in path:
            arrived.set()
            released.wait(60)

    index.before_answer = hold
    with project.begin("build", "--engine=docker", "--image", "base", "--pip", "held") as process:
        assert arrived.wait(60)
        tag = f"--tag=cudamatrix:{next(project.folder.glob('dockerfiles/*')).name}"
        assert "--build-arg=FTP_PROXY " in command_lines_with(tag)[-1]
        assert command_lines_with(index.url) == []
        process.kill()
    wait_until(lambda: not command_lines_with(tag), 10)
    released.set()


@pytest.mark.slow
def test_mirror_that_only_the_hosts_file_knows(project, index, flags):
    project("build", *flags)  # for the lock
    project("clean")
    by_name = index.settings(index.url.replace("127.0.0.1", "mirror.test"))
    done = project("build", *flags, env=by_name | {"PIP_TRUSTED_HOST": "mirror.test"})
    assert "Set DOCKER_BUILDKIT=0" in done.stderr
    project("clean")


def test_stack_that_cannot_be_installed_is_tried_once(project, index, own, flags):
    def tamper_once_locked(path):
        if "/files/uv-" in path:
            index.tampered = {name for name in index.pypi if name.startswith("big-")}

    index.before_answer = tamper_once_locked
    done = project("build", *flags, code=3)
    assert "Hash mismatch" in done.stdout
    assert done.stderr.count("Installing big 1.0") == 1
    project("clean")
    assert cached_of_ours(own) == []


@pytest.mark.parametrize("place", ["index", "proxy", "proxy in Docker's settings"])
def test_login_never_reaches_buildkit(project, index, own, tmp_path, place):
    index.add(wheel("new", "1.0", {"new/data": place}))  # so each builds, on the same installer
    login, address = "me:a-long-password", index.url.removeprefix("http://")
    if place == "index":
        index.login, settings = login, index.settings(f"http://{login}@{address}")
    elif place == "proxy":
        settings = {"https_proxy": f"{login}@{address}"}
    else:
        proxies = {"default": {"httpsProxy": f"http://{login}@{address}"}}
        (tmp_path / "config.json").write_text(json.dumps({"proxies": proxies}))
        settings = {"DOCKER_CONFIG": tmp_path}
    done = project("build", "--engine=docker", "--image", "base", "--pip", "new", env=settings)
    assert "Installing new 1.0" in done.stderr
    assert cached_of_ours(own) == []
