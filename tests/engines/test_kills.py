"""`kill -9` at random moments, while stacks are locked, built and run."""

import random
import subprocess
import sys
import time
import uuid
from contextlib import suppress

import pytest

from runner.engines.docker.container import CONTAINER_LABEL
from runner.model.errors import BadInput
from runner.model.files import write_atomically
from tests.support.cli import ROOT, finish, stored_trials, wait_until
from tests.support.wheels import wheel

TRIALS, KILLS_A_ROUND = 30, 5


def stored(project):
    with suppress(BadInput):  # it was killed before there was a store
        return stored_trials(project)
    return []


def processes_with(mark):
    listing = subprocess.run(["ps", "-eww", "e"], capture_output=True, errors="replace").stdout
    return [line for line in listing.splitlines() if mark in line]


@pytest.mark.parametrize("rounds", [1, pytest.param(10, marks=pytest.mark.matrix)])
@pytest.mark.slow_in_docker
def test_kills_lose_no_trial_and_leave_nothing(
    project, engine, index, cache, tmp_path, request, rounds
):
    dice, temporary, begun = random.Random(rounds), tmp_path / "tmp", tmp_path / "begun"
    for folder in (temporary, begun):
        folder.mkdir()
    project.env["TMPDIR"] = temporary
    project("build", *engine, "--torch", "1.6")
    for _ in range(rounds):
        index.add(wheel(name := "p" + uuid.uuid4().hex, "1.0"))
        command = f"touch begun/{name}-$CUDAMATRIX_SEED; setsid sleep 600 & sleep 0.05"
        flags = [*engine, "--torch", "1.6", "--pip", name, "--trials", TRIALS]
        flags += ["--mount", f"{begun}:begun:rw", "--", command]
        for _ in range(KILLS_A_ROUND):
            before = {trial.id for trial in stored(project)}
            process = project.begin("run", *flags)
            time.sleep(dice.uniform(0.3, 5))
            process.kill()
            process.communicate()
            trials = stored(project)
            assert before <= {trial.id for trial in trials}
            started = sorted(int(path.name[34:]) for path in begun.glob(f"{name}-*"))
            # A trial has finished if the next one has begun.
            assert {s for s in started if s + 1 in started} <= {trial.seed for trial in trials}
        (cell,) = finish(project.begin("run", *flags))["cells"]
        assert (cell["status"], cell["trials"]) == ("pass", TRIALS)
        trials = stored(project)
        assert len({(trial.run_id, trial.seed) for trial in trials}) == len(trials)

        wait_until(lambda: not processes_with(f"TMPDIR={temporary}"), 10)
        assert list(temporary.glob("cudamatrix*")) + list(temporary.glob("tmp*")) == []
        assert list(project.folder.glob("dockerfiles/*/.*")) == []
        assert all((folder / ".complete").exists() for folder in cache.glob("*/stacks/*"))
        assert list(cache.glob("*/downloads/tmp*")) == []
        if "docker" in engine:
            own = {"ancestor": project.env["CUDAMATRIX_BASE"]}
            containers = request.getfixturevalue("client").api.containers(all=True, filters=own)
            assert [each["Labels"].get(CONTAINER_LABEL) for each in containers] == []


def test_killed_run_is_reported_and_gone_on_with(project, torch_env, tmp_path):
    gate = tmp_path / "gate"
    command = f"[ $CUDAMATRIX_SEED != 0 ] && {{ [ $CUDAMATRIX_SEED = 1 ] || cat {gate}; }}"
    subprocess.run(["mkfifo", gate], check=True)
    flags = ["--env", torch_env, "--seed", 0, "--", command]
    process = project.begin("run", *flags)
    wait_until(lambda: len(stored(project)) == 2)
    process.kill()
    process.communicate()
    project("report", "--output", "so-far.md")
    assert "FLAKY 1/2" in (project.folder / "so-far.md").read_text()

    first_two = [trial.id for trial in stored(project)]
    gate.unlink()
    gate.touch()
    (resumed,), (anew,) = project.cells(*flags), project.cells(*flags)
    assert (resumed["trial_ids"][:2], resumed["trials"], resumed["failures"]) == (first_two, 3, 1)
    assert not {*anew["trial_ids"]} & {*resumed["trial_ids"]}


def test_half_written_file_of_a_killed_process_goes_with_the_next_write(tmp_path):
    code = "import os, pathlib, sys; from runner.model.files import replacing\n"
    code += "with replacing(pathlib.Path(sys.argv[1])): os.kill(os.getpid(), 9)"
    subprocess.run([sys.executable, "-c", code, tmp_path / "a[1].json"], cwd=ROOT)
    assert len(list(tmp_path.iterdir())) == 1
    write_atomically(tmp_path / "a[1].json", "whole")
    assert [path.name for path in tmp_path.iterdir()] == ["a[1].json"]


def test_trial_of_a_killed_agent_is_ended(project, torch_env, tmp_path):
    mark = tmp_path / "once"
    command = f"[ -e {mark} ] || {{ touch {mark}; kill -9 $PPID; exec sleep 600; }}"
    (cell,) = project.cells("--env", torch_env, "--", command, env={"MARK": mark})
    assert (cell["status"], cell["trials"]) == ("pass", 3)
    wait_until(lambda: not processes_with(f"MARK={mark}"), 10)


@pytest.mark.slow
def test_two_runs_at_once_in_one_folder(project, engine, index):
    index.add(wheel(name := "p" + uuid.uuid4().hex, "1.0"))
    flags = [*engine, "--torch", "1.6", "--pip", name, "--trials", 20, "--", "true"]
    both = [project.begin("run", *flags) for _ in range(2)]
    assert [finish(process)["cells"][0]["status"] for process in both] == ["pass"] * 2
    trials = stored(project)
    assert (len(trials), len({trial.image for trial in trials})) == (40, 1)


def test_folder_that_was_never_signed_goes_with_the_next_command(project, tmp_path):
    (tmp_path / "cudamatrix-empty").mkdir()
    theirs = project.write("../cudamatrix-clone/README.md", "not ours to remove")
    project("list", "--torch", "1.6", env={"TMPDIR": tmp_path})
    assert [path.name for path in tmp_path.glob("cudamatrix-*")] == [theirs.parent.name]
