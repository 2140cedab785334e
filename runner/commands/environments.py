"""Comparing two environments, and reading one for a snapshot or for `doctor`."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from runner.building.measure import measure, read_environment, read_installation
from runner.building.packages import PackageCache
from runner.building.queue import BuiltStack
from runner.context import Context
from runner.diagnosis.installation import InstallationFault, faults_in
from runner.engines.local import LocalEngine
from runner.execution.runs import RunOptions, open_run
from runner.execution.trials import Trials
from runner.execution.variant import Variant
from runner.investigations.environments.bases import Bases, stack_for
from runner.investigations.environments.compare import compare, until_stopped
from runner.investigations.environments.dates import day_it_broke
from runner.investigations.environments.ends import install_ends, note
from runner.investigations.environments.judging import EnvironmentJudge
from runner.investigations.environments.result import Comparison
from runner.investigations.measuring.against import AgainstReference
from runner.model.environment import Environment
from runner.model.errors import StackMismatch, StackUnavailable
from runner.model.events import Progress
from runner.model.gpu import Gpu
from runner.model.stack import Stack
from runner.model.workload import Sandbox, Workload
from runner.search.change import Goal
from runner.stacks.axes import AxisMaker
from runner.stacks.environments.ends import End, settle
from runner.workloads.bundle import WorkloadBundle


def run_comparison(
    ends: Sequence[End],
    python: str | None,
    workloads: Sequence[Workload],
    goal: Goal,
    maker: AxisMaker,
    options: RunOptions,
    context: Context,
) -> Comparison:
    """`python` is the one to prefer where the ends leave the choice."""
    bundles, notes = list(map(WorkloadBundle, workloads)), []
    stacks = [end.stack for end in ends if end.stack]
    if not stacks:  # the engine depends on what there is to build
        Progress(context.emit).begin("Looking up the packages")
        notes = list(settle(ends, context.sources, python))
        stacks = [
            stack_for(end.listed, maker.resolver.resolve, context.sources, end.listing.cuda)
            for end in ends
            if end.listed and end.listing
        ]
    with open_run("bisect", stacks, bundles, options, context) as opened:
        opened.finish()  # it counts all stored trials, so it has no run of its own to resume

        def in_good_end(variant: Variant) -> Variant:
            assert result.good
            return result.judge.bases.variant(result.good, variant.bundle)

        trials: Trials = opened.schedulers[0]
        if any(workload.needs_reference for workload in workloads):
            trials = AgainstReference(trials, in_good_end, goal.confidence, follows_first=True)
        judges = judges_for(bundles, goal, trials, maker, context)
        result = Comparison(
            opened.schedulers[0].run, goal, (ends[0].label, ends[1].label), judges[0]
        )
        for text in notes:
            note(result, text)
        with until_stopped(result):
            install_ends(result, ends)
            compare(result, judges, maker)
            result.broke_on = day_it_broke(result, *ends)
    return result


def judges_for(
    bundles: Sequence[WorkloadBundle],
    goal: Goal,
    trials: Trials,
    maker: AxisMaker,
    context: Context,
) -> list[EnvironmentJudge]:
    packages = PackageCache(context)
    bases = Bases(trials, bundles[0], maker.resolver.resolve, packages, context.sources)
    return [EnvironmentJudge(bases, bundle, goal, context.emit) for bundle in bundles]


class Contents(NamedTuple):
    environment: Environment
    cuda: str | None


def read_for_snapshot(built: BuiltStack, gpu: Gpu | None) -> Contents:
    with built.engine.open(built.installed, None, Sandbox()) as session:
        found, cuda = read_environment(session, built.stack), None
        with suppress(StackUnavailable, StackMismatch):  # a broken environment is worth saving too
            cuda = measure(session, built.stack, None, {}).facts.cuda
    card = {"gpu": gpu.name, "driver": gpu.driver} if gpu else {}
    return Contents(found.model_copy(update={"machine": found.machine | card}), cuda)


def read_in_place(stack: Stack, context: Context) -> Environment:
    engine = LocalEngine(context.settings.cache, context.sources)
    with engine.open(engine.adopt(stack, Progress(context.emit)), None, Sandbox()) as session:
        return read_environment(session, stack)


def faults_in_place(
    stack: Stack, context: Context, *, has_gpu: bool
) -> tuple[Environment, list[InstallationFault]]:
    engine = LocalEngine(context.settings.cache, context.sources)
    with engine.open(engine.adopt(stack, Progress(context.emit)), None, Sandbox()) as session:
        environment, seen = read_environment(session, stack), read_installation(session, {}, {})
    return environment, faults_in(seen, environment, has_gpu=has_gpu)
