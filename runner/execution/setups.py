"""Running a workload's set-up once in each stack, and keeping what it made."""

import shutil
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import IO

from runner.building.queue import BuiltStack
from runner.context import Context
from runner.diagnosis.failures import explain
from runner.engines.locks import locked
from runner.engines.session import Session
from runner.execution.mounts import open_with_mounts
from runner.model.base import digest
from runner.model.errors import StackUnavailable
from runner.model.events import Progress
from runner.model.files import replacing, write_atomically
from runner.model.gpu import Gpu
from runner.model.trial import TrialSpec
from runner.model.units import format_duration
from runner.workloads.bundle import WorkloadBundle

SETUPS_FOLDER = "setups"
Packages = dict[str, str | None] | None
_DEADLINE = 3 * 3600.0


class SetUps:
    """Runs the set-ups of one stack, unless the cache or `made_elsewhere` has what they made."""

    def __init__(
        self,
        built: BuiltStack,
        gpu: Gpu | None,
        context: Context,
        made_elsewhere: Mapping[str, Path],
    ) -> None:
        self._built, self._gpu, self._context = built, gpu, context
        self._failed: dict[Path, StackUnavailable] = {}
        self._made_elsewhere = made_elsewhere
        self._packages: dict[str, Packages] = {}
        """Both are by the bundle's digest."""

    def archive(
        self, bundle: WorkloadBundle, closer: ExitStack, packages: Packages = None
    ) -> IO[bytes]:
        """What the trials start from. It is made once, with the first trial's swapped packages."""
        self._packages.setdefault(bundle.digest, packages)
        assert bundle.snapshot
        if bundle.digest in self._made_elsewhere:
            return closer.enter_context(self._made_elsewhere[bundle.digest].open("rb"))
        if not bundle.workload.setup:
            return bundle.snapshot.archive
        path = self._place(bundle)
        progress = Progress(self._context.emit, self._built.stack.id)
        with locked(
            path.parent.with_suffix(".lock"), lambda: progress.begin("Waiting for its set-up")
        ):
            if path not in self._failed and not path.exists():
                shutil.rmtree(path.parent, ignore_errors=True)  # those of its earlier states
                self._run(bundle, path, progress)
            if path in self._failed:
                raise self._failed[path]
            return closer.enter_context(path.open("rb"))

    def _place(self, bundle: WorkloadBundle) -> Path:
        assert bundle.snapshot
        workload, spec = bundle.workload, bundle.setup_spec(_DEADLINE)
        kind: list[object] = [
            self._built.installed.identity,
            str(workload.folder),
            spec.argv,
            spec.env,
        ]
        kind += [workload.sandbox.model_dump_json(), self._gpu and self._gpu.capability]
        kind += filter(None, [self._packages[bundle.digest]])
        state = digest([bundle.snapshot.digest, spec.model_dump(mode="json")])
        return (
            self._context.settings.cache / SETUPS_FOLDER / digest(kind)[:16] / f"{state[:16]}.tar"
        )

    def _run(self, bundle: WorkloadBundle, path: Path, progress: Progress) -> None:
        assert bundle.snapshot
        built, sources = self._built, self._context.sources
        progress.begin(f"Setting up {bundle.workload.name}")
        sandbox = bundle.workload.sandbox.model_copy(update={"network": True})
        spec = bundle.setup_spec(_DEADLINE)
        opening = open_with_mounts(built, self._gpu, sandbox, self._context, is_setup=True)
        with opening as (session, copies):
            for copy in copies:
                copy.reset()
            session.load(bundle.snapshot.archive)
            session.trust(sources.certificates())
            env, packages = sources.for_pip() | spec.env, self._packages[bundle.digest] or None
            spec = spec.model_copy(update={"env": env, "packages": packages})
            if problem := _failure_of(session, spec, progress, path.with_suffix(".log")):
                self._failed[path] = problem
                return
            with replacing(path) as file:
                session.save(file)


def _failure_of(
    session: Session, spec: TrialSpec, progress: Progress, log: Path
) -> StackUnavailable | None:
    seen = session.run(spec, progress.detail)
    write_atomically(log, seen.log)
    if seen.exit_code == 0:
        return None
    why = f"It took over {format_duration(spec.deadline)}" if seen.timed_out else explain(seen).line
    return StackUnavailable(f"Its set-up failed. {why.rstrip('.')}. The output is in {log}")
