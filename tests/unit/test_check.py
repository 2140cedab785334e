"""The `check` command, on GPUs that the machine does not have."""

import pytest

from runner.stacks.builds import catalogue

OFFLINE = {"PIP_INDEX_URL": "http://127.0.0.1:1", "DOCKER_HOST": "tcp://127.0.0.1:1"}


def test_it_gives_verdict_reason_and_the_nearest_that_runs(project):
    flags = ["--torch", "1.1", "1.6", "2.1", "--gpu-model", "titan rtx", "--driver", "470.86"]
    old, fine, new = project.json("check", *flags, env=OFFLINE)["predictions"]
    assert (old["stack"]["cuda"], old["verdict"], old["cause"]) == (
        "9.0",
        "fails",
        "arch_unsupported",
    )
    assert (old["nearest"]["version"], old["nearest"]["cuda"]) == ("1.1.0", "10.0")
    assert (fine["verdict"], fine["cause"], fine["nearest"]) == ("runs", None, None)
    assert (new["cause"], new["nearest"]["cuda"]) == ("driver_too_old", "11.8")
    text = " ".join(project("check", *flags).stdout.split())
    assert "nearest that should run: --torch 1.1.0 --cuda 10.0" in text
    assert text.endswith("Nothing was run on a GPU.")
    assert list(project.folder.iterdir()) == []


def test_files_cards_stand_in_for_a_gpu_and_each_gets_its_own_control(project):
    project.matrix(stacks=[{"torch": "auto"}], gpus=["K80", {"name": "A100", "driver": "535.54"}])
    found = project.json("check")["predictions"]
    assert [(p["gpu"]["name"], p["stack"]["cuda"], p["verdict"]) for p in found] == [
        ("Tesla K80", "11.8", "runs"),
        ("A100", "12.6", "runs"),
    ]


def test_whole_catalogue_needs_no_network(project):
    found = project.json("check", "--catalogue", "--gpu-model", "8.6", env=OFFLINE)["predictions"]
    listed = {(b.framework, b.version, b.cuda) for b in catalogue.builds()}
    assert {tuple(p["stack"][k] for k in ("framework", "version", "cuda")) for p in found} == listed


@pytest.mark.parametrize(
    ("flags", "code", "message"),
    [
        ([], 3, '--gpu-model "RTX 3090"'),
        (["--gpu-model", "Voodoo 3"], 2, "does not name one known GPU"),
        (["--gpu-model", "T4", "--driver", "11.4"], 2, "`CUDA Version` there is something else"),
        (["--gpu-model", "T4", "--catalogue"], 2, "--catalogue takes every build"),
    ],
)
def test_refusals(project, flags, code, message):
    assert message in project("check", "--torch", "1.6", *flags, code=code).stderr


def test_unknown_card_in_the_file_is_named_with_its_line(project):
    project.write("matrix.yaml", "stacks:\n  - torch: 1.6\ngpus:\n  - T4\n  - Voodoo 3\n")
    assert "matrix.yaml:5: 'Voodoo 3'" in project("check", code=2).stderr
