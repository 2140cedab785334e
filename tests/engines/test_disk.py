"""A disk too small for the whole matrix."""

import json

import pytest

from runner.cli import main
from runner.engines.local import LocalEngine
from tests.support.wheels import torch_wheel


@pytest.fixture
def run_with_room_for(project, index, tmp_path, monkeypatch, capsys):
    """Runs three stacks on a disk that holds only so many."""
    index.add(torch_wheel("1.5.0", "10.2"))
    index.add(torch_wheel("1.4.0", "10.1", 7603))
    project.env["CUDAMATRIX_CACHE"] = tmp_path / "small"
    for name, value in project.env.items():
        monkeypatch.delenv(name, raising=False) if value is None else monkeypatch.setenv(
            name, str(value)
        )
    monkeypatch.chdir(project.folder)

    def built():
        return sorted(path.name[:10] for path in tmp_path.glob("small/*/stacks/*"))

    def run(stacks):
        monkeypatch.setattr(LocalEngine, "room_to_build", lambda *_: 4 * 10**9)
        monkeypatch.setattr(
            LocalEngine, "free_space", lambda _: 5 * 10**9 * (stacks - len(built()))
        )
        flags = ["--engine=local", "--torch", "1.4", "1.5.0", "1.6"]
        code = main(["run", "--json", *flags, "--", "true"])
        output = capsys.readouterr()
        return code, json.loads(output.out)["cells"], output.err, built()

    return run


@pytest.mark.slow
def test_stacks_are_built_run_and_evicted_in_turn(run_with_room_for):
    code, cells, progress, built = run_with_room_for(2)
    assert (code, [cell["status"] for cell in cells]) == (0, ["pass"] * 3)
    assert built == ["torch1.5.0", "torch1.6.0"]
    assert progress.index("Disk: 3 stacks to build") < progress.index("Installing")

    # Now the disk is full from the start: what is built runs first, and then makes room.
    code, cells, progress, built = run_with_room_for(2)
    assert (code, [cell["status"] for cell in cells]) == (0, ["pass"] * 3)
    assert "built, run and removed in turn" in progress
    assert progress.count("built in") == 1


def test_no_room_at_all_is_no_failing_stack(run_with_room_for):
    code, cells, _, built = run_with_room_for(0)
    assert (code, {cell["status"] for cell in cells}, built) == (3, {"unavailable"}, [])
    assert "of disk" in cells[0]["reason"]
