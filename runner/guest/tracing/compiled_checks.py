"""Comparing what `torch.compile` makes of each graph with the same graph run eagerly."""

import contextlib
import copy
import re
import time
from typing import Any, Callable, Dict, List, Optional, Sequence

from .. import frames
from ..endings import note
from .calls import Call, describe, flattened
from .checks import Checker, WrongResult, precision_of, shaken
from .recorder import error_line
from .values import add_values

Json = Dict[str, Any]

NAME = "torch.compile"
# Each of these backends stops after one more stage of the compiler.
_STAGES = {"aot_eager": "AOTAutograd", "aot_eager_decomp_partition": "decompositions"}
_TIMES_THE_SENSITIVITY, _SECONDS_TO_NARROW = 4, 120
_FRAME = re.compile(r'File "(.*)", line (\d+), in (\S+)')


def watch(torch: Any, checker: Checker, narrows: bool) -> None:
    """With `narrows` it also finds the stage and the line, which takes several compilations."""
    wrapper = getattr(torch, "_TorchCompileInductorWrapper", None)
    if wrapper is None:
        return
    if tuple(map(int, torch.__version__.split(".")[:2])) < (2, 9):
        compile_function = torch.compile

        def compile_unchecked(*args: Any, **kwargs: Any) -> Any:
            checker.count(NAME, False)  # under a dispatch mode, it runs eagerly
            return compile_function(*args, **kwargs)

        torch.compile = compile_unchecked
        return
    compile_graph = wrapper.__call__

    def compile_and_check(backend: Any, module: Any, inputs: Any, **options: Any) -> Any:
        # The compiler changes the graph that it is given.
        eager = torch.fx.GraphModule(module, copy.deepcopy(module.graph))
        compiled = compile_graph(backend, module, inputs, **options)

        def recompile(graph: Any, stage: str = "") -> Any:
            def unchecked(graph: Any, inputs: Any) -> Any:
                return compile_graph(backend, graph, inputs)

            return torch.compile(graph.forward, backend=stage or unchecked, dynamic=False)

        def run(*args: Any) -> Any:
            if checker.is_due(NAME, str(id(eager))):
                with torch.utils._python_dispatch._disable_current_modes():
                    _check(_Graph(torch, eager, args, checker), compiled, narrows and recompile)
            return compiled(*args)

        return run

    wrapper.__call__ = compile_and_check


def _check(graph: "_Graph", compiled: Any, recompile: Any) -> None:
    try:
        error = graph.difference(graph.eager, compiled)
    except Exception:  # such as a graph that draws random numbers
        graph.checker.count(NAME, False)
        return
    graph.checker.count(NAME, True)
    if error:
        record: Json = dict(error.facts, error=error_line(error), frames=frames.current(), stage="")
        with contextlib.suppress(Exception):
            if recompile:
                record["stage"] = graph.first_wrong_stage(recompile)
                node = graph.first_wrong_node(recompile)
                record.update(_place_of(node, record["frames"]))
                record["compiled"] = graph.call_at(node)
        note(failed_call=record)
        raise error


def _place_of(node: Any, outer: List[Json]) -> Json:
    found = _FRAME.findall(node.meta.get("stack_trace") or "")
    inner = [{"file": path, "line": int(line), "function": name} for path, line, name in found]
    inner = [each for each in inner if not frames.is_framework(str(each["file"]))]
    name = getattr(node.target, "__name__", str(node.target))
    return {"frames": outer + inner, "call": {"operator": "aten::" + name}}


