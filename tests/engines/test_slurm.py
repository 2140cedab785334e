"""A matrix on a real Slurm with two nodes, which have no network. Their GPUs are stand-ins."""

import signal
from xml.etree import ElementTree

import pytest

from runner.engines.gpus import find_gpus
from tests.support.cli import finish, wait_until
from tests.support.slurm import cluster
from tests.support.wheels import torch_wheel

SLURM = ["--executor", "slurm"]
# Its third trial never ends, on the first node alone.
STICKS = """
import os, signal, sys, time
signal.signal(signal.SIGTERM, lambda *_: os._exit(int(sys.argv[2])))
if (os.environ["CUDAMATRIX_SEED"], os.environ["SLURMD_NODENAME"]) == ("2", "north"):
    time.sleep(2.5)
    open(sys.argv[1], "w").write(os.environ["SLURM_JOB_ID"] + " " + str(os.getpid()))
    time.sleep(600)
"""


@pytest.fixture(scope="module")
def own_slurm():
    with cluster() as slurm:
        yield slurm


@pytest.fixture
def slurm(project, own_slurm):
    project.env["SLURM_CONF"] = own_slurm.config
    return own_slurm


@pytest.fixture
def begin_stuck(project, slurm, torch_env, tmp_path):
    """Returns the command's process, the job that is stuck, and its trial's process id."""
    project.write("sticks.py", STICKS)
    mark = tmp_path / "stuck"

    def begin(*partitions, exit_code=1):
        flags = [*SLURM, "--device=cpu", "--env", torch_env, "--seed=0", "--partition", *partitions]
        process = project.begin("run", *flags, "--script", "sticks.py", "--", mark, exit_code)
        return process, *wait_until(lambda: mark.exists() and mark.read_text().split())

    return begin


def test_matrix_runs_on_each_gpu_type_and_is_reported_host_by_host(project, slurm, index, fake_gpu):
    index.add(torch_wheel("1.4.0", "10.1", 7603))
    (fake_gpu / "gpus-south").write_text("2")
    project.write("code/train.py", "")
    fails_south = "grep -q . fetched && ! grep -q 00000000 <(cut -f2 /proc/net/route | tail -n+2)"
    fails_south = f"bash -c '{fails_south} && [ $SLURMD_NODENAME = north ]'"
    fetch = f"import urllib.request as u; u.urlretrieve('{index.url}/simple/torch/', 'fetched')"
    workload = {"name": "mine", "project": "code", "setup": f'python -c "{fetch}"'}
    project.matrix(
        stacks=[{"torch": ["1.4", "1.5.0", "1.6"]}], workloads=[workload | {"command": fails_south}]
    )
    flags = [*SLURM, "--gpu-type", "TITAN", "v100", "--sbatch", "comment=a b"]
    cells = project.cells(*flags, "--report", "r.xml", "r.html")
    assert [(c["host"], c["requested"]["version"], c["status"]) for c in cells] == [
        ("north", "1.4.0", "pass"),
        ("north", "1.6.0", "pass"),
        ("south", "1.4.0", "fail"),
        ("south", "1.6.0", "fail"),
        *[(None, "1.5.0", "unavailable")] * 2,
    ]
    assert [cell["gpu"]["uuid"][4] for cell in cells[:4]] == list("1122")
    assert project.trial(cells[2])["host"] == "south"
    assert "--partition both --sbatch 'comment=a b' nodelist=south" in cells[2]["replay"]
    arrays = slurm("squeue", "-h", "-r", "-t", "all", "-o", "%K %k").splitlines()
    assert sorted(line for line in arrays if "a b" in line) == ["0 a b"] * 2 + ["1 a b"] * 2
    suites = ElementTree.parse(project.folder / "r.xml").getroot()
    said = [(suite.get("hostname"), suite.findtext(".//system-out")[:8]) for suite in suites[:4]]
    assert said == [("north", "pass 0/3")] * 2 + [("south", "FAIL 3/3")] * 2
    assert not list(project.folder.glob(".cudamatrix/jobs/*"))


