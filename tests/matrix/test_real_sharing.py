"""A real torch, handed to an empty engine, and to pip and conda."""

import re
import shutil
import subprocess

import docker
import pytest

from tests.support.needs import need

pytestmark = [pytest.mark.matrix, pytest.mark.timeout(3600)]

STACK = ["--torch", "1.1", "--workload", "smoke", "--trials", 1]
USE = "python -c 'import torch; print(torch.__version__)' && pip --version"


def test_pushed_and_saved_and_runs_in_an_empty_engine(
    project, base, colleague, logged_in, registry, empty_engine, tmp_path
):
    project("run", *STACK, "--engine", "docker", env={"CUDAMATRIX_BASE": base})
    registry.bytes_left = 200_000_000
    assert "could not push" in project("share", "push", logged_in, "--allow-cpu", code=3).stderr
    assert not (project.folder / "images").exists()

    registry.bytes_left = float("inf")
    (pushed,) = project.json("share push", logged_in, "--allow-cpu")["shared"]
    (saved,) = project.json("share save", tmp_path / "torch.tar", "--allow-cpu")["shared"]
    engine = docker.DockerClient(empty_engine, timeout=600)
    for wanted in (project.folder / pushed["path"], tmp_path / "torch.tar"):
        assert engine.images.list(all=True) == []
        (pulled,) = colleague.json("share pull", wanted)["pulled"]
        assert pulled["image_id"] == pushed["image_id"] == saved["image_id"]
        assert pulled["digest"] == (pushed["digest"] if wanted.suffix == ".json" else None)
        assert pulled["smoke"]["status"] == "pass"
        said = engine.containers.run(
            pulled["image"], ["sh", "-c", USE], remove=True, network_mode="none"
        )
        assert re.match(rb"1\.1\.0\npip .* from /opt/stack/", said)
        engine.images.remove(pulled["image_id"], force=True)
    (tmp_path / "torch.tar").unlink()


def test_export_installs_with_conda_and_with_pip(project, tmp_path):
    need(shutil.which("micromamba"), "needs micromamba")
    project("run", *STACK, "--engine", "local")
    (shared,) = project.json("share export", "out", "--allow-cpu")["shared"]
    folder, env = project.folder / shared["path"], tmp_path / "env"
    with_pip = re.findall(r"(?s)```sh\n(.*?)```", (folder / "README.md").read_text())[1]
    lines = [f"micromamba create -qy -p {env} -f environment.yml", f"PATH={env}/bin:$PATH"]
    script = "\n".join([*lines, USE, with_pip, USE])
    done = subprocess.run(["bash", "-ec", script], cwd=folder, capture_output=True, text=True)
    shutil.rmtree(env)
    shutil.rmtree(folder)
    assert done.stdout.splitlines().count("1.1.0") == 2, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    assert "/venv/lib/" in done.stdout.splitlines()[-1]
