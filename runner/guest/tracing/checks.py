"""Comparing each operator's results with a reference's on the same inputs.

No error can build up from one call to the next, so the drift of training is never blamed.
"""

import collections
import contextlib
import os
import re
from typing import Any, Dict, List, NamedTuple, Optional, Set

from .. import endings, frames
from . import references
from .calls import Call, flattened, mapped, tensors_of
from .slices import MOST_ELEMENTS, in_slices

Json = Dict[str, Any]

_OFTEN, _MOST_FORMS = 3, 64
_TIMES_THE_SENSITIVITY, _ALL_BUT_ZERO = 8, 1e-12
_SCRATCH = ("reserve", "reserveSpace", "weight_buf", "dropout_state")  # of cuDNN
_NO_ARITHMETIC = re.compile(
    r"empty|resize|^set_|_local_scalar|^item$|record_stream|is_|_like$|^new_|_unsafe_(view|split)"
    r"|^(zero|fill|equal|allclose|_?assert\w*|_pin_memory|sym_\w+)_?$|_check_errors|_sdp_choice"
    r"|^(uniform|normal|bernoulli|random)_$"
)


class WrongResult(RuntimeError):
    """It ends the script, which has nothing more to show. `facts` go into the call's record."""

    def __init__(self, text: str, **facts: Any) -> None:
        super().__init__(text)
        self.facts = facts


class Precision(NamedTuple):
    tolerance: float
    """The share of a value's size, and of its tensor's usual size, that it may be off by."""
    rounding: float


def precision_of(tensors: List[Any], given: Optional[float] = None) -> Precision:
    """float32 is held only to the precision of TF32, in which a GPU may compute it."""
    names = {str(each.dtype) for each in tensors}
    usual = 0.1 if names & {"torch.float16", "torch.bfloat16"} else 0.02
    return Precision(given or usual, 2.0 ** (-8 if "torch.bfloat16" in names else -11))


def shaken(torch: Any, tensor: Any, rounding: float) -> Any:
    """Changed by as much as rounding would. A result that moves with that cannot be exact."""
    generator = torch.Generator().manual_seed(tensor.numel())
    noise = torch.randn(tensor.shape, generator=generator, dtype=torch.float32, device="cpu")
    return (tensor * (1 + rounding * noise.to(tensor.device))).to(tensor.dtype)


class Checker:
    """A checker examines the first calls of each form, and later ones ever more seldom.

    Its options are `checks`, which is the type of the device whose work counts, `tolerance`, and
    `only_at`, which has the name of a file and the one line of it whose calls count.
    """

    def __init__(self, torch: Any, options: Json) -> None:
        self._torch, self._device = torch, options.get("checks")
        self.tolerance: Optional[float] = options.get("tolerance")
        self._only_at = options.get("only_at")
        self._seen: Dict[str, Dict[str, int]] = collections.defaultdict(collections.Counter)
        self._checked: Dict[str, int] = collections.Counter()
        self._unchecked: Set[str] = set()

    def count(self, name: str, is_checked: bool) -> None:
        """Notes as it goes, since a deadline may end the process."""
        is_new = name not in (self._checked if is_checked else self._unchecked)
        if is_checked:
            self._checked[name] += 1
        else:
            self._unchecked.add(name)
        if is_new:
            endings.note(**{"checked" if is_checked else "unchecked": name})

    def is_due(self, name: str, form: str) -> bool:
        seen = self._seen[name]
        form = form if form in seen or len(seen) < _MOST_FORMS else ""
        seen[form] += 1
        return seen[form] <= _OFTEN or not seen[form] & (seen[form] - 1)

    def _is_elsewhere(self, forward: Optional[Json]) -> bool:
        stack = frames.current() + (forward["frames"] if forward else [])
        return all([os.path.basename(f["file"]), f["line"]] != self._only_at for f in stack)

    def before(self, operator: Any, call: Call, forward: Optional[Json]) -> Optional[Call]:
        """The call with copies of what it will overwrite, if it is one to check."""
        if self._only_at and self._is_elsewhere(forward):
            return None
        schema, tensors = getattr(operator, "_schema", None), tensors_of(self._torch, call)
        if not any(each.device.type == self._device for each in tensors):
            return None
        if _NO_ARITHMETIC.search(call.name) or getattr(operator, "is_view", False):
            return None
        with contextlib.suppress(Exception):
            if schema and references.has_reference(self._torch, operator, call, tensors):
                if not self.is_due(call.operator, _form(self._torch, call)):
                    return None
                kept = as_given(self._torch, operator, call)
                if kept:
                    return kept
        self.count(call.operator, False)
        return None

    def check(self, operator: Any, call: Call, results: List[Any]) -> None:
        """Raises `WrongResult` if rounding does not explain a difference."""
        try:
            _Comparison(self._torch, operator, call, results, self.tolerance).run()
        except WrongResult:
            raise
        except Exception:  # such as an operator that the CPU lacks
            self.count(call.operator, False)
        else:
            self.count(call.operator, True)


def as_given(torch: Any, operator: Any, call: Call) -> Optional[Call]:
    """With copies, if it will overwrite its inputs. None where those would be too large."""
    with contextlib.suppress(Exception):
        if not operator._schema.is_mutable:
            return call
        if sum(each.numel() for each in tensors_of(torch, call)) <= MOST_ELEMENTS:
            return mapped(torch, call, lambda _, tensor: tensor.clone())
    return None


