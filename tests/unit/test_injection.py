"""No value adds a Dockerfile instruction, an option or a command, or leaves its folder."""

import json

import pytest

from runner.cli import main
from runner.model.errors import BadInput, StackUnavailable
from runner.recipes.folder import write_recipe
from runner.recipes.recipe import Recipe, read_lock
from runner.stacks.project.packages import ProjectRequirements
from runner.stacks.project.pip_format import PipReader
from tests.support.cli import ROOT

ID = "torch1.6.0-cuda10.2-cudnn7.6.5-py3.7"
COMMITTED = ROOT / "dockerfiles" / ID
ENDINGS = ["\nRUN evil", "\rRUN evil", " --evil", ";evil", " $(evil)", "`evil`", "\\", " ../evil"]
PACKAGES = [
    "--index-url=https://evil.example",
    "six\n--no-index",
    "six; os_name != ' --no-index '",
    "six===1\\",
    "a @ https://a.example/${HOME}",
    "a @ https://a.example/a\\",
    "a @ git+ssh://-oevil/a",
    "a @ git+https://a.example/a@--evil",
    "a @ ext://evil",
]


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("torch", "1.6"),
        ("cuda", "10.2"),
        ("cudnn", "7.6"),
        ("python", "3.7"),
        ("source", "wheel"),
        ("pip", "six"),
        ("system", "libgl1"),
        ("as_of", "2020-01-01"),
        ("image", "python:3"),
    ],
)
def test_value_takes_nothing_after_it(matrix, key, value):
    def read(text):
        entry = {key: text} if key == "image" else {"torch": "1.6", key: text}
        return matrix.entries(json.dumps({"stacks": [entry]}))

    read(value)
    for text in [*(value + ending for ending in ENDINGS), f"--o={value}"]:
        with pytest.raises(BadInput, match=r"matrix\.yaml:1: "):
            read(text)


def test_free_text_stays_out_of_the_recipe_and_the_id(matrix):
    entry = {"torch": "1.6", "name": "../$(evil)", "note": "".join(ENDINGS)}
    others = [{"env": "".join(ENDINGS) + "/$(a) b"}, {"image": "a/../.."}]
    stack, *existing = matrix.stacks(json.dumps({"stacks": [entry, *others]}))
    files = Recipe(stack, read_lock(COMMITTED)).files
    assert files == {name: (COMMITTED / name).read_text() for name in files}
    assert [each.id.rpartition("-")[0] for each in existing] == ["env-a-b", "image"]


@pytest.mark.parametrize("text", PACKAGES)
def test_package_is_no_option_wherever_it_is_written(matrix, tmp_path, text):
    with pytest.raises(BadInput, match="is not a package"):
        matrix.entries(json.dumps({"stacks": [{"torch": "1.6", "pip": text}]}))
    with pytest.raises(BadInput, match=r"pyproject\.toml:1: "):
        ProjectRequirements().add(text, "pyproject.toml:1")
    for key in ("pip", "links", "constraints"):
        assert_damaged(tmp_path, lambda lock, key=key: lock["inputs"].update({key: [text]}))


def test_variable_cannot_add_a_line(tmp_path, monkeypatch):
    monkeypatch.setenv("PIN", "1\n-i https://evil.example")
    with pytest.raises(BadInput, match="is not a requirement"):
        PipReader(ProjectRequirements(), tmp_path).read_line("six==${PIN}", "here", tmp_path)


def assert_damaged(folder, change):
    lock = json.loads((COMMITTED / "lock.json").read_text())
    change(lock)
    (folder / "lock.json").write_text(json.dumps(lock))
    with pytest.raises(StackUnavailable, match="is damaged"):
        read_lock(folder)


@pytest.mark.parametrize(
    "change",
    [
        lambda lock: lock.update(stack="a\n"),
        lambda lock: lock.update(layers=[]),
        lambda lock: lock["inputs"].update(env="/opt/evil"),
        lambda lock: lock["inputs"].update(framework="env"),
        lambda lock: lock["inputs"].update(links="--evil"),
        lambda lock: lock["layers"].append(lock["layers"][-1]),
        lambda lock: lock["layers"][0].update(conda=[]),
        lambda lock: lock["layers"][0]["conda"][0].update(file="linux-64/../../evil"),
        lambda lock: lock["layers"][1].update(name="../evil"),
        lambda lock: lock["layers"][1].update(apt=["-oevil"]),
        lambda lock: lock["layers"][1]["pip"][0].update(name="--evil"),
        lambda lock: lock["layers"][1]["pip"][0].update(version="1 --evil"),
        lambda lock: lock["layers"][1]["pip"][0].update(sha256=["0" * 64 + "\n"]),
        lambda lock: lock["layers"][1]["pip"][0].update(torch_index_file="../evil"),
        lambda lock: lock["layers"][1]["pip"][0].update(url="https://a.example/${HOME}"),
    ],
)
def test_edited_lock(tmp_path, change):
    assert_damaged(tmp_path, change)


def test_lock_that_nests_without_end(tmp_path):
    (tmp_path / "lock.json").write_text("[" * 100_000)
    with pytest.raises(StackUnavailable, match="is damaged"):
        read_lock(tmp_path)


def test_nothing_is_written_through_a_link(matrix, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / ID).symlink_to("elsewhere")
    (stack,) = matrix.stacks("stacks: [{torch: 1.6}]")
    with pytest.raises(StackUnavailable, match="is a link"):
        write_recipe(Recipe(stack, read_lock(COMMITTED)), tmp_path / ID)
    assert list((tmp_path / "elsewhere").iterdir()) == []


def test_stack_on_the_command_line_is_never_a_path(matrix, tmp_path, capsys):
    (tmp_path / "outside").mkdir()
    (tmp_path / "dockerfiles").mkdir()
    (tmp_path / "outside/lock.json").write_text("damaged, which shows if it is read")
    matrix.entries("stacks: [{torch: 1.1}]")
    for name in ("../outside", str(tmp_path / "outside"), "a" * 300):
        assert main(["shell", name, "--matrix", str(matrix.path), "--device=cpu"]) == 2
        assert "There is no stack" in capsys.readouterr().err


@pytest.mark.parametrize("target", ["..", "../../a", "a/../../../b", "/", "~", "../project/a"])
def test_mount_stays_among_the_trials_own_folders(matrix, target):
    with pytest.raises(BadInput, match="cannot be mounted at"):
        matrix.workloads(f"workloads: [{{command: a, mounts: 'data:{target}'}}]")
