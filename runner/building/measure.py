"""Finding out what an open stack holds, before any trial is counted."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from runner.diagnosis.failures import explain
from runner.diagnosis.measurement import mismatch
from runner.engines.session import GUEST_PACKAGE, Session
from runner.guest.probe import MARK
from runner.model.environment import Environment
from runner.model.errors import StackMismatch, StackUnavailable
from runner.model.events import OnLine
from runner.model.installation import Installation
from runner.model.lock import Lock
from runner.model.prediction import Contents, Kernels
from runner.model.stack import Stack, StackFacts
from runner.model.trial import Observation, TrialSpec
from runner.model.versions import truncate
from runner.stacks.builds.catalogue import framework_of
from runner.stacks.environments.installed import environment_from

_DEADLINE = 300  # a first import from a network disk is slow
Changes = Mapping[str, str | None]


class CannotImport(StackUnavailable):
    pass


@dataclass(frozen=True)
class Measured:
    facts: StackFacts
    sees_gpu: bool | None


def _unheard(line: str) -> None:
    pass


def measure(
    session: Session,
    stack: Stack,
    lock: Lock | None,
    env: Changes,
    on_wait: OnLine = _unheard,
    packages: Changes | None = None,
) -> Measured:
    """With the workload's own variables, since those can change which libraries load."""
    seen, answer = _probe(session, ("gpu", stack.framework or "any"), env, on_wait, packages)
    if not seen.loaded:
        return Measured(StackFacts(id=stack.id, python=truncate(answer["python"], 2)), None)
    if problem := mismatch(stack, lock, seen.loaded[0]):
        raise StackMismatch(problem)
    return Measured(seen.loaded[0].facts(stack.id), answer["sees_gpu"])


def read_contents(session: Session, stack: Stack) -> Contents:
    """What the stack's own files say of the GPUs that it was built for."""
    seen, answer = _probe(session, ("kernels", stack.framework or "any"), {})
    if not seen.loaded:
        return Contents()
    loaded, listed = seen.loaded[0], Contents.listed_for(stack)
    facts = loaded.facts(stack.id)
    return Contents(
        facts.framework,
        facts.version,
        loaded.built_for_cuda or facts.cuda,
        facts.cudnn,
        _kernels(answer["kernels"]) if answer["kernels"] else listed.kernels,
        is_cpu_only=not (answer["kernels"] or loaded.built_for_cuda or facts.cuda),
        extensions={name: _kernels(found) for name, found in answer["extensions"].items()},
        compat_driver=answer["compat_driver"],
        packages=read_environment(session, stack).versions,
    )


def _kernels(listed: dict[str, list[str]]) -> Kernels:
    return Kernels(tuple(listed["sass"]), tuple(listed["ptx"]))


def read_environment(session: Session, stack: Stack) -> Environment:
    return environment_from(session.environment(), stack)


def unmeasured(environment: Environment, stack: Stack) -> Measured:
    """For a stack whose framework cannot be imported: what its metadata says."""
    name = next(filter(framework_of, environment.packages), "")
    version = environment.versions.get(name, "").partition("+")[0] or None
    python = truncate(environment.python or "", 2)
    facts = StackFacts(id=stack.id, framework=framework_of(name), version=version, python=python)
    return Measured(facts, None)


def read_installation(session: Session, env: Changes, packages: Changes | None) -> Installation:
    return Installation(**_probe(session, ("installation",), env, packages=packages)[1])


def _probe(
    session: Session,
    question: tuple[str, ...],
    env: Changes,
    on_wait: OnLine = _unheard,
    packages: Changes | None = None,
) -> tuple[Observation, dict[str, Any]]:
    argv = ("python", "-m", f"{GUEST_PACKAGE}.probe", *question)
    spec = TrialSpec(
        argv=argv, deadline=_DEADLINE, env=dict(env), packages=dict(packages or {}) or None
    )
    seen = session.run(spec, _unheard, on_wait)
    for line in seen.log.splitlines():
        if line.startswith(MARK):
            return seen, json.loads(line.removeprefix(MARK))
    raise CannotImport(f"Its framework cannot be imported. {explain(seen).line}")
