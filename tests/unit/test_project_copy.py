"""Which files a trial gets, and what it is told when it lacks one."""

import os
import subprocess

import pytest

from runner.diagnosis.failures import explain
from runner.diagnosis.missing_resources import MissingResource, missing_resource
from runner.execution.validity import what_it_lacked
from runner.execution.variant import Variant
from runner.guest.unrun import runner_of_tests
from runner.model.errors import BadInput
from runner.model.stack import Stack, StackRequest
from runner.model.trial import Observation
from runner.model.workload import Workload
from runner.workloads import snapshot
from runner.workloads.bundle import WorkloadBundle


@pytest.fixture
def bundle(matrix, project):
    def make(**keys):
        entry = {"command": "true", "project": str(project.folder), **keys}
        entry = {key: value for key, value in entry.items() if value is not None}
        (workload,) = matrix.workloads(f"workloads: [{entry}]")
        return WorkloadBundle(workload)

    return make


def variant_of(bundle):
    return Variant(Stack(id="any", request=StackRequest()), bundle)


def test_ignore_files_are_honoured(project, bundle, tmp_path):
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
    assert bundle(mounts="big").snapshot.names == {*kept, "src", "src/docs", "inside"}


def test_git_folder_can_be_let_in_and_an_ignored_module_is_named(project, bundle):
    for name in (".git/logs/HEAD", "data/__init__.py"):
        project.write(name, "")
    project.write(".gitignore", "data/\nlogs")
    project.write(".cudamatrixignore", "!.git")
    assert ".git/logs/HEAD" in bundle().snapshot.names
    seen = died_of("ModuleNotFoundError: No module named 'data'")
    lacked = what_it_lacked(seen, explain(seen), variant_of(bundle()))
    assert "It needs data, which is ignored" in str(lacked)


def test_empty_data_set_points_to_the_ignored_folder_and_another_error_does_not(project, bundle):
    project.write("train.py", "load('data')")
    project.write("data/a.png", "")
    project.write(".gitignore", "data")
    made = variant_of(bundle(command="python train.py"))
    empty, other = died_of("ValueError: got num_samples=0"), died_of("AttributeError: no_such_api")
    assert "It needs data/a.png" in str(what_it_lacked(empty, explain(empty), made))
    assert what_it_lacked(other, explain(other), made) is None
    assert made.spec(None, False).not_sent == ()


def test_digest_follows_the_files_and_the_data_but_not_what_is_ignored(project, bundle):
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
        seen.append(bundle(mounts="data").snapshot.digest)
    assert [seen.index(digest) for digest in seen] == [0, 0, 0, 3, 4]


def test_project_that_is_too_large_names_what_to_mount(project, bundle):
    with project.write("sets/images.bin", "").open("w") as file:
        file.truncate(snapshot.MAX_PROJECT_BYTES + 1)
    with pytest.raises(BadInput, match=r"sets has 2\.0 GB: add it to `mounts`"):
        bundle()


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
def test_bad_mount_is_refused(bundle, written):
    with pytest.raises(BadInput, match="mount"):
        bundle(mounts=written)


def died_of(line):
    log = f'Traceback (most recent call last):\n  File "train.py", line 1, in <module>\n{line}'
    return Observation(exit_code=1, log=log)


NO_FILE = "FileNotFoundError: [Errno 2] No such file or directory:"


@pytest.mark.parametrize(
    ("line", "want"),
    [
        (
            f"{NO_FILE} '/tmp/cudamatrix-x/tree/up/project/data/a b'",
            MissingResource("file", "data/a b"),
        ),
        (
            f"{NO_FILE} '/tmp/cudamatrix-x/tree/home/.cache/a'",
            MissingResource("file", "~/.cache/a"),
        ),
        (
            "FileNotFoundError: [Errno 2] File b'a.csv' does not exist: b'a.csv'",
            MissingResource("file", "a.csv"),
        ),
        ("OSError: a.txt not found.", MissingResource("file", "a.txt")),
        (
            "OSError: Unable to open file (name = 'a.h5', errno = 2, flags = 0)",
            MissingResource("file", "a.h5"),
        ),
        ("RuntimeError: Dataset not found. You can use download=True", MissingResource("file", "")),
        ("RuntimeError: File data/cache.pt cannot be opened.", MissingResource("writing")),
        (
            "RuntimeError: open file failed with strerror: Read-only file system",
            MissingResource("writing"),
        ),
        (
            "OSError: [Errno 30] Read-only file system: 'data/cache'",
            MissingResource("writing", "data/cache"),
        ),
        (
            "socket.gaierror: [Errno -3] Temporary failure in name resolution",
            MissingResource("network"),
        ),
        (
            "ImportError: libGL.so.1: cannot open shared object file",
            MissingResource("system", "libGL.so.1"),
        ),
        ("ImportError: libtorch_cpu.so: cannot open shared object file", None),
        (f"{NO_FILE} '/opt/stack/lib/python3.7/site-packages/torch/x'", None),
        ("ConnectionRefusedError: [Errno 111] Connection refused", None),
        ("AssertionError: Dataset directory data does not exist", MissingResource("file")),
        ("    assert os.path.isdir(root)\nAssertionError", MissingResource("file")),
        ("LookupError:\n*****\n  Resource punkt not found.", MissingResource("download")),
        ("OSError: [E050] Can't find model 'en'.", MissingResource("download")),
        ("git.exc.InvalidGitRepositoryError: /x", MissingResource("git")),
        ("AttributeError: file attribute not found", None),
        (NO_FILE.rstrip(":"), None),  # as when a DataLoader's worker has died
        ("KeyError: 'weight not found'", None),
        (
            "torch._inductor.exc.InductorError: RuntimeError: Failed to find C compiler. Please",
            MissingResource("compiler"),
        ),
        (
            "torch._dynamo.exc.BackendCompilerFailed: backend='inductor' raised:\n"
            "InvalidCxxCompiler: No working C++ compiler found in torch._inductor.config.cpp.cxx",
            MissingResource("compiler"),
        ),
        (
            "OSError: CUDA_HOME environment variable is not set. Please set it",
            MissingResource("nvcc"),
        ),
        (
            "RuntimeError: Too many open files. Communication with the workers",
            MissingResource("limit"),
        ),
        (
            "    raise KeyError(key) from None\nKeyError: 'DATA'",
            MissingResource("variable", "DATA"),
        ),
        ("RuntimeError: CUDA error: unspecified launch failure", None),
    ],
)
def test_what_a_trial_wanted(line, want):
    assert missing_resource(explain(seen := died_of(line)), seen.log) == want


