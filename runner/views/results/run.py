"""What a run found: its table, each failure, what did not run, and the answer."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Protocol

from runner.investigations.cells import Cell, Run
from runner.investigations.comparing import confounded, odd_cards
from runner.investigations.expectations import news
from runner.model.trial import TrialSummary
from runner.model.units import count, format_duration
from runner.search.rates import CONFIDENCE, chance_of_luck, rate_ruled_out, trials_to_rule_out
from runner.views.document import (
    GAP,
    Block,
    Code,
    Command,
    Conclusion,
    Document,
    ErrorLine,
    Paragraph,
    Section,
    Styled,
    Text,
)
from runner.views.results.run_predictions import (
    beside_results,
    failed_as_predicted,
    for_other_cards,
)
from runner.views.results.run_table import bound_of, run_table
from runner.views.wording import (
    OWN_SEED,
    device_heading,
    device_warnings,
    percent_above,
    problem_sections,
)

MAY_BE_LUCK = "With so few trials, those passes may be luck. Raise --trials to be sure."
_RARE = 0.1  # the failure rate that the suggested longer run would rule out
_SAME_HOST = "A stack varies neither the driver nor the operating system"


class Commands(Protocol):
    """Command lines that the user can paste."""

    def replay(self, run: Run, cell: Cell, seed: int) -> str: ...

    def log(self, trial_id: str) -> str: ...

    def longer(self, run: Run, trials: int) -> str: ...

    def all_on(self, run: Run) -> str: ...

    def check(self) -> str: ...


def run_document(runs: Sequence[Run], commands: Commands) -> Document:
    """There is a table for each device, and one answer."""
    is_alone = len(runs) == 1 and not runs[0].partition
    for run in runs:
        yield from for_other_cards(run, commands.check())
        yield from run_details(run, commands, names_place=not is_alone)
    yield GAP
    yield from _answer(runs[0] if is_alone else _pooled(runs), commands)
    yield from machine_faults(runs, lambda run: run.place, commands)


def _pooled(runs: Sequence[Run]) -> Run:
    """Returns one run, in which each stack's label says where it ran."""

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


def machine_faults(
    runs: Sequence[Run], place: Callable[[Run], str], commands: Commands | None = None
) -> Iterator[Conclusion]:
    """Says where a machine, and not a stack, may be what fails."""
    for name, run in confounded(runs).items():
        text = "The stacks that passed ran only on other nodes or cards than those that failed."
        cure: Block = Paragraph("Run them all on one.")
        if commands:
            cure = Command("all stacks on one", commands.all_on(run))
        heading = ["For ", Code(name), ", the stack cannot be told from the machine"]
        yield Conclusion("warning", heading, [Paragraph(text), cure])
    for odd in odd_cards(runs):
        text = (
            f"It failed {odd.failures} of {count(odd.trials, 'trial')}. In the same cells, "
            f"{count(odd.others, 'card')} of that model and driver failed {odd.other_failures} of "
            f"{odd.other_trials}. Suspect that card, or what else runs on it, before any stack."
        )
        yield Conclusion("bad", f"{place(odd.run)} fails more than its equals", [Paragraph(text)])


def run_details(run: Run, commands: Commands, names_place: bool = False) -> Iterator[Block]:
    if run.is_placed:
        yield from device_heading(run.gpu, run.place if names_place else None)
        yield from run_table(run)
    elif any(_problems(run)):
        yield Section(Styled(f"Not run on {run.place}", "strong warning"))
    for probe in run.stalled:
        trial, subject = probe.results[0], ["The probe of ", Code(probe.stack.label)]
        yield failure_section(subject, trial, "stopped", Command("log", commands.log(trial.id)))
    for cell in run.cells:
        for trial, times in cell.distinct_failures() + cell.distinct_failures("unrelated"):
            replay = Command("replay", commands.replay(run, cell, trial.seed))
            log = Command("log", commands.log(trial.id))
            follow = (replay, log) if trial.outcome == "fail" else (log,)
            yield cell_failure(cell, trial, times, *follow)
    yield from problem_sections(_problems(run))
    yield from beside_results(run)


