"""Opening the run of a search, and handing its scheduler to the investigation."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial

from runner.context import Context
from runner.execution.runs import RunOptions, open_run
from runner.execution.trials import BudgetSpent, Trials
from runner.investigations.bisect import Bisection, bisect
from runner.investigations.component import Resolve
from runner.investigations.measuring.against import with_reference
from runner.investigations.measuring.along_axis import Measurement, measure_along
from runner.investigations.reproduction import Reproducer
from runner.investigations.tests import differing_tests
from runner.model.events import Event
from runner.model.stack import Stack
from runner.model.workload import Workload
from runner.search.change import Goal
from runner.stacks.axes import Axis
from runner.workloads.bundle import WorkloadBundle, may_run_in


def run_bisect(
    axis: Axis,
    workloads: Sequence[Workload],
    goal: Goal,
    resolve: Resolve,
    options: RunOptions,
    context: Context,
) -> Bisection:
    bundles = list(map(WorkloadBundle, workloads))
    with open_run("bisect", axis.stacks, bundles, options, context) as opened:
        opened.finish()  # a bisect counts all stored trials, so it has no run of its own to resume
        trials = with_reference(opened.schedulers[0], options.against, goal.confidence)
        search = partial(bisect, axis, goal=goal, resolve=resolve, trials=trials, emit=context.emit)
        if (alone := _one_test(axis, bundles, trials, context)) is None:
            return search(bundles)
        if (found := search([alone])).changes or found.stopped:
            return found
        context.emit(Event("notice", "Alone it shows no change, so the whole suite is bisected."))
        return search(bundles)


def _one_test(
    axis: Axis, bundles: Sequence[WorkloadBundle], trials: Trials, context: Context
) -> WorkloadBundle | None:
    """A test that fails everywhere would hide the one that changes."""
    first, *others = bundles
    if others or not first.runs_pytest or first.workload.test or first.workload.names_its_failure:
        return None
    with suppress(BudgetSpent):  # the search itself will then say so
        if tests := differing_tests([axis.stacks[0], axis.stacks[-1]], first, trials):
            more = f" {len(tests) - 1} more differ too; --test names another." * (len(tests) > 1)
            context.emit(Event("notice", f"Following {tests[0]}.{more}"))
            return WorkloadBundle(first.workload.model_copy(update={"test": tests[0]}))
    return None


def run_measurement(
    axis: Axis,
    workload: Workload,
    goal: Goal,
    resolve: Resolve,
    options: RunOptions,
    context: Context,
) -> Measurement:
    bundle = WorkloadBundle(workload)
    with open_run("bisect", axis.stacks, [bundle], options, context) as opened:
        opened.finish()
        trials = opened.schedulers[0]
        return measure_along(axis, bundle, goal.confidence, resolve, trials, context.emit)


@contextmanager
def open_reproducer(
    command: str,
    stack: Stack,
    workloads: Sequence[Workload],
    goal: Goal,
    options: RunOptions,
    context: Context,
) -> Iterator[Reproducer]:
    fitting = [workload for workload in workloads if may_run_in(workload, stack)]
    bundles = list(map(WorkloadBundle, fitting or workloads))
    with open_run(command, [stack], bundles, options, context) as opened:
        trials = with_reference(
            opened.schedulers[0], options.against, goal.confidence, follows_first=True
        )
        reproducer = Reproducer(stack, bundles, goal, trials, context.emit)
        yield reproducer
        if not reproducer.found.stopped:
            opened.finish()
