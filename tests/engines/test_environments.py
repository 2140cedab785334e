"""`bisect --good --bad`, `--as-of`, `snapshot` and what builds on them, with tiny real wheels."""

import json
import os
import shutil
import signal
import subprocess

import pytest

from tests.support.cli import finish, stored_trials, wait_until
from tests.support.environments import TORCH, contents, install, make_environment, package
from tests.support.needs import need
from tests.support.wheels import torch_files, torch_wheel, wheel

USES_HELPER = "import torch, trainer\ntrainer.fit()\n"
METRICS = {"0.1": "2020-01-01", "0.2": "2020-03-01", "0.3": "2020-05-01", "0.4": "2020-07-01"}
TRAINER = {"1.0": "2020-01-01", "1.1": "2020-02-01", "1.2": "2020-04-01", "1.3": "2020-06-01"}


def metrics(version):
    """From 0.3 on it lacks a function."""
    return package("metrics", version, "def count(): pass" * (version < "0.3"))


def trainer(version):
    """From 1.2 on it calls that function, and needs a package that it does not declare."""
    new = "import extra\ndef fit():\n    from metrics import count"
    return package("trainer", version, new if version >= "1.2" else "def fit(): pass", ["metrics"])


@pytest.fixture
def releases(index):
    for version, day in METRICS.items():
        index.add(metrics(version), day)
    for version, day in TRAINER.items():
        index.add(trainer(version), day)
    for name in ("extra", "other"):
        for version in ("1", "2"):
            index.add(package(name, version))
    return index


def culprits(found):
    return {c["name"]: (c["good"], c["bad"], c["first_bad"]) for c in found["culprits"]}


def bisect(project, good, bad, *more, **options):
    return project.json(
        "bisect", "--good", good, "--bad", bad, "--script", "a.py", *more, **options
    )


def test_budget_that_ends_before_the_good_end_has_run_gives_no_verdict(project, tmp_path):
    project.write("a.py", "import helper")
    good = make_environment(tmp_path / "good", TORCH, package("helper", "1"))
    found = bisect(project, good, make_environment(tmp_path / "bad", TORCH), "--trials", 1, code=4)
    assert (found["verdict"], found["before"]["trials"]) == ("inconclusive", 0)


@pytest.mark.slow_in_docker
def test_pair_from_two_freezes_with_a_fix_and_no_second_torch(project, engine, releases):
    project.write("a.py", USES_HELPER)
    project.write("good.txt", "metrics==0.1\nother==1\ntorch==1.6.0\ntrainer==1.0\n")
    editable = "# Editable install with no version control (mine==1)\n-e /nowhere/mine\n"
    project.write(
        "bad.txt", f"extra==1\nmetrics==0.4\n{editable}other==2\ntorch==1.6.0\ntrainer==1.3\n"
    )
    found = bisect(project, "good.txt", "bad.txt", "--python", 3.7, *engine)
    assert culprits(found) == {"metrics": ("0.1", "0.4", "0.3"), "trainer": ("1.0", "1.3", "1.2")}
    assert (found["verdict"], found["fix"]) == ("regression", ["pip install metrics==0.2"])
    assert [each["name"] for each in found["companions"]] == ["extra"]
    assert [each["name"] for each in found["not_varied"]] == ["mine"]
    assert len({trial.image for trial in stored_trials(project)}) == 1

    again = project(
        "bisect",
        "--good",
        "good.txt",
        "--bad",
        "bad.txt",
        "--python",
        3.7,
        "--script",
        "a.py",
        *engine,
    )
    assert " 0 new trials" in again.stdout
    project("report", "--output", "report.md")
    report = (project.folder / "report.md").read_text()
    assert "metrics 0.4 (since 0.3) together with trainer 1.3 (since 1.2)" in report


