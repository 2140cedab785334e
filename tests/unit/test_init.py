"""The starter matrix."""

import json
import re
import shlex

import jsonschema
import pytest
import yaml

from runner.cli import main
from runner.stacks.matrix.schema import json_schema


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_it_is_valid_as_it_is_and_with_its_examples_switched_on(matrix, capsys):
    assert main(["init", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["matrix"] == str(matrix.path)
    text = matrix.path.read_text()
    assert [stack.problem for stack in matrix.stacks(text)] == [None, None]
    assert [workload.name for workload in matrix.workloads(text)] == ["smoke"]

    (matrix.path.parent / "repro.py").touch()
    text = re.sub(r"(?m)^( +)# ", r"\1", text)
    jsonschema.validate(yaml.safe_load(text), json.loads(json_schema()))
    first = matrix.stacks(text)[0]
    assert (first.cuda, first.request.pip) == ("10.1", ("torchvision",))
    assert matrix.workloads(text)[1].trials == 20


def test_in_another_folder_it_finds_its_schema_and_says_how_to_run(tmp_path, capsys):
    main(["init", "--matrix", "new folder/é.yaml"])
    path = tmp_path / "new folder/é.yaml"
    pointer = re.match(r"# yaml-language-server: \$schema=(.+)", path.read_text())[1]
    assert (path.parent / pointer).read_text() == json_schema()
    *_, command, flag = shlex.split(capsys.readouterr().out)
    assert (command, main(["list", flag])) == ("run", 0)


def test_only_force_replaces_a_file(matrix, tmp_path, capsys):
    matrix.path.write_text("mine")
    assert main(["init"]) == 2
    assert "--force" in capsys.readouterr().err
    assert (list(tmp_path.iterdir()), matrix.path.read_text()) == ([matrix.path], "mine")
    assert main(["init", "--force"]) == 0
    assert "stacks:" in matrix.path.read_text()


@pytest.mark.parametrize(
    ("name", "code", "message"),
    [(".", 2, "is a folder"), ("link", 2, "exists"), ("file/matrix.yaml", 3, "Cannot write")],
)
def test_place_that_cannot_take_it(tmp_path, capsys, name, code, message):
    (tmp_path / "link").symlink_to("absent")
    (tmp_path / "file").touch()
    assert main(["init", "--matrix", name]) == code
    assert message in capsys.readouterr().err
