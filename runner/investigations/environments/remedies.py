"""Looking for faults among the bad environment's own files, and proving them by a trial."""

from contextlib import suppress
from functools import reduce

from runner.diagnosis.installation import InstallationFault, faults_in
from runner.investigations.environments.differences import Difference, Kind
from runner.investigations.environments.judging import Along
from runner.investigations.environments.result import Comparison, Culprit
from runner.model.environment import Environment
from runner.model.errors import StackUnavailable


def faults_of(result: Comparison) -> list[InstallationFault]:
    """Those that can be seen in the bad environment without a trial."""
    bad, judge = result.bad, result.judge
    assert bad
    variant = judge.of(bad).variant
    assert variant
    if variant.stack.build and not any(name.startswith("LD_") for name in bad.variables or ()):
        return []  # it is a clean rebuild already
    with suppress(StackUnavailable):
        seen = judge.bases.trials.installation(variant)
        return faults_in(seen, bad, has_gpu=bool(result.run.gpu))
    return []


def try_remedies(result: Comparison, *, may_download: bool = True) -> None:
    """Each fault alone, and then all together."""
    bad, judge = result.bad, result.judge
    assert bad
    result.suspicions = faults_of(result)
    failed = judge.of(bad).failed
    log = judge.bases.trials.log_of(failed) if failed else ""
    faults = result.suspicions
    curable = tuple(
        place
        for place, fault in enumerate(faults)
        if fault.may_be_proved(log) and (may_download or fault.variables)
    )

    def remedied(places: tuple[int, ...]) -> Environment:
        return reduce(lambda environment, place: faults[place].remedied(environment), places, bad)

    along = Along(judge, remedied)
    for places in dict.fromkeys([*((place,) for place in curable), curable] if curable else []):
        if along.judge(places) == "pass" and judge.confirm(bad, along[places]):
            result.verdict = "regression"
            result.proved, result.fixed = [faults[place] for place in places], along[places]
            result.suspicions = [fault for fault in faults if fault not in result.proved]
            result.culprits = [
                Culprit(
                    _difference(fault, bad, along[places]), bad, along[places], 0, len(places) > 1
                )
                for fault in result.proved
            ]
            return


def _difference(fault: InstallationFault, bad: Environment, fixed: Environment) -> Difference:
    good, own = (
        side.variables or {} if fault.variables else side.versions for side in (fixed, bad)
    )
    kind: Kind = "variable" if fault.variables else "package"
    return Difference(kind, fault.name, good.get(fault.name), own.get(fault.name))
