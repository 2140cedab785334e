"""Making a replay plainer and smaller, in passes over one test of whether it still fails."""

import re
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from runner.diagnosis.inputs import bounds_of, unchecked_indices
from runner.model.findings import LARGEST_ALIGNMENT, Call, Tensor, Values
from runner.replay.script import Replay
from runner.replay.tensors import dense_order, dense_strides

Axis = tuple[int, int]
"""The index of a tensor in its call, and one of its dimensions."""

# An inner operator trusts its caller, so sizes that do not fit together could crash it anew.
_TRUSTS_SIZES = re.compile(r"^_|cudnn|mkldnn|native_|_backward|_forward")
_SIZE_ARGUMENTS = re.compile(r"size|shape|^(N|C|HxW|n|k)$|^num_|^max_[qk]$")


def standing_alone(call: Call, saved: Collection[int] = ()) -> Call:
    """Each tensor gets its own storage, aligned as it was. Only the `saved` keep their values."""

    def moved(index: int, tensor: Tensor) -> Tensor:
        offset = tensor.address % LARGEST_ALIGNMENT // tensor.item_size * ("cuda" in tensor.device)
        return tensor.model_copy(update={"offset": offset, "is_saved": index in saved})

    return _with_tensors(call, (moved(*each) for each in enumerate(call.tensors)))


def on_cpu(call: Call) -> Call:
    arguments = {
        name: {"device": "cpu"} if value == {"device": "cuda"} else value
        for name, value in call.arguments.items()
    }
    tensors = (tensor.model_copy(update={"device": "cpu"}) for tensor in call.tensors)
    return _with_tensors(call, tensors).model_copy(update={"arguments": arguments, "settings": ()})


