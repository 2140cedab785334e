"""What stands under a run's table: each failure, what did not run, and the answer."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Protocol

from rich.console import Console
from rich.text import Text

from runner.model.trial import TrialSummary
from runner.model.units import count, format_duration
from runner.search.rates import CONFIDENCE, chance_of_luck, rate_ruled_out, trials_to_rule_out
from runner.views.console import indented, printable, show_command
from runner.views.results.run_predictions import show_beside_results, show_for_other_cards
from runner.views.results.run_table import (
    CPU_WARNING,
    OWN_SEED,
    percent_above,
    show_device,
    show_table,
)
from runner.views.results.stacks import show_problems
from runner.workflows.cells import FAILED_AS_PREDICTED, Cell, Run
from runner.workflows.comparing import OddCard, confounded, odd_cards
from runner.workflows.expectations import news

CONFOUNDED = "The stacks that passed ran only on other nodes or cards than those that failed."
_RARE = 0.1  # the failure rate that the suggested longer run would rule out
_SAME_HOST = "A stack varies neither the driver nor the operating system"


class Commands(Protocol):
    """Command lines that the user can paste."""

    def replay(self, run: Run, cell: Cell, seed: int) -> str: ...

    def log(self, trial_id: str) -> str: ...

    def longer(self, run: Run, trials: int) -> str: ...

    def all_on(self, run: Run) -> str: ...

    def check(self) -> str: ...


def show_runs(console: Console, runs: Sequence[Run], commands: Commands) -> None:
    """A table for each device, and one answer."""
    is_alone = len(runs) == 1 and not runs[0].partition
    for run in runs:
        show_for_other_cards(console, run, commands.check())
        show_details(console, run, commands, names_place=not is_alone)
    console.print()
    _show_answer(console, runs[0] if is_alone else _pooled(runs), commands)
    for name, run in confounded(runs).items():
        console.print(Text(f"For {name}, the stack cannot be told from the machine", "bold yellow"))
        indented(console, CONFOUNDED)
        show_command(console, "all stacks on one", commands.all_on(run))
    for odd in odd_cards(runs):
        console.print(Text(f"{odd.run.place} fails more than its equals", "bold red"))
        indented(console, odd_card_text(odd))


def _pooled(runs: Sequence[Run]) -> Run:
    """In which each stack's label says where it ran."""

    def placed(cell: Cell, run: Run) -> Cell:
        request = cell.stack.request.model_copy(
            update={"name": f"{cell.stack.label} on {run.place}"}
        )
        return replace(cell, stack=cell.stack.model_copy(update={"request": request}))

    return replace(
        runs[0],
        cells=[placed(cell, run) for run in runs for cell in run.cells],
        probes={key + run.place: placed(p, run) for run in runs for key, p in run.probes.items()},
    )


def odd_card_text(odd: OddCard) -> str:
    return (
        f"It failed {odd.failures} of {count(odd.trials, 'trial')}. In the same cells, "
        f"{count(odd.others, 'card')} of that model and driver failed {odd.other_failures} of "
        f"{odd.other_trials}. Suspect that card, or what else runs on it, before any stack."
    )


def show_details(console: Console, run: Run, commands: Commands, names_place: bool = False) -> None:
    if run.is_placed:
        show_device(console, run.gpu, run.place if names_place else None)
        show_table(console, run)
    elif any(_problems(run)):
        console.print(Text(f"\nNot run on {run.place}", "bold yellow"))
    for probe in run.stalled:
        trial = probe.results[0]
        _show_failure(console, f"The probe of {probe.stack.label}", trial, "stopped")
        show_command(console, "log", commands.log(trial.id))
    for cell in run.cells:
        heading = f"{cell.workload.name} on {cell.stack.label}"
        for trial, times in cell.distinct_failures():
            _show_failure(
                console, heading, trial, f"{times} of {count(cell.trials, 'trial')}, the first"
            )
            show_command(console, "replay", commands.replay(run, cell, trial.seed))
            show_command(console, "log", commands.log(trial.id))
        for trial, times in cell.distinct_failures("unrelated"):
            _show_failure(
                console, f"{heading}, not the `match`", trial, f"{times} not counted, the first"
            )
            show_command(console, "log", commands.log(trial.id))
    show_problems(console, _problems(run))
    show_beside_results(console, run)


def _show_failure(console: Console, heading: str, trial: TrialSummary, how_often: str) -> None:
    assert trial.failure
    when = f"{how_often} after {format_duration(trial.duration)}"
    xids = "".join(f", Xid {xid}" for xid in trial.xids)
    console.print()
    console.print(Text.assemble((heading, "bold"), f": {trial.failure.summary} ({when}{xids})"))
    console.print(Text("  " + printable(trial.failure.line)[:400], "red"), soft_wrap=True)
    indented(console, printable(trial.failure.advice))


def _problems(run: Run) -> Iterator[tuple[str, str, str]]:
    something_ran = run.interrupted or run.has_results
    for cell in run.cells:
        # That a built-in workload has no MXNet version needs no words, while something else ran.
        is_routine = cell.stopped_as == "skipped" and not cell.results and something_ran
        is_routine |= cell.reason == FAILED_AS_PREDICTED
        if cell.reason and not is_routine and cell.stack not in run.left_out:
            row = (other for other in run.cells if other.stack.id == cell.stack.id)
            whole_stack = all(o.reason == cell.reason or o.status == "skipped" for o in row)
            subject = cell.stack.label + ("" if whole_stack else f": {cell.workload.name}")
            yield subject, cell.stopped_as, cell.reason
        for warning in cell.warnings:
            yield f"{cell.stack.label}: {cell.workload.name}", "warning", warning
        xids = sorted({xid for trial in cell.with_outcome("pass") for xid in trial.xids})
        if xids:
            reason = (
                f"The driver reported Xid {', '.join(map(str, xids))} during a trial that passed."
            )
            yield f"{cell.stack.label}: {cell.workload.name}", "warning", reason