def cell_name(cell: Cell) -> Text:
    return [Code(cell.workload.name), " on ", Code(cell.stack.label)]


def cell_failure(cell: Cell, trial: TrialSummary, times: int, *more: Block) -> Section:
    """`trial` is the first of `times` that failed alike."""
    if trial.outcome == "unrelated":
        subject = [cell_name(cell), ", not the `match`"]
        return failure_section(subject, trial, f"{times} not counted, the first", *more)
    how_often = f"{times} of {count(cell.trials, 'trial')}, the first"
    return failure_section(cell_name(cell), trial, how_often, *more)


def failure_section(subject: Text, trial: TrialSummary, how_often: str, *more: Block) -> Section:
    assert trial.failure
    when = f"{how_often} after {format_duration(trial.duration)}"
    xids = "".join(f", Xid {xid}" for xid in trial.xids)
    heading: Text = [Styled(subject, "strong"), f": {trial.failure.summary} ({when}{xids})"]
    return Section(heading, [ErrorLine(trial.failure.line), Paragraph(trial.failure.advice), *more])


def _problems(run: Run) -> Iterator[tuple[str, str, str]]:
    something_ran = run.interrupted or run.has_results
    for cell in run.cells:
        name = f"{cell.stack.label}: {cell.workload.name}"
        # That a built-in workload has no MXNet version needs no words, while something else ran.
        is_routine = cell.stopped_as == "skipped" and not cell.results and something_ran
        is_routine |= failed_as_predicted(cell)
        if cell.reason and not is_routine and cell.stack not in run.left_out:
            row = (other for other in run.cells if other.stack.id == cell.stack.id)
            whole_stack = all(o.reason == cell.reason or o.status == "skipped" for o in row)
            yield cell.stack.label if whole_stack else name, cell.stopped_as, cell.reason
        for warning in cell.warnings:
            yield name, "warning", warning
        if xids := sorted({xid for trial in cell.with_outcome("pass") for xid in trial.xids}):
            numbers = ", ".join(map(str, xids))
            yield name, "warning", f"The driver reported Xid {numbers} during a trial that passed."


def _answer(run: Run, commands: Commands) -> Iterator[Block]:
    ran = [cell for cell in run.cells if cell.trials]
    failing = list(dict.fromkeys(cell.workload.name for cell in ran if cell.failures))
    for name in failing:
        yield from _of_workload([cell for cell in ran if cell.workload.name == name], run)
    if run.stalled:
        yield stalled([probe.stack.label for probe in run.stalled])
    passed = list(filter(run.is_evidence, ran))
    if passed and not failing:
        yield from _not_reproduced(passed, run, commands)
    elif not (failing or run.stalled):
        yield no_verdict(run)
    untested = {c.stack.id for c in run.cells if c.status in ("unavailable", "error")}
    if ran and untested:
        yield Paragraph(f"{count(len(untested), 'stack')} could not be tested in full; see above.")
    if any(cell.stack.request.expect for cell in run.cells) and not run.interrupted:
        yield _against_expectations(run)
    if run.interrupted:
        yield Paragraph("Interrupted: only the trials that had ended are counted.", "warning")
    if run.left_out:
        yield Paragraph(
            f"With no GPU, {count(len(run.left_out), 'stack')} were rendered but not run. "
            "`make matrix ALL=1` runs the rest."
        )
    if ran:
        yield from device_warnings(run.gpu)


def stalled(labels: Sequence[str]) -> Conclusion:
    heading = "Stalled in the probe, so their workloads were not run"
    return Conclusion("bad", heading, [Paragraph(Code(label)) for label in labels])


def no_verdict(run: Run) -> Conclusion:
    is_idle = any(cell.status == "pass" for cell in run.cells)
    why = "No workload used the GPU" if is_idle else "Nothing ran in full"
    return Conclusion("neutral", f"{why}, so there is no verdict on any stack.")


