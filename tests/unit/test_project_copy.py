"""Which files a trial gets, and what it is told when it lacks one."""

import subprocess

import pytest

from runner.diagnosis.failures import explain
from runner.diagnosis.wants import Want, want_of
from runner.model.errors import BadInput
from runner.model.trial import Observation
from runner.workflows import snapshot
from runner.workflows.fairness import what_it_lacked
from runner.workflows.payload import Payload


@pytest.fixture
def payload(matrix, project):
    def make(**keys):
        entry = {"command": "true", "project": str(project.folder), **keys}
        (workload,) = matrix.workloads(f"workloads: [{entry}]")
        return Payload(workload)

    return make


def test_ignore_files_are_honoured(project, payload, tmp_path):
    kept = ["train.py", "forced.log", "keep.pt", "src/docs/a.md", "src/b.log", "src/.gitignore"]
    dropped = ["a.log", "x.pt", "docs/a.md", "src/out/a", "venv/pyvenv.cfg", "big/a", "mine.txt"]
    for name in [*kept, *dropped, "dockerfiles/torch1/lock.json", "src/__pycache__/a.pyc"]:
        project.write(name, "")
    project.write(".gitignore", "*.log\n*.pt\n.*ignore\n")
    project.write("src/.gitignore", "out/\n!b.log\n!.gitignore")
    project.write(".dockerignore", "docs")
    project.write(".cudamatrixignore", "!keep.pt\nmine.txt")
    (project.folder / "outside").symlink_to(tmp_path)
    (project.folder / "inside").symlink_to(project.folder / "train.py")
    for words in (["init", "-q"], ["add", "-f", "forced.log"]):
        subprocess.run(["git", *words], cwd=project.folder, check=True)
    assert payload(mounts="big").snapshot.names == {*kept, "src", "src/docs", "inside"}


def test_git_folder_can_be_let_in_and_an_ignored_module_is_named(project, payload):
    for name in (".git/logs/HEAD", "data/__init__.py"):
        project.write(name, "")
    project.write(".gitignore", "data/\nlogs")
    project.write(".cudamatrixignore", "!.git")
    assert ".git/logs/HEAD" in payload().snapshot.names
    seen = died_of("ModuleNotFoundError: No module named 'data'")
    assert "It needs data, which is ignored" in what_it_lacked(seen, explain(seen), payload())


def test_digest_follows_the_files_and_the_data_but_not_what_is_ignored(project, payload):
    project.write(".gitignore", "logs")
    project.write("data/a", "1")
    seen = []
    for name, text in (
        ("a.py", "1"),
        ("logs/a", ""),
        ("a.py", "1"),
        ("a.py", "2"),
        ("data/a", "22"),
    ):
        project.write(name, text)
        seen.append(payload(mounts="data").snapshot.digest)
    assert [seen.index(digest) for digest in seen] == [0, 0, 0, 3, 4]


def test_project_that_is_too_large_names_what_to_mount(project, payload):
    with project.write("sets/images.bin", "").open("w") as file:
        file.truncate(snapshot.MAX_PROJECT_BYTES + 1)
    with pytest.raises(BadInput, match=r"sets has 2\.0 GB: add it to `mounts`"):
        payload()


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("data", ("data", False)),
        ("./data/:inputs:rw", ("inputs", True)),
        ("../data:ro", ("../data", False)),
        ("/srv/coco", ("/srv/coco", False)),
        ({"data": "/data"}, ("/data", False)),
        ([{"source": "data", "writable": "true"}], ("data", True)),
    ],
)
def test_mount_as_written(matrix, written, expected):
    (workload,) = matrix.workloads(f"workloads: [{ {'command': 'x', 'mounts': written} }]")
    assert [(mount.target, mount.writable) for mount in workload.sandbox.mounts] == [expected]


@pytest.mark.parametrize("written", [".", "a:/", "a:../../b", "a:b:c:d", ["a", "b:a/b"], "absent"])
def test_bad_mount_is_refused(payload, written):
    with pytest.raises(BadInput, match="mount"):
        payload(mounts=written)


def died_of(line):
    log = f'Traceback (most recent call last):\n  File "train.py", line 1, in <module>\n{line}'
    return Observation(exit_code=1, log=log)


NO_FILE = "FileNotFoundError: [Errno 2] No such file or directory:"


@pytest.mark.parametrize(
    ("line", "want"),
    [
        (f"{NO_FILE} '/tmp/cudamatrix-x/tree/up/project/data/a b'", Want("file", "data/a b")),
        (f"{NO_FILE} '/tmp/cudamatrix-x/tree/home/.cache/a'", Want("file", "~/.cache/a")),
        (
            "FileNotFoundError: [Errno 2] File b'a.csv' does not exist: b'a.csv'",
            Want("file", "a.csv"),
        ),
        ("OSError: a.txt not found.", Want("file", "a.txt")),
        (
            "OSError: Unable to open file (name = 'a.h5', errno = 2, flags = 0)",
            Want("file", "a.h5"),
        ),
        ("RuntimeError: Dataset not found. You can use download=True", Want("file", "")),
        ("OSError: [Errno 30] Read-only file system: 'data/cache'", Want("writing", "data/cache")),
        ("socket.gaierror: [Errno -3] Temporary failure in name resolution", Want("network")),
        ("ImportError: libGL.so.1: cannot open shared object file", Want("system", "libGL.so.1")),
        ("ImportError: libtorch_cpu.so: cannot open shared object file", None),
        (f"{NO_FILE} '/opt/stack/lib/python3.7/site-packages/torch/x'", None),
        ("ConnectionRefusedError: [Errno 111] Connection refused", None),
        ("AssertionError: Dataset directory data does not exist", Want("file")),
        ("    assert os.path.isdir(root)\nAssertionError", Want("file")),
        ("LookupError:\n*****\n  Resource punkt not found.", Want("download")),
        ("OSError: [E050] Can't find model 'en'.", Want("download")),
        ("git.exc.InvalidGitRepositoryError: /x", Want("git")),
        ("AttributeError: file attribute not found", None),
        (NO_FILE.rstrip(":"), None),  # as when a DataLoader's worker has died
        ("KeyError: 'weight not found'", None),
        ("RuntimeError: CUDA error: unspecified launch failure", None),
    ],
)
def test_what_a_trial_wanted(line, want):
    assert want_of(explain(seen := died_of(line)), seen.log) == want


def test_training_that_outlasts_the_default_deadline_is_no_hang_while_it_prints(payload):
    def lacked(silent_for, **keys):
        seen = Observation(timed_out=True, duration=600, silent_for=silent_for)
        return what_it_lacked(seen, explain(seen), payload(**keys))

    assert "--survive" in lacked(2)
    assert lacked(400) is None
    assert lacked(2, timeout="10m") is None
