"""Which versions a lock gets, from real uv and a loopback index."""

import json
import shutil

import pytest

from runner.recipes.recipe import read_lock
from tests.support.wheels import torch_wheel, wheel


def locked(project, *flags):
    (stack,) = project.json("render", *flags)["stacks"]
    lock = read_lock(project.folder / stack["folder"])
    assert lock.is_hashed
    return {package.name: package.version for layer in lock.layers for package in layer.pip}


def snapshot(project):
    return {path: path.read_bytes() for path in project.folder.glob("dockerfiles/*/*")}


def test_packages_are_those_of_torchs_time_and_later_only_where_they_must_be(project, index):
    index.add(wheel("numpy", "1.19"), "2020-06-20")
    index.add(wheel("numpy", "1.21"), "2021-06-22")
    index.add(wheel("young", "1.0", requires=["numpy", "helper"]), "2021-03-01")
    index.add(wheel("young", "9.0", requires=["numpy>=1.21"]), "2025-01-01")
    index.add(wheel("helper", "1.0"), "2019-01-01")
    index.add(wheel("helper", "2.0"), "2021-01-01")
    assert locked(project, "--torch", "1.6")["numpy"] == "1.19"
    found = locked(project, "--torch", "1.6", "--pip", "young")
    assert [found[name] for name in ("young", "numpy", "helper")] == ["1.0", "1.19", "1.0"]

    project.matrix(stacks=[{"torch": "1.6", "as_of": "2022-01-01"}])
    assert locked(project)["numpy"] == "1.21"


def test_no_numpy_2_under_old_torch_even_from_a_mirror_without_dates(project, index):
    index.has_dates = False
    index.add(wheel("numpy", "2.0"))
    index.add(torch_wheel("1.6.0+cpu", None))
    assert locked(project, "--torch", "1.6") == {
        "torch": "1.6.0",
        "numpy": "1.16",
        "setuptools": "40.0",
    }


def test_torchvision_matches_and_nothing_replaces_torch(project, index):
    index.add(torch_wheel("1.7.0", "10.2"))
    index.add(wheel("torchvision", "0.7.0", requires=["torch==1.6.0"]))
    index.add(wheel("torchvision", "0.8.1", requires=["torch"]))
    index.add(wheel("demanding", "1.0", requires=["torch>=1.7"]))
    assert locked(project, "--torch", "1.6", "--pip", "torchvision")["torchvision"] == "0.7.0"
    (clash,) = project.json("render", "--torch", "1.6", "--pip", "demanding", code=3)["stacks"]
    assert clash["status"] == "unavailable"
    assert "torch>=1.7" in clash["reason"]


def test_torchvision_that_comes_along_is_built_for_the_same_cuda(project, index):
    tag = "cp37-cp37m-linux_x86_64"
    index.add_to_pytorch("cu101", torch_wheel("1.6.0+cu101", "10.1", tag=tag))
    index.add_to_pytorch("cu101", wheel("torchvision", "0.7.0+cu101", tag=tag))
    index.add(wheel("torchvision", "0.7.0"))
    index.add(wheel("models", "1.0", requires=["torchvision"]))
    assert (
        locked(project, "--torch", "1.6+cu101", "--pip", "models")["torchvision"] == "0.7.0+cu101"
    )


def test_users_own_pin_wins_over_a_known_limit(project, index):
    index.add(wheel("numpy", "2.0"))
    assert locked(project, "--torch", "1.6", "--pip", "numpy")["numpy"] == "1.16"
    assert locked(project, "--torch", "1.6", "--pip", "numpy>=2")["numpy"] == "2.0"


def test_cudnn_package_is_swapped_and_has_a_layer_of_its_own(project, index, conda_forge):
    index.add(torch_wheel("2.5.1", "12.4", requires=["nvidia-cudnn-cu12==9.1.0.70"]))
    index.add(wheel("nvidia-cudnn-cu12", "9.1.0.70"))
    index.add(wheel("nvidia-cudnn-cu12", "9.5.1.17"), "2025-06-01")
    assert locked(project, "--torch", "2.5.1", "--cudnn", "9.5")["nvidia-cudnn-cu12"] == "9.5.1.17"
    (lock,) = map(read_lock, project.folder.glob("dockerfiles/*"))
    assert [layer.name for layer in lock.layers] == [
        "python",
        "compiler",
        "framework",
        "cudnn",
        "packages",
    ]


def test_rendering_is_the_same_each_time_until_relock(project, index, conda_forge):
    project("render", "--torch", "1.6")
    first = snapshot(project)
    shutil.rmtree(project.folder / "dockerfiles")
    project("render", "--torch", "1.6", env={"CUDAMATRIX_BASE": "other", "TZ": "Asia/Tokyo"})
    assert snapshot(project) == first

    index.add(wheel("numpy", "1.17"))
    project("render", "--torch", "1.6")
    assert snapshot(project) == first
    assert locked(project, "--torch", "1.6", "--relock")["numpy"] == "1.17"


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda text: text[:100], "is damaged"),
        (lambda text: text.replace('"1.16"', json.dumps("1.16\nRUN evil")), "is damaged"),
        (lambda text: text.replace('"version": 1,', '"version": 3,'), "newer cudamatrix"),
    ],
)
def test_unreadable_lock_is_refused_and_left_alone(project, index, change, words):
    project("render", "--torch", "1.6")
    (path,) = project.folder.glob("dockerfiles/*/lock.json")
    path.write_text(change(path.read_text()))
    before = snapshot(project)
    assert words in project("render", "--torch", "1.6", code=3).stdout
    assert snapshot(project) == before


def test_control_suits_the_gpu_and_stays_out_of_git(project, index, conda_forge, fake_gpu):
    index.add(torch_wheel("1.12.1", "10.2"))  # the last for driver 440
    (stack,) = project.json("render", "--torch", "auto")["stacks"]
    assert (stack["version"], stack["cuda"]) == ("1.12.1", "10.2")
    assert (project.folder / stack["folder"] / ".gitignore").read_text() == "*\n"