def reference_for_nan(torch: Any, operator: Any, call: Call, results: List[Any]) -> Optional[str]:
    """Why a call gave no finite result: it is `undefined`, an `overflow`, or `wrong`."""
    with contextlib.suppress(Exception):
        if references.has_reference(torch, operator, call, tensors_of(torch, call)):
            return _Comparison(torch, operator, call, results, None).why_not_finite()
    return None


class _Comparison:
    def __init__(
        self, torch: Any, operator: Any, call: Call, results: List[Any], tolerance: Optional[float]
    ) -> None:
        self._torch, self._operator = torch, operator
        # No reference reads these, and they can be huge.
        call = mapped(
            torch, call, lambda name, each: each.new_empty(0) if name in _SCRATCH else each
        )
        # A forward operator's other results are buffers, which each device fills in its own way.
        if not ("_backward" in call.name or "foreach" in call.name):
            results = results[: 3 if call.name == "_cudnn_rnn" else 1]  # with its last states
        tensors = tensors_of(torch, call) + [each for each in results if torch.is_tensor(each)]
        self._precision = precision_of(tensors, tolerance)
        self._sliced: List[str] = []
        if sum(each.numel() for each in tensors) > MOST_ELEMENTS:
            call, result, self._sliced = in_slices(torch, operator, call, results[0])
            results = [result]
        self._call = call
        self._results = [each.cpu() if torch.is_tensor(each) else None for each in results]

    def _reference(self, is_exact: bool = True, rounding: float = 0.0) -> List[Any]:
        torch = self._torch

        def convert(value: Any) -> Any:
            if isinstance(value, (list, tuple)):
                return list(map(convert, value))
            if isinstance(value, torch.dtype) and value.is_floating_point and is_exact:
                return torch.float64
            if not torch.is_tensor(value):
                return torch.device("cpu") if isinstance(value, torch.device) else value
            dtype = torch.float64 if is_exact and value.is_floating_point() else value.dtype
            copy = value.detach().cpu().to(dtype, copy=True).contiguous()
            return shaken(torch, copy, rounding) if rounding and copy.is_floating_point() else copy

        return references.compute(torch, self._operator, self._call, convert)

    def run(self) -> None:
        has_floats = any(each.is_floating_point() for each in tensors_of(self._torch, self._call))
        for index, (result, exact) in enumerate(zip(self._results, self._reference())):
            if result is None or exact is None or not result.numel():
                continue
            if result.shape != exact.shape or (has_floats and not result.is_floating_point()):
                raise ValueError("not comparable")  # a comparison can flip on the last digit
            if not self._differs(result, exact).any():
                continue
            moved = (self._reference(rounding=self._precision.rounding)[index] - exact).double()
            slack = _TIMES_THE_SENSITIVITY * moved.abs().nan_to_num(0.0, 0.0).max()
            if not exact.abs().max() > _ALL_BUT_ZERO:  # then only the inputs give it a scale
                slack += self._precision.rounding * self._largest_input()
            wrong = self._differs(result, exact, slack) & moved.isfinite()
            with contextlib.suppress(RuntimeError):  # the CPU may lack the dtype
                wrong &= self._differs(result, self._reference(is_exact=False)[index])
            if wrong.any():
                raise self._error(result[wrong], exact[wrong], result.numel())

    def _largest_input(self) -> float:
        tensors = (each for each in tensors_of(self._torch, self._call) if each.numel())
        return max(float(each.double().nan_to_num(0.0, 0.0, 0.0).abs().max()) for each in tensors)

    def _differs(self, result: Any, expected: Any, slack: Any = 0.0) -> Any:
        """Nothing differs from a value that is not finite, or that the dtype cannot hold."""
        if not result.is_floating_point():
            return result != expected
        known, expected = expected.to(result.dtype).isfinite(), expected.double()
        sizes = expected.abs().masked_fill(~known, 0)
        allowed = self._precision.tolerance * (sizes + sizes.square().mean().sqrt())
        allowed += slack + self._torch.finfo(result.dtype).tiny
        return known & ~((result.double() - expected).abs() <= allowed)

    def _error(self, values: Any, expected: Any, total: int) -> WrongResult:
        worst = (values.double() - expected).abs().nan_to_num(1e300).argmax()
        share = "{:,} of {:,} values".format(len(values), total)
        share += " in the slices that were checked" * bool(self._sliced)
        reference = references.name_of_reference(self._call)
        example = "%.4g where %s gives %.4g" % (values[worst], reference, expected[worst])
        return WrongResult("%s are wrong, such as %s" % (share, example), sliced=self._sliced)

    def why_not_finite(self) -> Optional[str]:
        pairs = enumerate(zip(self._results, self._reference()))
        for index, (result, exact) in pairs:
            if result is not None and exact is not None and not result.isfinite().all():
                odd = ~result.isfinite()
                if not exact[odd].isfinite().all():
                    return "undefined"
                plain = self._reference(is_exact=False)[index].to(result.dtype)
                return "wrong" if plain[odd].isfinite().all() else "overflow"
        return None


def _form(torch: Any, call: Call) -> str:
    """What chooses a kernel, and its path through the data."""
    return repr(
        [
            (each.shape, each.stride(), each.dtype, each.data_ptr() % 16)
            if torch.is_tensor(each)
            else each
            for each in flattened([value for _, value in call.arguments])
            if not isinstance(each, float)
        ]
    )
