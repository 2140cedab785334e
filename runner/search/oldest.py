"""Which release to try next, to find the oldest that works with few builds."""

from collections.abc import Mapping, Sequence
from itertools import pairwise


def next_to_try(indices: Sequence[int], faults: Mapping[int, str | None]) -> int | None:
    """`faults` names how each tried one failed, with None for a pass.

    It goes up in growing steps, and looks between two only where they end differently: that is
    where a release that is neither too old nor too new would lie.
    """
    tried = [n for n, index in enumerate(indices) if index in faults]
    if not indices or indices[0] not in faults:
        return indices[0] if indices else None
    for low, high in pairwise([*tried, None]):
        assert low is not None
        if faults[indices[low]] is None:
            return None
        if high is None:
            return indices[min(2 * low or 1, len(indices) - 1)] if low < len(indices) - 1 else None
        if high - low > 1 and faults[indices[low]] != faults[indices[high]]:
            return indices[(low + high) // 2]
    return None
