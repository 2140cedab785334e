"""`bisect` and `mitigate` as commands, on tiny wheels."""

import shlex
import signal
import subprocess

import pytest

from tests.support.cli import stored_trials
from tests.support.wheels import torch_wheel, wheel

LAUNCH = "raise RuntimeError('CUDA error: unspecified launch failure')"
QUICK = ["--rarest", "0.5", "--seed", "1"]


def fails_if(project, condition):
    project.write("repro.py", f"import os, random, sys, torch\nif {condition}:\n    {LAUNCH}\n")
    return ["--script", "repro.py", *QUICK]


def versions(document):
    return document["before"]["version"], document["after"]["version"]


def test_releases_and_the_component_at_fault(project, index):
    for version, cuda in (("1.1.0", "9.0"), ("1.2.0", "10.0")):
        index.add(torch_wheel(version, cuda, 7501))
    index.add(torch_wheel("1.3.1", "10.1", 7501))  # and no 1.3.0
    index.add_to_pytorch("cu100", torch_wheel("1.1.0", "10.0", 7501, tag="cp37-cp37m-linux_x86_64"))
    bisect = ["--engine", "local", "--torch", "1.1", "1.3"]

    flags = bisect + fails_if(project, "torch.version.cuda == '9.0'")
    found = project.json("bisect", *flags)
    assert (found["verdict"], *versions(found), found["component"]) == (
        "fix",
        "1.1.0",
        "1.2.0",
        "cuda",
    )
    assert [change["name"] for change in found["changes"][0]["changed"]] == ["torch", "cuda"]
    assert (found["device"], found["remaining"], found["reused_trials"]) == ("cpu", [], 0)

    # Asked again, it goes on from the stored trials.
    text = project("bisect", *flags).stdout
    assert "Fix: repro stops failing between torch 1.1.0 and 1.2.0" in text
    assert "The change that matters is that of CUDA." in text
    assert f"and {found['trials']} stored ones" in text
    assert text.strip().endswith("It is no GPU result.")
    (command,) = [line for line in text.splitlines() if "workarounds:" in line]
    words = shlex.split(command)[4:]
    assert project.json(*words, "--trials", 1, code=4)["stack"]["version"] == "1.1.0"

    found = project.json("bisect", *bisect, *fails_if(project, "torch.__version__ >= '1.2'"))
    assert (found["verdict"], *versions(found)) == ("regression", "1.1.0", "1.2.0")
    assert (found["component"], found["reused_trials"]) == ("torch", 0)

    found = project.json("bisect", *bisect, *fails_if(project, "torch.__version__ >= '1.3'"))
    assert versions(found) == ("1.2.0", "1.3.1")
    assert [stack["version"] for stack in found["untested"]] == ["1.3.0"]
    assert [stack["version"] for stack in found["remaining"]] == ["1.2.0", "1.3.0", "1.3.1"]

    found = project.json("bisect", *bisect, *fails_if(project, "False"))
    assert (found["verdict"], found["before"], found["changes"]) == ("not-reproduced", None, [])
    assert found["rate_ruled_out"] < 0.5
    assert [stack["version"] for stack in found["ruled_out_in"]] == ["1.1.0", "1.3.1"]

    flags = bisect + fails_if(project, "True")
    assert project.json("bisect", *flags, "--trials", 2, code=4)["verdict"] == "inconclusive"
    assert "suspect the code" in project("bisect", *flags).stdout


@pytest.mark.slow
def test_package_in_an_image_and_going_on_after_an_interruption(project, index, torch_image):
    for version in ("1.0", "1.1", "1.1.5", "2.0"):
        index.add(wheel("kernels", version))
    project.write(
        "repro.py",
        "import kernels, random\n"
        f"if kernels.__version__ >= '1.1.5' and random.random() < 0.6:\n    {LAUNCH}\n",
    )
    flags = ["--image", torch_image, "--package", "kernels", "1.0", "1.1", "--script", "repro.py"]
    first = project.start(
        *("bisect", *flags, "--seed", 1),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )
    assert any("So far: the failure" in line for line in first.stderr)
    first.send_signal(signal.SIGINT)
    assert "The same command resumes from here" in first.communicate()[0]
    assert first.returncode == 130

    found = project.json("bisect", *flags, *QUICK)
    assert [stack["value"] for stack in found["candidates"]] == ["1.0", "1.1", "1.1.5"]
    assert (found["before"]["value"], found["after"]["value"]) == ("1.1", "1.1.5")
    assert found["component"] == "kernels"
    assert found["reused_trials"] > 0


def test_reworded_error_is_one_fault_and_takes_few_trials(project, index):
    for version, cuda in (("1.1.0", "9.0"), ("1.2.0", "10.0"), ("1.3.1", "10.1")):
        index.add(torch_wheel(version, cuda, 7501))
    project.write(
        "repro.py",
        "import torch\n"
        "said = {'1.1.0': 'expected backend CPU', '1.2.0': 'expected device cpu'}\n"
        "if torch.__version__ in said:\n    raise RuntimeError(said[torch.__version__])\n",
    )
    flags = ["--engine", "local", "--torch", "1.1", "1.3", "--script", "repro.py"]
    found = project.json("bisect", *flags)
    assert (found["verdict"], *versions(found)) == ("fix", "1.2.0", "1.3.1")
    assert [stack["version"] for stack in found["untested"]] == ["1.3.0"]  # it has no wheel
    assert len(found["searches"]) == 1
    assert found["trials"] <= 16
    assert "1.3.1 passed 7 trials, so a second fault" in project("bisect", *flags).stdout


