"""The day on which a fresh install first got the culprits."""

from bisect import bisect_left
from datetime import date, timedelta

from packaging.version import Version

from runner.investigations.environments.result import Comparison
from runner.model.errors import CudamatrixError
from runner.stacks.environments.ends import End
from runner.stacks.environments.resolving import fresh_install


def day_it_broke(result: Comparison, old: End, new: End) -> date | None:
    """Usually that of the last release to blame, unless another package's pin held that back."""
    listing, first, last, bad = new.listing, old.day, new.day, result.bad
    own = [each for each in result.culprits if each.cause == 0]
    if not (listing and first and last and bad and own):
        return None

    def has_culprits(day: date) -> bool:
        got = fresh_install(result.judge.bases.sources, listing, str(bad.python), day).versions
        return all(
            _is_on_bad_side(got.get(c.difference.name), c.difference.good, c.difference.bad)
            if c.boundary is None
            else _is_past(got.get(c.difference.name), c.boundary.last_good, c.boundary.first_bad)
            for c in own
        )

    start = max([first + timedelta(days=1), *(each.released for each in own if each.released)])
    days = [start + timedelta(days=n) for n in range((last - start).days + 1)]
    try:
        place = 0 if not days or has_culprits(start) else bisect_left(days, True, key=has_culprits)
    except CudamatrixError:
        return None
    return days[place] if place < len(days) else None


def _is_on_bad_side(got: str | None, good: str | None, bad: str | None) -> bool:
    return got == bad or (good is None and got is not None)


def _is_past(got: str | None, last_good: str, first_bad: str) -> bool:
    good, bad = Version(last_good), Version(first_bad)
    return got is not None and (Version(got) >= bad if good < bad else Version(got) <= bad)
