"""Several stand-in GPUs, and several cudamatrix processes."""

import signal

import pytest

from tests.support.cli import finish, wait_until

USES_IT = "import os, sys, types; sys.modules['torch.cuda'] = types.SimpleNamespace(_initialized=1)"
# Fails if another trial is on its GPU. It waits until so many GPUs are busy, and then a while.
HOLDS_IT = """
import glob, os, sys, time
mark = os.path.join(os.environ["FAKE_GPU_STATE"], os.environ["CUDA_VISIBLE_DEVICES"])
os.mkdir(mark)
while len(glob.glob(os.environ["FAKE_GPU_STATE"] + "/GPU-*")) < int(sys.argv[1]):
    time.sleep(0.01)
time.sleep(float(sys.argv[2]))
os.rmdir(mark)
"""


@pytest.fixture
def three(project, fake_gpu, torch_env):
    (fake_gpu / "gpus").write_text("345")
    project.write("holds.py", HOLDS_IT)
    return ["--env", torch_env]


def test_one_bad_card_among_equal_ones_shows(project, three):
    code = f"{USES_IT}; assert os.environ['CUDA_VISIBLE_DEVICES'][4] != '4'"
    flags = [*three, "--gpu", "all", "--report", "r.md", "--", "python", "-c", code]
    run = project.json("run", *flags)
    found = [(cell["gpu"]["index"], cell["status"]) for cell in run["cells"]]
    assert found == [(0, "pass"), (1, "fail"), (2, "pass")]
    assert "--gpu 1 " in run["cells"][1]["replay"]
    (odd,) = run["odd_cards"]
    assert (odd["gpu"]["index"], odd["failures"], odd["other_trials"]) == (1, 3, 6)
    first_line = (project.folder / "r.md").read_text().splitlines()[0]
    assert first_line == "### TITAN RTX, driver 440.59 (B) fails more than its equals"
    assert "GPU 1 fails more than its equals" in project("run", *flags).stdout


@pytest.mark.parametrize(
    ("words", "visible", "indexes"),
    [
        (["2,0"], None, [2, 0]),
        (["0", "gpu-4444", "0"], None, [0, 1]),
        (["ALL"], "2,GPU-33,9,1", [2, 0]),
    ],
)
def test_ways_to_name_them(project, three, words, visible, indexes):
    flags = [*three, "--trials", 1, "--gpu", *words, "--", "true"]
    cells = project.cells(*flags, env={"CUDA_VISIBLE_DEVICES": visible})
    assert [cell["gpu"]["index"] for cell in cells] == indexes


def test_search_takes_one(project, three):
    assert "Give one" in project("bisect", "--torch", "1.1", "1.6", "--gpu", "all", code=2).stderr


@pytest.mark.slow
def test_gpus_work_side_by_side_and_ctrl_c_stops_all(project, three, fake_gpu):
    flags = [*three, "--gpu", "all", "--trials", 1, "--timeout", "60s", "--script", "holds.py"]
    assert [cell["status"] for cell in project.cells(*flags, "--", 3, 1)] == ["pass"] * 3
    process = project.begin("run", *flags, "--", 3, 600)
    wait_until(lambda: len(list(fake_gpu.glob("GPU-*"))) == 3)
    process.send_signal(signal.SIGINT)
    assert [cell["status"] for cell in finish(process, 130)["cells"]] == ["skipped"] * 3


@pytest.mark.slow
def test_two_commands_take_turns_on_one_gpu(project, three):
    flags = [*three, "--trials", 8, "--script", "holds.py", "--", 1, 0.2]
    both = [project.begin("run", *flags) for _ in range(2)]
    cells = [finish(process)["cells"][0] for process in both]
    assert [(cell["trials"], cell["failures"]) for cell in cells] == [(8, 0)] * 2
