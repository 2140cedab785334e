"""The tracer for torch 1.13 and later, which sees every operator through a dispatch mode."""

import atexit
import contextlib
import functools
import os
import sys
import threading
from typing import Any, Callable, Dict, Iterator, List, Optional, Tuple

from .. import frames
from .calls import Call, describe, flattened
from .checks import Checker, WrongResult, as_given
from .not_finite import Origins
from .recorder import Recorder, error_line, is_capturing
from .values import add_values

Json = Dict[str, Any]

_LONGEST_WAIT = 2  # seconds; an operator may itself be waiting for another thread's
_FORWARD = "cudamatrix forward call"


def is_possible(torch: Any) -> bool:
    return tuple(map(int, torch.__version__.split(".")[:2])) >= (1, 13)


def start(
    torch: Any,
    recorder: Recorder,
    checker: Optional[Checker],
    after_compiler: List[Callable[[], None]],
) -> None:
    from torch.utils._python_dispatch import TorchDispatchMode

    tracer = _Tracer(torch, recorder, checker)

    def dispatch(mode: Any, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        # Autograd splits these before a mode sees them, but inference mode skips autograd.
        if torch.is_inference_mode_enabled() and _is_composite(operator, args, torch):
            with mode:
                return operator._op_dk(
                    torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs
                )
        return tracer.run(operator, args, kwargs)

    class Mode(TorchDispatchMode):  # type: ignore[misc]
        # From torch 2.9, these two let torch.compile and flex_attention work under a mode.
        supports_higher_order_operators = True

        @classmethod
        def ignore_compile_internals(cls) -> bool:
            return True

        __torch_dispatch__ = dispatch

    # torch hides that method from its compiler by importing the compiler, which takes seconds.
    hidden = vars(Mode)["__torch_dispatch__"]
    if "torch._dynamo" not in sys.modules:
        Mode.__torch_dispatch__ = dispatch
        after_compiler.append(lambda: setattr(Mode, "__torch_dispatch__", hidden))
    _enter_in_each_thread(Mode)
    _wait_after_graphs(torch, recorder)


class _Tracer:
    def __init__(self, torch: Any, recorder: Recorder, checker: Optional[Checker]) -> None:
        self._torch, self._recorder, self._checker = torch, recorder, checker
        self._locks: Dict[int, Any] = {}
        self._thread = threading.local()
        self._can_ask_for_node = hasattr(torch._C, "_current_autograd_node")  # from torch 2.0
        self._origins = Origins(torch, self._describe) if recorder.finds_nan else None

    def _describe(self, call: Call) -> Json:
        return self._recorder.describe(call, **self._phase())

    def run(self, operator: Any, args: Any, kwargs: Json) -> Any:
        """One operator runs at a time, or a thread would report the fault of another's kernel."""
        lock = self._locks.get(os.getpid()) or self._locks.setdefault(
            os.getpid(), threading.RLock()
        )
        has_lock = lock.acquire(timeout=_LONGEST_WAIT)
        try:
            return self._run_alone(operator, args, kwargs)
        finally:
            if has_lock:
                lock.release()

    def _run_alone(self, operator: Any, args: Any, kwargs: Json) -> Any:
        recorder, (name, names, facts) = self._recorder, _signature(operator, self._torch)
        call = Call(name, [*zip(names, args), *kwargs.items()], dict(facts, positional=len(args)))
        self._mark_last_results()
        phase = self._phase()
        record = recorder.begin(call, **phase)
        has_values = (self._origins or self._checker) and not is_capturing(self._torch.cuda)
        origins, checker = (self._origins, self._checker) if has_values else (None, None)
        inputs = (tensor for _, value in call.arguments for tensor in self._tensors(value))
        given = origins.before(call, inputs) if origins else []
        kept = checker.before(operator, call, phase.get("forward")) if checker else None
        unchanged = as_given(self._torch, operator, call) if origins else None
        try:
            result = operator(*args, **kwargs)
            recorder.wait_for_gpu()
            if checker and kept:
                checker.check(operator, kept, flattened(args[0] if result is None else result))
        except WrongResult as error:
            recorder.fail(call, record, error_line(error), error.facts, **phase)
            raise
        except Exception as error:
            recorder.fail(call, record, error_line(error), **phase)
            raise
        recorder.end(record)
        if origins:
            origins.after(operator, call, given, unchanged, flattened(result))
        if recorder.memory:
            recorder.memory.add(self._tensors(result))
        if recorder.follows_forward and self._torch.is_grad_enabled():
            self._remember(call, result)
        return result

    def _phase(self) -> Json:
        internals = self._torch._C
        if not self._can_ask_for_node:
            forward = vars(self._thread).get("forward_of_node")
            return {"is_backward": bool(forward) or frames.is_in_backward(), "forward": forward}
        node = internals._current_autograd_node()
        if node is None:
            return {"is_backward": getattr(internals, "_current_graph_task_id", lambda: -1)() >= 0}
        return {"is_backward": True, "forward": node.metadata.get(_FORWARD)}

    def _remember(self, call: Call, result: Any) -> None:
        has_gradient = any(t.requires_grad for _, v in call.arguments for t in self._tensors(v))
        if has_gradient and not is_capturing(self._torch.cuda):
            with contextlib.suppress(Exception):
                description, tensors = describe(call, self._torch)
                add_values(description["tensors"], tensors, with_floats=False)
                forward = {"call": description, "frames": frames.current()}
                self._thread.last = list(self._tensors(result)), forward

    def _mark_last_results(self) -> None:
        """Autograd gives a result its node only after the mode has returned it."""
        results, forward = vars(self._thread).pop("last", ((), None))
        for tensor in results:
            with contextlib.suppress(Exception):
                node = tensor.grad_fn
                if not (self._can_ask_for_node or _FORWARD in node.metadata):
                    node.register_prehook(functools.partial(self._enter_node, forward))
                    node.register_hook(functools.partial(self._enter_node, None))
                node.metadata.setdefault(_FORWARD, forward)

    def _enter_node(self, forward: Optional[Json], *gradients: Any) -> None:
        self._thread.forward_of_node = forward

    def _tensors(self, value: Any) -> Iterator[Any]:
        for item in value if isinstance(value, (list, tuple)) else (value,):
            if isinstance(item, self._torch.Tensor):
                yield item


@functools.lru_cache(maxsize=None)
def _signature(operator: Any, torch: Any) -> Tuple[str, List[str], Json]:
    """The operator's name, those of its arguments, and how a script can call it."""
    schema: Optional[Any] = getattr(operator, "_schema", None)
    if schema is None:
        return "higher_order::" + operator.__name__, ["arg%d" % n for n in range(32)], {}
    space, _, short = schema.name.partition("::")
    facts = {
        "overload": schema.overload_name or "default",
        "results": len(schema.returns),
        "is_in_torch": space == "aten" and type(getattr(torch, short, None)) is type(len),
    }
    return schema.name, [argument.name for argument in schema.arguments], facts


def _is_composite(operator: Any, args: Any, torch: Any) -> bool:
    """Whether this call does nothing but call other operators, as conv2d and linear do."""
    with contextlib.suppress(Exception):  # not every operator is the dispatcher's
        has_kernel = functools.partial(
            torch._C._dispatch_has_kernel_for_dispatch_key, operator.name()
        )
        tensors = [each for each in args if isinstance(each, torch.Tensor)]
        return (
            hasattr(operator, "_op_dk")  # from torch 2.0
            and has_kernel("CompositeImplicitAutograd")
            and not any(map(has_kernel, ["CPU", "CUDA", "CompositeExplicitAutograd"]))
            and all(type(t) in (torch.Tensor, torch.nn.Parameter) for t in tensors)
            and not any(t.is_nested or t.is_quantized or t.layout != torch.strided for t in tensors)
        )
    return False


def _enter_in_each_thread(mode: Any) -> None:
    """A mode holds for one thread. Only autograd's own threads inherit it."""
    own: Any = threading.Thread
    start_thread, first = own.start, mode()

    def start_traced(thread: Any) -> None:
        run = thread.run

        def run_traced() -> None:
            with mode():
                run()

        thread.run = run_traced
        start_thread(thread)

    def leave() -> None:
        with contextlib.suppress(Exception):  # another thread may have imported torch
            first.__exit__(None, None, None)

    own.start = start_traced
    first.__enter__()
    atexit.register(leave)


def _wait_after_graphs(torch: Any, recorder: Recorder) -> None:
    """The replay of a CUDA graph runs no operator, and does not block."""
    replay = torch.cuda.CUDAGraph.replay

    def replay_and_wait(graph: Any) -> None:
        replay(graph)
        recorder.wait_for_gpu()

    torch.cuda.CUDAGraph.replay = replay_and_wait
