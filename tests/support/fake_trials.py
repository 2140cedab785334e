"""A scheduler made from one function, so that an investigation is tested with no process."""

import random
from datetime import datetime, timezone
from pathlib import Path

from runner.diagnosis.not_finite import first_not_finite
from runner.diagnosis.outcome import judge
from runner.execution.trials import BudgetSpent, RunInfo, TrialNotCounted, VariantInfo
from runner.model.errors import CudamatrixError
from runner.model.gpu import Gpu
from runner.model.stack import Stack, StackRequest
from runner.model.trial import COUNTED, Observation, TrialResult
from runner.model.workload import Workload
from runner.workloads.bundle import WorkloadBundle

GPU = Gpu(index=0, uuid="GPU-0", name="TITAN RTX", capability="7.5", driver="440.59")
LAUNCH = "RuntimeError: CUDA error: unspecified launch failure"


def torch(version, cuda="10.1"):
    request = StackRequest(framework="torch", version=version, cuda=cuda)
    facts = {"framework": "torch", "version": version, "cuda": cuda, "python": "3.7"}
    return Stack(id=f"torch{version}-cuda{cuda}", request=request, **facts)


def bundle(name="train", **settings):
    what = {} if "builtin" in settings else {"command": (name,)}
    return WorkloadBundle(Workload(name=name, folder=Path("/nowhere"), **what, **settings))


def passed(**seen):
    return Observation(**{"exit_code": 0, "duration": 1.0, "used_gpu": True} | seen)


def raised(error, line=3, **seen):
    log = (
        f'Traceback (most recent call last):\n  File "train.py", line {line}, in f\n    x\n{error}'
    )
    return passed(exit_code=1, python_raised=True, log=log, **seen)


class FakeTrials:
    """`behave(variant, chance)` gives an Observation, or raises the variant's problem.

    `chance` is a number from 0 to 1 that depends only on the trial's stack and seed.
    """

    def __init__(self, behave, gpu=GPU, seed=0, most_trials=2000, earlier=None, build_cost=0.0):
        self.run = RunInfo(f"run{seed}", seed, "fake", "host", gpu)
        self.behave, self.most_trials, self.cost = behave, most_trials, build_cost
        self.kept = {name: dict(own) for name, own in earlier.kept.items()} if earlier else {}
        self.built = list(earlier.built) if earlier else []
        self.saved = {}
        self.new, self.prefetched, self.problems, self.info = [], [], {}, {}

    def get(self, variant, seed, label=""):
        if len(self.new) >= self.most_trials:
            raise BudgetSpent("The budget is spent.")
        if problem := self.problem(variant):
            raise problem
        self._build(variant.stack)
        own = self.kept.setdefault(variant.id, {})
        if seed not in own or own[seed].run_id != self.run.id:
            try:
                own[seed] = self._run(variant, seed)
            except CudamatrixError as problem:
                self.problems[variant.id] = problem
                raise
            self.new.append((variant, own[seed]))
        return own[seed]

    def _run(self, variant, seed):
        self.seed = seed
        seen = self.behave(variant, random.Random(f"{variant.stack.id} {seed}").random())
        trial = self.trial(variant, seed, seen)
        if trial.outcome not in COUNTED:
            raise TrialNotCounted(trial)
        return trial

    def trial(self, variant, seed, seen):
        gpu = None if variant.on_cpu else self.run.gpu
        device = "gpu" if gpu else "cpu"
        outcome, failure = judge(seen, variant.workload, device, "torch")
        if outcome == "pass" and variant.check and (failure := variant.check(seen, seed)):
            outcome = "fail"
        odd = first_not_finite(seen.log)
        return TrialResult(
            not_finite=odd and odd.line,
            id=f"{seed}-{variant.id}",
            run_id=self.run.id,
            finished=datetime.now(timezone.utc),
            reuse_key=variant.id,
            stack=variant.stack.facts,
            workload=variant.workload.name,
            seed=seed,
            engine="fake",
            device=device,
            gpu=gpu,
            outcome=outcome,
            failure=failure,
            observation=seen,
            workaround=variant.workaround,
            method=variant.method,
        )

    def _build(self, stack):
        if stack not in self.built:
            self.built.append(stack)

    def stored(self, variant):
        self._build(variant.stack)
        return list(self.kept.get(variant.id, {}).values())

    def describe(self, variant):
        self._build(variant.stack)
        return VariantInfo("fake", facts=variant.stack.facts, key=variant.id, **self.info)

    def problem(self, variant):
        return self.problems.get(variant.id)

    def log_of(self, trial):
        return trial.observation.log

    def repeated(self, variant):
        return []

    def saved_inputs(self, variant):
        return self.saved

    def is_built(self, stack):
        return stack in self.built

    def lock_of(self, stack):
        return None

    def build_cost(self):
        return self.cost

    def prefetch(self, stack):
        self.prefetched.append(stack)
