"""A Slurm job's side of a run: one stack, on whichever node and GPU it is given."""

import os
import pickle
import signal
import time
import uuid
from collections import deque
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from runner.building.queue import BuildQueue, BuiltStack
from runner.building.render import Renderer
from runner.commands.stored_results import Replay, answer_of, keep_begun
from runner.context import Context
from runner.diagnosis.host_faults import was_killed_for_memory
from runner.engines.base import Installed
from runner.engines.choice import Engines
from runner.engines.gpus import find_gpus
from runner.engines.local import LocalEngine
from runner.execution.scheduler import Policy, Scheduler
from runner.execution.trials import RunInfo
from runner.investigations.cells import Run
from runner.investigations.matrix import add_cells, fill_cells
from runner.model.errors import HostProblem
from runner.model.files import replacing
from runner.model.lock import Lock
from runner.model.settings import Settings
from runner.model.stack import Stack
from runner.model.stored import TestedStack
from runner.model.trial import TrialResult
from runner.stacks.indexes.sources import Sources
from runner.store.lines import BEGUN, FINISHED, SUFFIX, LineWriter
from runner.store.results import scratch_store
from runner.workloads.bundle import WorkloadBundle

_QUARANTINE = 1.0  # seconds


@dataclass(frozen=True)
class Job:
    run_id: str
    folder: Path
    """Its own, on the shared file system."""
    stack: Stack
    installed: Installed
    lock: Lock | None
    bundles: Mapping[str, WorkloadBundle]
    workspaces: Mapping[str, Path]
    """What its trials start from, by the bundle's digest."""
    partition: str
    on_gpu: bool
    seed: int
    seed_step: int
    """From one attempt to the next, since Slurm may start a job again."""
    policy: Policy
    settings: Settings
    replay: Replay


class _Journal:
    """Slurm ends a job by signalling all its processes, and the trial may be the first to die.

    So a trial is written down only once the job has outlived it by a while.
    """

    def __init__(self, writer: LineWriter) -> None:
        self._writer = writer
        self._held: deque[tuple[float, TrialResult | TestedStack]] = deque()

    def add(self, record: TrialResult | TestedStack) -> None:
        if isinstance(record, TrialResult) and _hit_the_memory_limit(record):
            self.add(record.model_copy(update={"outcome": "error"}))
            raise HostProblem("Its job ran out of memory. Ask for more, as in --sbatch mem=32G.")
        self._held.append((time.monotonic() + _QUARANTINE, record))

    def write_due(self, _: object = None) -> None:
        while self._held and self._held[0][0] <= time.monotonic():
            self._writer.add(self._held.popleft()[1])
            self._writer.sync()

    def finish(self) -> None:
        time.sleep(_QUARANTINE)
        self.write_due()


def _hit_the_memory_limit(trial: TrialResult) -> bool:
    failure = trial.failure if trial.outcome != "error" else None
    return failure is not None and was_killed_for_memory(trial.observation, failure)


def run_job(job: Job) -> None:
    for number in (signal.SIGTERM, signal.SIGUSR2):
        signal.signal(number, signal.SIG_DFL)  # submitit would carry on through them
    sources = Sources(job.settings.cache)
    engine = LocalEngine(job.settings.cache, sources)
    engine.host = os.environ.get("SLURMD_NODENAME") or engine.host
    run, bundles = _lay_out(job, engine.host), list(job.bundles.values())
    attempt = int(os.environ.get("SLURM_RESTART_COUNT") or 0)
    info = RunInfo(run.id, job.seed + attempt * job.seed_step, engine.name, engine.host, run.gpu)
    path = job.folder / f"{attempt:03}-{uuid.uuid4().hex[:8]}{SUFFIX}"
    with path.open("xb") as file, scratch_store() as store:
        _keep(run, path.with_suffix(BEGUN))
        journal = _Journal(writer := LineWriter(file))
        context = Context(job.folder, job.folder, job.settings, sources, journal.write_due)
        builds = BuildQueue(context, Engines(engine, engine, engine), Renderer(context))
        with closing(Scheduler(info, job.policy, builds, store, context, journal)) as scheduler:
            built = BuiltStack(job.stack, engine, job.installed, job.lock)
            scheduler.provide(job.stack, built, job.workspaces)
            on_begun = partial(keep_begun, replay=job.replay, keep=writer.add)
            fill_cells(run, job.stack, bundles, scheduler, on_begun)
        journal.finish()
        writer.add(answer_of(run, job.replay))  # for `merge`, should no one be waiting for it
    _keep(run, path.with_suffix(FINISHED))


def _lay_out(job: Job, node: str) -> Run:
    host = find_gpus()
    gpu = next(iter(host.choose()), None) if job.on_gpu else None
    run = Run(job.run_id, "local", gpu, [], node, partition=job.partition)
    run.workload_digests = {name: bundle.digest for name, bundle in job.bundles.items()}
    add_cells(run, job.stack, list(job.bundles.values()))
    if job.on_gpu and not gpu:
        run.is_placed = False
        run.stop_unfinished("error", f"Slurm gave it no GPU on {node}: {host.why_none}.")
    elif not os.path.exists(job.installed.location):
        cure = "CUDAMATRIX_CACHE must be on a shared disk, and not be cleaned while jobs wait."
        reason = f"{node} has no {job.installed.location}. {cure}"
        run.stop_unfinished("error", reason)
    return run


def _keep(run: Run, path: Path) -> None:
    with replacing(path) as file:
        pickle.dump(run, file)
