"""Sharing small images between two real engines, through a real registry and by file."""

import io
import json
import shlex
import shutil
import subprocess
import uuid
import zipfile
from pathlib import Path

import docker
import pytest

from tests.support.docker import build
from tests.support.registry import LOGIN
from tests.support.wheels import wheel

SECRET = "s3cret-" + "canary"


@pytest.fixture
def image(client, base):
    """One that no registry or other engine has seen. It has no framework, so `smoke` is skipped."""
    mark = uuid.uuid4().hex[:6]
    return build(client, f"FROM {base}\nRUN head -c 3M /dev/urandom >/{mark}", f"{base}-{mark}")


@pytest.fixture
def passed(project, image):
    project.write("train.py", f"print({SECRET!r})")
    workload = {"name": "train", "script": "train.py", "project": ".", "env": {"TOKEN": SECRET}}
    project.matrix(stacks=[{"image": image}], workloads=[workload | {"args": [SECRET]}])
    project("run")


def records(project):
    return {path: json.loads(path.read_text()) for path in project.folder.glob("images/*")}


def test_by_registry_and_evidence_from_a_second_machine_adds_up(
    project, passed, colleague, logged_in, client, image
):
    refused = project.json("share push", logged_in, code=3)
    assert "--allow-cpu" in refused["refused"][0]["reason"]
    assert not records(project)

    (shared,) = project.json("share push", logged_in, "--allow-cpu")["shared"]
    ((path, record),) = records(project).items()
    assert (record["digest"], record["cpu_only"]) == (shared["digest"], True)
    (evidence,) = record["evidence"]
    (passes,) = evidence["workloads"]
    assert (passes["workload"], passes["trials"], passes["rate_ruled_out"]) == ("train", 3, 0.6316)
    pushed = client.images.get(record["image_id"])
    assert pushed.attrs["RootFS"] == client.images.get(image).attrs["RootFS"]
    everything = json.dumps([record, pushed.attrs, pushed.history()])
    assert not [text for text in (SECRET, project.folder.parent.name, LOGIN) if text in everything]
    assert project.json("share push", logged_in, "--allow-cpu")["shared"] == [shared]

    name = f"{logged_in}:{record['tag']}"
    assert "cpu-only" in name
    (pulled,) = colleague.json("share pull", name)["pulled"]
    assert [pulled[key] for key in ("digest", "image_id", "evidence")] == [
        record[key] for key in ("digest", "image_id", "evidence")
    ]
    text = colleague("share", "pull", path).stdout
    assert "CPU evidence only" in text
    assert f"FROM {logged_in}@{record['digest']}" in text

    colleague("run", "--image", pulled["image"], "--trials", 2, "--", "true")
    shutil.copytree(path.parent, colleague.folder / "images")
    colleague("share", "push", logged_in, "--allow-cpu")
    ((again, more),) = records(colleague).items()
    assert again.name == path.name
    assert sorted(each["workloads"][0]["trials"] for each in more["evidence"]) == [2, 3]
    assert project.json("share pull")["pulled"][0]["digest"] == record["digest"]


def test_by_file_and_a_changed_one_is_refused(project, passed, colleague, empty_engine, tmp_path):
    path, engine = tmp_path / "stacks.tar", docker.DockerClient(empty_engine)
    (shared,) = project.json("share save", path, "--allow-cpu")["shared"]
    whole = path.read_bytes()
    assert SECRET.encode() not in whole
    middle = len(whole) // 2
    flipped = whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :]
    for changed in (
        flipped,
        whole[:middle],
        whole + b"\n",
        whole.replace(b'"trials": 3', b'"trials": 9'),
    ):
        path.write_bytes(changed)
        assert "has changed" in colleague("share", "pull", path, code=2).stderr
    assert shared["image_id"] not in [image.id for image in engine.images.list(all=True)]
    assert "--force" in project("share", "save", "train.py", "--allow-cpu", code=2).stderr

    path.write_bytes(whole)
    assert [image.id for image in engine.images.load(whole)] == [shared["image_id"]]
    (pulled,) = colleague.json("share pull", path)["pulled"]
    assert (pulled["image_id"], pulled["evidence"]) == (shared["image_id"], shared["evidence"])
    path.unlink()


