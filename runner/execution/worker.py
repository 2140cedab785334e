"""Running the trials of one stack, and storing each as it ends."""

import shlex
import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime, timezone
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Protocol, TypeVar

from runner.building.measure import (
    CannotImport,
    Measured,
    measure,
    read_contents,
    read_environment,
    read_installation,
    unmeasured,
)
from runner.building.queue import BuiltStack
from runner.building.retries import PAUSES, despite_faults, pause
from runner.building.threads import Prefetcher
from runner.context import Context
from runner.diagnosis.host_faults import HostFault, host_fault_of, was_killed_for_memory
from runner.diagnosis.inference import with_inferred_cause
from runner.diagnosis.measurement import differs, mismatch
from runner.diagnosis.not_finite import first_not_finite
from runner.diagnosis.numbers import last_values
from runner.diagnosis.outcome import judge
from runner.diagnosis.signature import signature_of
from runner.diagnosis.stack_prediction import StackPrediction, predict_for
from runner.engines.inherited import inherited_digest
from runner.engines.session import Session
from runner.execution.mounts import writable_digests
from runner.execution.sessions import SessionCache
from runner.execution.setups import SetUps
from runner.execution.validity import other_card, why_it_does_not_count
from runner.execution.variant import Variant, trial_key
from runner.model.base import digest
from runner.model.environment import Environment
from runner.model.errors import CudamatrixError, StackMismatch, StackUnavailable
from runner.model.events import OnLine, Progress
from runner.model.failure import Failure
from runner.model.gpu import Device, Gpu
from runner.model.installation import Installation
from runner.model.lock import Lock
from runner.model.secrets import Masker, masker_for
from runner.model.stack import Loaded
from runner.model.stored import TestedStack
from runner.model.trial import Observation, TrialResult
from runner.model.workload import Workload
from runner.stacks.environments.frameworks import is_part_of_framework
from runner.workloads.bundle import WorkloadBundle

T = TypeVar("T")

_CROWDED = "It ran out of time or memory while stacks were being built."


class TrialSink(Protocol):
    """Keeps each trial as it ends: the store does, or the file of a Slurm job."""

    def add(self, record: TrialResult | TestedStack) -> object: ...


