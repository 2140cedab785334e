"""Searches between environments with real packages. These download about 8 GB."""

import subprocess

import pytest
from uv import find_uv_bin

pytestmark = [pytest.mark.matrix, pytest.mark.timeout(3600)]

TO_NUMPY = "import torch\nprint(torch.ones(2).numpy())\n"


def test_numpy_2_broke_a_fresh_install_of_an_old_torch(project, engine):
    project.write("a.py", TO_NUMPY)
    project.write("requirements.txt", "torch==1.12.1\nscipy\n")
    dates = "--as-of", "2024-01-01", "2024-08-01", "--python", "3.10"
    found = project.json("bisect", *dates, "--script", "a.py", *engine)
    assert [(each["name"], each["first_bad"]) for each in found["culprits"]] == [("numpy", "2.0.0")]
    assert (found["broke_on"], found["fix"]) == ("2024-06-16", ["pip install numpy==1.26.4"])


def test_older_nvjitlink_on_the_library_path_is_named(project, tmp_path):
    uv, folder, old = find_uv_bin(), tmp_path / "env", tmp_path / "old"
    subprocess.run([uv, "venv", "-q", folder], check=True)
    install = [uv, "pip", "install", "-q", f"--python={folder}/bin/python"]
    subprocess.run([*install, "torch==2.5.1", "numpy"], check=True)
    subprocess.run([*install, f"--target={old}", "nvidia-nvjitlink-cu12==12.1.105"], check=True)
    project.write("a.py", TO_NUMPY)
    shadowing = {"LD_LIBRARY_PATH": old / "nvidia/nvjitlink/lib"}
    found = project.json("diagnose", "--env", folder, "--script", "a.py", env=shadowing)
    (fault,) = next(s for s in found["steps"] if s["name"] == "bisect")["found"]["installation"]
    assert (fault["file"], fault["proved"]) == (
        f"{old}/nvidia/nvjitlink/lib/libnvJitLink.so.12",
        True,
    )
    assert "is loaded in place of" in fault["text"]
    assert found["fix"] == ["unset LD_LIBRARY_PATH"]
