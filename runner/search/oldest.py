"""Which release to try next, to find the oldest that works with few builds."""

from collections.abc import Mapping, Sequence
from itertools import pairwise


def next_to_try(places: Sequence[int], faults: Mapping[int, str | None]) -> int | None:
    """`faults` names how each tried one failed, with None for a pass.

    It goes up in growing steps, and looks between two only where they end differently: that is
    where a release that is neither too old nor too new would lie.
    """
    tried = [index for index, place in enumerate(places) if place in faults]
    if not places or places[0] not in faults:
        return places[0] if places else None
    for low, high in pairwise([*tried, None]):
        assert low is not None
        if faults[places[low]] is None:
            return None
        if high is None:
            return places[min(2 * low or 1, len(places) - 1)] if low < len(places) - 1 else None
        if high - low > 1 and faults[places[low]] != faults[places[high]]:
            return places[(low + high) // 2]
    return None
