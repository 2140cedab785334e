"""Run a matrix as Slurm jobs. All that needs the network is done here first."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from runner.building.queue import BuiltStack
from runner.commands.run import RunRequest
from runner.commands.slurm.job import Job, run_job
from runner.commands.slurm.job_watch import JobWatch, follow_jobs
from runner.context import Context
from runner.engines.local import in_use
from runner.engines.slurm import Jobs, Target
from runner.execution.runs import OpenRun, open_run
from runner.execution.setups import SetUps
from runner.guest.workspace import remove
from runner.investigations.cells import Run
from runner.investigations.matrix import add_cells, new_run
from runner.model.errors import CudamatrixError, HostProblem
from runner.model.events import Event
from runner.model.files import replacing
from runner.model.stack import Stack
from runner.model.units import count
from runner.store.results import RESULTS_FOLDER
from runner.workloads.bundle import WorkloadBundle

JOBS_FOLDER = "jobs"
_START_ALLOWANCE = 600  # seconds, for imports from a network disk


@dataclass(frozen=True)
class Cluster:
    targets: Sequence[Target]
    options: Mapping[str, str | bool]
    """The user's own, for sbatch."""


def run_on_cluster(request: RunRequest, cluster: Cluster, context: Context) -> list[Run]:
    """One for each node and GPU that was used, and then what never reached one."""
    bundles = list(map(WorkloadBundle, request.workloads))
    options = replace(request.options, engine="local")
    with open_run("slurm", request.stacks, bundles, options, context) as opened:
        opened.finish()  # what jobs leave behind is merged, and not resumed
        dispatch = _Dispatch(request, bundles, cluster, opened, context)
        try:
            with ExitStack() as kept, dispatch.cancelling():
                dispatch.submit(dispatch.prepare(kept))
                dispatch.follow()
        except KeyboardInterrupt:
            return dispatch.conclude(is_interrupted=True)
        return dispatch.conclude(is_interrupted=False)


@dataclass(frozen=True)
class _Prepared:
    built: BuiltStack
    bundles: dict[str, WorkloadBundle]
    workspaces: dict[str, Path]


