"""A project's own packages in its stacks, and the oldest stack that runs it."""

import json
import subprocess

import pytest

from runner.recipes.recipe import read_lock
from tests.support.index import Index, serving, serving_folder
from tests.support.wheels import source_archive, source_files, torch_wheel, wheel

LOCAL = ["--engine", "local", "--project", "."]


def git_repository(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    git = ["git", "-C", folder, "-c", "user.name=x", "-c", "user.email=x@example.invalid"]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "x"], ["update-server-info"]):
        subprocess.run([*git, *words], check=True)


@pytest.mark.slow
def test_source_git_and_private_packages_install_and_an_edit_rebuilds_nothing(
    project, index, conda_forge, build_wheels, tmp_path
):
    for each in build_wheels:
        index.add(each)
    index.add(source_archive("old", "1.0", requires=["helper"], imports="torch"), "2020-01-01")
    index.add(wheel("old", "2.0"), "2021-01-01")
    index.add(wheel("helper", "1.0"))
    private = Index()
    private.add(wheel("private", "1.0"))
    private.login = "me:hunter2-hunter2"
    git_repository(tmp_path / "served/tool", source_files("tool", "0.1"))
    project.write("libs/mine/setup.py", source_files("mine", "0.1")["setup.py"])
    project.write("libs/mine/mine.py", "")
    project.write(
        "train.py", "import helper, mine, old, private, tool; assert old.VERSION == '1.0'"
    )
    with serving(private) as extra, serving_folder(tmp_path / "served") as git:
        lines = [f"--extra-index-url {extra.replace('//', f'//{private.login}@')}/simple"]
        lines += ["-f http://127.0.0.1:1/closed", "torch==1.1.0", "old", "private", "-e libs/mine"]
        project.write("requirements.txt", "\n".join([*lines, f"git+{git}tool/.git"]))
        flags = [*LOCAL, "--torch", "1.6", "--trials", 1, "--", "python", "train.py"]
        first = project("run", "--json", *flags)
    (cell,) = json.loads(first.stdout)["cells"]
    assert cell["status"] == "pass", cell
    assert "overrides torch==1.1.0 (requirements.txt:3)" in first.stderr
    (lock,) = project.folder.glob(".cudamatrix/dockerfiles/*/lock.json")
    assert "hunter2" not in lock.read_text() + first.stdout + first.stderr
    assert read_lock(lock.parent).is_hashed

    project.write("libs/mine/mine.py", "raise ValueError")
    second = project("run", "--json", *flags)
    assert "all is built" in second.stderr
    assert json.loads(second.stdout)["cells"][0]["signature"] == "ValueError"


def test_conflict_names_the_two_that_clash(project, index):
    index.add(wheel("numpy", "1.14"))
    index.add(wheel("old", "1.0", requires=["numpy<1.15"]))
    index.add(wheel("new", "1.0", requires=["numpy>=1.16"]))
    index.add(wheel("innocent", "1.0", requires=["numpy"]))
    project.write("requirements.txt", "torch==1.6.0\nold==1.0\ninnocent\nnew")
    (stack,) = project.json("render", "--project", ".", code=3)["stacks"]
    assert "`new` (requirements.txt:4) and `old==1.0` (requirements.txt:2) clash" in stack["reason"]


@pytest.mark.slow_in_docker
def test_debian_packages_take_docker(project, engine, index):
    flags = [*engine, "--torch", "1.6", "--system", "hello", "--trials", 1, "--", "hello"]
    (cell,) = project.cells(*flags, code=None)
    assert cell["status"] == ("pass" if "docker" in engine else "unavailable"), cell
    assert "not a Debian package" in project("list", "--torch=1.6", "--system=a;b", code=2).stderr


USES_GPU = """
state = os.environ["FAKE_GPU_STATE"] + "/used"
open(state, "w").write("900"), time.sleep(0.5), open(state, "w").write("0")
"""


@pytest.mark.slow
def test_oldest_that_runs_or_else_both_walls(project, index, fake_gpu):
    # CUDA 9.0 is too old for this Titan RTX, and PyTorch's index has nothing here.
    for version, cuda in (("1.1.0", "9.0"), ("1.2.0", "10.0"), ("1.3.0", "10.1")):
        index.add(torch_wheel(version, cuda, 7501))
    project.write("requirements.txt", "torch==1.1.0")

    def oldest(condition, *flags):
        project.write("train.py", f"import os, time, torch\nassert {condition}\n{USES_GPU}")
        return project("run", "--oldest", *LOCAL, "--trials", 1, *flags, "--", "python train.py")

    found = json.loads(oldest("torch.__version__ >= '1.3'", "--json").stdout)["oldest"]
    assert (found["verdict"], found["stack"]["version"]) == ("found", "1.3.0")
    text = oldest("torch.__version__ < '1.2'", "--torch", "1.1", "1.3.0").stdout
    assert "The last that the code accepts: torch 1.1.0. It passes there on the CPU." in text
    assert "It stops in torch 1.2.0 with AssertionError" in text


def test_python_is_one_for_which_the_pins_have_wheels(project, index):
    index.add(wheel("compiled", "1.0", tag="cp38-cp38-manylinux1_x86_64"))
    project.write("requirements.txt", "torch==1.6.0\ncompiled==1.0")
    assert project.json("list", "--project", ".")["stacks"][0]["python"] == "3.8"
