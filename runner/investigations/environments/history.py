"""Looking for a good environment in the past of a bad one."""

from datetime import date, timedelta

from runner.building.packages import NotInstallable
from runner.investigations.environments.judging import Along
from runner.investigations.environments.result import Comparison
from runner.model.environment import Environment, Package
from runner.model.events import Event
from runner.model.units import abridged
from runner.stacks.environments.frameworks import framework_in, is_part_of_framework
from runner.stacks.environments.pins import unmet
from runner.stacks.environments.resolving import release_days
from runner.stacks.indexes.releases import look_up

_DAYS_BACK = (30, 180, 365, 2 * 365, 4 * 365)
_BEFORE_FRAMEWORK = timedelta(days=180)


def find_good_past(result: Comparison) -> str | None:
    """Sets the result's good end, or returns why there is none.

    Only the packages that the workload imports go back in time, and the framework stays.
    """
    bad, judge = result.bad, result.judge
    assert bad
    names = [name for name in judge.imported_in(bad) if not is_part_of_framework(name)]
    framework = list(filter(None, [framework_in(bad)]))
    days = release_days(judge.bases.sources, bad, [*names, *framework]) if names else {}
    era = days.pop(framework[0], None) if framework else None
    if not days:
        return "It imports no package but its framework that the index has dates for."
    earlier = [max(days.values()) - timedelta(days=back) for back in _DAYS_BACK]
    if era:  # much older packages do not work with that framework
        earlier = [day for day in earlier if day > era] + [min(era, earlier[0]) - _BEFORE_FRAMEWORK]
        earlier.insert(-1, min(era, earlier[0]))
    text = f"Next, older releases of {abridged(sorted(days))} are downloaded and tried."
    judge.emit(Event("notice", text))
    along = Along[date](judge, lambda day: _as_of(result, days, day))
    for day in sorted(set(earlier), reverse=True):
        judge.emit(Event("notice", f"Trying its packages as they were on {day}."))
        if along.judge(day) == "pass":
            result.good, result.labels = along[day], (f"its packages of {day}", result.labels[1])
            return None
    return f"It did not pass with its packages of any date tried, back to {min(earlier)}."


def _as_of(result: Comparison, released: dict[str, date], day: date) -> Environment:
    """With whatever else those older releases require."""
    past, bases = result.bad, result.judge.bases
    assert past
    python, moved = str(past.python), set[str]()
    wanted = {name: f"<{past.versions[name]}" for name in released if released[name] > day}
    while wanted:
        moved |= wanted.keys()
        pins = look_up(bases.sources, wanted, python, day)
        older = {name: Package(version=pin.version) for name, pin in pins.items()}
        fetched = bases.packages.fetch_all(older, python, str(day))
        had = {name: each for name, each in fetched.items() if not isinstance(each, NotInstallable)}
        past = past.with_packages({**had})
        wanted = {
            needed: str(specifier)
            for name in had
            for needed, specifier in unmet(past, name)
            if needed not in moved and not is_part_of_framework(needed)
        }
    return past
