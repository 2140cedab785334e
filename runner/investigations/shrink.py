"""Write the smallest script that calls the located operator alone and fails in the same way."""

import re
import textwrap
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

from runner.diagnosis.blame import has_kernel_died
from runner.diagnosis.inputs import unchecked_indices
from runner.diagnosis.signature import without_origin
from runner.investigations.locate import LocateResult
from runner.investigations.reduce import Reduction
from runner.investigations.replaying import files_of, run_script
from runner.investigations.reproduction import Reproducer
from runner.model.failure import Failure
from runner.model.findings import Call, TracedCall
from runner.model.trial import TrialResult
from runner.replay.script import Replay, can_replay, forms_of, script_of
from runner.replay.smaller import Shrinker, standing_alone
from runner.search.belief import Tally

SECONDS = 180.0
_CONFIRMATIONS, _TRIES_IF_RANDOM = 2, 4
_LONGEST_COMMENT = 96
_NOT_CLOSE = re.compile(r"AssertionError: \S+ are not (close|equal)!")


@dataclass
class ShrinkResult:
    located: LocateResult
    replay: Replay | None = None
    """The smallest that has failed in a new process."""
    script: str = ""
    trial: TrialResult | None = None
    """One of those in which it did."""
    confirmations: Tally | None = None
    is_smallest: bool = False
    """False if the time ran out while sizes were still being tried."""
    obstacle: (
        Literal["no-operator", "unknown-arguments", "does-not-fail", "no-reference"] | None
    ) = None
    reduction: Reduction | None = None
    """Of the user's own script, where no operator shows the fault alone."""

    def take(self, reduction: Reduction) -> None:
        self.reduction, self.script, self.trial = reduction, reduction.script, reduction.trial
        self.confirmations, self.is_smallest = reduction.confirmations, reduction.is_smallest

    @property
    def can_be_reduced(self) -> bool:
        found = self.located.reproduction
        return bool(found.failed) and not (self.script or found.stopped)

    @property
    def verdict(self) -> str:
        if self.script:
            return "shrunk"
        return "not-reproduced" if self.located.reproduction.is_cleared else "inconclusive"

    @property
    def files(self) -> dict[str, bytes]:
        """The user's own data, which the script loads from beside it."""
        return files_of(self.replay, self.located.saved_inputs) if self.replay else {}


class _OutOfTime(Exception):
    pass


def shrink(
    located: LocateResult, reproducer: Reproducer, stem: str, seconds: float = SECONDS
) -> ShrinkResult:
    """Smaller sizes get `seconds` of trials. If it is stopped, the result has the best so far."""
    result = ShrinkResult(located)
    traced = located.location.traced if located.location else None
    if located.reproduction.stopped or not located.reproduction.failed:
        return result
    is_silent = located.reproduction.baseline.workload.symptom != "crash"
    if is_silent and not (located.blame.ground == "disagrees" or (traced and traced.compiled)):
        result.obstacle = "no-reference"
        return result
    replays = list(_replays(traced, located.saved_inputs, stem, is_silent)) if traced else []
    if located.failure and located.failure.cause == "illegal_access":
        # An overrun may land in another allocation, where it does not crash.
        replays += [replace(each, maps_little=True) for each in replays[:1]]
    if not replays:
        result.obstacle = "unknown-arguments" if traced else "no-operator"
        return result
    with reproducer.until_stopped():
        _Tester(result, reproducer, seconds).run(replays)
    return result


def _replays(
    traced: TracedCall, saved: Collection[int], stem: str, compares: bool
) -> Iterator[Replay]:
    """The most readable first, and the user's data last. A forward call makes valid gradients."""
    if traced.compiled and can_replay(traced.compiled):
        alone = standing_alone(traced.compiled)
        yield Replay(alone, then_backward=traced.is_backward, stem=stem, compares=True)
    # A script gives the CPU only the last row of a huge tensor, and batch norm needs them all.
    if not traced.call or (traced.sliced and "batch_norm" in traced.call.name):
        return
    plain = Replay(standing_alone(traced.call), stem=stem, compares=compares, sliced=traced.sliced)
    replays = [plain, *[replace(plain, call=standing_alone(traced.call, saved))] * bool(saved)]
    if traced.forward and not (traced.frames or traced.sliced):
        forward = traced.forward.call
        replays.insert(0, first := replace(plain, call=standing_alone(forward), then_backward=True))
        if compares and (shared := _shared_tensors(forward, traced.call, saved)):
            replays.insert(1, replace(first, call=standing_alone(forward, shared), saved_at=shared))
    for replay in replays:
        # Made-up indices could be invalid, and would then crash it for a reason of their own.
        if can_replay(replay.call) and all(
            each.is_saved for each in unchecked_indices(replay.call)
        ):
            yield from forms_of(replay)


