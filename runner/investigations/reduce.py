"""Reduce the user's own script, with its modules folded in, while it goes wrong in the same way."""

import ast
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from runner.diagnosis.faults import may_surface_late
from runner.engines.session import GUEST_PACKAGE
from runner.execution.variant import Variant
from runner.guest.unrun import parsed
from runner.guest.watcher import CONFINED_VARIABLE
from runner.investigations.reproduction import LONG_SECONDS, Reproducer
from runner.model.errors import CudamatrixError
from runner.model.events import Event
from runner.model.stack import Stack
from runner.model.trial import TrialResult
from runner.model.units import count
from runner.reduction.folding import folded
from runner.reduction.passes import Values, reduce
from runner.reduction.probing import Probes
from runner.reduction.program import Program
from runner.reduction.syntax import is_a_verdict, statement_on, statements, text_of
from runner.search.belief import Tally
from runner.workloads.bundle import OTHER_SCRIPT, WorkloadBundle

_MOST_STATEMENTS = 50_000
_TRIALS_FOR_THE_RATE, _MOST_TRIES, _CHANCE_TO_MISS = 4, 12, 0.05
_CONFIRMATIONS, _SPARE_SECONDS = 2, 10
_FEWEST_TRIALS = 10
Cure = Callable[[Variant], Variant]
Obstacle = Literal["no-script", "too-slow", "not-confined", "changes-when-read", "fails-in-both"]


@dataclass
class Reduction:
    script: str = ""
    """The smallest so far that has gone wrong in the same way."""
    statements_before: int | None = None
    trial: TrialResult | None = None
    confirmations: Tally | None = None
    """Of new processes. None if it was stopped before them."""
    is_smallest: bool = False
    stands_alone: bool | None = None
    """Whether it needs none of the user's files."""
    good: Stack | None = None
    """A stack in which the script has passed."""
    passes_when_cured: bool = False
    obstacle: Obstacle | None = None


class _OutOfTime(Exception):
    pass


def reduce_source(
    reproducer: Reproducer,
    seconds: float,
    may_run_unconfined: Callable[[], bool],
    good: Stack | None = None,
    cure: Cure | None = None,
) -> Reduction:
    """Its trials get `seconds`. Each version must pass in the `good` stack or with the `cure`."""
    result = Reduction(good=good, passes_when_cured=cure is not None)
    bundle = reproducer.found.baseline.bundle
    if good:
        cure = partial(replace, stack=good, is_users_environment=not good.build)
    files = {name: parsed(content) for name, content in bundle.sent.modules.items()}
    size = sum(len(statements(tree)) for tree in files.values())
    if not (bundle.script and files[bundle.script[0]].body) or size > _MOST_STATEMENTS:
        return Reduction(obstacle="no-script")
    with reproducer.until_stopped():
        if not is_quick_enough(reproducer, seconds / _FEWEST_TRIALS):
            return Reduction(obstacle="too-slow")
        result.statements_before = size
        _Reducer(result, reproducer, seconds, cure).run(files, may_run_unconfined)
    reproducer.emit(Event("answer-so-far", ""))
    return result


def is_quick_enough(reproducer: Reproducer, seconds: float) -> bool:
    """A first run may have spent most of its time on reading torch from the disk."""
    failed = reproducer.found.failed
    if len(failed) == 1 and seconds < failed[0].observation.duration < LONG_SECONDS:
        reproducer.draw_baseline()
    return min(trial.observation.duration for trial in failed) <= seconds


