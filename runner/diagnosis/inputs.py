"""What is wrong or unusual in the tensors that an operator was given."""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Literal

from runner.model.findings import Call, Tensor

_INDEX_NAMES = re.compile(
    r"ind(ex|ices)|(?<!philox_)offs|target|length|cum?_seq|seq_?(len|used)|pivots|repeats|sorter"
    r"|sizes?\b|ptr|bag"
)
_MOST_IN_32_BITS, _MOST_BLOCKS, _VECTOR_BYTES = 2**31 - 1, 65_535, 16


@dataclass(frozen=True)
class Bounds:
    """The values that an operator documents for one of its tensors, with both ends included."""

    tensor: Tensor
    low: float
    high: float
    counted: str = ""
    """What the values point to, of which there are `high + 1`, as in "classes"."""
    ignored: int | None = None

    @property
    def bad_value(self) -> float | None:
        values = self.tensor.values
        if values and values.has_nan:
            return math.nan
        extremes = (*values.highest, *values.lowest) if values else ()
        outside = (v for v in extremes if not self.low <= v <= self.high and v != self.ignored)
        return next(outside, math.inf if values and values.has_infinity else None)


def bounds_of(call: Call) -> list[Bounds]:
    """Empty for an operator that takes any values, and for one that is not listed here."""
    if not all(tensor.is_ordinary for tensor in call.tensors):
        return []
    name = call.name.rstrip("_")
    return [
        each for names, find in _RULES.items() if re.fullmatch(names, name) for each in find(call)
    ]


def _of_labels(call: Call) -> Iterator[Bounds]:
    if (scores := call.tensor("self", "input")) and (target := call.tensor("target")):
        classes = _size(scores, min(1, len(scores.shape) - 1))
        ignored = call.arguments.get("ignore_index", -100) if "nll" in call.name else None
        yield Bounds(target, 0, classes - 1, "classes", ignored)


def _of_embedding(call: Call) -> Iterator[Bounds]:
    if (weight := call.tensor("weight")) and (indices := call.tensor("indices", "input")):
        yield Bounds(indices, 0, _size(weight, 0) - 1, "rows")
        if offsets := call.tensor("offsets"):
            yield Bounds(offsets, 0, indices.elements)


def _of_index(call: Call) -> Iterator[Bounds]:
    indexed, index, dim = call.tensor("self"), call.tensor("index"), call.arguments.get("dim")
    if indexed and index and call.name.startswith(("take", "put")):
        yield Bounds(index, -indexed.elements, indexed.elements - 1, "elements")
    elif indexed and index and isinstance(dim, int):
        size = _size(indexed, dim)
        yield Bounds(index, -size if "fill" in call.name else 0, size - 1, "entries")


def _of_unpooling(call: Call) -> Iterator[Bounds]:
    if (indices := call.tensor("indices")) and (size := call.arguments.get("output_size")):
        yield Bounds(indices, 0, math.prod(size) - 1, "positions")


def _of_index_list(call: Call) -> Iterator[Bounds]:
    indexed, dim = call.tensors[0], 0
    for item in call.arguments.get("indices", ()):
        index = call.tensors[item["tensor"]] if item and "tensor" in item else None
        if index and index.dtype in ("bool", "uint8"):  # a mask spans several dimensions
            dim += len(index.shape) - 1
        elif index:
            yield Bounds(index, -_size(indexed, dim), _size(indexed, dim) - 1, "entries")
        dim += 1


def _within(high: float, names: tuple[str, ...], call: Call) -> Iterator[Bounds]:
    return (Bounds(tensor, 0, high) for tensor in call.tensors if tensor.name in names)


def _of_bernoulli(call: Call) -> Iterator[Bounds]:
    """In the other overloads `self` only gives the shape."""
    return _within(1, ("self",) if call.overload == "default" else ("p",), call)