class _Dispatch:
    def __init__(
        self,
        request: RunRequest,
        bundles: Sequence[WorkloadBundle],
        cluster: Cluster,
        opened: OpenRun,
        context: Context,
    ) -> None:
        self._request, self._cluster, self._opened = request, cluster, opened
        self._context, self._emit = context, context.emit
        self._bundles = {bundle.workload.name: bundle for bundle in bundles}
        self._here = new_run(opened.schedulers[0], bundles)
        name = f"cudamatrix-{self._here.id[:8]}"
        self._folder = context.project / RESULTS_FOLDER / JOBS_FOLDER / name
        self._jobs = Jobs(name, self._folder, cluster.options)
        self._watches: list[JobWatch] = []
        self._refusals: dict[str, str] = {}
        for stack in self._request.stacks:
            add_cells(self._here, stack, bundles)

    def prepare(self, kept: ExitStack) -> list[_Prepared]:
        """`kept` holds the stacks while their jobs wait."""
        builds, prepared = self._opened.builds, []
        self._folder.mkdir(mode=0o700, parents=True)  # a workload's variables may be secret
        wanted = [stack for stack in self._request.stacks if self._here.pending(stack)]
        builds.expect(builds.plan(wanted, builds.render(self._request.stacks), may_evict=False))
        for stack in wanted:
            try:
                built = builds.get(stack)
                kept.enter_context(in_use(built.installed))
                prepared.append(self._set_up(built))
            except Exception as error:
                for cell in self._here.pending(stack):
                    cell.stop_for(self._context.as_problem(error))
        return [each for each in prepared if each.bundles]

    def _set_up(self, built: BuiltStack) -> _Prepared:
        prepared, setups = _Prepared(built, {}, {}), SetUps(built, None, self._context, {})
        for cell in self._here.pending(built.stack):
            bundle = self._bundles[cell.workload.name]
            try:
                if bundle.snapshot:
                    prepared.workspaces[bundle.digest] = self._workspace(setups, bundle, built)
                prepared.bundles[cell.workload.name] = bundle
            except CudamatrixError as problem:
                cell.stop_for(problem)
        return prepared

    def _workspace(self, setups: SetUps, bundle: WorkloadBundle, built: BuiltStack) -> Path:
        """A copy, since the project may change while the jobs wait."""
        owner = built.stack.id if bundle.workload.setup else "all"
        path = self._folder / f"{owner}-{bundle.digest[:16]}.tar"
        if not path.exists():
            with ExitStack() as closer:
                archive = setups.archive(bundle, closer)
                archive.seek(0)
                with replacing(path) as file:
                    shutil.copyfileobj(archive, file)
        return path

    def submit(self, prepared: Sequence[_Prepared]) -> None:
        for number, target in enumerate(self._cluster.targets if prepared else ()):
            jobs = [self._job(each, target, number) for each in prepared]
            try:
                ids = self._jobs.submit(target, max(map(_longest, jobs)), run_job, jobs)
            except HostProblem as problem:
                self._refusals[str(target)] = str(problem)
                continue
            self._watches += [JobWatch(job, target, id) for job, id in zip(jobs, ids, strict=True)]
            array = ids[0].partition("_")[0]
            self._emit(
                Event("notice", f"Slurm job {array}: {count(len(jobs), 'stack')} on {target}.")
            )

    def _job(self, prepared: _Prepared, target: Target, number: int) -> Job:
        built, trials = prepared.built, max(w.trials for w in self._request.workloads)
        (folder := self._folder / f"{number}-{built.stack.id}").mkdir()
        targets = self._cluster.targets
        assert self._request.replay
        # Two targets may lead to one card, where a repeated seed would say nothing new.
        return Job(
            run_id=self._here.id,
            folder=folder,
            stack=built.stack,
            installed=built.installed,
            lock=built.lock,
            bundles=prepared.bundles,
            workspaces=prepared.workspaces,
            partition=target.partition.name,
            on_gpu=target.on_gpu,
            seed=self._opened.schedulers[0].run.first_seed + number * trials,
            seed_step=len(targets) * trials,
            policy=self._request.options.policy,
            settings=self._context.settings,
            replay=self._request.replay,
        )

    @contextmanager
    def cancelling(self) -> Iterator[None]:
        """Also at a good end, should a job that was taken for lost be there after all."""
        try:
            yield
        finally:
            try:
                if not self._watches or not all(watch.finished for watch in self._watches):
                    self._jobs.cancel()
            except HostProblem as problem:
                cure = f"The jobs may still run: scancel --name {self._jobs.name}"
                self._emit(Event("warning", f"{problem} {cure}"))

    def follow(self) -> None:
        follow_jobs(self._jobs, self._watches, self._opened.store, self._emit)

    def conclude(self, is_interrupted: bool) -> list[Run]:
        for watch in self._watches:
            if not watch.is_over:
                watch.look(self._opened.store)
        runs: dict[object, Run] = {}
        for target in self._cluster.targets:
            for stack in self._request.stacks:
                for part in self._parts(target, stack):
                    _absorb(runs, part)
        for run in runs.values():
            run.interrupted = is_interrupted
        self._tidy_up()
        return sorted(runs.values(), key=lambda run: (not run.is_placed, run.place))

    def _parts(self, target: Target, stack: Stack) -> list[Run]:
        """What became of one stack at one target."""
        watch = next((w for w in self._watches if (w.target, w.job.stack) == (target, stack)), None)
        parts = list(watch.runs()) if watch else []
        nowhere = replace(
            self._here, host=str(target), is_placed=False, cells=[], predictions={}, probes={}
        )
        nowhere.partition = target.partition.name
        last = parts[-1] if parts else nowhere
        has = {cell.workload.name for cell in last.cells}
        own = (cell for cell in self._here.cells if cell.stack.id == stack.id)
        last.cells += [
            replace(cell, results=[], warnings=[]) for cell in own if cell.workload.name not in has
        ]
        if reason := (watch and watch.loss) or self._refusals.get(str(target)):
            last.stop_unfinished("error", reason)
        last.stop_unfinished("skipped", "Interrupted.")
        last.workload_digests = self._here.workload_digests
        names = [workload.name for workload in self._request.workloads]
        last.cells.sort(key=lambda cell: names.index(cell.workload.name))
        return parts or [nowhere]

    def _tidy_up(self) -> None:
        """All but the output of the jobs that were lost."""
        kept = {self._jobs.log_of(watch.id) for watch in self._watches if watch.loss}
        for path in set(self._folder.glob("*")) - kept:
            remove(path)
        if not kept:
            remove(self._folder)


def _longest(job: Job) -> float:
    """The seconds that it takes if every trial runs to its deadline."""
    trials = (
        bundle.workload.trials * bundle.spec(bundle.workload, None, job.on_gpu).deadline
        for bundle in job.bundles.values()
    )
    return sum(trials) + (job.policy.probe_seconds or 0) + _START_ALLOWANCE


def _absorb(runs: dict[object, Run], part: Run) -> None:
    """Into the run of its node and GPU."""
    run = runs.setdefault((part.host, part.gpu and part.gpu.uuid, part.is_placed), part)
    if run is part:
        return
    run.predictions |= part.predictions
    run.probes |= part.probes
    known = {(cell.stack.id, cell.workload.name): cell for cell in run.cells}
    for cell in part.cells:
        if (same := known.get((cell.stack.id, cell.workload.name))) is None:
            run.cells.append(cell)
            continue
        same.results += cell.results
        same.warnings += cell.warnings
        same.measured, same.reuse_key = (
            same.measured or cell.measured,
            same.reuse_key or cell.reuse_key,
        )
        if same.stopped_as == "skipped":
            same.stopped_as, same.reason, same.code = cell.stopped_as, cell.reason, cell.code