@pytest.mark.slow
def test_two_venvs_are_left_alone_and_run_shows_how_they_differ(project, releases, tmp_path):
    private = package("private", "1", "OK = True"), package("private", "2", "OK = False")
    good = make_environment(tmp_path / "good", TORCH, private[0], metrics("0.1"))
    bad = make_environment(tmp_path / "bad", TORCH, private[1], metrics("0.2"))
    before = contents(good), contents(bad)
    project.write("a.py", "import random, private\nassert private.OK or random.random() < 0.5\n")
    shown = project(
        "run", "--env", good, bad, "--script", "a.py", "--trials", 6, "--seed", 1
    ).stdout
    project("report", "--output", "report.md")
    for text in (shown, (project.folder / "report.md").read_text()):
        assert "metrics 0.1 to 0.2, private 1 to 2" in " ".join(text.split())
    assert f"bisect --good {good} --bad {bad}" in shown
    found = bisect(project, good, bad, "--seed", 1)
    assert (culprits(found), found["fix"]) == (
        {"private": ("1", "2", None)},
        ["pip install private==1"],
    )
    assert (contents(good), contents(bad)) == before


@pytest.mark.slow
def test_swapped_packages_are_as_after_a_real_install(project, releases, tmp_path):
    """Namespaces are merged, `.pth` files run, and what is gone is gone for every process."""
    script = "#!python\nimport sys, space.a\nsys.exit(space.a.VERSION == 2)"
    shared = package(
        "space-b", "1", files={"space/b.py": "", "space_b-1.data/scripts/tool": script}
    )

    def wheels(n):
        files = {"space/a.py": f"VERSION = {n}", f"only{n}.py": "", f"a{n}.pth": f"import only{n}"}
        return TORCH, shared, package("space-a", str(n), files=files), package(f"lone{n}", "1")

    good, bad = (make_environment(tmp_path / f"env{n}", *wheels(n)) for n in (1, 2))
    project.write(
        "a.py",
        """import importlib.metadata as m, importlib.util as u, subprocess, sys, space.a, space.b
n = space.a.VERSION
if (m.version("space-a"), f"only{n}" in sys.modules) != (str(n), True) or u.find_spec(f"only{3 - n}"):
    raise OSError("a mixture of two releases")
if bool(u.find_spec("lone1")) != ("lone1" in [d.name for d in m.distributions()]):
    raise OSError("half removed")
assert subprocess.call(["tool"]) == 0
""",  # noqa: E501
    )
    found = bisect(project, good, bad)
    assert list(culprits(found)) == ["space-a"]
    assert not any(each["other_error"] for each in found["environments"])


def test_variable_between_two_snapshots_and_no_secret_in_them(project, releases, tmp_path):
    folder = make_environment(tmp_path / "env", TORCH, metrics("0.1"))
    project.env |= {"PATH": f"{folder}/bin:{os.environ['PATH']}", "HF_TOKEN": "hf_" + "aB3dE5" * 6}
    assert project.json("snapshot", "good.json", env={"MKL_CBWR": "AUTO"}) == {
        "output": "good.json"
    }
    project("snapshot", "bad.json", env={"OMP_NUM_THREADS": "3"})
    saved = (project.folder / "good.json").read_text()
    assert json.loads(saved)["packages"] == {"metrics": "0.1", "torch": "1.6.0"}
    assert "aB3dE5" not in saved
    assert "--force" in project("snapshot", "good.json", code=2).stderr
    project.write("a.py", "import os\nassert 'MKL_CBWR' in os.environ\n")
    found = bisect(project, "good.json", "bad.json", env={"MKL_CBWR": "now"})
    assert [(c["kind"], c["name"], c["bad"]) for c in found["culprits"]] == [
        ("variable", "MKL_CBWR", None)
    ]
    assert found["fix"] == ["export MKL_CBWR=AUTO"]


def test_two_dates_give_the_release_and_its_day_and_the_fix_may_be_a_later_one(project, releases):
    releases.add(package("metrics", "0.5", "def count(): pass"), "2020-09-01")
    project.write("a.py", "from metrics import count\n")
    project.write("requirements.txt", "torch==1.6.0\nmetrics\n")
    dates = "--as-of", "2020-01-15", "2020-08-01", "--python", 3.7, "--engine", "local"
    found = project.json("bisect", *dates, "--script", "a.py")
    assert (culprits(found), found["broke_on"]) == (
        {"metrics": ("0.1", "0.4", "0.3")},
        "2020-05-01",
    )
    assert found["fix"] == ["pip install metrics==0.5"]