def test_wrong_password_and_a_registry_that_dies_leave_no_record(
    project, passed, colleague, logged_in, registry, tmp_path
):
    wrong = registry.docker_config(tmp_path / "wrong", "me:wrong")
    said = project("share", "push", logged_in, "--allow-cpu", env=wrong, code=3).stderr
    assert f"docker login {registry.host}" in said
    assert not records(project)

    project("share", "push", logged_in, "--allow-cpu")
    (path,) = records(project)
    assert "docker login" in colleague("share", "pull", path, env=wrong, code=3).stderr
    registry.bytes_left = 1_000_000
    assert "could not pull" in colleague("share", "pull", path, code=3).stderr
    assert not records(colleague)


def test_moved_tag_is_refused(project, passed, colleague, logged_in, client, base):
    (shared,) = project.json("share push", logged_in, "--allow-cpu")["shared"]
    (path,) = records(project)
    name, login = (
        f"{logged_in}:{shared['tag']}",
        dict(zip(("username", "password"), LOGIN.split(":"), strict=True)),
    )
    for start, words in ((shared["image_id"], "not the image that"), (base, "carries no evidence")):
        build(client, f"FROM {start}\nRUN touch /other", name)
        assert "error" not in client.images.push(name, auth_config=login)
        assert words in colleague("share", "pull", name, code=2).stderr
    assert "has been moved" in colleague("share", "pull", path, code=2).stderr
    (pulled,) = colleague.json("share pull", f"{logged_in}@{shared['digest']}")["pulled"]
    assert pulled["image_id"] == shared["image_id"]


def test_failure_is_not_washed_out_by_later_passes_or_a_workaround(project, image, tmp_path):
    def why_refused(*flags):
        found = project.json("share save", tmp_path / "x.tar", "--allow-cpu", *flags, code=3)
        return found["refused"][0]["reason"]

    project.write("a.py", "import os; assert os.environ['CUDAMATRIX_SEED'] != '0'")
    project.matrix(stacks=[{"image": image}], workloads=[{"script": "a.py", "trials": 1}])
    project("run", "--seed", 0)
    project("run", "--seed", 1)
    project("run", "--trials", 1, "--", "true")
    assert "It failed a in 1 trial" in why_refused()
    assert "It failed a" in why_refused("--workload", "command")


def test_fault_of_the_gpu_outlives_an_edit_and_the_name_that_it_ran_under(project, client, image):
    project("run", "--image", image, "--trials", 1, "--", "true")
    (shared,) = project.json("share save", "x.tar", "--allow-cpu")["shared"]
    for text in ("raise RuntimeError('CUDA error: unspecified launch failure')", ""):
        project.write("a.py", text)
        project("run", "--image", shared["image_id"], "--trials", 1, "--script", "a.py")
    client.images.remove(shared["image_id"], noprune=True)
    again = project.json("share save", "x.tar", "--allow-cpu", "--image", image, code=3)
    assert "It failed a in 1 trial" in again["refused"][0]["reason"]
    assert project.json("share list")["records"][0]["suits"] == "no"
    assert "speak against it" in project("share", "pull", code=3).stderr
    (project.folder / "x.tar").unlink()


def test_login_in_the_images_settings_is_not_shared(project, client, base, tmp_path):
    image = build(
        client, f"FROM {base}\nENV INDEX=https://me:{SECRET}@index.example", base + "-env"
    )
    project("run", "--image", image, "--trials", 1, "--", "true")
    done = project("share", "save", tmp_path / "x.tar", "--allow-cpu", code=3)
    assert "address with a login" in done.stdout
    assert not (tmp_path / "x.tar").exists()


