"""The expression that makes a tensor of a given layout, with values like those that it had."""

import math
from collections.abc import Sequence

from runner.model.findings import Tensor, Values

_CHANNELS_LAST = {(0, 2, 3, 1): "channels_last", (0, 2, 3, 4, 1): "channels_last_3d"}


def dense_order(tensor: Tensor) -> tuple[int, ...] | None:
    """Its dimensions from the outermost in memory, unless it has gaps or overlaps."""
    plain = tuple(range(len(tensor.shape)))
    for order in (plain, tuple(sorted(plain, key=lambda dim: -tensor.strides[dim]))):
        strides = dense_strides(tensor.shape, order)
        if all(
            a == b for a, b, n in zip(strides, tensor.strides, tensor.shape, strict=True) if n > 1
        ):
            return order
    return None


def dense_strides(shape: Sequence[int], order: Sequence[int]) -> tuple[int, ...]:
    return tuple(
        math.prod(shape[inner] for inner in order[order.index(dim) + 1 :])
        for dim in range(len(shape))
    )


def expression(tensor: Tensor, bad_value: float | None, loaded: str | None) -> str:
    """`loaded` is an expression for its real values, in a contiguous tensor on the CPU."""
    order, shape, offset = dense_order(tensor), tensor.shape, tensor.offset
    is_contiguous = order == tuple(range(len(shape)))
    if loaded and (0 in tensor.strides or (is_contiguous and not offset)):
        return loaded + ("" if _device(tensor) == "cpu" else ".cuda()")

    def filled(sizes: Sequence[int]) -> str:
        return _filled(tensor, sizes, bad_value)

    if is_contiguous and offset:
        view = "" if len(shape) == 1 else f".view({_listed(shape) or '()'})"
        text = f"{filled([offset + tensor.elements])}[{offset}:]{view}"
    elif is_contiguous:
        text = filled(shape)
    elif order in _CHANNELS_LAST and not offset:
        text = f"{filled(shape)}.to(memory_format=torch.{_CHANNELS_LAST[order]})"
    elif order and not offset:
        back = [order.index(dim) for dim in range(len(shape))]
        text = f"{filled([shape[dim] for dim in order])}.permute({_listed(back)})"
    else:
        layout = _listed([shape, tensor.strides, *[offset] * bool(offset)])
        text = f"{filled([offset + tensor.span])}.as_strided({layout})"
    return f"{text}.copy_({loaded})" if loaded else text


def number(value: float) -> str:
    return repr(value) if math.isfinite(value) else f'float("{value}")'


def _filled(tensor: Tensor, sizes: Sequence[int], bad_value: float | None) -> str:
    values, shape = tensor.values or Values(), repr(tuple(sizes))
    low, high = (ends[0] if ends else None for ends in (values.lowest, values.highest))
    device = [] if _device(tensor) == "cpu" else [f'device="{_device(tensor)}"']
    typed = [f"dtype=torch.{tensor.dtype}"] * (tensor.dtype != "float32") + device
    options = device if tensor.dtype == "int64" else typed

    def make(function: str, *arguments: object, options: Sequence[str] = options) -> str:
        return f"torch.{function}({_listed([*arguments, *options])})"

    only = low if bad_value is None and low == high else bad_value
    is_a_ramp = values.is_sorted and len(sizes) == 1 and sizes[0] > 1 and low != high
    if low is not None and high is not None and is_a_ramp and "offset" in tensor.name:
        step = (high - low) // (sizes[0] - 1)
        return make("arange", sizes[0]) + f" * {step}" + f" {'-+'[low > 0]} {abs(low)}" * bool(low)
    if only in (0, 1) or (only is None and low is None and not tensor.is_float):
        return make("ones" if only else "zeros", _listed(sizes) or "()", options=typed)
    if only is not None:
        return make("full", shape, number(float(only) if tensor.is_float else only))
    if not tensor.is_float:
        return make("randint", *[low] * bool(low), min((high or 0) + 1, 2**63 - 1), shape)
    function, size = "rand" if low is not None and low >= 0 else "randn", _listed(sizes) or "()"
    if tensor.dtype.startswith("float8"):  # which has no generator of its own
        return f"{make(function, size, options=device)}.to(torch.{tensor.dtype})"
    return make(function, size)


def _device(tensor: Tensor) -> str:
    return "cuda" if tensor.device.startswith("cuda") else "cpu"


def _listed(items: Sequence[object]) -> str:
    return ", ".join(map(str, items))
