"""Keeping one stack open on one device, for as long as the same session fits."""

import io
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO

from runner.building.queue import BuiltStack
from runner.context import Context
from runner.engines.session import ForkDiscarded, Session
from runner.execution.mounts import MountCopy, open_with_mounts
from runner.execution.setups import Packages, SetUps
from runner.model.events import OnLine
from runner.model.gpu import Gpu
from runner.model.text_files import shown
from runner.model.trial import Observation, TrialSpec
from runner.model.workload import Sandbox
from runner.workloads.bundle import WorkloadBundle


class SessionCache:
    """Holds at most one session, and replaces it when a trial needs another sandbox or project."""

    def __init__(
        self, built: BuiltStack, gpu: Gpu | None, setups: SetUps, context: Context
    ) -> None:
        self._built, self._gpu, self._context = built, gpu, context
        self._setups = setups
        self._closer = ExitStack()
        self._open: tuple[Sandbox, Session] | None = None
        self._copies: list[MountCopy] = []
        self._workspace: str | None = None
        self._has_run_a_trial = False
        self._ptx_cache: IO[bytes] | None = None
        self.saved_inputs: dict[int, bytes] = {}
        """Of the last trial that saved any. They are the user's data, so they are never stored."""

    def close(self) -> None:
        self._open = self._workspace = None
        self._has_run_a_trial = False
        self._closer.close()

    @contextmanager
    def session(self, sandbox: Sandbox) -> Iterator[Session]:
        if not self._has(sandbox):
            self.close()
        if self._open is None:
            opening = open_with_mounts(self._built, self._gpu, sandbox, self._context)
            session, self._copies = self._closer.enter_context(opening)
            self._open = sandbox, session
        try:
            yield self._open[1]
        except BaseException:
            self.close()  # its state is unknown
            raise

    def _has(self, sandbox: Sandbox) -> bool:
        return self._open is not None and self._open[0] == sandbox

    def set_up(self, bundle: WorkloadBundle, packages: Packages) -> None:
        """Leave a session that does not fit, and bring in its project if that is not there."""
        workload, wanted = bundle.workload, bundle.snapshot and bundle.snapshot.digest
        is_used_up = workload.isolation == "container" and self._has_run_a_trial
        has_another = wanted and self._workspace not in (None, wanted)
        if is_used_up or has_another or not self._has(workload.sandbox):
            self.close()
        if wanted and self._workspace is None:
            with ExitStack() as closer:
                archive = self._setups.archive(bundle, closer, packages)
                if workload.setup and workload.sandbox.mounts:
                    self.close()  # it may have filled a mount since that was copied
                with self.session(workload.sandbox) as session:
                    session.load(archive)
            self._workspace = wanted

    def observe(self, bundle: WorkloadBundle, spec: TrialSpec, on_line: OnLine) -> Observation:
        is_alone = bundle.workload.isolation == "container"
        self.set_up(bundle, spec.packages)
        with self.session(bundle.workload.sandbox) as session:
            if is_alone and self._ptx_cache:
                session.load(self._ptx_cache, "ptx_cache")
            self._has_run_a_trial = True
            try:
                seen = self._run(session, spec, on_line)
            except ForkDiscarded:
                seen = self._run(session, spec, on_line)
            if is_alone:
                saved = tempfile.TemporaryFile()  # noqa: SIM115
                session.save(saved, "ptx_cache")
                self._ptx_cache = saved
            if seen.findings and seen.findings.has_saved_inputs:
                session.save(inputs := io.BytesIO(), "saved_inputs")
                self.saved_inputs = _tensor_files(inputs)
        return seen

    def _run(self, session: Session, spec: TrialSpec, on_line: OnLine) -> Observation:
        def deliver(*, is_final: bool) -> None:
            for copy in (copy for copy in self._copies if copy.mount.writable):
                copy.deliver(is_final=is_final)

        def on_heartbeat(line: str) -> None:
            deliver(is_final=False)
            on_line(line)

        for copy in self._copies:
            copy.reset()
        try:
            seen = session.run(spec, on_heartbeat)
        finally:
            deliver(is_final=True)
        changed = (copy.first_change() for copy in self._copies if not copy.mount.writable)
        written = next(filter(None, changed), None)
        return seen.model_copy(update={"wrote_read_only": shown(written)}) if written else seen


def _tensor_files(archive: IO[bytes]) -> dict[int, bytes]:
    with zipfile.ZipFile(archive) as files:
        return {int(name): files.read(name) for name in files.namelist()}
