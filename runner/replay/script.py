"""A script that makes an operator's inputs and calls it, as a person would write one."""

import ast
import json
import keyword
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from runner.diagnosis.inputs import bounds_of
from runner.model.findings import Call
from runner.replay.public_calls import PublicCall, public_call
from runner.replay.tensors import expression

_WIDTH = 100
_SETTINGS = {
    "cudnn-off": "torch.backends.cudnn.enabled = False",
    "cudnn-benchmark": "torch.backends.cudnn.benchmark = True",
    "cudnn-deterministic": "torch.backends.cudnn.deterministic = True",
    "deterministic": "torch.use_deterministic_algorithms(True, warn_only=True)",
    "tf32": "torch.backends.cuda.matmul.allow_tf32 = True",
}
_ALLOCATOR = 'os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"'
_TAKEN = {"self", "input", "torch", "os", "F", "result", "max", "min"}
_TAKEN |= {"run", "function", "expected", "found", "allowed"}  # by a comparison
_ONLY_ON_GPU = re.compile(r"cudnn|flash(?!.*cpu)|efficient|_scaled_mm")
_NAME = re.compile(r"[A-Za-z_][\w.]*", re.ASCII)


@dataclass(frozen=True)
class Replay:
    """A replay is one way to write a call as a script. Only a trial can say whether it fails."""

    call: Call
    is_public: bool = False
    """Calls the function that people use to reach this operator, and not the operator itself."""
    then_backward: bool = False
    stem: str = "repro"
    """How the names of its files of tensors begin. They lie beside the script."""
    forces_backend: bool = False
    """Chooses the kernel of attention, which no switch can then avoid."""
    maps_little: bool = False
    """Has the allocator leave the addresses around the tensors unmapped, so an overrun crashes."""
    compares: bool = False
    """Ends by comparing its result with the CPU's in float64, for a fault that is no crash."""
    sliced: tuple[str, ...] = ()
    """The tensors of which the CPU is given only the last row, since they are huge."""
    saved_at: Mapping[int, int] = field(default_factory=dict)
    """For a tensor whose values were saved with another call, its index there."""

    @property
    def obeys_switches(self) -> bool:
        """Whether torch chooses its kernel as it does for the user's own call."""
        return self.call.is_compiled or (self.is_public and not self.forces_backend)

    @property
    def files(self) -> dict[int, str]:
        """For each tensor that is loaded and not generated, by its index."""
        named = enumerate(zip(_variables(self.call), self.call.tensors, strict=True))
        return {index: f"{self.stem}_{name}.pt" for index, (name, each) in named if each.is_saved}


def can_replay(call: Call) -> bool:
    """Whether every argument is known, and can be written without the user's own code."""
    is_torchs = call.operator.startswith("torch." if call.is_compiled else "aten::")
    is_exact = call.is_compiled or call.overload is not None
    names = [call.name, call.overload or "_", *call.arguments, *(t.dtype for t in call.tensors)]
    return (
        is_torchs
        and is_exact
        and all(map(_NAME.fullmatch, names))
        and all(tensor.is_ordinary for tensor in call.tensors)
        and all(map(_can_write, call.arguments.values()))
    )


def _can_write(value: Any) -> bool:
    if isinstance(value, list):
        return all(map(_can_write, value))
    if isinstance(value, dict):
        return "other" not in value and ("torch" not in value or value["torch"].isidentifier())
    return True


def forms_of(replay: Replay) -> Iterator[Replay]:
    """The ways to write its call, the plainest first."""
    call, public = replay.call, public_call(replay.call, repr)
    if public or (call.is_in_torch and not call.name.startswith("_")):
        yield replace(replay, is_public=True)
    if public and public.attention_backend:
        yield replace(replay, is_public=True, forces_backend=True)
    if not (replay.compares and is_only_for_gpu(call)):
        yield replay


def is_only_for_gpu(call: Call) -> bool:
    return bool(_ONLY_ON_GPU.search(call.name))


def count_statements(source: str | bytes) -> int:
    return sum(isinstance(node, ast.stmt) for node in ast.walk(ast.parse(source)))


def script_of(replay: Replay, comment: str = "") -> str:
    call, names = replay.call, _variables(replay.call)
    written = _written_call(replay, names)
    uses_f, module = written.function.startswith("F."), call.operator.rpartition(".")[0]
    imports = [
        "import torch",
        uses_f and "import torch.nn.functional as F",
        written.attention_backend and "from torch.nn.attention import SDPBackend, sdpa_kernel",
        call.is_compiled and f"from {module} import {call.operator.rpartition('.')[2]}",
    ]
    inputs = list(_inputs(replay, names))
    is_random = any("torch.rand" in line for line in inputs) or replay.then_backward
    setup = [is_random and "torch.manual_seed(0)", *(_SETTINGS[name] for name in call.settings)]
    standard = [replay.maps_little and "import os", replay.files and "from pathlib import Path"]
    allocator = [replay.maps_little and _ALLOCATOR]
    calls = _comparison(replay, written, names) if replay.compares else _calls(replay, written)
    parts = (standard, allocator, imports, [*setup, *inputs], list(calls))
    body = "\n\n".join(filter(None, ("\n".join(line for line in part if line) for part in parts)))
    heading = "".join(f"# {line}\n" for line in comment.splitlines())
    return f"{heading}{body}\n"


def _variables(call: Call) -> list[str]:
    names: list[str] = []
    for tensor in call.tensors:
        name = re.sub(r"\W", "", tensor.name)
        name = "x" if name in _TAKEN or keyword.iskeyword(name) else name
        names.append(f"{name}{len(names) + 1}" if name in names else name)
    return names


