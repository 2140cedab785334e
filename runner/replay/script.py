"""A script that makes an operator's inputs and calls it, as a person would write one."""

import ast
import json
import keyword
import re
from collections.abc import Iterator
from dataclasses import dataclass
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
_TAKEN = ("self", "input", "torch", "os", "F", "result", "max", "min")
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

    maps_little: bool = False
    """Has the allocator leave the addresses around the tensors unmapped, so an overrun crashes."""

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


def has_public_form(call: Call) -> bool:
    is_plain_function = call.is_in_torch and not call.name.startswith("_")
    return is_plain_function or public_call(call, repr) is not None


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
    parts = (standard, allocator, imports, [*setup, *inputs], list(_calls(replay, written)))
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
    bad_values = {bounds.tensor.name: bounds.bad_value for bounds in bounds_of(call)}
    for index, (name, tensor) in enumerate(zip(names, call.tensors, strict=True)):
        file = json.dumps(replay.files.get(index), ensure_ascii=False)
        loaded = f"torch.load(Path(__file__).with_name({file}))" if tensor.is_saved else None
        text = expression(tensor, bad_values.get(tensor.name), loaded)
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
        return public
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


def _calls(replay: Replay, written: PublicCall) -> Iterator[str]:
    indent = "    " if written.attention_backend else ""
    if written.attention_backend:
        yield f"with sdpa_kernel(SDPBackend.{written.attention_backend}):"
    has_several = replay.call.results > 1 and written.function.startswith(("torch.ops", "torch._"))
    has_several |= replay.call.results > 1 and written.function == f"torch.{replay.call.name}"
    start = f"{indent}{'result = ' * replay.then_backward}{written.function}("
    end = ")[0]" if has_several and replay.then_backward else ")"
    arguments = ", ".join(written.arguments)
    is_long = len(start + arguments + end) > _WIDTH
    yield f"{start}\n{indent}    {arguments}\n{indent}{end}" if is_long else start + arguments + end
    if replay.then_backward:
        yield "result.backward(torch.randn_like(result))"
    is_for_gpu = {"device": "cuda"} in replay.call.arguments.values()
    if is_for_gpu or any(tensor.device.startswith("cuda") for tensor in replay.call.tensors):
        yield "torch.cuda.synchronize()"