def test_nothing_that_can_be_built_is_no_verdict(project, index):
    flags = ["--engine", "local", "--torch", "1.1", "1.3", *fails_if(project, "True")]
    found = project.json("bisect", *flags, code=3)
    assert (found["verdict"], found["trials"], len(found["untested"])) == ("inconclusive", 0, 3)


def test_change_comes_with_the_remedy_of_a_known_cause(project, index):
    index.add(torch_wheel("1.5.1", "10.2"))
    error = "raise OSError('Weights only load failed')"
    project.write("a.py", f"import torch\nif torch.__version__ == '1.6.0':\n    {error}")
    done = project("bisect", "--engine", "local", "--torch", "1.5.1", "1.6", "--script", "a.py")
    assert "weights_only=False" in done.stdout.partition("starts failing")[2]


def test_replayed_seed_counts_once(project, index):
    index.add(torch_wheel("1.5.1", "10.2"))
    flags = ["--engine", "local", *fails_if(project, "True")[:2]]
    for _ in range(2):
        project("run", "--torch", "1.6", *flags, "--seed", 7, "--trials", 2)
    found = project.json("bisect", "--torch", "1.5.1", "1.6", *flags, "--trials", 1, code=4)
    assert found["reused_trials"] == 2


def statuses(document):
    return {each["name"]: each["status"] for each in document["mitigations"]}


def test_mitigate_finds_the_switch_that_cures(project, stack):
    condition = "'CUDA_LAUNCH_BLOCKING' not in os.environ and random.random() < 0.7"
    flags = [*stack, *fails_if(project, condition)]
    found = project.json("mitigate", *flags)
    assert (found["verdict"], found["cure"]) == ("cured", "launch-blocking")
    assert 0 < found["rate_ruled_out"] <= 0.5
    # The tiny torch has none of the switches that are not variables.
    tried = {name: status for name, status in statuses(found).items() if status != "not-applicable"}
    assert tried.pop("launch-blocking") == "cured"
    assert (set(tried.values()), "cublas-workspace" in tried) == ({"fails"}, True)
    assert "cudnn-off" not in tried


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("sys.exit('another error')", "fails"),
        ("del os.environ['CUDA_LAUNCH_BLOCKING']", "not-applicable"),
    ],
)
def test_another_failure_or_a_switch_that_was_undone_is_no_cure(project, torch_env, ending, status):
    project.write(
        "repro.py",
        f"import os, sys\nif 'CUDA_LAUNCH_BLOCKING' not in os.environ:\n    {LAUNCH}\n{ending}",
    )
    found = project.json(
        "mitigate", "--env", torch_env, "--script", "repro.py", "--match", "launch"
    )
    assert (found["verdict"], statuses(found)["launch-blocking"]) == ("no-cure", status)


@pytest.mark.slow
def test_slow_cure_gets_a_later_deadline_and_its_slowdown(project, torch_env):
    project.write(
        "repro.py",
        "import os, random, time\n"
        "if 'CUDA_LAUNCH_BLOCKING' in os.environ:\n    time.sleep(1.2)\n"
        f"elif random.random() < 0.6:\n    {LAUNCH}\n",
    )
    flags = ["--env", torch_env, "--script", "repro.py", "--timeout", "1s", *QUICK]
    found = project.json("mitigate", *flags)
    (cure,) = [each for each in found["mitigations"] if each["status"] == "cured"]
    assert cure["slowdown"] > 1


def test_mitigate_with_no_failure(project, torch_env):
    text = project("mitigate", "--env", torch_env, *fails_if(project, "False")).stdout
    assert "Not reproduced" in text


def test_later_deadline_alone_is_no_cure(project, torch_env):
    flags = ["--env", torch_env, "--timeout", "0.4s", "--rarest", "0.9", "--", "sleep", "0.42"]
    found = project.json("mitigate", *flags, code=4)
    assert (found["verdict"], found["cure"]) == ("inconclusive", None)


@pytest.mark.slow
def test_package_that_had_to_move_as_well_is_tested_apart(project, index, torch_image):
    for version, needs in (("1.0", "dep<2"), ("2.0", "dep")):
        index.add(wheel("front", version, requires=[needs]))
        index.add(wheel("dep", version))
    flags = fails_if(project, "__import__('dep').__version__ == '2.0'")
    found = project.json("bisect", "--image", torch_image, "--package", "Front", 1, 2, *flags)
    assert (found["verdict"], found["component"]) == ("regression", "dep")


def test_mitigate_goes_on_where_its_budget_ended(project, torch_env):
    flags = ["--env", torch_env, *fails_if(project, "'CUDA_LAUNCH_BLOCKING' not in os.environ")]
    project("mitigate", *flags, "--trials", 4, code=4)
    found = project.json("mitigate", *flags)
    assert (found["cure"], found["trials"]) == ("launch-blocking", len(stored_trials(project)))
    project("mitigate", *flags, "--trials", 4, code=4)
    assert project.json("mitigate", "--fresh", *flags, "--trials", 4, code=4)["trials"] == 4


def test_bisect_of_a_project_with_its_packages_and_set_up(project, index):
    index.add(torch_wheel("1.5.1", "10.2"))
    index.add(wheel("helper", "1.0"))
    project.write("paper/requirements.txt", "torch==1.5.1\nhelper")
    code = (
        f"import helper, torch\nif torch.__version__ == open('bad').read().strip():\n    {LAUNCH}"
    )
    project.write("paper/train.py", code)
    flags = ["--engine=local", "--torch", "1.5.1", "1.6", "--project", "paper", *QUICK]
    found = project.json("bisect", *flags, "--setup", "echo 1.6.0 >bad", "--", "python train.py")
    assert (found["verdict"], *versions(found)) == ("regression", "1.5.1", "1.6.0")
