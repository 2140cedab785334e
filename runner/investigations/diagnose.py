"""Explain one failure: locate it, look for its culprit and a cure, and write a small script."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from runner.investigations.environments.result import Comparison
from runner.investigations.locate import FindSanitizer, LocateResult, locate
from runner.investigations.mitigate import Mitigation, mitigate
from runner.investigations.reduce import Cure, reduce_source
from runner.investigations.replaying import run_script
from runner.investigations.reproduction import Reproducer, Reproduction
from runner.investigations.shrink import ShrinkResult, shrink
from runner.investigations.workaround_variants import applied

SCRIPT = "repro.py"
_SECONDS_TO_SHRINK, _SECONDS_TO_REDUCE = 20.0, 60.0
_CPU_DETAILS = re.compile(r"(?m)^(Collecting|Flags:|Vulnerability |NUMA |L\d\w? cache:).*\n")
_COLLECT_ENV = "from torch.utils import collect_env\n\ncollect_env.main()\n"


@dataclass
class Diagnosis:
    """A step that is None was left out, or has not run yet."""

    located: LocateResult
    compared: Comparison | None = None
    mitigated: Mitigation | None = None
    shrunk: ShrinkResult | None = None
    trials: dict[str, int] = field(default_factory=dict)
    """How many each step has run."""
    environment: str | None = None
    """As torch's own `collect_env` prints it, which PyTorch's maintainers ask for."""

    @property
    def is_worth_reporting(self) -> bool:
        """A fault of the installation is not the library's."""
        return bool(self.located.reproduction.failed) and not (
            self.compared and self.compared.proved
        )

    @property
    def verdict(self) -> Literal["explained", "partly-explained", "not-reproduced"]:
        if not self.located.reproduction.failed:
            return "not-reproduced"
        if self.compared and self.compared.culprits:
            return "explained"
        has_cure = self.mitigated and self.mitigated.experiment.cure
        is_understood = has_cure or self.located.blame.party != "unknown"
        return (
            "explained"
            if self.located.verdict == "located" and is_understood
            else "partly-explained"
        )


def diagnose(
    reproducer: Reproducer,
    find_sanitizer: FindSanitizer,
    on_step: Callable[[Diagnosis], None],
    compare: Callable[[Reproduction], Comparison],
) -> Diagnosis:
    """Calls `on_step` after each step. If it is stopped, the result holds what is known."""
    found, result = reproducer.found, Diagnosis(locate(reproducer, find_sanitizer))

    def end_step(name: str) -> None:
        result.trials[name] = found.trials - sum(result.trials.values())
        on_step(result)

    end_step("locate")
    # No switch makes an invalid input valid, and the library's makers need no script for it.
    if not found.failed or result.located.blame.party == "input":
        return result
    if not found.stopped:
        result.compared = compared = compare(found)
        found.trials += compared.judge.sampler.drawn
        found.stopped, found.interrupted = compared.stopped, compared.interrupted
        end_step("bisect")
        if not result.is_worth_reporting:
            return result
    if not (found.stopped or (result.compared and result.compared.fixed)):
        result.mitigated = mitigate(reproducer, location=result.located.location, confirms=False)
        end_step("mitigate")
    if not found.stopped:
        result.shrunk = shrink(result.located, reproducer, Path(SCRIPT).stem, _SECONDS_TO_SHRINK)
        if result.shrunk.can_be_reduced:
            cure = _cure_of(result)
            result.shrunk.take(
                reduce_source(reproducer, _SECONDS_TO_REDUCE, lambda: False, cure=cure)
            )
        end_step("shrink")
    with reproducer.until_stopped():
        if not found.stopped and found.stack.framework == "torch":
            trial = run_script(_COLLECT_ENV, {}, reproducer)
            if trial and not trial.failure:
                result.environment = _CPU_DETAILS.sub("", trial.observation.log)
    return result


def _cure_of(result: Diagnosis) -> Cure | None:
    """A report names the cure beside the small script, so it has to cure that too."""
    if result.compared and (fixed := result.compared.fixed):
        bases = result.compared.judge.bases
        return lambda variant: bases.variant(fixed, variant.bundle)
    if result.mitigated and (cure := result.mitigated.experiment.cure):
        workarounds = [result.mitigated.workarounds[name] for name in cure.names]
        on_gpu = result.located.reproduction.run.gpu is not None
        return lambda variant: applied(workarounds, variant, on_gpu, None)
    return None
