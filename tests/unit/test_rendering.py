"""`render` replaces only what cudamatrix wrote, and gives older locks what they lack."""

import json
import shutil
import tarfile

import pytest

from runner.cli import main
from runner.model.errors import BadInput
from runner.recipes.recipe import read_lock
from runner.stacks.locking.locker import inputs_of
from tests.support.cli import ROOT, Project
from tests.support.compiler import pin_a_tiny_compiler

ID = "torch1.6.0-cuda10.2-cudnn7.6.5-py3.7"
COMMITTED = ROOT / "dockerfiles" / ID


@pytest.fixture
def folder(tmp_path, monkeypatch):
    shutil.copytree(COMMITTED, tmp_path / "project/dockerfiles" / ID)
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setenv("CUDAMATRIX_CACHE", str(tmp_path / "cache"))
    return tmp_path / "project/dockerfiles" / ID


@pytest.fixture
def render(capsys):
    def render(*flags, torch="1.6"):
        main(["render", "--json", "--torch", torch, *flags])
        return json.loads(capsys.readouterr().out)["stacks"][0]

    return render


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", ["Dockerfile", "install.py"])
@pytest.mark.parametrize(
    "edit",
    [lambda t: t + "# mine\n", lambda t: t.replace("python3", "py").replace("uv", "vu"), str.upper],
)
def test_edited_file_is_left_alone(folder, render, name, edit):
    (folder / name).write_text(edit((folder / name).read_text()))
    before = contents(folder)
    assert f"{name} was edited" in render()["reason"]
    assert contents(folder) == before
    (folder / name).unlink()
    assert render()["status"] == "rendered"


def as_first_released(folder):
    with tarfile.open(ROOT / "tests/support/first_recipe.tar.gz") as archive:
        for member in archive:
            (folder / member.name).write_bytes(archive.extractfile(member).read())


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_files_of_the_first_release_are_updated(folder, render, line_end):
    expected = contents(folder)
    as_first_released(folder)
    for path, content in contents(folder).items():
        path.write_bytes(content.replace(b"\n", line_end))
    assert render()["status"] == "rendered"
    assert contents(folder) == expected


def test_edited_dockerfile_of_the_first_release_is_left_alone(folder, render):
    as_first_released(folder)
    with (folder / "Dockerfile").open("a") as file:
        file.write("RUN true\n")
    assert "Dockerfile was edited" in render()["reason"]


@pytest.mark.parametrize("place", ["dockerfiles", f"dockerfiles/{ID}/lock.json"])
def test_nothing_is_written_through_or_over_a_link(folder, render, tmp_path, place):
    (folder / "Dockerfile").unlink()
    link = tmp_path / "project" / place
    link.rename(tmp_path / "elsewhere")
    link.symlink_to(tmp_path / "elsewhere")
    before = contents(tmp_path)
    assert "is a link" in render()["reason"]
    assert contents(tmp_path) == before


def test_nothing_is_written_through_a_link_above_the_folder(folder, render, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    folder.parent.rename(tmp_path / "elsewhere/dockerfiles")
    (tmp_path / "project/.cudamatrix").symlink_to(tmp_path / "elsewhere")
    before = contents(tmp_path)
    assert "is a link" in render("--project", ".")["reason"]
    assert contents(tmp_path) == before


def test_users_gitignore_stays(folder, render, tmp_path):
    (folder / ".gitignore").write_text("notes.txt\n")
    render()
    assert (folder / ".gitignore").read_text() == "notes.txt\n"

    above = tmp_path / "project/.cudamatrix"
    shutil.copytree(folder.parent, above / "dockerfiles")
    (above / ".gitignore").write_text("*.db\n")
    assert render("--project", ".")["status"] == "rendered"
    assert (above / ".gitignore").read_text() == "*.db\n"


def test_nvcc_is_part_of_a_stack_only_when_asked_for(matrix):
    plain, off, on = (
        matrix.stacks(f"stacks: [{{torch: 2.5.1{more}}}]")[0]
        for more in ("", ", nvcc: false", ", nvcc: true")
    )
    assert (off.id, inputs_of(off)) == (plain.id, inputs_of(plain))
    assert (on.id, inputs_of(on)) == (f"{plain.id}-nvcc", inputs_of(plain) | {"nvcc": "true"})
    with pytest.raises(BadInput, match="Remove `nvcc`"):
        matrix.stacks("stacks: [{image: a, nvcc: true}]")


def test_lock_of_torch_2_gains_the_compiler_and_keeps_its_pins(folder, render):
    project, name = Project(folder.parents[1]), "torch2.0.1-cuda11.7-cudnn8.5.0-py3.11"
    old = json.loads((folder / "lock.json").read_text()) | {"stack": name}
    old["inputs"] |= {"version": "2.0.1", "cuda": "11.7", "cudnn": "8.5.0", "python": "3.11"}
    path = project.write(f"dockerfiles/{name}/lock.json", json.dumps(old))
    python, *others = read_lock(path.parent).layers
    compiler = pin_a_tiny_compiler(project)

    assert render("--python", "3.11", torch="2.0.1")["status"] == "rendered"
    lock = read_lock(path.parent)
    assert (lock.version, lock.layers) == (2, (python, compiler, *others))
    render()
    assert read_lock(folder) == read_lock(COMMITTED)
