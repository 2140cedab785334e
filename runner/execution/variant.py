"""What a trial runs in, and the key under which trials count as repeats of one experiment."""

import ast
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path

from runner.building.queue import BuiltStack
from runner.engines.session import guest_files
from runner.model.base import digest
from runner.model.failure import Failure
from runner.model.gpu import Gpu
from runner.model.stack import Stack
from runner.model.trial import Observation, TrialSpec
from runner.model.workload import Workload
from runner.workloads.bundle import WorkloadBundle

_RULES = 2  # raise it when the same trial would get another outcome, so that none is reused


@dataclass(frozen=True)
class Variant:
    """A variant holds all that an investigation chooses about a trial, apart from its seed.

    Only the stack takes a build. The fields after `bundle` change the user's workload, and by
    default it runs as they wrote it.
    """

    stack: Stack
    bundle: WorkloadBundle
    env: Mapping[str, str | None] = field(default_factory=dict)
    """Variables that are added to the workload's own. None takes one away."""
    packages: Mapping[str, Path | None] | None = None
    """Packages that take the place of the stack's own, as `TrialSpec` has them."""
    builtin_args: tuple[str, ...] = ()
    """Arguments that are added to those of a built-in workload."""
    timeout: float | None = None
    survive: float | None = None
    workaround: str | None = None
    """The names of the workarounds that these changes make."""
    method: str | None = None
    """The name of the way in which these changes watch or replay a failure."""
    launcher: tuple[str, ...] = ()
    """A program with its arguments, which is given the workload's command to run."""
    in_new_process: bool = False
    """Is never forked."""
    on_cpu: bool = False
    """Runs on the CPU even where the scheduler has a GPU."""
    series: str = ""
    """Trials of another series are never counted with its own, even of the same seed."""
    check: Callable[[Observation, int], Failure | None] | None = None
    """Can still fail a trial that has ended well, given its seed. It needs its own `series`."""
    is_users_environment: bool = False
    """It stands for an environment of the user's, so it runs whatever it loads or fails to load."""

    @cached_property
    def workload(self) -> Workload:
        """The bundle's workload with this variant's changes."""
        own = self.bundle.workload
        changes: dict[str, object] = {
            "env": {k: v for k, v in {**own.env, **self.env}.items() if v is not None},
            "args": own.args + self.builtin_args,
            "timeout": self.timeout or own.timeout,
            "survive": self.survive or own.survive,
        }
        if self.in_new_process and own.isolation == "fork":
            changes["isolation"] = "process"
        return own.model_copy(update=changes)

    @property
    def swaps(self) -> list[object]:
        """What it changes besides the workload's settings. A folder's name tells its content."""
        unset = [name for name, value in sorted(self.env.items()) if value is None]
        names = {name: folder and folder.name for name, folder in (self.packages or {}).items()}
        return [*unset, *[names] * (self.packages is not None), *filter(None, [self.series])]

    @cached_property
    def id(self) -> str:
        """Tells the variants of one command apart. Unlike the key, it takes no build."""
        workload = [self.workload.name, self.bundle.digest, _settings(self.workload)]
        how = [self.on_cpu, self.launcher, self.in_new_process, self.is_users_environment]
        return digest([self.stack.id, workload, how, self.swaps])

    def spec(self, framework: str | None, on_gpu: bool) -> TrialSpec:
        spec = self.bundle.spec(self.workload, framework, on_gpu)
        changes = {"argv": self.launcher + spec.argv, "env": {**spec.env, **self.env}}
        return spec.model_copy(update=changes | {"packages": self.package_folders})

    @property
    def package_folders(self) -> dict[str, str | None] | None:
        if self.packages is None:
            return None
        return {name: str(folder) if folder else None for name, folder in self.packages.items()}


def trial_key(variant: Variant, built: BuiltStack, gpu: Gpu | None, conditions: str) -> str:
    """Trials with one key differ only in their seed, so any later command may count them.

    Each part is named here, so that a new field elsewhere changes no key.
    """
    workload, sandbox = variant.workload, variant.workload.sandbox
    return digest(
        {
            "rules": _RULES,
            "stack": built.installed.identity,
            "workload": variant.bundle.digest,
            "builtin": _builtin_code() if workload.builtin else None,
            "settings": [*_settings(workload), *variant.launcher, *variant.swaps],
            "isolation": workload.isolation,
            "sandbox": [sandbox.network, sandbox.root, sandbox.capabilities, sandbox.shm_size],
            "mounts": [[str(m.source), m.target, m.writable] for m in sandbox.mounts],
            "conditions": conditions,
            "place": [gpu.uuid, gpu.driver] if gpu else built.engine.host,
        }
    )


def _settings(workload: Workload) -> list[object]:
    return [workload.args, workload.env, workload.timeout, workload.survive]


@cache
def _builtin_code() -> list[str]:
    """Without its comments and its layout."""
    files = (text for name, text in guest_files().items() if name.startswith("workloads/"))
    return [ast.unparse(ast.parse(text)) for text in files]
