"""What a comparison of two environments has found."""

from dataclasses import dataclass, field
from datetime import date
from typing import Literal

from runner.diagnosis.installation import InstallationFault
from runner.execution.trials import RunInfo
from runner.investigations.environments.differences import Difference, NotVaried
from runner.investigations.environments.judging import EnvironmentJudge
from runner.investigations.environments.releases import Boundary
from runner.investigations.measuring.hints import Hint
from runner.model.environment import Environment
from runner.search.belief import Tally
from runner.search.change import Goal, Verdict
from runner.search.evidence import Outcome

Role = Literal["rebuild", "newest", "newer", "older"]


@dataclass
class Culprit:
    difference: Difference
    failing: Environment
    passing: Environment
    """The two differ in this culprit alone, or in all of those that are `inseparable`."""
    cause: int = 0
    """Culprits with one number fail only together. Another number is a second cause."""
    inseparable: bool = False
    is_own_build: bool = False
    """An end has a build of its own, and the published one of that version behaves otherwise."""
    boundary: Boundary | None = None
    released: date | None = None
    """The day of its first bad release."""


@dataclass(frozen=True)
class OtherRelease:
    """The bad environment on a newly built stack."""

    version: str
    role: Role
    outcome: Outcome
    tally: Tally
    reason: str | None
    """Why it is no evidence."""


@dataclass
class Comparison:
    """The ends are None until they are installed. `good` stays so if none was found."""

    run: RunInfo
    goal: Goal
    labels: tuple[str, str]
    judge: EnvironmentJudge
    good: Environment | None = None
    bad: Environment | None = None
    verdict: Verdict = "inconclusive"
    reason: str | None = None
    """Why it is inconclusive."""
    differences: list[Difference] = field(default_factory=list)
    not_varied: list[NotVaried] = field(default_factory=list)
    culprits: list[Culprit] = field(default_factory=list)
    companions: list[Difference] = field(default_factory=list)
    """What the good environment also needs, to take the culprits without failing otherwise."""
    suspicions: list[InstallationFault] = field(default_factory=list)
    proved: list[InstallationFault] = field(default_factory=list)
    """The faults of the installation whose remedy has passed."""
    fixed: Environment | None = None
    """The bad environment with the least change that has passed."""
    hidden_error: str | None = None
    """What the bad environment fails with once the culprits are undone, if it does."""
    other_releases: list[OtherRelease] = field(default_factory=list)
    """Those that were tried in the hope of a good end."""
    broke_on: date | None = None
    hints: list[Hint] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What had to be assumed of the ends."""
    stopped: str | None = None
    interrupted: bool = False
