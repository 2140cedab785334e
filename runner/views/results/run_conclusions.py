"""What the cells of a run come to. They may be hundreds, so each fault is named once."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from runner.diagnosis.faults import commonest, name_faults, rank
from runner.investigations.cells import Cell, Run
from runner.investigations.comparing import confounded, odd_cards
from runner.investigations.contrast import Contrast, nearest
from runner.investigations.expectations import how_unexpected
from runner.model.failure import Failure
from runner.model.units import abridged, count, format_duration
from runner.search.rates import CONFIDENCE, chance_of_luck, rate_ruled_out, trials_to_rule_out
from runner.views.document import Block, Code, Command, Conclusion, ErrorLine, Paragraph, Text
from runner.views.next_commands import RunCommands
from runner.views.results.hints import hint_conclusion, run_hints
from runner.views.results.run_table import bound_of, cell_name
from runner.views.wording import OWN_SEED, change_text, grouped, listed, percent_above

_MOST_STACKS, _MOST_WORKLOADS, _MOST_FAULTS = 4, 6, 5
_MOST_CHANGES = 60
_RARE = 0.1  # the failure rate that the suggested longer run would rule out
_LONG_SECONDS = 60
_SAME_HOST = "A stack varies neither the driver nor the operating system"


class _Occurrence(NamedTuple):
    """The trials of one cell that failed with one signature."""

    cell: Cell
    failure: Failure
    times: int


_Fault = Sequence[_Occurrence]


def run_conclusions(run: Run, commands: RunCommands | None = None) -> Iterator[Conclusion]:
    faults = _faults(run)
    for fault in faults[:_MOST_FAULTS]:
        yield _of_fault(fault, run, commands)
    if others := faults[_MOST_FAULTS:]:
        stacks = _labels(each.cell for fault in others for each in fault)
        yield Conclusion("bad", count(len(others), "more fault"), [_stacks("In ", stacks)])
    if stalled := _labels([*run.stalled, *(cell for cell in run.cells if cell.is_stalled)]):
        heading = "Stalled in the probe, so their workloads were not run"
        yield Conclusion("bad", heading, [Paragraph(Code(label)) for label in stalled])
    failing = {cell.workload.name for cell in run.cells if cell.failures}
    yield from _not_finite(run)
    yield from map(hint_conclusion, run_hints(run, commands))
    failing |= {cell.workload.name for cell in run.cells if cell.not_finite}
    if passed := [c for c in run.cells if c.workload.name not in failing and run.is_evidence(c)]:
        advice = () if failing else _how_to_go_on(passed, run, commands)
        names = listed(_workloads(passed), _MOST_WORKLOADS)
        yield Conclusion("neutral", ["Not reproduced: ", names], [*_bound(passed, run), *advice])
    elif not (failing or stalled):
        is_idle = any(cell.status == "pass" for cell in run.cells)
        why = "No workload used the GPU" if is_idle else "Nothing ran in full"
        yield Conclusion("neutral", f"{why}, so there is no verdict on any stack.")
    if untested := _labels(cell for cell in run.cells if cell.status in ("unavailable", "error")):
        heading = f"{count(len(untested), 'stack')} could not be tested in full"
        yield Conclusion("neutral", heading, [_stacks("This does not count against ", untested)])
    if any(cell.stack.request.expect for cell in run.cells) and not run.interrupted:
        yield _against_expectations(run)


def _not_finite(run: Run) -> Iterator[Conclusion]:
    odd = (cell for cell in run.cells if cell.not_finite)
    for name, cells in grouped(odd, lambda cell: cell.workload.name).items():
        text = (
            "That is no good run. Give --symptom nan to count it as a failure, or to `locate` it."
        )
        heading: Text = [Code(name), " ends without an error, but prints NaN or infinity"]
        where = _stacks("In ", _labels(cells))
        yield Conclusion(
            "bad", heading, [ErrorLine(cells[0].not_finite[0]), where, Paragraph(text)]
        )


def machine_faults(
    runs: Sequence[Run], place: Callable[[Run], str], commands: RunCommands | None = None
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


def _faults(run: Run) -> list[_Fault]:
    """The unexpected come first, then those of the GPU, and then the most widespread."""
    found = [
        _Occurrence(cell, trial.failure, times)
        for cell in run.cells
        for trial, times in cell.distinct_failures()
        if trial.failure
    ]
    faults: dict[str | None, list[_Occurrence]] = {}
    for each, (name,) in zip(found, name_faults([[each.failure] for each in found]), strict=True):
        faults.setdefault(name, []).append(each)

    def importance(fault: _Fault) -> tuple[bool, int, int]:
        return (
            not any(how_unexpected(each.cell, run) for each in fault),
            rank(fault[0].failure),
            -len(fault),
        )

    return sorted(faults.values(), key=importance)


def _of_fault(fault: _Fault, run: Run, commands: RunCommands | None) -> Conclusion:
    names = _workloads(each.cell for each in fault)
    cells = (c for c in run.cells if c.workload.name in names and c.status != "skipped")
    tried = [row for row in grouped(cells, _row_of).values() if any(c.trials for c in row)]
    failed = list(grouped(fault, lambda each: _row_of(each.cell)).values())
    # A stack's passes prove only as much as those of its workload with the fewest.
    passed = [
        min(row, key=lambda c: c.trials)
        for row in tried
        if all(run.is_evidence(c) and not c.not_finite for c in row)
    ]
    body = [
        *_first_stacks(list(map(_how_it_failed, failed)), "failed"),
        *_first_stacks(list(map(_how_it_passed, reversed(passed))), "passed"),
    ]
    if passed and _may_be_luck(fault, min(cell.trials for cell in passed)):
        body.append("With so few trials, those passes may be luck. Raise --trials to be sure.")
    elif len(failed) == len(tried) > 1:
        suspects = f"the code, the driver or the card. {_SAME_HOST}" if run.gpu else "the code"
        body.append(f"Every stack fails in this way, so suspect {suspects}.")
    elif not passed and len(tried) > 1:
        body.append("No stack passed, but not all of them fail in this way.")
    failure = commonest([each.failure for each in fault])
    verb = "fails" if len(names) == 1 else "fail"
    rest = f" {verb} on {len(failed)} of {count(len(tried), 'stack')}: {failure.summary}"
    heading = [listed(names, _MOST_WORKLOADS), rest]
    blocks: list[Block] = list(map(Paragraph, body))
    failing = {each.cell.stack.id: each.cell for each in fault}
    others = passed or [row[0] for row in tried if row[0].stack.id not in failing]
    if contrast := nearest(failing.values(), others):
        blocks.append(Paragraph(_what_differs(contrast)))
        if commands and passed and len(contrast.changed) > 1:
            blocks.append(
                Command("to find which", commands.between(contrast.other, contrast.failing))
            )
    return Conclusion("bad", heading, blocks, [ErrorLine(failure.line)])


def _what_differs(contrast: Contrast) -> Text:
    changes = [change_text(each.name, each.before, each.after) for each in contrast.changed]
    listing = abridged(changes, _MOST_CHANGES) if changes else "no version that was measured"
    ends = Code(contrast.other.stack.label), Code(contrast.failing.stack.label)
    return ["What differs from ", ends[0], " to ", ends[1], f": {listing}."]


def _row_of(cell: Cell) -> tuple[str, str]:
    """Where several devices ran one stack, its label says which."""
    return cell.stack.id, cell.stack.label


def _first_stacks(lines: Sequence[Text], verb: str) -> Iterator[Text]:
    yield from lines[:_MOST_STACKS]
    if more := len(lines[_MOST_STACKS:]):
        yield f"{count(more, 'more stack')} {verb}."


def _how_it_failed(own: _Fault) -> Text:
    """Only a long run gives its times, which say how long a pass must last to mean anything."""
    cells = list({each.cell.workload.name: each.cell for each in own}.values())
    times = [seconds for cell in cells for seconds in cell.seconds_to_failure]
    ends = " to ".join(dict.fromkeys(map(format_duration, (min(times), max(times)))))
    is_long = any(cell.workload.survive for cell in cells) or max(times) >= _LONG_SECONDS
    tally = f"{sum(each.times for each in own)} of {count(sum(c.trials for c in cells), 'trial')}"
    return [Code(cells[0].stack.label), f" failed {tally}", f", after {ends}." if is_long else "."]


def _how_it_passed(cell: Cell) -> Text:
    is_long = cell.workload.survive or cell.seconds_survived >= _LONG_SECONDS
    time = f" in {format_duration(cell.seconds_survived)}" if is_long else ""
    rest = f" passed {count(cell.trials, 'trial')}{time}: failure rate under {bound_of(cell)}."
    return [Code(cell.stack.label), rest]


def _may_be_luck(fault: _Fault, passes: int) -> bool:
    """A failure that was predicted needs no passes elsewhere to be believed."""
    cells = (each.cell for each in fault if each.cell.code != "as-predicted")
    chances = (chance_of_luck(cell.failures, cell.trials, passes) for cell in cells)
    return any(chance > 1 - CONFIDENCE + 1e-9 for chance in chances)


def _bound(passed: Sequence[Cell], run: Run) -> Iterator[Block]:
    trials, fewest = sum(cell.trials for cell in passed), min(cell.trials for cell in passed)
    seconds = format_duration(sum(cell.seconds_survived for cell in passed))
    yield Paragraph(
        f"{count(len(_labels(passed)), 'stack')} passed {count(trials, 'trial')} in {seconds} on "
        f"the {run.device.upper()}. A fault that hits under {percent_above(rate_ruled_out(fewest))}"
        " of a workload's trials could have been missed, and so could one that comes later than "
        "they end."
    )
    if any(cell.has_own_seed for cell in passed):
        yield Paragraph(OWN_SEED)


def _how_to_go_on(
    passed: Sequence[Cell], run: Run, commands: RunCommands | None
) -> Iterator[Block]:
    if run.gpu:
        yield Paragraph(f"{_SAME_HOST}, so this does not clear another machine's.")
    if commands:
        more = max(trials_to_rule_out(_RARE), 3 * min(cell.trials for cell in passed))
        yield Command("try longer", commands.longer(run, more))
    if commands and any(cell.workload.builtin for cell in passed):
        yield Paragraph("For a late fault add --seconds 600, and pick a --stack and a --workload.")


def _against_expectations(run: Run) -> Conclusion:
    lines = [
        Paragraph([cell_name(c), f" {text}"]) for c in run.cells if (text := how_unexpected(c, run))
    ]
    if lines:
        return Conclusion("warning", "Not as the matrix expects", lines)
    return Conclusion("good", "All is as the matrix expects.")


def _labels(cells: Iterable[Cell]) -> list[str]:
    return list(dict.fromkeys(cell.stack.label for cell in cells))


def _workloads(cells: Iterable[Cell]) -> list[str]:
    return list(dict.fromkeys(cell.workload.name for cell in cells))


def _stacks(opening: str, labels: Sequence[str]) -> Paragraph:
    return Paragraph([opening, listed(labels, _MOST_STACKS), "."])
