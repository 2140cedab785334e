"""The records of shared images, and which suits a GPU."""

import json

import pytest

from runner.model.known_good import KnownGood
from runner.store.records import path_of, read_record, write_record

TITAN = {"name": "NVIDIA TITAN RTX", "capability": "7.5", "driver": "440.59"}
A100 = {"name": "NVIDIA A100", "capability": "8.0", "driver": "535.104"}


def evidence(name, gpu, trials=3):
    passes = {"workload": "smoke", "builtin": "smoke", "seconds": 1, "rate_ruled_out": 0.6}
    place = {"device": "gpu" if gpu else "cpu", "gpu": gpu, "date": "2026-01-01"}
    return {"id": name, **place, "workloads": [passes | {"trials": trials}]}


def record(version, cuda, *found):
    stack = {"id": f"torch{version}", "framework": "torch", "version": version, "cuda": cuda}
    lock = {"stack": stack["id"], "inputs": {"source": "pypi"}, "layers": []}
    return KnownGood(stack=stack, content="a" * 64, evidence=found, lock=lock)


@pytest.fixture
def shelf(project):
    for each in (
        record("1.4.0", "10.1", evidence("a", TITAN)),
        record("2.1.0", "12.1", evidence("b", A100)),
        record("2.2.0", "12.1", evidence("c", None)),
    ):
        write_record(each, path := path_of(each, project.folder))
        assert read_record(path) == each
    return project


@pytest.mark.parametrize(
    ("card", "expected"),
    [
        (["RTX 2080 Ti", "--driver", "440.59"], {"1.4.0": "likely", "2.1.0": "no", "2.2.0": "no"}),
        (["RTX 4090", "--driver", "550"], {"2.1.0": "likely", "2.2.0": "unknown", "1.4.0": "no"}),
    ],
)
def test_list_puts_what_suits_first(shelf, card, expected):
    listed = shelf.json("share list", "--gpu-model", *card)["records"]
    assert [(r["stack"]["version"], r["suits"]) for r in listed] == list(expected.items())
    assert "CPU evidence only" in shelf("share", "list").stdout


def test_one_machines_evidence_is_replaced_and_anothers_added():
    first = record("1.4.0", "10.1", evidence("a", None), evidence("b", TITAN))
    merged = record("1.4.0", "10.1", evidence("b", TITAN, 30), evidence("c", A100)).merged(first)
    assert {e.id: e.workloads[0].trials for e in merged.evidence} == {"a": 3, "b": 30, "c": 3}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"version": 2}, "newer cudamatrix"),
        ({"repository": "a; rm -rf ~"}, "is damaged"),
        ({"stack": {"id": "../../x"}}, "is damaged"),
        ({"evidence": []}, "is damaged"),
    ],
)
def test_unsound_record_is_refused_and_left_alone(shelf, change, words):
    path = next(shelf.folder.glob("images/torch1.4*"))
    path.write_text(text := json.dumps(json.loads(path.read_text()) | change))
    done = shelf("share", "list", "--json")
    assert (words in done.stderr, len(json.loads(done.stdout)["records"])) == (True, 2)
    assert path.read_text() == text


@pytest.mark.parametrize("name", ["https://a.example/b", "a.example/b:1", "a.example/B", "torch"])
def test_what_is_no_repository_is_refused(project, name):
    assert "no repository" in project("share", "push", name, code=2).stderr