@pytest.mark.slow
def test_torch_is_a_difference_like_any_other(project, releases):
    for version in ("1.5.0", "1.5.1"):
        releases.add(torch_wheel(version, "10.2"))
    project.write("a.py", "import torch, other\nassert torch.__version__ < '1.5.1'\n")
    project.write("good.txt", "other==1\ntorch==1.5.0\n")
    project.write("bad.txt", "other==2\ntorch==1.6.0\n")
    found = bisect(project, "good.txt", "bad.txt", "--python", 3.7, "--engine", "local")
    assert culprits(found) == {"torch": ("1.5.0", "1.6.0", "1.5.1")}
    assert found["fix"] == ["pip install torch==1.5.0"]


def test_diagnose_goes_back_in_time_by_itself(project, releases, tmp_path):
    bad = make_environment(tmp_path / "bad", TORCH, metrics("0.4"), package("other", "2"))
    project.write("a.py", "from metrics import count\n")
    found = project.json("diagnose", "--env", bad, "--script", "a.py")
    assert (found["verdict"], found["fix"]) == ("explained", ["pip install metrics==0.2"])
    assert [(each["name"], each["first_bad"]) for each in found["culprits"]] == [("metrics", "0.3")]
    assert not releases.fetched("/files/other")


@pytest.mark.parametrize(
    ("code", "verdict", "status"),
    [
        ("assert False", "fails-everywhere", 0),
        ("pass", "not-reproduced", 0),
        ("import metrics\n1 / 0 if metrics.VERSION == '0.1' else [][0]", "inconclusive", 4),
        ("import os, sys\n1 / ('mark' not in os.listdir(sys.prefix))", "inconclusive", 4),
    ],
)
def test_nothing_is_blamed_without_evidence(project, releases, tmp_path, code, verdict, status):
    good = make_environment(tmp_path / "good", metrics("0.1"))
    bad = make_environment(tmp_path / "bad", metrics("0.2"))
    (bad / "mark").touch()
    project.write("a.py", code)
    found = bisect(project, good, bad, "--rarest", 0.5, code=status)
    assert (found["verdict"], found["culprits"], found["fix"]) == (verdict, [], [])


@pytest.mark.slow
def test_it_goes_on_after_ctrl_c(project, releases, tmp_path):
    good, bad = (make_environment(tmp_path / v, metrics(v)) for v in ("0.1", "0.4"))
    hold = tmp_path / "hold"
    hold.touch()
    project.write(
        "a.py",
        f"import metrics, os, time\nhold = {str(hold)!r}\n"
        "if metrics.VERSION == '0.3' and os.path.exists(hold):\n"
        "    open(hold, 'w').write('x')\n    time.sleep(60)\nmetrics.count()\n",
    )
    process = project.begin("bisect", "--good", good, "--bad", bad, "--script", "a.py")
    wait_until(hold.read_text)
    process.send_signal(signal.SIGINT)
    so_far = finish(process, 130)
    assert (culprits(so_far), so_far["fix"]) == ({"metrics": ("0.1", "0.4", None)}, [])
    hold.unlink()
    found = bisect(project, good, bad)
    assert (found["culprits"][0]["first_bad"], found["reused_trials"]) == ("0.3", so_far["trials"])


@pytest.mark.slow
def test_own_build_is_not_taken_for_the_published_release(project, releases, tmp_path):
    good = make_environment(tmp_path / "good", metrics("0.1"))
    bad = make_environment(tmp_path / "bad", package("metrics", "0.2", "# a fork"))
    project.write("a.py", "from metrics import count\n")
    found = bisect(project, good, bad)
    assert (culprits(found), found["culprits"][0]["own_build"]) == (
        {"metrics": ("0.1", "0.2", None)},
        True,
    )
    assert found["fix"] == ["pip uninstall -y metrics", "pip install metrics==0.2"]

    patched = make_environment(tmp_path / "patched", metrics("0.3"))
    with next(patched.glob("lib/*/site-packages/metrics/__init__.py")).open("a") as file:
        file.write("def count(): pass")
    found = bisect(project, patched, make_environment(tmp_path / "new", metrics("0.4")))
    assert (culprits(found), found["fix"]) == ({"metrics": ("0.3", "0.4", None)}, [])


