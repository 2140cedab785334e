"""What `mitigate` says."""

from rich.console import Console
from rich.text import Text

from runner.model.units import count
from runner.search import rates
from runner.search.belief import Tally
from runner.search.cures import Arm
from runner.views.console import indented, printable
from runner.views.json_output import Json, bound_document, gpu_document
from runner.views.results.bisect import IDLE_PASSES
from runner.views.results.run_table import CPU_WARNING, OWN_SEED, percent_above, show_device
from runner.views.results.stacks import describe, plain_table
from runner.workflows.mitigate import Mitigation
from runner.workflows.workarounds import WORKAROUNDS

_HOW = {workaround.name: workaround.how for workaround in WORKAROUNDS}
_DRIED_UP = "It stopped failing by itself. Lower --rarest; if it was only slow, raise --timeout."
STATUS_WORDS = {
    "cured": ("cured", "bold green"),
    "unconfirmed": ("no failure, but not confirmed", "green"),
    "rarer": ("fails less often", "yellow"),
    "fails": ("still fails", "red"),
    "not-applicable": ("not applicable", "dim"),
    "untried": ("not tried", "dim"),
}


def show_mitigation(console: Console, result: Mitigation) -> None:
    gpu, experiment = result.setting.gpu, result.experiment
    show_device(console, gpu)
    if failure := result.failure(None):
        heading = f"{result.workload.name} on {describe(result.stack)}: {failure.summary}"
        console.print(Text(f"\n{printable(heading)}", "bold"))
        console.print(Text(f"  {printable(failure.line)[:400]}\n", "red"), soft_wrap=True)
        table = plain_table("workaround", "failed", "rate (95%)", "slowdown", "")
        table.add_row("none", *_figures(experiment.baseline.total), "", "")
        for arm in experiment.arms:
            slowdown = result.slowdown(arm.name)
            shown = f"{slowdown:.1f}x" if slowdown and not arm.why_not else ""
            table.add_row(arm.name, *_figures(_counted(arm)), shown, _status(result, arm))
        console.print(table)
        first = f"It first failed in trial {experiment.until_reproduced.trials}; these came after."
        console.print(Text(first, "dim"))
    console.print()
    _show_verdict(console, result)
    if result.has_idle_passes:
        console.print(Text(IDLE_PASSES, "bold yellow"))
    if not gpu:
        console.print(Text(CPU_WARNING, "bold yellow"))


def _counted(arm: Arm) -> Tally:
    return Tally() if arm.why_not else arm.total


def _figures(tally: Tally) -> tuple[str, str]:
    if not tally.trials:
        return "", ""
    return f"{tally.failures}/{tally.trials}", rate_text(tally.failures, tally.trials)


def rate_text(failures: int, trials: int) -> str:
    low, high = rates.interval(failures, trials) if trials else (0, 0)
    return f"{int(low * 100)}% to {percent_above(high)}" if trials else ""


def _status(result: Mitigation, arm: Arm) -> Text:
    text = Text(*STATUS_WORDS[result.experiment.status(arm)])
    failure, usual = result.failure(arm.name), result.failure(None)
    if arm.why_not:
        text.append(printable(f". {arm.why_not}"))
    elif failure and usual and failure.cause != usual.cause:
        text.append(f", but otherwise: {failure.summary}")
    return text


def _show_verdict(console: Console, result: Mitigation) -> None:
    experiment, bound = result.experiment, result.experiment.rate_ruled_out
    if experiment.cure and bound:
        cure, baseline = experiment.cure, experiment.baseline.confirmed
        console.print(Text(f"Cured by {cure.name}: {_HOW[cure.name or '']}", "bold green"))
        indented(
            console,
            f"In {count(cure.confirmed.trials, 'new trial')} it never failed, while without it "
            f"{baseline.failures} of {baseline.trials} did. With it, a trial fails under "
            f"{percent_above(bound)} of the time. A workaround may only hide the fault.",
        )
    elif experiment.verdict == "no-cure":
        console.print(Text("No cure: none of these stops the failure.", "bold"))
        indented(console, "`bisect` looks for a stack that does not have it.")
    elif bound:
        console.print(Text("Not reproduced, so there is nothing to cure.", "bold"))
        indented(
            console,
            f"In {describe(result.stack)}, a trial fails under {percent_above(bound)} of the time. "
            "Lower --rarest, or let the trials run longer.",
        )
    else:
        console.print(Text(f"Inconclusive. {result.stopped or _DRIED_UP}", "bold yellow"))
    if bound and result.has_own_seed:
        indented(console, OWN_SEED)


def mitigation_document(result: Mitigation) -> Json:
    experiment, gpu, failure = result.experiment, result.setting.gpu, result.failure(None)
    return {
        "verdict": experiment.verdict,
        "cure": experiment.cure and experiment.cure.name,
        **bound_document(experiment.rate_ruled_out, result.has_own_seed),
        "stack": result.stack.model_dump(),
        "workload": result.workload.name,
        "signature": failure and failure.signature,
        "engine": result.engine,
        "host": result.host,
        "device": result.setting.device,
        "gpu": gpu_document(gpu),
        "trials": result.trials,
        "interrupted": result.interrupted,
        "stopped": result.stopped,
        "baseline": _tally_document(experiment.baseline.total),
        "mitigations": [
            {"name": arm.name, "how": _HOW[arm.name or ""], "status": experiment.status(arm)}
            | _tally_document(_counted(arm))
            | {
                "slowdown": None if arm.why_not else result.slowdown(arm.name),
                "reason": arm.why_not,
            }
            for arm in experiment.arms
        ],
    }


def _tally_document(tally: Tally) -> Json:
    rate = list(rates.interval(tally.failures, tally.trials)) if tally.trials else None
    return {"trials": tally.trials, "failures": tally.failures, "rate": rate}
