"""What the stored trials say of each stack: that it is known good, or why it is not."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from runner.diagnosis.causes import cause_of_line
from runner.diagnosis.outcome import not_finite_failure
from runner.model.base import digest, shared
from runner.model.failure import Failure
from runner.model.gpu import Gpu
from runner.model.known_good import Evidence, GpuModel, KnownGood, Passes, SharedStack
from runner.model.secrets import without_homes
from runner.model.stack import StackFacts
from runner.model.stored import TestedStack
from runner.model.trial import COUNTED, TrialResult, distinct_draws
from runner.model.units import count
from runner.search.rates import rate_ruled_out
from runner.store.results import ResultStore

_MAY_BE_THE_WORKLOADS = ("python_error", "timeout", "out_of_memory", "device_assert", "shm")


class TrialEvidence(NamedTuple):
    """As much of a trial as is evidence. A store may hold very many."""

    stack: StackFacts
    gpu: Gpu | None
    host: str
    workload: str
    workload_kind: str
    workload_digest: str
    conditions: str
    builtin: str | None
    failure: Failure | None
    id: str
    seed: int
    finished: datetime
    duration: float
    used_gpu: bool | None
    random_states: tuple[str, ...]
    command: str | None

    @classmethod
    def of(cls, trial: TrialResult, command: str | None = None) -> "TrialEvidence":
        fields: dict[str, Any] = vars(trial.observation) | vars(trial) | {"command": command}
        if trial.not_finite and not trial.failure:
            fields["failure"] = not_finite_failure(trial.not_finite)
        return cls(*(shared(fields[name]) for name in cls._fields))


@dataclass
class StackEvidence:
    """One build of a stack, and its trials without a workaround."""

    stack: TestedStack
    trials: list[TrialEvidence] = field(default_factory=list)

    @property
    def names(self) -> set[str]:
        """An image may have run under several ids: as built, and as named by `image`."""
        return {trial.stack.id for trial in self.trials}

    def current(self, workloads: Collection[str] | None) -> list[TrialEvidence]:
        """Each seed once, of the last version of each of the user's own workloads.

        An earlier version may have had a mistake, but a fault of the GPU is never set aside.
        """
        last = {trial.workload_kind: trial.workload_digest for trial in self.trials}
        conditions = {(_place(t), t.workload_kind): t.conditions for t in self.trials}
        kept: dict[object, TrialEvidence] = {}
        for trial in self.trials:
            is_current = bool(trial.builtin) or trial.workload_digest == last[trial.workload_kind]
            # A pass under other variables says nothing of the present ones.
            same = ("", conditions[_place(trial), trial.workload_kind])
            is_current = is_current and (trial.failure is not None or trial.conditions in same)
            is_wanted = workloads is None or trial.workload in workloads
            if is_wanted and (is_current or _is_of_the_gpu(trial.failure)):
                key = _place(trial), trial.workload_kind, trial.builtin, trial.seed
                kept[key] = trial if trial.failure else kept.get(key, trial)
        return list(kept.values())

    def why_not_good(self, workloads: Collection[str] | None = None) -> str | None:
        failed = [(t.workload, t.failure) for t in self.current(workloads) if t.failure]
        if not failed:
            return None
        (name, failure), same = failed[0], sum(other == failed[0][0] for other, _ in failed)
        return f"It failed {name} in {count(same, 'trial')}, with {failure.signature.rstrip('.')}."


def _is_of_the_gpu(failure: Failure | None) -> bool:
    if failure is None or failure.cause in _MAY_BE_THE_WORKLOADS:
        return False
    if failure.signature.startswith(("printed NaN", "symptom: ")):
        return False
    return failure.cause != "unknown" or cause_of_line(failure.line) is not None


def evidence_by_stack(store: ResultStore) -> list[StackEvidence]:
    """One for each build that has run. The one that ran last comes last."""
    by_image = {stack.image: StackEvidence(stack) for stack in store.tested_stacks()}
    commands = {(a.run_id, text.name): text.command for a in store.answers() for text in a.texts}
    for trial in store.without_logs():
        if trial.image in by_image and trial.outcome in COUNTED and trial.is_as_written:
            command = None if trial.builtin else commands.get((trial.run_id, trial.workload))
            by_image[trial.image].trials.append(TrialEvidence.of(trial, command))
    found = (tested for tested in by_image.values() if tested.trials)
    return sorted(found, key=lambda tested: tested.trials[-1].finished)


def pooled(alike: Sequence[StackEvidence]) -> StackEvidence:
    """Builds with the same content stand or fall as one, whatever names they ran under."""
    trials = sorted((t for tested in alike for t in tested.trials), key=lambda t: t.finished)
    return StackEvidence(next((d.stack for d in alike if d.stack.lock), alike[0].stack), trials)


def contradictions(found: Sequence[StackEvidence]) -> dict[str, str]:
    """By content: why an image is not good here, whatever its record says."""
    contents = {tested.stack.content for tested in found}
    pools = {c: pooled([d for d in found if d.stack.content == c]) for c in contents if c}
    return {content: why for content, pool in pools.items() if (why := pool.why_not_good())}


class NotKnownGood(Exception):
    """Its text says why, and the cure."""


def known_good_record(
    tested: StackEvidence, content: str, workloads: Collection[str] | None
) -> KnownGood:
    if reason := tested.why_not_good(workloads):
        raise NotKnownGood(reason)
    trials = tested.current(workloads)
    places: dict[object, list[TrialEvidence]] = defaultdict(list)
    for trial in trials:
        if trial.used_gpu or not trial.gpu:
            places[_place(trial)].append(trial)
    if not places:
        why = (
            "No pass of it was seen to use the GPU"
            if trials
            else "It has no trials of those workloads"
        )
        raise NotKnownGood(f"{why}. Run it again.")
    firsts = {_place(trial): trial.id for trial in reversed(tested.trials)}
    return KnownGood(
        stack=SharedStack(**trials[-1].stack.model_dump() | {"id": tested.stack.id}),
        content=content,
        evidence=tuple(_evidence(firsts[place], own) for place, own in places.items()),
        lock=tested.stack.lock,
    )


def _place(trial: TrialEvidence) -> object:
    return (trial.gpu.uuid, trial.gpu.driver) if trial.gpu else trial.host


def _evidence(first_trial: str, trials: Sequence[TrialEvidence]) -> Evidence:
    gpu, kinds = trials[0].gpu, defaultdict(list)
    for trial in trials:
        kinds[trial.workload_kind, trial.builtin].append(trial)
    return Evidence(
        id=digest(first_trial)[:12],
        device="gpu" if gpu else "cpu",
        gpu=GpuModel(**gpu.model_dump(include=set(GpuModel.model_fields))) if gpu else None,
        date=max(trial.finished for trial in trials).date(),
        workloads=tuple(map(_passes, kinds.values())),
    )


def _passes(trials: Sequence[TrialEvidence]) -> Passes:
    seconds = [trial.duration for trial in trials]
    draws = distinct_draws([trial.random_states for trial in trials])
    command = next(filter(None, (trial.command for trial in reversed(trials))), None)
    return Passes(
        workload=trials[0].workload,
        builtin=trials[0].builtin,
        command=command and without_homes(command),
        trials=len(seconds),
        seconds=round(sum(seconds), 1),
        rate_ruled_out=math.ceil(rate_ruled_out(draws) * 10_000) / 10_000,
    )