@pytest.mark.slow
def test_python_is_blamed_only_if_a_clean_rebuild_agrees(project, releases, tmp_path, real_python):
    old = tmp_path / "old"
    subprocess.run([real_python / "env/bin/python", "-m", "venv", "--without-pip", old], check=True)
    new = make_environment(tmp_path / "new")
    (next(new.glob("lib/*/site-packages")) / "stray.pth").write_text(
        "import os; os.environ['A'] = '1'"
    )
    project.write("a.py", "import os\n1 / ('A' not in os.environ)\n")
    project.env["CUDAMATRIX_CONDA_CHANNEL"] = None
    found = bisect(project, old, new, code=4)
    assert (found["culprits"], "clean rebuild" in found["reason"]) == ([], True)


@pytest.mark.slow
def test_programs_set_up_and_a_second_breakage(project, releases):
    for version in "12":
        files = {f"tool-{version}.data/scripts/tool": f"#!/bin/sh\nexit {int(version) - 1}\n"}
        releases.add(package("tool", version, files=files))
    project.write(
        "a.py", "import subprocess\nfrom metrics import count\nsubprocess.check_call('tool')\n"
    )
    project.write("good.txt", "metrics==0.2\nother==1\ntool==1\ntorch==1.6.0\n")
    project.write("bad.txt", "metrics==0.3\nother==2\ntool==2\ntorch==1.6.0\n")
    setup = "--setup", "python -c 'import other' && pip install -q metrics==0.1"
    found = bisect(project, "good.txt", "bad.txt", "--python", 3.7, "--engine", "local", *setup)
    assert (list(culprits(found)), found["fix"]) == (
        ["metrics"],
        ["pip install metrics==0.2 tool==1"],
    )
    assert "CalledProcessError" in found["hidden_error"]


def test_command_that_starts_another_python_is_refused(project, releases, tmp_path):
    good, bad = (make_environment(tmp_path / v, metrics(v)) for v in ("0.1", "0.4"))
    command = bad / "bin/python", "-c", "from metrics import count"
    found = project.json("bisect", "--good", good, "--bad", bad, "--", *command, code=4)
    assert "Start it with plain `python`" in found["reason"]


def library(folder, name, source, *flags):
    need(shutil.which("cc"), "needs a C compiler")
    folder.mkdir(exist_ok=True)
    command = ["cc", "-shared", "-fPIC", "-xc", "-", f"-Wl,-soname,{name}", "-o", folder / name]
    subprocess.run([*command, *flags], input=source.encode(), check=True)
    return (folder / name).read_bytes()


@pytest.fixture
def linked(tmp_path):
    """A torch that finds NVIDIA's wheel as the real one does, that wheel, and an older one."""
    new = library(tmp_path / "new", "libcublas.so.12", "int added(void) { return 1; }")
    old = library(tmp_path / "old", "libcublas.so.12", "int of_old, more[9000] = {1};")
    flags = f"-L{tmp_path}/new", "-l:libcublas.so.12", "-Wl,--enable-new-dtags,-z,now"
    flags += ("-Wl,-rpath,$ORIGIN/../../nvidia/cublas/lib",)
    own = library(
        tmp_path / "torch",
        "libtorch.so",
        "int added(void); int f(void) { return added(); }",
        *flags,
    )
    files = torch_files("1.6.0", "10.2") | {"torch/lib/libtorch.so": own}
    files["torch/__init__.py"] += "ctypes.CDLL(os.path.dirname(__file__) + '/lib/libtorch.so')\n"
    place = "nvidia/cublas/lib/libcublas.so.12"
    return {
        "torch": wheel("torch", "1.6.0", files, ["nvidia-cublas-cu12"], is_hashed=True),
        "new": package("nvidia-cublas-cu12", "12.4", files={place: new}),
        "old": package("nvidia-cublas-cu12", "12.1", files={place: old}),
        "foreign": package("nvidia-cublas-cu11", "11.1", files={place: old}),
    }


