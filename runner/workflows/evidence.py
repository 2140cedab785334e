"""What the stored trials say of each stack: that it is known good, or why it is not."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from runner.model.answer import TestedStack
from runner.model.base import digest
from runner.model.known_good import Evidence, GpuModel, KnownGood, Passes, SharedStack
from runner.model.trial import TrialResult
from runner.model.units import count
from runner.search.rates import rate_ruled_out
from runner.store.results import ResultStore

_COUNTED = ("pass", "fail", "unrelated")


@dataclass
class Dossier:
    """One build of a stack, and its trials without a workaround."""

    stack: TestedStack
    trials: list[TrialResult] = field(default_factory=list)

    @property
    def names(self) -> set[str]:
        """An image may have run under several ids: as built, and as named by `image`."""
        return {trial.stack.id for trial in self.trials}

    def current(self, workloads: Collection[str] | None) -> list[TrialResult]:
        """Each seed once. Of the user's own workload only the last version counts, since an
        earlier one may have had a mistake; of a built-in one, every trial does."""
        last = {trial.workload: trial.workload_digest for trial in self.trials}
        kept: dict[object, TrialResult] = {}
        for trial in self.trials:
            is_current = trial.builtin or trial.workload_digest == last[trial.workload]
            if is_current and (workloads is None or trial.workload in workloads):
                key = _place(trial), trial.workload_digest, trial.seed
                kept[key] = trial if trial.failure else kept.get(key, trial)
        return list(kept.values())


def dossiers(store: ResultStore) -> list[Dossier]:
    """One for each build that has run. The one that ran last comes last."""
    by_image = {stack.image: Dossier(stack) for stack in store.tested_stacks()}
    for trial in store.without_logs():
        if trial.image in by_image and trial.outcome in _COUNTED and not trial.workaround:
            by_image[trial.image].trials.append(trial)
    found = (dossier for dossier in by_image.values() if dossier.trials)
    return sorted(found, key=lambda dossier: dossier.trials[-1].finished)


def pooled(alike: Sequence[Dossier]) -> Dossier:
    """Builds with the same content stand or fall as one, whatever names they ran under."""
    trials = sorted((t for dossier in alike for t in dossier.trials), key=lambda t: t.finished)
    return Dossier(next((d.stack for d in alike if d.stack.lock), alike[0].stack), trials)


class NotKnownGood(Exception):
    """Its text says why, and the cure."""


def vouch(dossier: Dossier, content: str, workloads: Collection[str] | None) -> KnownGood:
    trials = dossier.current(workloads)
    if failed := [trial for trial in trials if trial.failure]:
        first = failed[0]
        assert first.failure
        same = sum(trial.workload == first.workload for trial in failed)
        raise NotKnownGood(
            f"It failed {first.workload} in {count(same, 'trial')}, with {first.failure.signature}."
        )
    places: dict[object, list[TrialResult]] = defaultdict(list)
    for trial in trials:
        if not (trial.gpu and trial.observation.used_gpu is False):
            places[_place(trial)].append(trial)
    if not places:
        why = "No pass of it used the GPU" if trials else "It has no trials of those workloads"
        raise NotKnownGood(f"{why}. Run it again.")
    firsts = {_place(trial): trial.id for trial in reversed(dossier.trials)}
    return KnownGood(
        stack=SharedStack(**trials[-1].stack.model_dump() | {"id": dossier.stack.id}),
        content=content,
        evidence=tuple(_evidence(firsts[place], own) for place, own in places.items()),
        lock=dossier.stack.lock,
    )


def _place(trial: TrialResult) -> object:
    return (trial.gpu.uuid, trial.gpu.driver) if trial.gpu else trial.host


def _evidence(first_trial: str, trials: Sequence[TrialResult]) -> Evidence:
    gpu, kinds = trials[0].gpu, defaultdict(list)
    for trial in trials:
        kinds[trial.workload, trial.builtin].append(trial)
    return Evidence(
        id=digest(first_trial)[:12],
        device=trials[0].device,
        gpu=GpuModel(**gpu.model_dump(include=set(GpuModel.model_fields))) if gpu else None,
        date=max(trial.finished for trial in trials).date(),
        workloads=tuple(_passes(*kind, own) for kind, own in kinds.items()),
    )


def _passes(workload: str, builtin: str | None, trials: Iterable[TrialResult]) -> Passes:
    seconds = [trial.observation.duration for trial in trials]
    return Passes(
        workload=workload,
        builtin=builtin,
        trials=len(seconds),
        seconds=round(sum(seconds), 1),
        rate_ruled_out=math.ceil(rate_ruled_out(len(seconds)) * 10_000) / 10_000,
    )