class Shrinker:
    """A shrinker keeps each smaller replay that `fails` accepts. `history` ends with the best.

    No candidate makes a valid input invalid, or the reverse, since that could fail in the same
    words for another reason. An exception from `fails` leaves the best so far.
    """

    def __init__(self, first: Replay, fails: Callable[[Replay], bool]) -> None:
        self.history, self._fails = [first], fails
        self._known: dict[str, bool] = {}

    @property
    def _call(self) -> Call:
        return self.history[-1].call

    def run(self) -> None:
        self._try(self._call.model_copy(update={"settings": ()}))
        if self.history[-1].is_public and self._call.arguments.get("scale"):
            arguments = self._call.arguments | {"scale": None}
            self._try(self._call.model_copy(update={"arguments": arguments}))
        self._generate_values()
        self._simplify_layouts()
        groups = self._groups()
        for axes in groups:
            self._halve(axes)
        for axes in self._parts_of(groups):
            self._halve(axes)
        for axes in self._groups():
            self._find_smallest(axes)

    def _try(self, call: Call) -> bool:
        key = call.model_dump_json()
        if call != self._call and key not in self._known and _faults(call) == _faults(self._call):
            candidate = replace(self.history[-1], call=call)
            self._known[key] = self._fails(candidate)
            self.history += [candidate] * self._known[key]
        return call == self._call

    def _generate_values(self) -> None:
        """So that as little as possible of the user's data is needed."""
        for index, tensor in enumerate(self._call.tensors):
            if tensor.is_saved and tensor not in unchecked_indices(self._call):
                self._try(self._with(index, tensor.model_copy(update={"is_saved": False})))

    def _with(self, index: int, tensor: Tensor) -> Call:
        tensors = self._call.tensors
        return _with_tensors(self._call, [*tensors[:index], tensor, *tensors[index + 1 :]])

    def _simplify_layouts(self) -> None:
        if self._try(_with_tensors(self._call, (_contiguous(t, 0) for t in self._call.tensors))):
            return
        for index, tensor in enumerate(self._call.tensors):
            for offset in (0, tensor.alignment // tensor.item_size if tensor.offset else 0):
                if self._try(self._with(index, _contiguous(tensor, offset))):
                    break

    def _groups(self) -> list[list[Axis]]:
        """Axes of one size shrink together. The smallest come first, since they matter least."""
        call = self._call
        if unchecked_indices(call):
            return []
        by_size: dict[int, list[Axis]] = {}
        for index, tensor in enumerate(call.tensors):
            for dim, size in enumerate(tensor.shape):
                by_size.setdefault(size, []).append((index, dim))
        groups = [axes for size, axes in sorted(by_size.items()) if size > 1]
        groups = [g for g in groups if not any(call.tensors[n].is_saved for n, _ in g)]
        return groups if self._checks_sizes else list(filter(self._is_the_batch, groups))

    @property
    def _checks_sizes(self) -> bool:
        is_public = self.history[-1].is_public or self._call.is_compiled
        return is_public or not _TRUSTS_SIZES.search(self._call.name)

    def _is_the_batch(self, axes: Sequence[Axis]) -> bool:
        tensors = enumerate(self._call.tensors)
        return list(axes) == [(index, 0) for index, tensor in tensors if len(tensor.shape) > 1]

    def _parts_of(self, groups: Sequence[Sequence[Axis]]) -> Iterator[list[Axis]]:
        """Two sizes may be equal by chance, as when there are 16 heads of 16 features."""
        for axes in groups if self._checks_sizes else ():
            dims = sorted({dim for _, dim in axes})
            is_twice_in_one = len({index for index, _ in axes}) < len(axes)
            yield from ([a for a in axes if a[1] == dim] for dim in dims if is_twice_in_one)

    def _size(self, axes: Sequence[Axis]) -> int:
        return self._call.tensors[axes[0][0]].shape[axes[0][1]]

    def _resize(self, axes: Sequence[Axis], size: int) -> bool:
        return self._try(_resized(self._call, axes, self._size(axes), size))

    def _halve(self, axes: Sequence[Axis]) -> None:
        """To a power of two. Most sizes do not matter at all, so 1 is tried first."""
        powers = [1 << n for n in range((self._size(axes) - 1).bit_length())]
        if powers and not self._resize(axes, 1) and self._resize(axes, powers[-1]):
            bisect_left(powers[1:-1], True, key=lambda size: self._resize(axes, size))

    def _find_smallest(self, axes: Sequence[Axis]) -> None:
        """Limits tend to lie at a power of two, so that is tried before a bisection."""
        size = self._size(axes)
        sizes = range((1 << (size - 1).bit_length() - 1) + 1, size)
        if sizes and not self._resize(axes, sizes[0]) and self._resize(axes, sizes[-1]):
            bisect_left(sizes[1:-1], True, key=lambda each: self._resize(axes, each))


def _faults(call: Call) -> list[tuple[str, str, float]]:
    bounds = ((each, each.bad_value) for each in bounds_of(call))
    return [(each.tensor.name, str(bad), each.high) for each, bad in bounds if bad is not None]


def _with_tensors(call: Call, tensors: Iterable[Tensor]) -> Call:
    return call.model_copy(update={"tensors": tuple(tensors)})


def _contiguous(tensor: Tensor, offset: int) -> Tensor:
    strides = dense_strides(tensor.shape, range(len(tensor.shape)))
    return tensor.model_copy(update={"strides": strides, "offset": offset})


def _resized(call: Call, axes: Collection[Axis], old: int, new: int) -> Call:
    def resized(index: int, tensor: Tensor) -> Tensor:
        shape = tuple(new if (index, dim) in axes else n for dim, n in enumerate(tensor.shape))
        order = dense_order(tensor)
        strides = tensor.strides if order is None else dense_strides(shape, order)
        return tensor.model_copy(update={"shape": shape, "strides": strides})

    def changed(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(changed, value))
        return new if value == old and type(value) is int else value

    arguments = {
        name: changed(value) if _SIZE_ARGUMENTS.search(name) else value
        for name, value in call.arguments.items()
    }
    smaller = _with_tensors(call, (resized(*each) for each in enumerate(call.tensors)))
    return _with_valid_indices(smaller.model_copy(update={"arguments": arguments}), call)


def _with_valid_indices(call: Call, before: Call) -> Call:
    """Generated indices that were valid are drawn from the range that is valid now."""
    was_valid = {
        b.tensor.name for b in bounds_of(before) if b.bad_value is None and b.tensor.values
    }
    tensors = {tensor.name: tensor for tensor in call.tensors}
    for bounds in bounds_of(call):
        tensor, values = bounds.tensor, bounds.tensor.values
        if values and tensor.name in was_valid and tensor.is_integer and not tensor.is_saved:
            low, high = (
                int(min(max(value, bounds.low), bounds.high))
                for value in (values.lowest[0], values.highest[0])
            )
            within = Values(lowest=(low,), highest=(high,), is_sorted=values.is_sorted)
            tensors[tensor.name] = tensor.model_copy(update={"values": within})
    return _with_tensors(call, tensors.values())
