"""NaN, numbers, time and memory as commands, with tiny releases of torch."""

import pytest

from tests.support.wheels import torch_wheel

NEW = "import torch, time\nis_new = torch.__version__ >= '1.6'\n"
NAN = NEW + "print('loss 0.5')\nprint('loss', float('nan') if is_new else 0.4)\n"
NUMBERS = (
    NEW + "base = 2.0\nloss = base / (1 + is_new)\nprint(f'loss {loss:.3f}', time.time(), 's')\n"
)
MEMORY = NEW + "small = b'x' * 1000\nlarge = b'x' * (100_000_000 + 200_000_000 * is_new)\n"
RANGE = "--torch", "1.4", "1.6", "--engine", "local", "--script", "a.py"
IN_NEW = "--torch", "1.6", "--engine", "local", "--script", "a.py"


@pytest.fixture(autouse=True)
def releases(index):
    for version, cuda in (("1.4.0", "10.1"), ("1.5.0", "10.2"), ("1.5.1", "10.2")):
        index.add(torch_wheel(version, cuda))


def pair(found):
    return found["before"]["value"], found["after"]["value"], found["verdict"]


def test_nan_is_hinted_at_then_bisected_and_is_no_plain_pass(project):
    project.write("a.py", NAN)
    printed = project("bisect", *RANGE, "--rarest", "0.7").stdout
    assert printed.index("prints NaN") < printed.index("Not reproduced")
    assert "--symptom nan" in printed
    assert pair(project.json("bisect", *RANGE, "--symptom", "nan")) == (
        "1.5.1",
        "1.6.0",
        "regression",
    )
    assert "prints NaN or infinity" in project("run", *IN_NEW, "--trials", 1).stdout
    project("run", *IN_NEW, "--trials", 1, "--strict", "--device", "cpu", code=1)


def test_numbers_are_bisected_located_and_plotted(project):
    project.write("a.py", NUMBERS)
    found = project.json("bisect", *RANGE, "--symptom", "numbers")
    assert pair(found) == ("1.5.1", "1.6.0", "changed")
    assert [found["values"][side]["median"] for side in ("before", "after")] == [2, 1]
    project("report", "--output", "report.html")
    assert "prints other numbers" in (project.folder / "report.html").read_text()
    cells = project.cells(*RANGE, "--symptom", "numbers", "--trials", 1)
    assert [cell["status"] for cell in cells] == ["pass", "fail"]


def test_memory_is_bisected_and_plotted(project):
    project.write("a.py", MEMORY)
    found = project.json("bisect", *RANGE, "--symptom", "memory")
    assert pair(found) == ("1.5.1", "1.6.0", "regression")
    assert found["values"]["ratio"] == pytest.approx(3, rel=0.1)
    project("report", "--output", "report.html")
    assert '<g class="rate">' in (project.folder / "report.html").read_text()


@pytest.mark.parametrize(
    ("flags", "cure"),
    [
        (["--symptom", "slow"], "Give --against"),
        (["--symptom", "slwo"], "slow"),
        (["--against", "cpu"], "Add --symptom"),
        (["--symptom", "numbers", "--against", "cpu"], "needs a GPU"),
        (["--symptom", "slow", "--against", "operators"], "is for --symptom numbers"),
        (["--metric", "accuracy"], "group"),
        (["--symptom", "nan", "--match", "x"], "Keep one"),
        (["--symptom", "numbers", "--tolerance", "lots"], "--tolerance"),
    ],
)
def test_flags_that_cannot_work_are_refused(project, flags, cure):
    project.write("a.py", NAN)
    assert cure in project("mitigate", *IN_NEW, *flags, code=2).stderr