class _Graph:
    """One graph with the inputs of one call. It runs on copies, so the script's state stays."""

    def __init__(self, torch: Any, eager: Any, args: Sequence[Any], checker: Checker) -> None:
        self._torch, self.eager, self._args, self.checker = torch, eager, args, checker

    def _floats(self, values: Any) -> List[Any]:
        tensors = filter(self._torch.is_tensor, flattened(values))
        return [each for each in tensors if each.is_floating_point() and each.numel()]

    def _copied_args(self) -> List[Any]:
        torch, clone = self._torch, self._torch._dynamo.utils.clone_input
        return [clone(each) if torch.is_tensor(each) else each for each in self._args]

    def _run(self, function: Callable[..., Any], rounding: float = 0.0) -> List[List[Any]]:
        """Its results, and the gradients of its inputs."""
        torch, args = self._torch, self._copied_args()
        for tensor in self._floats(args) if rounding else ():
            tensor.detach().copy_(shaken(torch, tensor.detach(), rounding))
        results = self._floats(function(*args))
        kept = [each.detach().clone() for each in results]
        roots = [each for each in results if each.requires_grad]
        leaves = [each for each in self._floats(args) if each.requires_grad]
        if not (roots and leaves):
            return [kept, []]
        upstream = [shaken(torch, torch.ones_like(each), 1.0) - 1 for each in roots]
        return [kept, torch.autograd.grad(roots, leaves, upstream, materialize_grads=True)]

    def difference(self, eager: Any, compiled: Any) -> Optional[WrongResult]:
        """By each tensor's norm, since rounding may flip single values on their way through."""
        expected, found = self._run(eager), self._run(compiled)
        halves = [self._torch.empty(0, dtype=self._torch.bfloat16)] * self._uses_halves()
        precision = precision_of(
            self._floats([self._args, expected]) + halves, self.checker.tolerance
        )
        for phase, name in enumerate(("A compiled result", "A compiled gradient")):
            sizes = [_norm(each) for each in expected[phase]]
            for index, (one, other) in enumerate(zip(expected[phase], found[phase])):
                # A gradient that should be 0 is all rounding, of the others' size.
                size = sizes[index] + phase * max(sizes) / 100
                gap = _norm(other, one)
                if not gap > precision.tolerance * size:
                    continue
                if _norm(self._run(eager)[phase][index], one) > precision.tolerance * size:
                    raise ValueError("random")
                moved = _norm(self._run(eager, precision.rounding)[phase][index], one)
                if gap > precision.tolerance * size + _TIMES_THE_SENSITIVITY * moved:
                    how = "is off by {:.0%}".format(gap / size) if gap < 1e6 * size else "is wrong"
                    text = "%s %s, against the same code run eagerly" % (name, how)
                    return WrongResult(text, is_backward=bool(phase))
        return None

    def _uses_halves(self) -> bool:
        """Inside, as under autocast. Compiled code skips the roundings between fused operators."""
        values = self._floats([node.meta.get("example_value") for node in self.eager.graph.nodes])
        return any(each.element_size() < 4 for each in values)

    def first_wrong_stage(self, recompile: Any) -> str:
        wrong = (s for s in _STAGES if self.difference(self.eager, recompile(self.eager, s)))
        return _STAGES.get(next(wrong, ""), "Inductor")

    def first_wrong_node(self, recompile: Any) -> Any:
        """The graph is right when it is cut off before this node, and wrong when after."""
        nodes = [node for node in self.eager.graph.nodes if node.op.startswith("call_")]
        deadline, right, wrong = time.monotonic() + _SECONDS_TO_NARROW, 0, len(nodes)
        while wrong - right > 1:
            if time.monotonic() > deadline:
                raise TimeoutError
            middle = (right + wrong) // 2
            part = self._without(nodes[middle:])
            is_wrong = self.difference(part, recompile(part))
            right, wrong = (right, middle) if is_wrong else (middle, wrong)
        return nodes[wrong - 1]

    def call_at(self, node: Any) -> Json:
        """With the inputs that it has there. Raises if it calls no public function of torch's."""
        torch = self._torch
        function = getattr(torch, node.target) if node.op == "call_method" else node.target
        name = torch.overrides.resolve_name(function)
        if not name.startswith("torch.") or name.startswith("torch.Tensor."):
            raise ValueError(name)
        interpreter = torch.fx.Interpreter(self.eager, garbage_collect_values=False)
        interpreter.run(*self._copied_args())
        args, kwargs = interpreter.fetch_args_kwargs_from_env(node)
        named = [("x%s" % (number + 1 if number else ""), v) for number, v in enumerate(args)]
        facts = {"positional": len(args), "is_compiled": True}
        description, tensors = describe(Call(name, [*named, *kwargs.items()], facts), torch)
        add_values(description["tensors"], tensors, with_floats=True)
        return description

    def _without(self, later: Sequence[Any]) -> Any:
        """It returns each tensor that those nodes would have been given."""
        torch, graph = self._torch, self._torch.fx.Graph()
        copies: Dict[Any, Any] = {}
        left_out = {*later, *(node for node in self.eager.graph.nodes if node.op == "output")}
        for node in self.eager.graph.nodes:
            if node not in left_out:
                copies[node] = graph.node_copy(node, copies.__getitem__)
        needed = (
            node for node in copies if node.op.startswith("call_") and left_out & {*node.users}
        )
        graph.output([copies[n] for n in needed if self._floats(n.meta.get("example_value"))])
        return torch.fx.GraphModule(self.eager, graph)


def _norm(tensor: Any, expected: Any = None) -> float:
    """Of the difference, where `expected` is finite. It is infinite if only `tensor` is not."""
    known = (tensor if expected is None else expected).isfinite()
    values = tensor.double() if expected is None else tensor.double() - expected.double()
    return float(values.masked_fill(~known, 0).nan_to_num(float("inf"), float("inf")).norm())