def test_training_that_outlasts_the_default_deadline_is_no_hang_while_it_works(bundle):
    def lacked(hung, **keys):
        seen = Observation(timed_out=True, duration=600, silent_for=400, hung=hung)
        return what_it_lacked(seen, explain(seen), variant_of(bundle(**keys)))

    assert "--survive" in str(lacked(False))
    assert lacked(True) is None
    assert lacked(None, timeout="10m") is None


def test_every_mounted_file_counts_and_so_does_what_a_link_leads_to(project, bundle):
    project.write(".gitignore", "sets")
    for number in range(10_001):
        project.write(f"data/{number}", "")
    last, elsewhere = project.write("data/z/labels", "1"), project.write("sets/b", "1")
    (project.folder / "data/linked").symlink_to(elsewhere.parent)
    seen = [bundle(mounts="data").snapshot.digest]
    for path in (last, elsewhere):
        before = path.stat()
        path.write_text("2")
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        seen.append(bundle(mounts="data").snapshot.digest)
    assert len(set(seen)) == 3


def test_mistyped_folder_for_outputs_is_refused_and_not_made(project, bundle):
    for name in ("results/a", "run1/a"):
        project.write(name, "")
    with pytest.raises(BadInput, match="Did you mean results"):
        bundle(mounts=f"{project.folder}/reslts:results:rw")
    assert not (project.folder / "reslts").exists()
    assert bundle(mounts=f"{project.folder}/run2:out:rw").snapshot


@pytest.mark.parametrize(
    ("command", "sent"),
    [
        (
            "python ../t.py --log ../t.py.log | cat",
            "python ./_outside/1/t.py --log ../t.py.log | cat",
        ),
        (
            "python ../t.py && python ../b/t.py",
            "python ./_outside/1/t.py && python ./_outside/1/b/t.py",
        ),
        (
            "python ../b/t.py; python '../t.py'",
            "python ./_outside/1/t.py; python './_outside/2/t.py'",
        ),
        ("A=../t.py true ../t.py>x", "A=./_outside/1/t.py true ./_outside/1/t.py>x"),
    ],
)
def test_paths_in_a_command_are_replaced_word_by_word(project, command, sent):
    for name in ("t.py", "b/t.py", "w/keep"):
        project.write(name, f"# {name}")
    made = WorkloadBundle(Workload(name="w", command=command, folder=project.folder / "w"))
    assert sent in variant_of(made).spec(None, False).argv
    assert len(set(made.sent.contents.values())) == 1 + ("b/" in command)


@pytest.mark.parametrize(
    ("name", "text", "runner"),
    [
        ("test_a.py", "def test_a(): pass", "pytest"),
        ("checks.py", "import torch\nclass TestA:\n    def test_a(self): pass", "pytest"),
        (
            "test_a.py",
            "seed(0)\nclass A(unittest.TestCase):\n    def test_a(self): pass",
            "unittest",
        ),
        ("test_a.py", "def test_a(): pass\ntest_a()", None),
        ("test_a.py", "def test_a(): pass\nif __name__ == '__main__': go()", None),
        ("train.py", "def test_step(): pass\nfor x in y: train()", None),
        ("test_a.py", "log = getLogger(__name__)\nentry = app.main\ndef test_a(): pass", "pytest"),
        (
            "test_a.py",
            "class B(TestCase): pass\nclass C(B):\n    def test_a(self): pass",
            "unittest",
        ),
        ("train.py", "def test(m): pass\ndef run(): test(1)\ntry: run()\nfinally: pass", None),
        ("train.py", "def test(m): pass\ndef train(): pass\nresult = train()", None),
        ("model.py", "class A(LightningModule):\n    def test_step(self): pass", None),
        ("test_model.py", "def evaluate(): pass\nevaluate()", None),
    ],
)
def test_file_of_tests_gets_a_runner(project, name, text, runner):
    assert runner_of_tests(project.write(name, text)) == runner


@pytest.mark.parametrize(
    ("keys", "cure"),
    [
        ({"script": "ran.ipynb", "command": None}, "no cell of code"),
        ({"command": ["python", "ran.ipynb"]}, "Give --script ran.ipynb"),
        ({"command": ["ran.ipynb"]}, "no cell of code"),
        ({"command": "python3 -u test_a.py | tee log"}, "python -m pytest test_a.py"),
    ],
)
def test_what_python_would_not_run_is_refused(project, bundle, keys, cure):
    project.write("ran.ipynb", '{"cells": []}')
    project.write("test_a.py", "def test_a(): assert False")
    with pytest.raises(BadInput, match=cure):
        bundle(**keys)
