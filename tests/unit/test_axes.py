"""Which stacks a bisect goes over."""

from datetime import date
from functools import partial

import pytest

from runner.diagnosis.compatibility import can_start, suits
from runner.diagnosis.gpu_names import card_named
from runner.model.stack import StackRequest
from runner.stacks.axes import AXES, AxisMaker, VersionRange
from runner.stacks.builds.resolve import Resolver
from runner.stacks.indexes.sources import Sources
from runner.stacks.locking import pip_rules


@pytest.fixture
def axis(tmp_path):
    def make(name, old, new, gpu=None, **held):
        card, sources = gpu and card_named(gpu), Sources(tmp_path)
        resolver = Resolver(sources, partial(suits, card=card))
        maker = AxisMaker(resolver, sources, partial(can_start, card=card), lambda event: None)
        return maker.make(StackRequest(framework="torch", **held), VersionRange(name, old, new))

    return make


def test_releases_run_from_the_first_old_to_the_last_new(axis):
    found = axis("torch", "1.1", "1.6")
    assert found.values == ["1.1.0", "1.2.0", "1.3.0", "1.3.1", "1.4.0", "1.5.0", "1.5.1", "1.6.0"]
    assert {(s.source, s.python, pip_rules.as_of(s, s.build).year) for s in found.stacks} == {
        ("pypi", "3.7", 2020)
    }
    assert axis("torch", "1.10", "1.9").values == ["1.9.0", "1.9.1", "1.10.0", "1.10.1", "1.10.2"]
    assert axis("torch", "1.0", "1.1").values == ["1.0.0", "1.0.1", "1.1.0"]


def test_python_is_held_across_the_major_release(axis):
    assert len({stack.python for stack in axis("torch", "1.12", "2.1").stacks}) == 1


def test_build_is_pips_unless_that_cannot_start_on_the_gpu(axis):
    def cudas(*span, **options):
        return [stack.cuda for stack in axis("torch", *span, **options).stacks]

    assert cudas("1.6", "1.8", gpu="RTX 4090") == ["10.2", "11.0", "11.0", "11.1", "11.1"]
    assert cudas("1.1", "1.2", gpu="Titan RTX") == ["9.0", "10.0"]
    assert cudas("1.1", "1.4", cuda="10.0") == ["10.0"] * 5


def test_other_axes(axis):
    assert axis("cuda", "9", "10", version="1.5").values == ["9.2", "10.1", "10.2"]
    on_conda = axis("cuda", "11.0", "11.2", version="1.10.0")
    assert [(s.source, s.cuda, s.python) for s in on_conda.stacks] == [
        ("conda-forge", cuda, "3.9") for cuda in ("11.0", "11.2")
    ]
    cudnns = axis("cudnn", "9.1", "9.3", version="2.5.1")
    assert (
        cudnns.values
        == [s.cudnn for s in cudnns.stacks]
        == ["9.1.0", "9.1.1", "9.2.0", "9.2.1", "9.3.0"]
    )
    assert axis("python", "3.8", "3.12", version="1.13").values == ["3.8", "3.9", "3.10", "3.11"]


def test_new_axis_is_a_function_and_a_line_in_the_table(axis, monkeypatch):
    def days(maker, base, span):
        held = maker.held_still(base).request
        ends = (span.old, span.new)
        return {day: held.model_copy(update={"as_of": date.fromisoformat(day)}) for day in ends}

    monkeypatch.setitem(AXES, "as_of", days)
    found = axis("as_of", "2020-08-01", "2021-08-01", version="1.6")
    assert [str(stack.request.as_of) for stack in found.stacks] == found.values
    assert len({stack.id for stack in found.stacks}) == 2


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "no flag would vary"),
        (["--torch", "1.1", "1.6", "--cuda", "9.0", "10.2"], "--torch and --cuda would vary"),
        (["--torch", "1.1", "1.3", "1.6"], "the two ends of a range"),
        (["--torch", "1.6", "1.6.0"], "only 1.6.0 fits"),
        (["--torch", "1.6", "--cudnn", "7", "8"], "has its cuDNN built in"),
        (["--torch", "1.6", "--package", "six", "1", "two"], "a name and two versions"),
        (["--torch", "1.6", "--package", "a b", "1", "2"], "a name and two versions"),
        (["--torch", "1.1", "1.6", "--confidence", "95"], "not a number from 0.5 to under 1"),
        (["--torch", "1.1", "1.6", "--max-time", "soon"], "--max-time: 'soon'"),
    ],
)
def test_refusal_comes_before_anything_is_written(project, words, message):
    assert message in project("bisect", *words, code=2).stderr
    assert list(project.folder.iterdir()) == []
