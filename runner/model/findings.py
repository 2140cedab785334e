"""What tracing a trial has shown: the calls that failed or never ended, and what holds memory."""

import math
from typing import Any, Literal

from pydantic import Field

from runner.model.base import Record

LARGEST_ALIGNMENT = 256


class Frame(Record):
    file: str
    line: int
    function: str = ""

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class Values(Record):
    """A summary of a tensor's values, read just before the call."""

    lowest: tuple[int | float, ...] = ()
    """The lowest finite value, and of integers also the next one up."""
    highest: tuple[int | float, ...] = ()
    is_sorted: bool | None = None
    has_nan: bool = False
    has_infinity: bool = False


class Tensor(Record):
    name: str
    """Of the argument, with an index if that is a list."""
    dtype: str
    device: str
    shape: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()
    item_size: int = 1
    address: int = 0
    offset: int = 0
    """In elements, from the start of its storage."""
    storage_bytes: int = 0
    requires_grad: bool = False
    is_ordinary: bool = True
    """False for a sparse or nested tensor, and for a subclass."""
    is_borrowed: bool = False
    """Its memory belongs to another library, as after `from_dlpack`."""
    values: Values | None = None
    is_saved: bool = False

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def span(self) -> int:
        """The number of elements in its storage from its first to its last."""
        steps = zip(self.shape, self.strides, strict=False)
        return 1 + sum((size - 1) * stride for size, stride in steps) if self.elements else 0

    @property
    def alignment(self) -> int:
        """The largest power of two, up to 256, that divides its address in bytes."""
        return math.gcd(self.address, LARGEST_ALIGNMENT)

    @property
    def is_integer(self) -> bool:
        return "int" in self.dtype

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype or "complex" in self.dtype


class Call(Record):
    """One call of an operator, or of a function that `torch.compile` has compiled."""

    operator: str
    """As `aten::mm`. A compiled function has its module's name and its own."""
    overload: str | None = None
    """None where the arguments are not known exactly."""
    arguments: dict[str, Any] = Field(default_factory=dict)
    """Each is plain JSON, or a list, or an object with one key: `tensor` has an index into
    `tensors`, `torch` a constant's name, `device` a device's type, `float` a number that is not
    finite, and `other` the name of a type that cannot be described."""
    positional: int = 0
    """How many of the arguments were given without their names."""
    tensors: tuple[Tensor, ...] = ()
    results: int = 1
    is_in_torch: bool = False
    """`torch` has a function of the same name."""
    is_compiled: bool = False
    settings: tuple[str, ...] = ()
    """The names of torch's global settings that were not as by default."""

    @property
    def name(self) -> str:
        """Without its namespace."""
        return self.operator.rpartition("::")[2]

    def tensor(self, *names: str) -> Tensor | None:
        return next((tensor for tensor in self.tensors if tensor.name in names), None)


class ForwardCall(Record):
    call: Call
    frames: tuple[Frame, ...]


class TracedCall(Record):
    call: Call | None = None
    """None where the error came from work that no operator had launched."""
    frames: tuple[Frame, ...] = ()
    """Those outside torch, the outermost first. In a backward pass, only those inside that pass."""
    error: str | None = None
    """None if it has not ended, and empty where the tracer is not told the error."""
    is_backward: bool = False
    forward: ForwardCall | None = None
    """The call whose gradient this one computes."""
    number: int = 0
    """Among its process's calls of this operator, from 1."""
    rank: str | None = None
    seconds: float = 0.0
    """For how long it had been running."""
    kernel: str | None = None
    """Only of compiled code, as is the next."""
    fused: tuple[str, ...] = ()
    is_inspected: bool = False
    has_saved_inputs: bool = False
    reference: Literal["undefined", "overflow", "wrong"] | None = None
    """Of one that makes NaN: the CPU does so too in float64, or only in this dtype, or never."""
    sliced: tuple[str, ...] = ()
    """Of one whose results are wrong: the arguments of which the reference took only some rows."""
    stage: str | None = None
    """Of the compiler, where compiled code is wrong. It is empty if that is not known."""
    compiled: Call | None = None
    """The function that the compiler gets wrong, with the inputs that it has in its graph."""

    @property
    def is_wrong(self) -> bool:
        return (self.error or "").startswith("WrongResult: ")


class LineCost(Record):
    """What one line of the user's took, with all that it called outside their own code."""

    frame: Frame
    operator: str | None
    """The function of torch's that took the most of it."""
    seconds: float
    megabytes: float
    gpu_megabytes: float
    """Both are how far it has raised the peak."""
    kept_megabytes: float = 0.0
    kept_gpu_megabytes: float = 0.0
    """Both are what a line in a loop has taken, less what it has freed."""


class LineValue(Record):
    """A variable, after a line has changed it for the `number`-th time."""

    frame: Frame
    name: str
    number: int
    sums: tuple[float, ...]


class HeldMemory(Record):
    """The live tensors that one line has made. An empty `file` stands for the backward pass."""

    device: str
    file: str
    line: int
    bytes: int
    tensors: int


class Findings(Record):
    tracer: Literal["operators", "functions", "lines"]
    failed: tuple[TracedCall, ...] = ()
    running: tuple[TracedCall, ...] = ()
    """The calls that had begun and not ended when their process did."""
    memory: tuple[HeldMemory, ...] = ()
    lines: tuple[LineCost, ...] = ()
    values: tuple[LineValue, ...] = ()
    checked: tuple[str, ...] = ()
    """The operators that were compared with a reference. The next never could be."""
    unchecked: tuple[str, ...] = ()
    has_compiled: bool = False
    """It has used `torch.compile`, whose operators no tracer sees."""

    @property
    def wrong(self) -> TracedCall | None:
        return next((call for call in self.failed if call.is_wrong), None)

    @property
    def has_saved_inputs(self) -> bool:
        return any(call.has_saved_inputs for call in (*self.failed, *self.running))