def test_shadowed_library_is_named_and_proved(project, releases, linked, tmp_path):
    folder = make_environment(tmp_path / "env", linked["torch"], linked["new"])
    project.env |= {
        "PATH": f"{folder}/bin:{os.environ['PATH']}",
        "LD_LIBRARY_PATH": f"/kept:{tmp_path}/old",
    }
    project.write("a.py", "import torch\n")
    found = project.json("diagnose", "--script", "a.py")
    (fault,) = next(s for s in found["steps"] if s["name"] == "bisect")["found"]["installation"]
    assert (fault["file"], fault["proved"]) == (f"{tmp_path}/old/libcublas.so.12", True)
    assert (found["fix"], found["report"]) == (["export LD_LIBRARY_PATH=/kept"], None)
    findings = project.json("doctor", code=None)["findings"]
    (seen,) = (each["message"] for each in findings if each["topic"] == "Environment")
    assert f"{tmp_path}/old/libcublas.so.12 is loaded in place of" in seen


@pytest.mark.slow
def test_wheels_of_two_cudas_and_a_swapped_library(project, releases, linked, tmp_path):
    releases.add(linked["new"])
    torch, new = linked["torch"], linked["new"]
    good = make_environment(tmp_path / "good", torch, new)
    project.write("a.py", "import torch\n")
    found = bisect(
        project, good, make_environment(tmp_path / "both", torch, new, linked["foreign"])
    )
    assert [(each["kind"], each["proved"]) for each in found["installation"]] == [
        ("overwritten", True)
    ]
    assert found["fix"] == [
        "pip uninstall -y nvidia-cublas-cu11 nvidia-cublas-cu12",
        "pip install nvidia-cublas-cu12==12.4",
    ]
    found = bisect(project, good, make_environment(tmp_path / "older", torch, linked["old"]))
    assert culprits(found) == {"nvidia-cublas-cu12": ("12.4", "12.1", "12.1")}


def test_cpu_build_and_foreign_extension_are_seen(project, releases, fake_gpu, tmp_path):
    library(tmp_path / "c10", "libc10.so", "")
    flags = f"-L{tmp_path}/c10", "-Wl,--no-as-needed", "-lc10", f"-Wl,-rpath,{tmp_path}/c10,-z,now"
    code = "int _ZN3c104goneEv(void); int f(void) { return _ZN3c104goneEv(); }"
    extension = package(
        "fast", "1", files={"fast/_C.so": library(tmp_path / "x", "_C.so", code, *flags)}
    )
    cpu = wheel("torch", "1.6.0+cpu", torch_files("1.6.0+cpu", None), is_hashed=True)
    folder = make_environment(tmp_path / "env", cpu, extension)
    project.env["PATH"] = f"{folder}/bin:{os.environ['PATH']}"
    findings = project.json("doctor", code=None)["findings"]
    build, foreign = (each["message"] for each in findings if each["topic"] == "Environment")
    assert "was built without CUDA" in build
    assert "fast 1 was built for another torch" in foreign
    assert "fast/_C.so: undefined symbol" in foreign


def test_cpu_build_is_proved_by_a_trial_on_the_cuda_build(project, releases, fake_gpu, real_python):
    folder = project.folder / "env"
    subprocess.run(
        [real_python / "env/bin/python", "-m", "venv", "--without-pip", folder], check=True
    )
    install(folder, wheel("torch", "1.6.0+cpu", torch_files("1.6.0+cpu", None), is_hashed=True))
    project.write("a.py", "import torch\nassert torch.version.cuda, 'It has no CUDA'\n")
    found = project.json("diagnose", "--env", folder, "--script", "a.py")
    assert culprits(found) == {"torch": ("1.6.0", "1.6.0+cpu", None)}
    assert found["fix"] == ["pip uninstall -y torch", "pip install torch==1.6.0"]


@pytest.mark.parametrize(
    ("words", "cure"),
    [
        (["--good", "good.txt"], "Give both --good and --bad"),
        (["--good", "good.txt", "--bad", "nothing.txt"], "no file or folder nothing.txt"),
        (["--good", "good.txt", "--bad", "venv"], "venv:latest"),
        (["--good", "good.txt", "--bad", "good.txt", "--torch", "1.6"], "--torch does not go with"),
        (["--as-of", "2022-01-01", "2021-01-01"], "and then a later one"),
        (["--as-of", "1/2/2021", "2022-01-01"], "2024-06-30"),
        (["--as-of", "2021-01-01", "2022-01-01"], "--requirements"),
    ],
)
def test_bad_flags_name_their_cure(project, words, cure):
    project.write("good.txt", "torch==1.6.0\n")
    assert cure in project("bisect", *words, "--", "python", "-V", code=2).stderr