def _inputs(replay: Replay, names: list[str]) -> Iterator[str]:
    call = replay.call
    bounds = {each.tensor.name: each for each in bounds_of(call)}
    for index, (name, tensor) in enumerate(zip(names, call.tensors, strict=True)):
        file = json.dumps(replay.files.get(index), ensure_ascii=False)
        loaded = f"torch.load(Path(__file__).with_name({file}))" if tensor.is_saved else None
        text = expression(tensor, bounds.get(tensor.name), loaded)
        if tensor.requires_grad and (replay.then_backward or call.is_compiled):
            is_one_call = re.fullmatch(r"torch\.randn?\([^()]*\)", text)
            text = (
                f"{text[:-1]}, requires_grad=True)" if is_one_call else f"{text}.requires_grad_()"
            )
        yield _wrapped(f"{name} = {text}")


def _wrapped(line: str) -> str:
    """A long line is broken inside the parentheses of its layout."""
    layout = re.fullmatch(r"(.*\.(?:as_strided|to|view)\()(.*?)(\)(?:\.requires_grad_\(\))?)", line)
    is_long = len(line) > _WIDTH and ".copy_(" not in line
    return f"{layout[1]}\n    {layout[2]}\n{layout[3]}" if layout and is_long else line


def _written_call(replay: Replay, names: list[str]) -> PublicCall:
    call = replay.call

    def text_of(value: Any) -> str:
        if isinstance(value, list):
            return f"[{', '.join(map(text_of, value))}]"
        match value:
            case {"tensor": int(index)}:
                return names[index]
            case {"torch": constant}:
                return f"torch.{constant}"
            case {"float": text}:
                return f"float({json.dumps(text)})"
            case {"device": text} | str(text):
                return json.dumps(text)
        return repr(value)

    if replay.is_public and (public := public_call(call, text_of)):
        return public if replay.forces_backend else public._replace(attention_backend=None)
    arguments = [
        text_of(value) if number < call.positional else f"{name}={text_of(value)}"
        for number, (name, value) in enumerate(call.arguments.items())
    ]
    if call.is_compiled:
        return PublicCall(f"torch.compile({call.operator.rpartition('.')[2]})", arguments)
    if replay.is_public:
        return PublicCall(f"torch.{call.name}", arguments)
    overload = "" if call.overload == "default" else f".{call.overload}"
    return PublicCall(f"torch.ops.aten.{call.name}{overload}", arguments)


def _call_line(replay: Replay, written: PublicCall, indent: str, target: str) -> str:
    """With a `target`, only the first result is taken."""
    has_several = replay.call.results > 1 and written.function.startswith(("torch.ops", "torch._"))
    has_several |= replay.call.results > 1 and written.function == f"torch.{replay.call.name}"
    start, end = f"{indent}{target}{written.function}(", ")[0]" if has_several and target else ")"
    arguments = ", ".join(written.arguments)
    is_long = len(start + arguments + end) > _WIDTH
    return (
        f"{start}\n{indent}    {arguments}\n{indent}{end}" if is_long else start + arguments + end
    )


def _backend_lines(written: PublicCall) -> tuple[list[str], str]:
    """Also the indent of the line that follows."""
    backend = written.attention_backend
    return ([f"with sdpa_kernel(SDPBackend.{backend}):"], "    ") if backend else ([], "")


def _comparison(replay: Replay, written: PublicCall, names: list[str]) -> Iterator[str]:
    tensors = dict(zip(names, replay.call.tensors, strict=True))
    # Compiled code is compared with the same function as it is.
    plain, compiled = [], []
    if replay.call.is_compiled:
        plain, compiled = [replay.call.operator.rpartition(".")[2]], [written.function]
        written = written._replace(function="function")
    yield f"\ndef run({', '.join(['function'] * len(plain) + names)}):"
    yield _call_line(replay, written, "    ", "result = " if replay.then_backward else "return ")
    if replay.then_backward:
        leaves = ", ".join(name for name, tensor in tensors.items() if tensor.requires_grad)
        yield "    upstream = torch.arange(result.numel()).sin().view(result.shape).to(result)"
        yield f"    gradients = torch.autograd.grad(result, [{leaves}], upstream)"
        yield "    return torch.cat([each.flatten() for each in gradients])"
    exact = plain + [
        f"{name}{'[-1:]' * (tensor.name in replay.sliced)}.cpu()"
        + ".double().contiguous()" * tensor.is_float
        for name, tensor in tensors.items()
    ]
    in_a_line, in_lines = ", ".join(exact), "".join(f"\n    {each}," for each in exact) + "\n"
    yield f"\n\nexpected = run({in_a_line if len(in_a_line) < 80 else in_lines})"
    lines, indent = _backend_lines(written)
    yield from lines
    yield f"{indent}found = run({', '.join(compiled + names)}){'[-1:]' * bool(replay.sliced)}.cpu()"
    is_half = any(tensor.item_size == 2 and tensor.is_float for tensor in tensors.values())
    yield f"allowed = {0.05 if is_half else 0.01} * expected.abs().max().item()"
    yield "torch.testing.assert_close(found, expected, rtol=0, atol=allowed, check_dtype=False)"


def _calls(replay: Replay, written: PublicCall) -> Iterator[str]:
    lines, indent = _backend_lines(written)
    yield from lines
    yield _call_line(replay, written, indent, "result = " * replay.then_backward)
    if replay.then_backward:
        yield "result.backward(torch.randn_like(result))"
    is_for_gpu = {"device": "cuda"} in replay.call.arguments.values()
    if is_for_gpu or any(tensor.device.startswith("cuda") for tensor in replay.call.tensors):
        yield "torch.cuda.synchronize()"
