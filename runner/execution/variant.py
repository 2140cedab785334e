"""The key under which trials count as repeats of one experiment."""

import ast
from functools import cache

from runner.building.queue import BuiltStack
from runner.context import Context
from runner.engines.inherited import inherited_digest
from runner.engines.session import guest_files
from runner.execution.mounts import writable_digests
from runner.model.base import digest
from runner.model.gpu import Gpu
from runner.model.workload import Workload
from runner.workloads.bundle import WorkloadBundle

_RULES = 2  # raise it when the same trial would get another outcome, so that none is reused


def conditions(built: BuiltStack, workload: Workload, context: Context) -> str:
    """A digest of what a trial finds around it, beyond its stack and its workload."""
    inherited = built.engine.inherited(built.installed)
    variables = None if inherited is None else inherited_digest({**inherited, **workload.env})
    return digest([variables, writable_digests(workload.sandbox, context)])[:16]


def reuse_key(built: BuiltStack, bundle: WorkloadBundle, gpu: Gpu | None, conditions: str) -> str:
    """Each part is named here, so that a new field elsewhere changes no key."""
    workload, sandbox = bundle.workload, bundle.workload.sandbox
    return digest(
        {
            "rules": _RULES,
            "stack": built.installed.identity,
            "workload": bundle.digest,
            "builtin": _builtin_code() if workload.builtin else None,
            # A workaround changes these and leaves the bundle's digest as it is.
            "settings": [workload.args, workload.env, workload.timeout, workload.survive],
            "isolation": workload.isolation,
            "sandbox": [sandbox.network, sandbox.root, sandbox.capabilities, sandbox.shm_size],
            "mounts": [[str(m.source), m.target, m.writable] for m in sandbox.mounts],
            "conditions": conditions,
            "place": [gpu.uuid, gpu.driver] if gpu else built.engine.host,
        }
    )


@cache
def _builtin_code() -> list[str]:
    """Without its comments and its layout."""
    files = (text for name, text in guest_files().items() if name.startswith("workloads/"))
    return [ast.unparse(ast.parse(text)) for text in files]
