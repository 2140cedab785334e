"""What `bisect` says to a person."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from rich.console import Console
from rich.text import Text

from runner.model.events import BoardRow
from runner.model.stack import Stack
from runner.model.units import count, format_duration
from runner.model.workload import Workload
from runner.search.rates import rate_ruled_out
from runner.views.board import percent_below, row_lines
from runner.views.console import indented, printable, show_command
from runner.views.results.run_table import CPU_WARNING, OWN_SEED, percent_above, show_device
from runner.views.results.stacks import describe, show_problems
from runner.workflows.bisect import Bisection, Outcome
from runner.workflows.component import Blame

IDLE_PASSES = "Some trials passed without using the GPU, and so say nothing of it."
_NAMES = {"cuda": "CUDA", "cudnn": "cuDNN", "python": "Python"}


class Commands(Protocol):
    def log(self, trial_id: str) -> str: ...

    def mitigate(self, stack: Stack, workload: Workload) -> str: ...


def show_bisection(console: Console, result: Bisection, commands: Commands) -> None:
    gpu = result.setting.gpu
    show_device(console, gpu)
    troubled = [outcome for outcome in result.outcomes if outcome.failure]
    for outcome in {id(outcome.search): outcome for outcome in troubled}.values():
        _show_trials(console, result, outcome, commands)
    problems = ((_label(result, place), "untested", why) for place, why in result.untested.items())
    show_problems(console, problems)
    for outcome in troubled:
        console.print()
        _show_answer(console, result, outcome, commands)
    _show_the_quiet(console, result, [o for o in result.outcomes if not o.failure])
    reused = f", and {result.reused_trials} stored ones" if result.reused_trials else ""
    console.print(f"\n{count(result.new_trials, 'new trial')}{reused}.")
    if result.stopped:
        console.print(Text(f"{result.stopped} The same command goes on from here.", "yellow"))
    if result.has_idle_passes:
        console.print(Text(IDLE_PASSES, "bold yellow"))
    if not gpu:
        console.print(Text(CPU_WARNING, "bold yellow"))


def component_name(key: str) -> str:
    return _NAMES.get(key, key)


def _label(result: Bisection, place: int) -> str:
    return f"{component_name(result.axis.name)} {result.axis.values[place]}"


def _show_trials(console: Console, result: Bisection, outcome: Outcome, commands: Commands) -> None:
    search, failure = outcome.search, outcome.failure
    assert failure
    console.print(
        Text.assemble("\n", (printable(outcome.workload.name), "bold"), f": {failure.summary}")
    )
    console.print(Text("  " + printable(failure.line)[:400], "red"), soft_wrap=True)
    show_command(console, "log", commands.log(search.trial_with(failure).id))
    rows = [
        BoardRow(
            _label(result, place), tally.failures, tally.trials, None, search.is_untestable(place)
        )
        for place, tally in enumerate(search.tallies)
    ]
    console.print(row_lines(rows), soft_wrap=True)


def _show_answer(console: Console, result: Bisection, outcome: Outcome, commands: Commands) -> None:
    answer, name = outcome.answer, printable(outcome.workload.name)
    is_one_of_several = (
        len({id(o.search) for o in result.outcomes if o.workload is outcome.workload}) > 1
    )
    if is_one_of_several and outcome.failure:
        name += f" ({printable(outcome.failure.signature)[:70]})"
    sure = f" ({percent_below(answer.confidence)} confidence)"
    if answer.before is not None and answer.after is not None:
        verb = "starts" if answer.verdict == "regression" else "stops"
        span = f"between {_label(result, answer.before)} and {result.axis.values[answer.after]}"
        heading = f"{answer.verdict.capitalize()}: {name} {verb} failing {span}"
        console.print(Text.assemble((printable(heading), "bold"), sure))
        indented(console, printable("\n".join(_of_a_change(result, outcome))))
        stack = result.axis.stacks[answer.before if answer.verdict == "fix" else answer.after]
        if outcome.failure and outcome.failure.cause != "python_error":
            show_command(console, "workarounds", commands.mitigate(stack, outcome.workload))
    elif answer.verdict == "fails-everywhere":
        console.print(
            Text.assemble((f"Fails everywhere: {name} fails alike in all that ran", "bold"), sure)
        )
        blamed = "the driver, the card or the code" if result.setting.gpu else "the code"
        indented(console, f"So suspect {blamed}, or widen the range.")
    else:
        console.print(Text(f"Inconclusive: {name}", "bold yellow"))
        indented(console, printable(_what_is_left(result, outcome)))


def _of_a_change(result: Bisection, outcome: Outcome) -> Iterator[str]:
    answer, blame = outcome.answer, outcome.blame
    for word, place in (("before", answer.before), ("after", answer.after)):
        assert place is not None
        tally, facts = outcome.search.tallies[place], result.facts_of(result.axis.stacks[place])
        yield f"{word:6}  {describe(facts)}: {tally.failures} of {tally.trials} failed"
    if between := [result.axis.values[place] for place in answer.left_open[1:-1]]:
        yield f"It may also lie in {', '.join(between)}, which could not be tested."
    yield from _of_other_faults(result, outcome)
    if blame:
        changes = (
            f"{component_name(d.name)} {d.before or 'none'} to {d.after or 'none'}"
            for d in blame.changed
        )
        yield f"What changed: {', '.join(changes) or 'nothing that was measured'}."
        yield from _of_the_blame(blame, answer.verdict == "regression", bool(result.stopped))


def _of_other_faults(result: Bisection, outcome: Outcome) -> Iterator[str]:
    """Says so where the good end had too few trials to be called sound."""
    tallies = outcome.search.tallies
    tried = [place for place, tally in enumerate(tallies) if tally.trials]
    end = tried[-1 if outcome.answer.verdict == "fix" else 0]
    failures, passes = tallies[end].failures, tallies[end].passes
    if outcome.workload.match is None and not failures and passes < result.goal.passes_to_clear:
        bound = percent_above(rate_ruled_out(passes, result.goal.confidence))
        yield (
            f"{_label(result, end)} passed {count(passes, 'trial')}, so a second fault that "
            f"shows under {bound} of the time could have been missed."
        )


def _of_the_blame(blame: Blame, is_regression: bool, was_cut_short: bool) -> Iterator[str]:
    for hybrid in blame.tried:
        does = "fails" if (hybrid.side == "after") == is_regression else "passes"
        yield f"{hybrid.stack.id} {does if hybrid.side else f'could not tell: {hybrid.problem}'}"
    names = [component_name(name) for name in blame.suspects]
    if len(names) == 1:
        yield f"The change that matters is that of {names[0]}."
    elif names:
        why = (
            "The search stopped before it could tell"
            if was_cut_short
            else "No build that ran separates"
        )
        yield f"{why} {', '.join(names[:-1])} and {names[-1]}{' apart' * was_cut_short}."
    else:
        yield "No one of these changes accounts for it alone."


def _what_is_left(result: Bisection, outcome: Outcome) -> str:
    left, tallies = outcome.answer.left_open, outcome.search.tallies
    if len(left) < 2:
        return "Fewer than two of them could be tested."
    span = f"{_label(result, left[0])} and {result.axis.values[left[-1]]}"
    if result.stopped:
        return f"If it changes, that is between {span}."
    if outcome.search.masked:
        return f"Where it is not hidden by another failure, it shows no one change between {span}."
    failures, trials = sum(t.failures for t in tallies), sum(t.trials for t in tallies)
    return (
        f"It failed {failures} of {trials} times, too seldom to place between {span}. "
        "Lower --rarest to search on."
    )


def _show_the_quiet(console: Console, result: Bisection, outcomes: Sequence[Outcome]) -> None:
    """The workloads that never showed the failure."""
    groups: dict[str, list[Outcome]] = {}
    for outcome in outcomes:
        groups.setdefault(_what_is_ruled_out(result, outcome), []).append(outcome)
    for text, group in groups.items():
        word = "Not reproduced" if group[0].answer.verdict == "not-reproduced" else "Inconclusive"
        names = printable(", ".join(outcome.workload.name for outcome in group))
        console.print(Text.assemble("\n", (word, "bold"), f": {names}"))
        if seconds := sum(outcome.search.seconds_survived for outcome in group):
            text += f" The passes took {format_duration(seconds)} in all."
        if any(outcome.search.masked for outcome in group):
            text += " Trials did fail, but none as `match` says."
        indented(console, printable(text))


def _what_is_ruled_out(result: Bisection, outcome: Outcome) -> str:
    bound = outcome.answer.rate_ruled_out
    if bound is None:
        is_testable = len(outcome.answer.remaining) > 1
        return (
            "No failure yet, in too few trials."
            if is_testable
            else "Fewer than two could be tested."
        )
    ends = " and ".join(_label(result, place) for place in outcome.cleared)
    scope = f" {OWN_SEED}" * (outcome.workload.name in result.with_own_seed)
    return (
        f"In {ends}, a trial fails under {percent_above(bound)} of the time. A rarer or later "
        f"fault could have been missed, and so could one that only those in between have.{scope}"
    )
