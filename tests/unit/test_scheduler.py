"""The scheduler with its real store and builds, on an engine that starts no process."""

import json
import time
from contextlib import contextmanager, nullcontext
from dataclasses import replace

import pytest

from runner.building import retries
from runner.context import Context
from runner.engines.base import Installed
from runner.engines.choice import Engines
from runner.execution import runs
from runner.execution.runs import RunOptions, open_run
from runner.execution.scheduler import Policy
from runner.execution.trials import BudgetSpent, TrialNotCounted
from runner.execution.variant import Variant
from runner.guest.probe import MARK
from runner.model.errors import StackUnavailable, WorkloadLacks
from runner.model.settings import Settings
from runner.model.stack import Stack, StackRequest
from runner.stacks.indexes.sources import Sources
from tests.support.fake_trials import GPU, bundle, passed, raised

A, B = (Stack(id=name, request=StackRequest(image=name)) for name in "ab")
TRAIN = bundle()
NO_INPUT = raised("EOFError: EOF when reading a line")


class FakeEngine:
    """It is its own session too. `answers` are what the next trials show; after them all pass."""

    name, host, keeps_read_only = "docker", "host", True

    def __init__(self):
        self.adopted, self.ran, self.answers, self.broken = [], [], [], set()

    def adopt(self, stack, progress):
        self.adopted.append(stack.id)
        if stack.id in self.broken:
            raise StackUnavailable("No such image.")
        return Installed(stack.id, stack.id, ours=False)

    def inherited(self, installed):
        return None

    def open(self, installed, gpu, sandbox):
        return nullcontext(self)

    def versions(self):
        return {}

    def run(self, spec, *listeners):
        if any(word.endswith(".probe") for word in spec.argv):
            return passed(log=MARK + json.dumps({"python": "3.7.0"}))
        self.ran.append(spec)
        return self.answers.pop(0) if self.answers else passed()


@pytest.fixture
def engine(monkeypatch):
    fake = FakeEngine()
    monkeypatch.setattr(runs, "choose_engines", lambda *_: Engines(fake, fake, fake))
    monkeypatch.setattr(runs, "is_gone", lambda owner: True)
    monkeypatch.setattr(retries.time, "sleep", lambda seconds: None)
    return fake


@pytest.fixture
def command(engine, tmp_path, monkeypatch):
    """Opens a run as a command does, and leaves it unfinished."""
    monkeypatch.setenv("CUDAMATRIX_CACHE", str(tmp_path / "cache"))
    settings = Settings.from_environment()
    context = Context(tmp_path, tmp_path, settings, Sources(settings.cache), lambda event: None)

    @contextmanager
    def opened(name="run", **policy):
        options = RunOptions([GPU], policy=Policy(**policy))
        with open_run(name, [A, B], [TRAIN], options, context) as run:
            yield run.schedulers[0]

    return opened


def test_trial_runs_once_for_each_seed_even_across_an_interruption(command, engine):
    with command() as first:
        trial = first.get(Variant(A, TRAIN), 5)
        assert first.get(Variant(A, TRAIN), 5) == trial
    with command() as resumed:
        assert (resumed.run, resumed.get(Variant(A, TRAIN), 5)) == (first.run, trial)
        resumed.get(Variant(A, TRAIN), 6)
    assert [spec.seed for spec in engine.ran] == [5, 6]


def test_another_command_counts_stored_trials_only_by_asking_and_unless_fresh(command, engine):
    with command() as scheduler:
        trial = scheduler.get(Variant(A, TRAIN), 5)
    with command("bisect") as scheduler:
        assert [each.id for each in scheduler.stored(Variant(A, TRAIN))] == [trial.id]
        assert scheduler.get(Variant(A, TRAIN), 5).id != trial.id
    with command("bisect", is_fresh=True) as scheduler:
        assert scheduler.stored(Variant(A, TRAIN)) == []


@pytest.mark.parametrize(
    "change",
    [{"stack": B}, {"env": {"A": "1"}}, {"timeout": 5}, {"survive": 5}, {"on_cpu": True}],
)
def test_each_part_of_a_variant_is_in_its_key(command, change):
    plain = Variant(A, TRAIN)
    with command() as scheduler:
        trials = [scheduler.get(variant, 1) for variant in (plain, replace(plain, **change))]
    assert trials[0].reuse_key != trials[1].reuse_key


def test_time_that_a_command_has_spent_before_counts(command, engine):
    with (
        command(most_seconds=600, started=time.monotonic() - 601) as scheduler,
        pytest.raises(BudgetSpent),
    ):
        scheduler.get(Variant(A, TRAIN), 1)
    assert not engine.ran


def test_budget_counts_new_trials_and_stops_builds_too(command, engine):
    with command() as scheduler:
        scheduler.get(Variant(A, TRAIN), 1)
    with command(most_trials=1) as scheduler:
        scheduler.get(Variant(A, TRAIN), 1)
        scheduler.get(Variant(A, TRAIN), 2)
        with pytest.raises(BudgetSpent, match="1 trial"):
            scheduler.get(Variant(A, TRAIN), 3)
        with pytest.raises(BudgetSpent):
            scheduler.stored(Variant(B, TRAIN))
    assert "b" not in engine.adopted


def test_stack_that_cannot_be_built_is_tried_once_and_stops_no_other(command, engine):
    engine.broken = {"a"}
    with command() as scheduler:
        for each in (TRAIN, bundle("other")):
            with pytest.raises(StackUnavailable):
                scheduler.get(Variant(A, each), 1)
        assert scheduler.get(Variant(B, TRAIN), 1).outcome == "pass"
    assert engine.adopted == ["a", "b"]


def test_what_every_stack_would_lack_spares_the_other_builds(command, engine):
    engine.answers = [NO_INPUT]
    with command() as scheduler:
        for stack in (A, B):
            with pytest.raises(WorkloadLacks, match="asks for input"):
                scheduler.get(Variant(stack, TRAIN), 1)
        assert scheduler.problem(Variant(A, bundle("other"))) is None
    assert engine.adopted == ["a"]


def test_lack_is_of_one_stack_where_another_has_run_the_workload(command, engine):
    engine.answers = [passed(), NO_INPUT]
    with command() as scheduler:
        scheduler.get(Variant(A, TRAIN), 1)
        with pytest.raises(WorkloadLacks):
            scheduler.get(Variant(B, TRAIN), 1)
        assert scheduler.get(Variant(A, TRAIN), 2).outcome == "pass"


def test_trial_that_the_machine_disturbed_runs_again_with_its_seed(command, engine):
    engine.answers = [
        raised("RuntimeError: CUDA error: all CUDA-capable devices are busy or unavailable")
    ]
    with command() as scheduler:
        assert scheduler.get(variant := Variant(A, TRAIN), 1).outcome == "pass"
        assert [trial.outcome for trial in scheduler.repeated(variant)] == ["error"]
        assert len(scheduler.stored(variant)) == 1
    assert [spec.seed for spec in engine.ran] == [1, 1]


def test_lost_gpu_is_never_a_failure_of_the_stack(command, engine):
    engine.answers = [passed(gpu_lost=True)]
    with command() as scheduler, pytest.raises(TrialNotCounted):
        scheduler.get(Variant(A, TRAIN), 1)
    with command("bisect") as scheduler:
        assert scheduler.stored(Variant(A, TRAIN)) == []