def _shared_tensors(forward: Call, backward: Call, saved: Collection[int]) -> dict[int, int]:
    """The inputs of a forward call that were saved with its backward one, by their two indices."""
    places = {
        (each.address, each.shape): n for n, each in enumerate(backward.tensors) if n in saved
    }
    found = {n: places.get((each.address, each.shape)) for n, each in enumerate(forward.tensors)}
    return {index: place for index, place in found.items() if place is not None}


class _Tester:
    def __init__(self, result: ShrinkResult, reproducer: Reproducer, seconds: float) -> None:
        self._result, self._reproducer, self._seconds_left = result, reproducer, seconds
        self._found, self._signature, self._has_run = reproducer.found, "", False

    def run(self, replays: list[Replay]) -> None:
        tries = _TRIES_IF_RANDOM if self._found.passes else 1
        for first in replays:
            if self._accept(first, wanted=1, most=tries):
                break
        else:
            self._result.obstacle = "does-not-fail"
            return
        shrinker = Shrinker(first, self._still_fails)
        with suppress(_OutOfTime):
            shrinker.run()
            self._result.is_smallest = True
        # An overrun that only just reaches unmapped memory may not do so every time.
        history = shrinker.history
        for index in dict.fromkeys([len(history) - 1, max(len(history) - 2, 0), len(history) // 2]):
            if self._accept(history[index], _CONFIRMATIONS, _CONFIRMATIONS * tries):
                return

    def _accept(self, replay: Replay, wanted: int, most: int) -> bool:
        """Makes it the result if it fails `wanted` times, each in a new process."""
        result, is_new = self._result, replay != self._result.replay
        tally, failed = (
            (Tally(), None) if is_new else (result.confirmations or Tally(), result.trial)
        )
        if replay.compares and is_new and not any(self._is_wrong(replay) for _ in range(most)):
            return False
        while tally.failures < wanted and tally.passes <= most - wanted:
            # The very first replay is a new process anyway, and lets the later ones be forks.
            trial = self._run(replay, in_new_process=self._has_run)
            failed = trial or failed
            tally += Tally(int(bool(trial)), int(not trial))
        if tally.failures >= wanted and failed and failed.failure:
            self._signature = failed.failure.signature
            result.replay, result.trial, result.confirmations = replay, failed, tally
            result.script = script_of(replay, self._comment(failed.failure))
        return tally.failures >= wanted

    def _still_fails(self, replay: Replay) -> bool:
        if self._seconds_left <= 0:
            raise _OutOfTime
        if replay.compares:
            return self._is_wrong(replay)
        return self._run(replay, in_new_process=False) is not None

    def _is_wrong(self, replay: Replay) -> bool:
        """The script's own comparison cannot tell a fault from an ill-conditioned input."""
        files, location = (
            files_of(replay, self._result.located.saved_inputs),
            self._result.located.location,
        )
        trial = run_script(script_of(replay), files, self._reproducer, checks_operators=True)
        self._seconds_left -= trial.observation.duration if trial else 0
        wrong = trial and trial.observation.findings and trial.observation.findings.wrong
        if replay.call.is_compiled:
            return bool(wrong and wrong.stage is not None)
        return bool(wrong and wrong.call and location and wrong.call.operator == location.operator)

    def _run(self, replay: Replay, *, in_new_process: bool) -> TrialResult | None:
        """Returns the trial if it failed in the same way."""
        files = files_of(replay, self._result.located.saved_inputs)
        trial = run_script(
            script_of(replay), files, self._reproducer, in_new_process=in_new_process
        )
        self._has_run = True
        self._seconds_left -= trial.observation.duration if trial else 0
        return trial if trial and trial.failure and self._is_the_same(trial.failure) else None

    def _is_the_same(self, failure: Failure) -> bool:
        if self._found.baseline.workload.symptom != "crash":
            return bool(_NOT_CLOSE.match(failure.line))
        if self._signature:
            return failure.signature == self._signature
        known = [each for each in (self._result.located.failure, self._found.failure) if each]
        # cuBLAS and cuDNN report a kernel's death in their own words, and a plain wait in CUDA's.
        is_reworded = all(has_kernel_died(each) and "_STATUS_" in each.line for each in known[:1])
        return failure.signature in {each.signature for each in known} or (
            is_reworded and has_kernel_died(failure) and failure.cause != "device_assert"
        )

    def _comment(self, failure: Failure) -> str:
        stack, gpu = self._found.stack, self._found.run.gpu
        error = textwrap.shorten(without_origin(failure.line), _LONGEST_COMMENT, placeholder=" ...")
        return f"Fails with torch {stack.version} on {gpu.name if gpu else 'the CPU'}:\n{error}"