class _Reducer:
    def __init__(
        self, result: Reduction, reproducer: Reproducer, seconds: float, cure: Cure | None
    ) -> None:
        self._cure = cure
        self._result, self._reproducer, self._seconds_left = result, reproducer, seconds
        self._found, self._baseline = reproducer.found, reproducer.found.baseline
        self._bundle = self._baseline.bundle
        assert self._bundle.script
        self._main, self._arguments = self._bundle.script
        self._tries = 1
        self._failing_statement: ast.stmt | None = None

    def run(self, files: Mapping[str, ast.Module], may_run_unconfined: Callable[[], bool]) -> None:
        result = self._result
        if not self._passes_in_good(self._bundle, self._found.failed[0]):
            result.obstacle = "fails-in-both"
            return
        self._learn_rate()
        probes = Probes(list(files.values()), GUEST_PACKAGE)
        probed = {n: text_of(probes.added_to(tree, with_values=False)) for n, tree in files.items()}
        trial = self._probe(self._bundle.with_files(probed))
        is_whole = trial and (trial.outcome == "pass" or self._is_the_same(trial))
        seen = trial.observation.probes if trial and is_whole else {}
        trial = trial or self._draw(self._variant(self._bundle))
        is_safe = trial and (trial.engine == "docker" or trial.observation.confined)
        if not (is_safe or may_run_unconfined()):
            result.obstacle = "not-confined"
            return
        pruned = {n: probes.without_what_never_ran(tree, seen) for n, tree in files.items() if seen}
        tree = next(filter(self._holds, self._starts(pruned, files)), None)
        if tree is None:
            result.obstacle = "changes-when-read"
            return
        program = Program(tree, self._holds_in_time)
        with suppress(_OutOfTime):
            reduce(program, self._values if self._may_change_values() else None)
            result.is_smallest = True
        self._confirm(program.history)

    def _may_change_values(self) -> bool:
        """Any wrong value trips an `assert` or gives NaN, unless there is a reference to pass."""
        workload, statement = self._baseline.workload, self._failing_statement
        if self._cure or workload.symptom not in ("crash", "nan"):
            return True
        if workload.symptom == "nan" or (statement and is_a_verdict(statement)):
            return False
        failure = self._found.failure
        return bool(failure and not failure.line.startswith("Exit code"))

    def _learn_rate(self) -> None:
        found = self._found
        while found.tally.trials < _TRIALS_FOR_THE_RATE * (2 if found.passes else 1):
            if self._reproducer.draw_baseline().observation.duration > self._seconds_left / 30:
                break
        if found.passes:
            needed = math.log(_CHANCE_TO_MISS) / math.log(found.passes / found.tally.trials)
            self._tries = min(math.ceil(needed), _MOST_TRIES)

    def _starts(self, *versions: Mapping[str, ast.Module]) -> Iterator[ast.Module]:
        """The best first. The script holds its own arguments, so that they can go too."""
        versions = tuple(filter(None, versions))
        arguments = self._arguments
        for files in (*versions, *({self._main: each[self._main]} for each in versions)):
            tree = folded(self._main, files)
            if arguments:
                first = sum(getattr(each, "module", "") == "__future__" for each in tree.body)
                tree.body[first:first] = ast.parse(f"import sys; sys.argv[1:] = {arguments}").body
            yield tree

    def _variant(self, bundle: WorkloadBundle) -> Variant:
        own, longest = self._baseline, max(each.observation.duration for each in self._found.failed)
        # A loop that has lost its end must not use up the time.
        limit = None if own.bundle.workload.survive else 3 * longest + _SPARE_SECONDS
        return replace(
            own,
            bundle=bundle,
            env={**own.env, CONFINED_VARIABLE: "1"},
            timeout=limit and min(limit, own.workload.timeout or limit),
            survive=own.survive and limit,
            method="a smaller script",
        )

    def _draw(self, variant: Variant, seed: int | None = None) -> TrialResult | None:
        try:
            trial = self._reproducer.draw(variant, seed)
        except CudamatrixError as problem:
            if problem.scope == "command":
                raise
            self._seconds_left -= 1
            return None
        self._seconds_left -= trial.observation.duration
        return trial

    def _probe(self, bundle: WorkloadBundle) -> TrialResult | None:
        """Neither of torch's compilers can take the probes."""
        variant = self._variant(bundle)
        env = {**variant.env, "PYTORCH_JIT": "0", "TORCHDYNAMO_DISABLE": "1"}
        return self._draw(replace(variant, env=env))

    def _failing(self, bundle: WorkloadBundle) -> TrialResult | None:
        """One that passes gets more chances where the failure is random."""
        variant = self._variant(bundle)
        for _ in range(self._tries):
            if (trial := self._draw(variant)) is None or trial.outcome != "pass":
                return trial if self._is_the_same(trial) else None
        return None

    def _is_the_same(self, trial: TrialResult | None) -> bool:
        first = self._found.failed[0]
        if not (trial and trial.failure and trial.outcome == "fail" and first.failure):
            return False
        if _wrong_operator(trial) != _wrong_operator(first):
            return False
        if trial.observation.hung != first.observation.hung:
            return False
        if self._baseline.workload.symptom != "crash" or may_surface_late(trial.failure):
            return self._reproducer.is_the_failure(trial.failure)
        return trial.failure.signature == first.failure.signature

    def _holds_in_time(self, tree: ast.Module) -> bool:
        if self._seconds_left <= 0:
            raise _OutOfTime
        return self._holds(tree)

    def _holds(self, tree: ast.Module) -> bool:
        """Makes it the result if so."""
        result, bundle = self._result, self._bundle.with_script(text := text_of(tree))
        trial = self._failing(bundle)
        if not (trial and trial.failure):
            return False
        # The same words from another statement are another fault.
        file, _, line = (trial.failure.place or "").rpartition(":")
        is_placed = file == OTHER_SCRIPT and not may_surface_late(trial.failure)
        statement = statement_on(int(line), tree) if is_placed else None
        has_moved = result.script and _origin(statement) != _origin(self._failing_statement)
        if has_moved or not self._passes_in_good(bundle, trial):
            return False
        size = count(len(statements(tree)), "statement")
        self._reproducer.emit(Event("answer-so-far", f"So far: {size}."))
        result.script, result.trial, self._failing_statement = text, trial, statement
        return True

    def _passes_in_good(self, bundle: WorkloadBundle, failed: TrialResult) -> bool:
        """With the seed that failed, or a script that fails at random anywhere could pass."""
        if self._cure is None:
            return True
        cured = self._cure(own := self._variant(bundle))
        there = replace(cured, env={**own.env, **cured.env}, method=own.method)
        return (trial := self._draw(there, failed.seed)) is not None and trial.outcome == "pass"

    def _values(self, tree: ast.Module) -> Values:
        probes = Probes([tree], GUEST_PACKAGE)
        text = text_of(probes.added_to(tree, with_values=True))
        trial = self._probe(self._bundle.with_script(text))
        return probes.values(trial.observation.probes) if trial else []

    def _confirm(self, history: list[str]) -> None:
        """A random failure can grow rarer as the script shrinks, so earlier ones stand by."""
        result = self._result
        for script in dict.fromkeys([history[-1], history[len(history) * 3 // 4], history[0]]):
            variant = replace(self._variant(self._bundle.with_script(script)), in_new_process=True)
            tally, is_cured = Tally(), True
            while tally.failures < _CONFIRMATIONS and tally.trials < _CONFIRMATIONS * self._tries:
                fails = self._is_the_same(trial := self._draw(variant))
                tally += Tally(int(fails), int(not fails))
                if trial and fails:
                    is_cured = is_cured and self._passes_in_good(variant.bundle, trial)
                    result.script, result.trial, result.confirmations = script, trial, tally
            if tally.failures and is_cured:
                result.confirmations = tally
                result.is_smallest &= script == history[-1]
                alone = replace(variant, bundle=self._bundle.with_script(script, is_alone=True))
                draws = (self._draw(alone) for _ in range(self._tries))
                result.stands_alone = any(map(self._is_the_same, draws))
                return
        result.script, result.obstacle = "", "changes-when-read"


def _origin(statement: ast.stmt | None) -> tuple[int, int] | None:
    return (statement.lineno, statement.col_offset) if statement else None


def _wrong_operator(trial: TrialResult) -> str | None:
    wrong = trial.observation.findings and trial.observation.findings.wrong
    return wrong.call.operator if wrong and wrong.call else None