class Worker:
    """A worker runs the trials of one stack on one device, and judges and stores each as it ends.

    It tries again when the machine was at fault. It never decides which trial to run.
    """

    def __init__(
        self,
        built: BuiltStack,
        gpu: Gpu | None,
        run_id: str,
        sink: TrialSink,
        context: Context,
        prefetcher: Prefetcher,
        workspaces: Mapping[str, Path],
    ) -> None:
        self.built, self._gpu, self._sink, self._run_id = built, gpu, sink, run_id
        self._device: Device = "gpu" if gpu else "cpu"
        self._context, self._prefetcher = context, prefetcher
        self._progress = Progress(context.emit, built.stack.id)
        self._sessions = SessionCache(built, gpu, SetUps(built, gpu, context, workspaces), context)
        self._measured: dict[str, Measured] = {}
        self._keys: dict[str, str] = {}
        self._conditions: dict[str, str] = {}
        self._predicted: StackPrediction | None = None
        self._doubted: dict[tuple[str, str], int] = {}
        """By workload and reason: the seed with which that was last seen."""
        self._confirmed: set[tuple[str, str]] = set()
        self._inherited = built.engine.inherited(built.installed)
        self._versions: dict[str, str] | None = None

    @property
    def inherited(self) -> Mapping[str, str]:
        return self._inherited or {}

    @property
    def saved_inputs(self) -> Mapping[int, bytes]:
        return self._sessions.saved_inputs

    def close(self) -> None:
        self._sessions.close()

    def _persist(self, work: Callable[[], T]) -> T:
        return despite_faults(work, self.built.engine, self._progress)

    def _ask(self, workload: Workload, question: Callable[[Session], T]) -> T:
        def ask() -> T:
            with self._sessions.session(workload.sandbox) as session:
                return question(session)

        return self._persist(ask)

    def set_up(self, variant: Variant) -> None:
        self._persist(partial(self._sessions.set_up, variant.bundle, variant.package_folders))

    def versions(self, workload: Workload) -> dict[str, str]:
        """Of the stack's own packages."""
        if self._versions is None:
            self._versions = self._ask(workload, lambda session: session.versions())
            self._sink.add(self.built.tested.model_copy(update={"packages": self._versions}))
        return self._versions

    def environment(self, workload: Workload) -> Environment:
        return self._ask(workload, partial(read_environment, stack=self.built.stack))

    def installation(self, variant: Variant) -> Installation:
        env = {**variant.workload.env, **variant.env}
        question = partial(read_installation, env=env, packages=variant.package_folders)
        return self._ask(variant.workload, question)

    def measure(self, variant: Variant) -> Measured:
        """It takes an import, so a variant's changes count only if they choose libraries."""
        workload, stack = variant.bundle.workload, self.built.stack
        self.versions(workload)
        env = workload.env | {
            k: v for k, v in variant.env.items() if k.startswith(("LD_", "PYTHON"))
        }
        swapped = {
            k: v for k, v in (variant.package_folders or {}).items() if is_part_of_framework(k)
        }
        key = digest([env, workload.sandbox.root, swapped, variant.is_users_environment])
        if key not in self._measured:
            question = partial(measure, stack=stack, lock=self._lock_for(variant), env=env)
            packages = variant.package_folders if swapped else None
            try:
                self._measured[key] = self._ask(
                    workload, partial(question, on_wait=self._progress.begin, packages=packages)
                )
            except CannotImport:
                if workload.builtin or not variant.is_users_environment:
                    raise
                self._measured[key] = unmeasured(self.environment(workload), stack)
        return self._measured[key]

    def _lock_for(self, variant: Variant) -> Lock | None:
        """The one that what it loads must agree with."""
        return None if variant.is_users_environment else self.built.lock

    def predict_for(self, workload: Workload) -> StackPrediction | None:
        """For this GPU. What the catalogue does not know is read from the stack's files."""
        stack = self.built.stack
        if self._gpu and self._predicted is None:
            installed = None
            if not stack.is_fully_listed:
                # A prediction is an aid, so failing to make one never stops a trial.
                with suppress(StackUnavailable):
                    installed = self._ask(workload, partial(read_contents, stack=stack))
            self._predicted = predict_for(stack, self._gpu.card, installed)
        return self._predicted

    def key(self, variant: Variant) -> str:
        if variant.id not in self._keys:
            conditions = self._conditions_of(variant)
            self._keys[variant.id] = trial_key(variant, self.built, self._gpu, conditions)
        return self._keys[variant.id]

    def _conditions_of(self, variant: Variant) -> str:
        """A digest of what a trial finds around it: inherited variables and writable mounts."""
        workload, inherited = variant.workload, self._inherited
        key = digest([variant.bundle.digest, workload.env])
        if key not in self._conditions:
            if workload.setup and any(mount.writable for mount in workload.sandbox.mounts):
                self.set_up(variant)  # which may write there
            variables = (
                None if inherited is None else inherited_digest({**inherited, **workload.env})
            )
            mounts = writable_digests(workload.sandbox, self._context)
            self._conditions[key] = digest([variables, mounts])[:16]
        return self._conditions[key]

    def run_trial(
        self, variant: Variant, seed: int, on_line: OnLine, on_repeat: Callable[[TrialResult], None]
    ) -> TrialResult:
        """Raises, after storing the trial, if it was no fair test of this stack."""
        for seconds in PAUSES:
            result, fault = self._attempt(variant, seed, on_line)
            if fault is None or fault.kind == "lasting":
                return result
            on_repeat(result)
            pause(fault.reason, seconds, self._progress)
            if fault.kind == "crowded":
                self._prefetcher.drain()
            if fault.kind != "doubtful":
                self.close()  # a container can lose its GPU for good
        return self._attempt(variant, seed, on_line)[0]

    def _attempt(
        self, variant: Variant, seed: int, on_line: OnLine
    ) -> tuple[TrialResult, HostFault | None]:
        workload, bundle, stack = variant.workload, variant.bundle, self.built.stack
        measured, key, started = self.measure(variant), self.key(variant), monotonic()
        spec = variant.spec(measured.facts.framework, on_gpu=self._gpu is not None)
        spec = spec.model_copy(update={"seed": seed})
        mask = masker_for(workload)
        seen = self._persist(
            lambda: self._sessions.observe(bundle, spec, lambda x: on_line(mask(x)))
        )
        outcome, failure = judge(seen, workload, self._device, measured.facts.framework)
        if outcome == "pass" and variant.check and (failure := variant.check(seen, seed)):
            outcome = "fail"
        loaded = next((x for x in seen.loaded if x.framework == measured.facts.framework), None)
        fault = self._host_fault(bundle, seed, seen, failure, started)
        problem: CudamatrixError | None
        if problem := other_card(seen, self._gpu):
            fault = None
        elif fault:
            outcome, failure = "error", fault.failure
        else:
            problem = why_it_does_not_count(seen, outcome, failure, variant)
            problem = problem or self._unfair(variant, loaded, seen, failure)
        if failure and not fault and (predicted := self.predict_for(workload)):
            failure = with_inferred_cause(failure, seen, predicted.prediction)
        is_plain = workload.builtin and not (workload.env or workload.survive)
        result = TrialResult(
            id=str(uuid.uuid4()),
            run_id=self._run_id,
            finished=datetime.now(timezone.utc),
            reuse_key=key,
            conditions=self._conditions_of(variant),
            stack=loaded.facts(stack.id) if loaded else measured.facts,
            workload=workload.name,
            seed=seed,
            engine=self.built.engine.name,
            device=self._device,
            gpu=self._gpu,
            outcome="error" if problem else outcome,
            failure=failure and _masked(failure, mask),
            observation=mask.in_record(seen),
            host=self.built.engine.host,
            image=self.built.installed.identity,
            workload_kind=workload.kind,
            workload_digest=bundle.digest,
            builtin=shlex.join([str(workload.builtin), *workload.args]) if is_plain else None,
            workaround=variant.workaround,
            method=variant.method,
            disturbance=fault.reason if fault else None,
            not_finite=mask(odd.line) if (odd := first_not_finite(seen.log)) else None,
            last_values=() if failure else last_values(mask(seen.log[-8000:])),
        )
        self._sink.add(result)
        if problem:
            problem.args = (mask(str(problem)),)
            raise problem
        return result, fault

    def _host_fault(
        self,
        bundle: WorkloadBundle,
        seed: int,
        seen: Observation,
        failure: Failure | None,
        since: float,
    ) -> HostFault | None:
        is_starved = failure and (
            failure.cause == "timeout" or was_killed_for_memory(seen, failure)
        )
        if failure and is_starved and self._prefetcher.was_busy_since(since):
            return HostFault("crowded", _CROWDED, failure)
        found = host_fault_of(seen, failure, on_gpu=self._gpu is not None)
        if found is None or found.kind != "doubtful":
            return found
        key = bundle.digest, found.reason
        if self._doubted.get(key) == seed:
            self._confirmed.add(key)
        self._doubted[key] = seed
        return None if key in self._confirmed else found

    def _unfair(
        self, variant: Variant, loaded: Loaded | None, seen: Observation, failure: Failure | None
    ) -> CudamatrixError | None:
        stack, lock, measured = self.built.stack, self._lock_for(variant), self.measure(variant)
        if seen.other_python:
            return StackMismatch(
                f"It starts {seen.other_python}, which has packages of its own. "
                "Start it with plain `python`."
            )
        if wrong := loaded and (mismatch(stack, lock, loaded) or differs(measured.facts, loaded)):
            return StackMismatch(wrong)
        has_gpu_error = failure is not None and failure.cause not in ("python_error", "timeout")
        is_its_fault = has_gpu_error or (failure and variant.is_users_environment)
        if self._gpu and measured.sees_gpu is False and not (seen.used_gpu or is_its_fault):
            return StackMismatch(
                f"Its {measured.facts.framework} cannot use this GPU, so it ran on the CPU. "
                "The `smoke` workload shows why."
            )
        return None


def _masked(failure: Failure, mask: Masker) -> Failure:
    """The signature is made anew, since it may hold a secret that is cut short or changed."""
    masked = mask.in_record(failure)
    if masked.line == failure.line or failure.signature != signature_of(failure.line):
        return masked
    return masked.model_copy(update={"signature": signature_of(masked.line)})
