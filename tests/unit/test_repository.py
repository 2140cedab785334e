"""What is committed agrees with the code."""

import re
import shlex
import shutil

import pytest

from runner.cli.parser import parse
from runner.guest.install import TOOLS
from runner.guest.workloads.parameters import BUILTINS
from runner.recipes.recipe import read_lock
from runner.stacks.matrix import schema
from tests.support.cli import ROOT

PAGES = [
    ROOT / "README.md",
    ROOT / "CHANGELOG.md",
    ROOT / "CONTRIBUTING.md",
    ROOT / "SECURITY.md",
    ROOT / "images/README.md",
    *sorted((ROOT / "docs").glob("*.md")),
]


def test_default_matrix_renders_to_the_committed_files_without_a_network(project):
    shutil.copy(ROOT / "matrix.yaml", project.folder)
    *stacks, control = project.json("list")["stacks"]
    assert sorted(stack["source"] for stack in stacks) == ["pypi"] * 9 + ["pytorch"] * 6
    assert all(stack["note"] for stack in [*stacks, control])

    ids = [stack["id"] for stack in stacks]
    for name in ids:
        (project.folder / "dockerfiles" / name).mkdir(parents=True)
        shutil.copy(
            ROOT / "dockerfiles" / name / "lock.json", project.folder / "dockerfiles" / name
        )
    project("render", "--stack", *ids, env={"PIP_INDEX_URL": "http://127.0.0.1:1"})
    for path in project.folder.glob("dockerfiles/*/*"):
        committed = ROOT / path.relative_to(project.folder)
        assert path.read_bytes() == committed.read_bytes(), "run `python -m runner render`"


@pytest.mark.parametrize(
    "path", sorted(ROOT.glob("dockerfiles/*/lock.json")), ids=lambda p: p.parent.name
)
def test_lock_has_no_address_and_lacks_only_hashes_from_pytorchs_index(path):
    assert "://" not in path.read_text()
    packages = [package for layer in read_lock(path.parent).layers for package in layer.packages]
    assert all(
        package.torch_index_file and package.note for package in packages if not package.sha256
    )


def test_images_and_the_local_engine_use_the_same_rattler():
    assert f"py-rattler=={TOOLS['py-rattler'][0]}" in (ROOT / "requirements/run.txt").read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_and_links_in_the_docs_are_real(page):
    text = page.read_text()
    for command in re.findall(r"(?m)^python -m runner (.*)$", text):
        assert parse(shlex.split(command, comments=True)).command
    for link, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / link if link else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


def test_every_key_and_parameter_is_documented(matrix):
    text = (ROOT / "docs/reference.md").read_text()
    keys = {*schema.StackEntry.model_fields, *schema.WorkloadEntry.model_fields}
    assert {key for key in keys if f"`{key}`" not in text} == set()
    (matrix.path.parent / "repro.py").touch()
    example = re.search(r"(?s)```yaml\n(.*?)```", text)[1]
    assert matrix.stacks(example)
    assert matrix.workloads(example)

    rows = (ROOT / "docs/reference.md").read_text().splitlines()
    for name, builtin in BUILTINS.items():
        (row,) = [row for row in rows if row.startswith(f"| `{name}`")]
        own = {k: v for k, (v, _) in builtin.defaults.items() if k not in ("seconds", "steps")}
        assert dict(re.findall(r"`([\w-]+)` ([\w.]+)", row)) == {k: str(v) for k, v in own.items()}