@pytest.mark.parametrize("exit_code", [0, 1])
@pytest.mark.slow
def test_killed_job_is_no_result_and_keeps_its_finished_trials(
    project, slurm, begin_stuck, exit_code
):
    process, job, _ = begin_stuck("first", "second", exit_code=exit_code)
    slurm("scancel", job)
    killed, other = finish(process)["cells"]
    assert (killed["host"], killed["status"], killed["trials"]) == ("north", "error", 2)
    assert "was cancelled" in killed["reason"]
    assert (killed["failures"], project.trial(killed, 1)["seed"]) == (0, 1)
    assert (other["host"], other["status"], other["trials"]) == ("south", "pass", 3)


@pytest.mark.slow
def test_job_that_slurm_starts_again_goes_on(slurm, begin_stuck):
    process, job, _ = begin_stuck("first")
    slurm("scontrol", "requeue", job)
    (cell,) = finish(process)["cells"]
    assert (cell["status"], cell["trials"], len(cell["warnings"])) == ("pass", 5, 1)


def test_ctrl_c_cancels_the_jobs(slurm, begin_stuck):
    process, _, trial = begin_stuck("first")
    process.send_signal(signal.SIGINT)
    run = finish(process, 130)
    assert (run["interrupted"], run["cells"][0]["trials"]) == (True, 2)
    wait_until(lambda: not slurm("squeue", "-h") and not slurm("ps", "-o", "pid=", trial))


def test_clean_spares_the_stack_of_a_job_that_waits(project, slurm, index, tmp_path):
    project.env |= {"CUDAMATRIX_CACHE": tmp_path / "own", "DOCKER_HOST": f"unix://{tmp_path}/none"}
    flags = [*SLURM, "--device=cpu", "--torch", "1.6"]
    flags += ["--sbatch", "hold", "--trials", 1]
    process = project.begin("run", *flags, "--", "python", "-c", "import torch")
    wait_until(lambda: slurm("squeue", "-h") or process.poll() is not None, 200)
    project("clean")
    slurm("scontrol", "release", slurm("squeue", "-h", "-o", "%F").strip())
    assert [cell["status"] for cell in finish(process)["cells"]] == ["pass"]


def test_lost_job_of_a_killed_command_can_be_merged(project, slurm, begin_stuck):
    process, job, _ = begin_stuck("first")
    process.kill()
    process.communicate()
    slurm("scancel", job)
    project("merge", ".cudamatrix/jobs")
    project("report", "--output", "r.md")
    assert "pass 0/2" in (project.folder / "r.md").read_text()


def test_bad_node_is_not_passed_off_as_a_bad_stack(project, slurm, torch_env, tmp_path):
    (tmp_path / "same").symlink_to(torch_env)
    waits = f"cd {tmp_path}; touch $SLURMD_NODENAME; until ls north south; do sleep 0.1; done"
    flags = [*SLURM, "--device=cpu", "--env", torch_env, tmp_path / "same", "--report", "r.md"]
    flags += ["--sbatch", "time=7", "--", f"{waits}; [ $SLURMD_NODENAME = north ]"]
    done = project("run", *flags, env={"SBATCH_TIMELIMIT": "3"})
    for text in (done.stdout, (project.folder / "r.md").read_text()):
        assert "the stack cannot be told from the machine" in text
    assert "nodelist=south" in done.stdout.rpartition("all stacks on one")[2]
    assert slurm("squeue", "-h", "-r", "-t", "all", "-o", "%l").split().count("7:00") == 2


def test_node_without_its_gpu_gives_no_cpu_result(project, slurm, torch_env):
    if find_gpus().gpus:
        pytest.skip("needs a machine with no GPU")
    done = project("run", *SLURM, "--env", torch_env, "--", "true", code=3)
    assert "Slurm gave it no GPU" in done.stdout
    assert "CPU" not in done.stdout


@pytest.mark.parametrize(
    ("flags", "code", "words"),
    [
        (["--partition", "secnd"], 2, "Did you mean second?"),
        (["--gpu-type", "v100", "--partition", "first"], 2, "no GPU type v100 there"),
        (["--sbatch", "mem=1\ntouch x"], 2, "takes options like"),
        (["--sbatch", "out=x"], 2, "cannot set out"),
        (["--sbatch", "mem=9000G"], 3, "Slurm refused the jobs for partition both: Memory"),
        (["--gpu", "0"], 2, "Give --gpu-type"),
    ],
)
def test_mistakes(project, slurm, torch_env, flags, code, words):
    done = project("run", *SLURM, *flags, "--env", torch_env, "--", "true", code=code)
    assert words in done.stdout + done.stderr