def _of_workload(cells: Sequence[Cell], run: Run) -> Iterator[Block]:
    failed = [cell for cell in cells if cell.failures]
    passed = list(filter(run.is_evidence, cells))
    lines = [Paragraph([Code(cell.stack.label), f" ({_how_it_failed(cell)})"]) for cell in failed]
    yield Conclusion("bad", [Code(cells[0].workload.name), " fails on"], lines)
    errors = {
        frozenset(t.failure.signature for t, _ in cell.distinct_failures() if t.failure)
        for cell in failed
    }
    if passed:
        lines = [Paragraph([Code(cell.stack.label), f" ({evidence(cell)})"]) for cell in passed]
        yield Conclusion("good", "and passed on", lines)
        fewest = min(cell.trials for cell in passed)
        if any(may_be_luck(cell, fewest) for cell in failed if not failed_as_predicted(cell)):
            yield Paragraph(MAY_BE_LUCK)
    elif len(errors) > 1:
        yield Paragraph("and passed on no stack, but the stacks fail differently. See above.")
    elif len(failed) > 1:
        yield Paragraph(
            "and passed on no stack. The error is the same everywhere, so suspect the code"
            + (f", the driver or the card. {_SAME_HOST}." if run.gpu else ".")
        )


def may_be_luck(failed: Cell, passes_elsewhere: int) -> bool:
    return chance_of_luck(failed.failures, failed.trials, passes_elsewhere) > 1 - CONFIDENCE + 1e-9


def _how_it_failed(cell: Cell) -> str:
    """Only a long run gives its times, which say how long a pass must last to mean anything."""
    summaries = (trial.failure.summary for trial, _ in cell.distinct_failures() if trial.failure)
    times = cell.seconds_to_failure
    ends = dict.fromkeys(map(format_duration, (min(times), max(times))))
    when = f", after {' to '.join(ends)}" if cell.workload.survive or max(times) >= 60 else ""
    return f"{cell.failures} of {cell.trials}: {', '.join(dict.fromkeys(summaries))}{when}"


def _against_expectations(run: Run) -> Conclusion:
    lines = [Paragraph([cell_name(c), f" {text}"]) for c in run.cells if (text := news(c, run))]
    if lines:
        return Conclusion("warning", "Not as the matrix expects", lines)
    return Conclusion("good", "All is as the matrix expects.")


def evidence(cell: Cell) -> str:
    seconds = format_duration(cell.seconds_survived)
    return f"{count(cell.trials, 'trial')}, {seconds}; failure rate under {bound_of(cell)}"


def what_passes_show(opening: Text, passed: Sequence[Cell], run: Run) -> Iterator[Paragraph]:
    trials, fewest = sum(cell.trials for cell in passed), min(cell.trials for cell in passed)
    seconds = format_duration(sum(cell.seconds_survived for cell in passed))
    rest = (
        f" in {count(trials, 'trial')} and {seconds} on the {run.device.upper()}. A fault that "
        f"hits under {percent_above(rate_ruled_out(fewest))} of a workload's trials could have "
        "been missed, and so could one that comes later than they end."
    )
    yield Paragraph([opening, rest])
    if any(cell.has_own_seed for cell in passed):
        yield Paragraph(OWN_SEED)


def _not_reproduced(passed: Sequence[Cell], run: Run, commands: Commands) -> Iterator[Block]:
    yield from what_passes_show(Styled("Not reproduced", "strong"), passed, run)
    if run.gpu:
        yield Paragraph(f"{_SAME_HOST}, so this does not clear another machine's.")
    more = max(trials_to_rule_out(_RARE), 3 * min(cell.trials for cell in passed))
    advice: list[Block] = [Command("try longer", commands.longer(run, more))]
    if any(cell.workload.builtin for cell in passed):
        text = "For a late fault add --seconds 600, and pick a --stack and a --workload."
        advice.append(Paragraph(text))
    yield Section("", advice)
