"""Explain one failure as an expert would, with the cheapest steps first."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from runner.diagnosis.stack_prediction import StackPrediction
from runner.investigations.environments import other_releases
from runner.investigations.environments.alone import explain_alone
from runner.investigations.environments.judging import EnvironmentJudge
from runner.investigations.environments.needed import with_only
from runner.investigations.environments.result import Comparison
from runner.investigations.locate import FindSanitizer, LocateResult, locate
from runner.investigations.mitigate import Mitigation, mitigate
from runner.investigations.reduce import Cure, reduce_source
from runner.investigations.replaying import bundle_of, run_script
from runner.investigations.reproduction import LONG_SECONDS, Reproducer, Reproduction
from runner.investigations.shrink import ShrinkResult, shrink
from runner.investigations.workaround_variants import applied
from runner.model.environment import Environment
from runner.model.errors import CudamatrixError, StackUnavailable
from runner.stacks.axes import AxisMaker
from runner.workloads.bundle import WorkloadBundle

SCRIPT = "repro.py"
Step = Literal["host", "locate", "bisect", "shrink", "mitigate-script", "mitigate", "releases"]
Omission = Literal["no-gpu", "passes", "input", "fixed", "quick", "not-of-torch", "no-downloads"]

_SECONDS_TO_SHRINK, _SECONDS_TO_REDUCE = 20.0, 60.0
_TIMES_AS_QUICK = 3  # for a small script to be worth a search of its own
_CPU_DETAILS = re.compile(r"(?m)^(Collecting|Flags:|Vulnerability |NUMA |L\d\w? cache:).*\n")
_COLLECT_ENV = "from torch.utils import collect_env\n\ncollect_env.main()\n"
_NOT_OF_A_RELEASE = ("out_of_memory", "no_gpu_runtime", "shm", "hardware", "timeout")
_NAMES_TORCH = re.compile(r"\btorch|Tensor|^RuntimeError")
_CALLS_TORCH = re.compile(r"\b(torch|nn|F|optim)\.\w")


@dataclass
class Diagnosis:
    """A step that is None was left out, or has not run yet."""

    located: LocateResult
    predicted: StackPrediction | None = None
    compared: Comparison | None = None
    shrunk: ShrinkResult | None = None
    mitigated_script: Mitigation | None = None
    """Of the small script, which stands in for a workload that is slow to fail."""
    mitigated: Mitigation | None = None
    released: Comparison | None = None
    left_out: dict[Step, Omission | CudamatrixError] = field(default_factory=dict)
    """A step that is missing here too was not reached before the command was stopped."""
    stopped_in: Step | None = None
    trials: dict[Step, int] = field(default_factory=dict)
    """How many each step that has ended has run."""
    environment: str | None = None
    """As torch's own `collect_env` prints it, which PyTorch's maintainers ask for."""
    needed: list[str] | None = None
    """The packages that the failure and its fix need, where that is known."""

    @property
    def comparison(self) -> Comparison | None:
        """The one that has found a good end, if either has."""
        return self.released if self.released and self.released.good else self.compared

    @property
    def fixed(self) -> Environment | None:
        return self.comparison.fixed if self.comparison else None

    @property
    def ends(self) -> dict[str, Environment]:
        """The environment that fails and the one that passes, with only what they need."""
        if not (self.comparison and self.comparison.bad and self.is_worth_reporting):
            return {}
        ends = {"bad": self.comparison.bad} | ({"good": self.fixed} if self.fixed else {})
        return {k: v if self.needed is None else with_only(v, self.needed) for k, v in ends.items()}

    @property
    def has_survivors(self) -> bool:
        """Whether the cure or the fix passed in runs that were ended before they had finished."""
        judge = self.comparison.judge if self.comparison else None
        by_fix = judge and self.fixed and judge.sampler.has_survivors
        has_cure = self.mitigated and self.mitigated.experiment.cure
        return bool(by_fix or (has_cure and self.located.reproduction.has_survivors))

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
        if self.comparison and self.comparison.culprits:
            return "explained"
        has_cure = self.mitigated and self.mitigated.experiment.cure
        is_understood = has_cure or self.located.blame.party != "unknown"
        return (
            "explained"
            if self.located.verdict == "located" and is_understood
            else "partly-explained"
        )


@dataclass
class Diagnoser:
    """Runs the steps. One that cannot run is noted, and does not end the others."""

    reproducer: Reproducer
    find_sanitizer: FindSanitizer
    judge_for: Callable[[WorkloadBundle], EnvironmentJudge]
    maker: AxisMaker
    may_download: bool
    on_step: Callable[[Diagnosis], None]
    result: Diagnosis = field(init=False)

    def run(self) -> Diagnosis:
        """If it is stopped, the result holds what is known."""
        self.result = result = Diagnosis(LocateResult(self._found))
        self._take("host", self._check_host)
        result.located = locate(self.reproducer, self.find_sanitizer)
        self._end("locate")
        self._take("bisect", self._compare)
        self._take("shrink", self._replay, is_shown=False)
        self._take("mitigate-script", self._mitigate_script)
        self._take("mitigate", self._mitigate)
        # With a cure to keep, the user's script cannot shrink to one that fails everywhere.
        later: list[tuple[Step, Callable[[], Omission | None]]] = [
            ("shrink", self._reduce),
            ("releases", self._try_releases),
        ]
        for name, step in later if self._cure() or self._has_script else reversed(later):
            self._take(name, step)
        if result.is_worth_reporting and result.located.blame.party != "input":
            self._describe_environment()
        return result

    @property
    def _found(self) -> Reproduction:
        return self.reproducer.found

    @property
    def _has_script(self) -> bool:
        return bool(self.result.shrunk and self.result.shrunk.script)

    def _take(self, name: Step, step: Callable[[], Omission | None], is_shown: bool = True) -> None:
        why_not: Omission | CudamatrixError | None = None if name == "host" else self._why_stop()
        if self._found.stopped and not why_not:
            return
        try:
            with self.reproducer.until_stopped():
                why_not = why_not or step()
        except CudamatrixError as problem:
            why_not = problem
        if why_not:
            self.result.left_out[name] = why_not
        elif is_shown or self._has_script:
            self._end(name)

    def _why_stop(self) -> Omission | None:
        if not self._found.failed:
            return None if self._found.stopped else "passes"
        # No switch makes an invalid input valid, and the library's makers need no script for it.
        if self.result.located.blame.party == "input":
            return "input"
        return None if self.result.is_worth_reporting else "fixed"

    def _end(self, name: Step) -> None:
        trials = self.result.trials
        self.result.stopped_in = name if self._found.stopped else None
        trials[name] = trials.get(name, 0) + self._found.trials - sum(trials.values())
        self.on_step(self.result)

    def _check_host(self) -> Omission | None:
        self.result.predicted = self.reproducer.trials.describe(self._found.baseline).predicted
        return None if self.result.predicted else "no-gpu"

    def _compare(self) -> None:
        baseline = self._found.baseline
        judge = self.judge_for(baseline.bundle.with_settings(baseline.workload))
        blame = self.result.located.blame
        self.result.compared = self._counted(
            explain_alone(self._found, judge, blame, self.maker, may_download=self.may_download)
        )

    def _counted(self, comparison: Comparison, drawn_before: int = 0) -> Comparison:
        self._found.trials += comparison.judge.sampler.drawn - drawn_before
        self._found.stopped, self._found.interrupted = comparison.stopped, comparison.interrupted
        return comparison

    def _replay(self) -> None:
        located, stem = self.result.located, Path(SCRIPT).stem
        self.result.shrunk = shrink(located, self.reproducer, stem, _SECONDS_TO_SHRINK)

    def _mitigate_script(self) -> Omission | None:
        found, shrunk = self._found, self.result.shrunk
        if self.result.fixed:
            return "fixed"
        if not (shrunk and shrunk.trial and shrunk.replay and shrunk.replay.obeys_switches):
            return "quick"
        own, small = (each.observation.duration for each in (found.failed[0], shrunk.trial))
        if own < max(LONG_SECONDS, _TIMES_AS_QUICK * small):
            return "quick"
        bundle, first = bundle_of(shrunk.script, shrunk.files), self.reproducer
        quick = Reproducer(found.baseline.stack, [bundle], found.goal, first.trials, first.emit)
        self.result.mitigated_script = mitigate(
            quick, location=self.result.located.location, confirms=False
        )
        found.trials += quick.found.trials
        found.stopped, found.interrupted = quick.found.stopped, quick.found.interrupted
        return None

    def _mitigate(self) -> Omission | None:
        result = self.result
        if result.fixed:
            return "fixed"
        likely = result.mitigated_script and result.mitigated_script.experiment.cure
        result.mitigated = mitigate(
            self.reproducer,
            location=result.located.location,
            confirms=False,
            first=likely.names if likely else (),
        )
        return None

    def _reduce(self) -> None:
        if (shrunk := self.result.shrunk) and shrunk.can_be_reduced:
            shrunk.take(
                reduce_source(self.reproducer, _SECONDS_TO_REDUCE, lambda: False, cure=self._cure())
            )

    def _try_releases(self) -> Omission | None:
        compared = self.result.compared
        if self.result.fixed:
            return "fixed"
        if not self._may_be_of_torch():
            return "not-of-torch"
        if not self.may_download:
            return "no-downloads"
        if not (compared and compared.bad):
            raise StackUnavailable("Its packages could not be listed.")
        drawn = compared.judge.sampler.drawn
        released = other_releases.try_other_releases(compared, self.maker, self._plan())
        self.result.released = self._counted(released, drawn)
        return None

    def _plan(self) -> other_releases.Plan:
        blame, failure = self.result.located.blame, self._found.failure
        if blame.ground == "no-gradient":
            return other_releases.FOR_OWN_ARITHMETIC
        if failure and failure.cause == "python_error" and blame.party != "library":
            return other_releases.FOR_AN_EXCEPTION
        return other_releases.FOR_A_BUG

    def _may_be_of_torch(self) -> bool:
        """Gigabytes are not downloaded for a slip in plain Python."""
        located, failure = self.result.located, self._found.failure
        assert failure
        if self._found.stack.framework != "torch":
            return False
        if self._found.baseline.workload.needs_reference or failure.cause in _NOT_OF_A_RELEASE:
            return False
        if failure.cause != "python_error" or (located.location and located.location.operator):
            return True
        if _NAMES_TORCH.search(failure.line) or (failure.source and "torch" in failure.advice):
            return True
        innermost = "\n".join(located.trace.lines).rpartition('File "')[2] if located.trace else ""
        # A call that no longer fits its function fails in the caller's frame.
        is_a_call = failure.line.startswith(("TypeError", "AttributeError"))
        return "-packages/torch" in innermost or bool(is_a_call and _CALLS_TORCH.search(innermost))

    def _cure(self) -> Cure | None:
        """A report names the cure beside the small script, so it has to cure that too."""
        result = self.result
        if result.comparison and (fixed := result.fixed):
            bases = result.comparison.judge.bases
            return lambda own: replace(
                bases.variant(fixed, own.bundle), timeout=own.timeout, survive=own.survive
            )
        if result.mitigated and (cure := result.mitigated.experiment.cure):
            workarounds = [result.mitigated.workarounds[name] for name in cure.names]
            on_gpu = self._found.run.gpu is not None
            return lambda variant: applied(workarounds, variant, on_gpu, None)
        return None

    def _describe_environment(self) -> None:
        result, comparison = self.result, self.result.comparison
        with self.reproducer.until_stopped(), suppress(CudamatrixError):
            if not self._found.stopped and self._found.stack.framework == "torch":
                trial = run_script(_COLLECT_ENV, {}, self.reproducer)
                if trial and not trial.failure:
                    result.environment = _CPU_DETAILS.sub("", trial.observation.log)
            if comparison is None:
                return
            culprits = [each.difference.name for each in comparison.culprits]
            if result.shrunk and result.shrunk.replay:
                result.needed = [*culprits, "numpy"]
            elif not self._found.stopped:
                ends = result.ends.values()
                imported = [name for end in ends for name in comparison.judge.imported_in(end)]
                result.needed = [*culprits, *imported]
