"""A forked trial is as a new process would be, and gives way to one where it could not be."""

from tests.support.cli import by_workload

SHOWS_ITSELF = """
import atexit, multiprocessing, os, random, sys, tempfile, threading, time, torch
if __name__ == "__main__":
    assert not hasattr(torch, "touched")
    torch.touched = True
    print(sys.argv, os.path.basename(__file__), sys.path[0] == os.getcwd(), repr(sys.stdin.read()))
    print(random.random(), torch.rand(), tempfile.gettempdir() == os.environ["TMPDIR"])
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.apply(abs, [-1]))
    threading.Timer(0.1, print, ["a late thread"]).start()
    atexit.register(print, "at exit")
    unclosed = open("/dev/stdout", "a")
    unclosed.write("never flushed")
    sys.exit(random.choice([None, 3, "a message"]))
"""


def test_each_isolation_gives_the_same_trials(project, stack):
    project.write("a.py", SHOWS_ITSELF)
    ways = ("fork", "process", "container")
    project.matrix(
        workloads=[{"name": w, "script": "a.py", "args": ["x y"], "isolation": w} for w in ways]
    )
    seen = {
        way: [project.trial(cell, n)["observation"] for n in range(2)]
        for way, cell in by_workload(project.cells(*stack, "--seed", 1, "--trials", 2)).items()
    }
    assert [trials[0]["forked"] for trials in seen.values()] == [True, False, False]
    ends = {way: [(t["exit_code"], t["log"], t["loaded"]) for t in seen[way]] for way in ways}
    assert ends["fork"] == ends["process"] == ends["container"]
    assert ends["fork"][0] != ends["fork"][1]
    assert "at exit" in ends["fork"][0][1]


def test_script_that_a_fork_would_disturb_gets_a_process(project, torch_env):
    project.write("early.py", "import os\nos.environ['OMP_NUM_THREADS'] = '1'\nimport torch")
    project.write("late.py", "import os, torch\nos.environ['A'] = '1'")
    project.write("own/main.py", "import tempfile; assert tempfile.IS_MINE")
    project.write("own/tempfile.py", "IS_MINE = True")
    commands = ["python late.py", "python early.py", "python own/main.py", "python -O late.py"]
    project.matrix(workloads=[{"name": c, "command": c, "trials": 1} for c in commands])
    trials = map(project.trial, project.cells("--env", torch_env))
    assert [(t["outcome"], t["observation"]["forked"]) for t in trials] == [
        ("pass", True),
        *[("pass", False)] * 3,
    ]


KILLS_THE_TEMPLATE = """
import glob, os
for path in glob.glob("/proc/[0-9]*"):
    with __import__("contextlib").suppress(OSError):
        is_sibling = open(path + "/stat").read().rpartition(")")[2].split()[1] == str(os.getppid())
        if is_sibling and int(path[6:]) != os.getpid():
            os.kill(int(path[6:]), 9)
"""


def test_trial_that_kills_its_template_does_not_reach_the_next(project, stack):
    (cell,) = project.cells(*stack, "--trials", 2, "--", "python", "-c", KILLS_THE_TEMPLATE)
    assert (cell["status"], project.trial(cell, 1)["observation"]["forked"]) == ("pass", True)


def test_drivers_cache_lasts_from_one_container_to_the_next(project, torch_image):
    command = "hostname >> $CUDA_CACHE_PATH/seen; cat $CUDA_CACHE_PATH/seen"
    (cell,) = project.cells("--image", torch_image, "--isolation", "container", "--", command)
    assert len(set(project.log(cell, 2).split())) == 3


FINDS_THE_HOLD = """
import os, pathlib, sys
for process in pathlib.Path("/proc").glob("[0-9]*"):
    try:
        is_sibling = f"PPid:\\t{os.getppid()}\\n" in (process / "status").read_text()
        if is_sibling and (process / "cmdline").read_bytes().endswith(b"hold\\0"):
            print(process.name)
    except OSError:
        pass
sys.exit(os.environ["CUDAMATRIX_SEED"] == "1")
"""


def test_driver_stays_open_only_between_forks_that_pass(project, torch_env, fake_gpu):
    project.write("a.py", FINDS_THE_HOLD)
    ways = ("fork", "process")
    project.matrix(workloads=[{"name": way, "script": "a.py", "isolation": way} for way in ways])
    fork, process = (
        [project.trial(cell, n)["observation"]["log"].split() for n in range(4)]
        for cell in project.cells("--env", torch_env, "--seed", 0, "--trials", 4)
    )
    assert [len(holds) for holds in fork] == [1] * 4
    assert fork[0] == fork[1] != fork[2] == fork[3]
    assert process == [[]] * 4