@pytest.mark.parametrize("step", ["ENV HF_TOKEN={}", "RUN true --password {}", "LABEL api_key={}"])
def test_secret_in_the_images_settings_or_history_is_not_shared(project, client, base, step):
    image = build(client, f"FROM {base}\n{step.format(SECRET)}", base + "-secret")
    project("run", "--image", image, "--trials", 1, "--", "true")
    done = project("share", "save", "x.tar", "--allow-cpu", code=3)
    assert ("hold a secret" in done.stdout, SECRET in done.stdout) == (True, False)
    assert not (project.folder / "x.tar").exists()


def test_command_that_pull_prints_runs_and_a_linked_record_is_kept(project, torch_image):
    project("run", "--image", torch_image, "--trials", 1, "--", "true")
    (shared,) = project.json("share save", "x.tar", "--allow-cpu")["shared"]
    path = project.folder / shared["path"]
    path.symlink_to(path.rename(project.folder / "mine.json"))
    project("share", "save", "y.tar", "--allow-cpu", code=2)
    assert (path.is_symlink(), (project.folder / "y.tar").exists()) == (True, False)

    (pulled,) = project.json("share pull", code=3)["pulled"]  # the tiny torch fails `smoke`
    command = pulled["run"].replace(" -it ", " --network none ") + " -c 'import torch'"
    assert subprocess.run(command, shell=True, cwd=project.folder).returncode == 0
    (project.folder / "x.tar").unlink()


def test_local_stack_is_exported_and_not_pushed(project, index):
    project("run", "--torch", 1.6, "--engine", "local", "--trials", 1, "--", "true")
    assert "--allow-cpu" in project("share", "export", "out", code=3).stdout
    (shared,) = project.json("share export", "out", "--allow-cpu")["shared"]
    folder = project.folder / shared["path"]
    assert "torch===1.6.0 --hash=sha256:" in (folder / "requirements.txt").read_text()
    assert "  - python=3.7." in (folder / "environment.yml").read_text()
    assert all(
        "only on the CPU" in (folder / n).read_text() for n in ("README.md", "environment.yml")
    )


def test_environment_made_by_hand_is_rebuilt_proven_and_repeated(project, index, colleague, base):
    project.env["CUDAMATRIX_BASE"] = base
    old = wheel("helper", "1.0", {"helper.py": "OLD = 1"})
    for each in (old, wheel("helper", "2.0", {"helper.py": ""})):
        index.add(each)
    project("build", "--torch", "1.6.0", "--engine", "local")
    (own,) = Path(project.env["CUDAMATRIX_CACHE"]).glob(
        "*/stacks/torch1.6.0-*py3.7-????????????/env"
    )
    own = shutil.copytree(own, project.folder.parent / "own", symlinks=True)
    zipfile.ZipFile(io.BytesIO(old[1])).extractall(own / "lib/python3.7/site-packages")
    for each in (project, colleague):
        each.write("train.py", "import torch\nfrom helper import OLD")
    project("snapshot", "good.json", "--env", own)
    share = "share save", "a.tar", "--allow-cpu", "--trials", 1, "--env"
    assert "Say what proves" in project("share", "save", *share[1:], own, code=2).stderr

    command = "--", "python", "train.py", "/home/ada/data", "--token", SECRET
    (record,) = project.json(*share, "good.json", "--project", ".", *command)["shared"]
    (passes,) = record["evidence"][0]["workloads"]
    assert passes["command"] == "python train.py ~/data --token ***"
    (pulled,) = colleague.json("share pull", project.folder / "a.tar", code=None)["pulled"]
    (cell,) = colleague.cells("--trials", 1, *shlex.split(pulled["repeat"][0])[4:])
    assert cell["status"] == "pass"

    refused = project.json(*share, own, "--", "python", "-c", "1 / 0", code=3)["refused"]
    assert "ZeroDivisionError" in refused[0]["reason"]
