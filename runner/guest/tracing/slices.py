"""Cutting a call that is too large for the CPU down to slices that do not depend on the rest."""

import re
from typing import Any, Callable, List, Optional, Tuple

from .calls import Call, flattened, mapped, tensors_of

Axis = Callable[[str, Any], Optional[int]]
"""Given a tensor and its argument's name, the dimension to cut, or None if all slices share it."""

MOST_ELEMENTS, _MOST_WHEN_SLICED = 1 << 24, 1 << 26
_RESULT = ""  # in place of an argument's name
# Each row of these operators' first result depends on the same row of their inputs alone.
_BY_ROW = re.compile(
    r"^(_to_copy|clone|(add|b|baddb)?mm|convolution)$|^convolution_backward$|(layer|rms)_norm"
    r"|_attention|pool\dd|_pad\dd|^upsample_\w+\dd$"
)
_ALONG_DIM = re.compile(r"softmax|^(cumsum|cumprod|sum|mean|amax|amin|linalg_vector_norm)$")
_BATCH_NORM = re.compile(r"(cudnn|native)_batch_norm(_backward)?$")


def in_slices(torch: Any, operator: Any, call: Call, result: Any) -> Tuple[Call, Any, List[str]]:
    """The first slices, the middle ones and the last, where an index would overflow.

    Also returns the names of the arguments that were cut. Raises if the call cannot be cut.
    """
    axis = _axis_for(torch, operator, call, result)
    size = result.size(axis(_RESULT, result))
    largest = max(each.numel() for each in [result, *tensors_of(torch, call)])
    width = max(1, min(size // 3, size * (MOST_ELEMENTS // 16) // largest))
    starts = sorted({0, (size - width) // 2, size - width})
    names: List[str] = []

    def cut(name: str, tensor: Any) -> Any:
        dim = axis(name, tensor)
        if dim is None:
            return tensor
        names.extend(filter(None, [name]))
        return torch.cat([tensor.narrow(dim, start, width) for start in starts], dim)

    call = mapped(torch, call, cut)
    if sum(each.numel() for each in tensors_of(torch, call)) > _MOST_WHEN_SLICED:
        raise ValueError("too large")
    return call, cut(_RESULT, result), names


def _axis_for(torch: Any, operator: Any, call: Call, result: Any) -> Axis:
    given = dict(call.arguments)
    if _BATCH_NORM.match(call.name):
        return _of_channels
    if call.name in ("_cudnn_rnn", "_cudnn_rnn_backward") and not given["batch_sizes"]:
        batch = 0 if given["batch_first"] else 1
        axes = dict.fromkeys(["input", "output", "grad_output", _RESULT], batch)
        axes.update(hx=1, cx=1, grad_hy=1, grad_cy=1)
        return lambda name, tensor: axes.get(name)
    dims, rank = flattened(given.get("dim")), tensors_of(torch, call)[0].dim()
    is_along_another = dims and all(dim and dim != -rank for dim in dims)
    is_pointwise = getattr(torch.Tag, "pointwise", None) in operator.tags
    is_by_row = _BY_ROW.search(call.name) or (_ALONG_DIM.search(call.name) and is_along_another)
    if not (is_pointwise or is_by_row):
        raise ValueError("too large")

    def of_rows(name: str, tensor: Any) -> Optional[int]:
        is_shared = name == "weight" or (name == "mat2" and tensor.dim() == 2)
        has_rows = tensor.dim() >= result.dim() and tensor.size(0) == result.size(0)
        return 0 if has_rows and (is_pointwise or not is_shared) else None

    return of_rows


def _of_channels(name: str, tensor: Any) -> Optional[int]:
    return int(tensor.dim() > 1) if tensor.numel() else None
