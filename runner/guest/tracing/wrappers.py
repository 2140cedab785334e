"""Seeing the results of torch's functions and methods, in releases that have no dispatch mode."""

import inspect
from typing import Any, Callable, List, Tuple

_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "neg")
_OPERATORS = (*_ARITHMETIC, "getitem", "eq", "ne", "lt", "le", "gt", "ge")


class Wrappers:
    """They are in place only while one line runs, since TorchScript must find the real ones."""

    def __init__(self, torch: Any, on_result: Callable[[str, Any], None]) -> None:
        self._torch, self._on_result = torch, on_result
        self._replaced: List[Tuple[Any, str, Any]] = []
        self._is_inside = False

    def add(self) -> None:
        torch = self._torch
        special = ["__%s%s__" % (side, name) for name in _OPERATORS for side in ("", "r")]
        for owner in (torch, torch.nn.functional, torch.Tensor):
            for name in dir(owner) if owner is torch.Tensor else list(vars(owner)):
                function = getattr(owner, name, None)
                if inspect.isroutine(function) and (name[0] != "_" or name in special):
                    self._replaced.append((owner, name, vars(owner).get(name)))
                    setattr(owner, name, self._wrapped(name.strip("_"), function))

    def remove(self) -> None:
        while self._replaced:
            owner, name, own = self._replaced.pop()
            if own is None:
                delattr(owner, name)
            else:
                setattr(owner, name, own)

    def _wrapped(self, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def wrapped(*args: Any, **kwargs: Any) -> Any:
            if self._is_inside:
                return function(*args, **kwargs)
            self._is_inside = True
            try:
                result = function(*args, **kwargs)
                self._on_result(name, result)
                return result
            finally:
                self._is_inside = False

        return wrapped