def _show_answer(console: Console, run: Run, commands: Commands) -> None:
    ran = [cell for cell in run.cells if cell.trials]
    failing = list(dict.fromkeys(cell.workload.name for cell in ran if cell.failures))
    for name in failing:
        _show_workload(console, [cell for cell in ran if cell.workload.name == name], run)
    if run.stalled:
        console.print(Text("Stalled in the probe, so their workloads were not run", "bold red"))
        indented(console, "\n".join(probe.stack.label for probe in run.stalled))
    passed = list(filter(run.is_evidence, ran))
    if passed and not failing:
        _show_not_reproduced(console, passed, run, commands)
    elif not (failing or run.stalled):
        why = (
            "No workload used the GPU"
            if any(c.status == "pass" for c in ran)
            else "Nothing ran in full"
        )
        console.print(Text(f"{why}, so there is no verdict on any stack.", "bold"))
    untested = {c.stack.id for c in run.cells if c.status in ("unavailable", "error")}
    if ran and untested:
        console.print(f"{count(len(untested), 'stack')} could not be tested in full; see above.")
    if any(cell.stack.request.expect for cell in run.cells) and not run.interrupted:
        _show_news(console, run)
    if run.interrupted:
        console.print(Text("Interrupted: only the trials that had ended are counted.", "yellow"))
    if run.left_out:
        console.print(
            f"With no GPU, {count(len(run.left_out), 'stack')} were rendered but not run. "
            "`make matrix ALL=1` runs the rest."
        )
    if ran and not run.gpu:
        console.print(Text(CPU_WARNING, "bold yellow"))


def _show_workload(console: Console, cells: Sequence[Cell], run: Run) -> None:
    failed = [cell for cell in cells if cell.failures]
    passed = list(filter(run.is_evidence, cells))
    console.print(Text(f"{cells[0].workload.name} fails on", "bold red"))
    for cell in failed:
        how = f"{cell.failures} of {cell.trials}: {_summary(cell)}{_time_to_failure(cell)}"
        indented(console, f"{cell.stack.label} ({how})")
    if not passed:
        errors = {
            frozenset(t.failure.signature for t, _ in c.distinct_failures() if t.failure)
            for c in failed
        }
        if len(errors) > 1:
            console.print("and passed on no stack, but the stacks fail differently. See above.")
        elif len(failed) > 1:
            console.print(
                "and passed on no stack. The error is the same everywhere, so suspect the code"
                + (f", the driver or the card. {_SAME_HOST}." if run.gpu else ".")
            )
        return
    console.print(Text("and passed on", "bold green"))
    for cell in passed:
        indented(console, f"{cell.stack.label} ({evidence(cell)})")
    fewest = min(cell.trials for cell in passed)
    unforeseen = (cell for cell in failed if cell.reason != FAILED_AS_PREDICTED)
    if any(
        chance_of_luck(c.failures, c.trials, fewest) > 1 - CONFIDENCE + 1e-9 for c in unforeseen
    ):
        console.print("With so few trials, those passes may be luck. Raise --trials to be sure.")


def _summary(cell: Cell) -> str:
    summaries = (trial.failure.summary for trial, _ in cell.distinct_failures() if trial.failure)
    return ", ".join(dict.fromkeys(summaries))


def _time_to_failure(cell: Cell) -> str:
    """Only of a long run, where it says how long a pass must last to mean anything."""
    times = cell.seconds_to_failure
    ends = dict.fromkeys(map(format_duration, (min(times), max(times))))
    return f", after {' to '.join(ends)}" if cell.workload.survive or max(times) >= 60 else ""


def _show_news(console: Console, run: Run) -> None:
    found = [(cell, text) for cell in run.cells if (text := news(cell, run))]
    heading = "Not as the matrix expects" if found else "All is as the matrix expects."
    console.print(Text(heading, "bold yellow" if found else "bold green"))
    for cell, text in found:
        indented(console, f"{cell.workload.name} on {cell.stack.label} {text}")


def evidence(cell: Cell) -> str:
    bound = percent_above(rate_ruled_out(cell.trials)) + " for its own seed" * cell.has_own_seed
    seconds = format_duration(cell.seconds_survived)
    return f"{count(cell.trials, 'trial')}, {seconds}; failure rate under {bound}"


def _show_not_reproduced(
    console: Console, ran: Sequence[Cell], run: Run, commands: Commands
) -> None:
    trials, fewest = sum(cell.trials for cell in ran), min(cell.trials for cell in ran)
    seconds = format_duration(sum(cell.seconds_survived for cell in ran))
    rest = (
        f" in {count(trials, 'trial')} and {seconds} on the {run.device.upper()}. A fault that "
        f"hits under {percent_above(rate_ruled_out(fewest))} of a workload's trials could have "
        "been missed, and so could one that comes later than they end."
    )
    console.print(Text.assemble(("Not reproduced", "bold"), rest))
    if any(cell.has_own_seed for cell in ran):
        console.print(OWN_SEED)
    if run.gpu:
        console.print(f"{_SAME_HOST}, so this does not clear another machine's.")
    more = max(trials_to_rule_out(_RARE), 3 * fewest)
    show_command(console, "try longer", commands.longer(run, more))
    if any(cell.workload.builtin for cell in ran):
        indented(
            console, "For a late fault add --seconds 600, and pick a --stack and a --workload."
        )