_RULES: dict[str, Callable[[Call], Iterator[Bounds]]] = {
    r"nll_loss(2d)?(_forward)?|multi_margin_loss": _of_labels,
    r"embedding|_?embedding_bag(_forward_only)?": _of_embedding,
    r"gather|scatter(_add|_reduce)?|index_(select|add|copy|reduce|fill)|take|put": _of_index,
    r"(_unsafe_)?index(_put)?|_index_put_impl": _of_index_list,
    r"max_unpool\dd": _of_unpooling,
    r"repeat_interleave": partial(_within, math.inf, ("repeats",)),
    r"binary_cross_entropy": partial(_within, 1, ("self", "input", "target")),
    r"multinomial": partial(_within, math.inf, ("self",)),
    r"bernoulli": _of_bernoulli,
}


def _size(tensor: Tensor, dim: int) -> int:
    return tensor.shape[dim] if -len(tensor.shape) <= dim < len(tensor.shape) else 1


def is_index(tensor: Tensor) -> bool:
    """Whether its values can decide which memory the operator touches."""
    return tensor.is_integer and tensor.elements > 0 and bool(_INDEX_NAMES.search(tensor.name))


def unchecked_indices(call: Call) -> list[Tensor]:
    """Those that may be invalid, for all that their values and the known bounds say."""
    checked = [bounds.tensor for bounds in bounds_of(call) if bounds.tensor.values]
    unsorted = (t for t in checked if t.name == "offsets" and t.values and not t.values.is_sorted)
    return [tensor for tensor in call.tensors if is_index(tensor) and tensor not in checked] + [
        *unsorted
    ]


def lacks_storage(tensor: Tensor) -> bool:
    """As after a library such as FSDP has freed a parameter."""
    needed = (tensor.offset + tensor.span) * tensor.item_size
    return tensor.is_ordinary and tensor.elements > 0 and needed > tensor.storage_bytes


def mismatched_state(call: Call) -> Tensor | None:
    """A fused optimiser reads each list by its parameters' sizes, and checks none of them."""
    if not re.fullmatch(r"_fused_(adamw?|sgd|adagrad)_?", call.name):
        return None
    for tensor in call.tensors:
        listed, _, position = tensor.name.partition("[")
        parameter = call.tensor(f"self[{position}")
        if parameter and listed != "state_steps" and tensor.elements != parameter.elements:
            return tensor
    return None


def is_fully_described(call: Call) -> bool:
    """Whether all its tensors were seen, and are of the kind that torch's kernels are made for."""
    lists = (value for value in call.arguments.values() if isinstance(value, list))
    devices = {tensor.device for tensor in call.tensors if tensor.elements > 1}
    return (
        all(tensor.is_ordinary and not tensor.is_borrowed for tensor in call.tensors)
        and not any({"other": "..."} in items for items in lists)
        and len(devices) <= 1
    )


def is_huge(call: Call) -> bool:
    return any(oddity.kind in ("many-elements", "wide-span") for oddity in oddities(call))


@dataclass(frozen=True)
class Oddity:
    """Something valid in a tensor that kernels often get wrong. It is a suspicion, no finding."""

    kind: Literal["many-elements", "wide-span", "many-rows", "misaligned", "empty", "not-finite"]
    tensor: str
    number: int = 0


def oddities(call: Call) -> Iterator[Oddity]:
    for tensor in filter(lambda each: each.is_ordinary, call.tensors):
        name, is_on_gpu = tensor.name, tensor.device.startswith("cuda")
        if tensor.elements > _MOST_IN_32_BITS:
            yield Oddity("many-elements", name, tensor.elements)
        elif tensor.span > _MOST_IN_32_BITS:
            yield Oddity("wide-span", name, tensor.span)
        elif is_on_gpu and (rows := max(tensor.shape[:-2], default=0)) > _MOST_BLOCKS:
            yield Oddity("many-rows", name, rows)
        if is_on_gpu and tensor.elements > 1 and tensor.alignment < _VECTOR_BYTES:
            yield Oddity("misaligned", name, tensor.alignment)
        if not tensor.elements and len(tensor.shape) > 1:
            yield Oddity("empty", name)
        is_mask = name in ("attn_bias", "attn_mask")
        if (values := tensor.values) and (values.has_nan or (values.has_infinity and not is_mask)):
            yield Oddity("not-finite", name)
