"""The keys of matrix.yaml. Flags such as --torch are checked by the same rules."""

import shlex
from collections.abc import Callable
from datetime import date
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from runner.model.errors import BadInput, suggest
from runner.model.settings import check_image_name
from runner.model.units import parse_duration, parse_size
from runner.model.workload import Isolation
from runner.stacks import values
from runner.stacks.yaml_text import Place, tidy_key

MATRIX_VERSION = 1

T = TypeVar("T")
E = TypeVar("E", bound="Entry")


def _from_text(read: Callable[[str], object]) -> BeforeValidator:
    def check(value: object) -> object:
        if not isinstance(value, str):
            raise ValueError("This takes a single value.")
        return read(value)

    return BeforeValidator(check)


def _listed(value: object) -> object:
    return value if isinstance(value, list) else [value]


def _arguments(value: object) -> object:
    if isinstance(value, dict):
        return [word for key, item in value.items() for word in (f"--{key.lstrip('-')}", item)]
    return shlex.split(value) if isinstance(value, str) else value


def _by_workload(value: object) -> object:
    if isinstance(value, list) and all(isinstance(name, str) for name in value):
        return dict.fromkeys(value, "fail")
    return {"": value} if isinstance(value, str) else value


def _mount(value: object) -> object:
    return values.mount(value) if isinstance(value, str) else value


def _mounts(value: object) -> object:
    """Also `{source: target}` for each."""
    is_by_source = isinstance(value, dict) and "source" not in value
    if isinstance(value, dict) and is_by_source:
        return [f"{source}:{target}" for source, target in value.items()]
    return _listed(value)


def _no_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("This holds a NUL character. Remove it.")
    return text


Many = Annotated[list[T], BeforeValidator(_listed)]
Text = Annotated[str, AfterValidator(_no_nul)]
Name = Annotated[str, _from_text(values.name)]
Duration = Annotated[float, _from_text(parse_duration)]
Expected = Annotated[str, _from_text(values.expectation)]


class Entry(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _tidy_keys(cls, data: object) -> object:
        if not isinstance(data, dict):
            raise ValueError(f"Expected `key: value` here, with keys such as {cls._examples()}.")
        tidy = {tidy_key(key): value for key, value in data.items()}
        if len(tidy) < len(data):
            raise ValueError("One key is given twice, in two spellings. Keep one.")
        return tidy

    @classmethod
    def _examples(cls) -> str:
        return " or ".join(list(cls.model_fields)[:2])


class Axes(Entry):
    """The keys whose lists multiply."""

    torch: Many[Annotated[str, _from_text(values.release)]] = []
    mxnet: Many[Annotated[str, _from_text(values.release)]] = []
    cuda: Many[Annotated[str, _from_text(values.cuda)]] = []
    cudnn: Many[Annotated[str, _from_text(values.cudnn)]] = []
    python: Many[Annotated[str, _from_text(values.python)]] = []


class StackEntry(Axes):
    image: Many[Annotated[str, _from_text(check_image_name)]] = []
    env: Many[Text] = []
    source: Annotated[Literal["wheel", "conda-forge"], _from_text(str.lower)] = "wheel"
    pip: Many[Annotated[str, _from_text(values.requirement)]] = []
    requirements: Many[Text] | None = None
    system: Many[Annotated[str, _from_text(values.debian_package)]] = []
    expect: Annotated[dict[str, Expected], BeforeValidator(_by_workload)] = {}
    as_of: Annotated[date, _from_text(values.day)] | None = None
    name: Name | None = None
    note: str | None = None

    @model_validator(mode="after")
    def _check_kind(self) -> "StackEntry":
        kinds = [key for key in ("torch", "mxnet", "image", "env") if getattr(self, key)]
        if len(kinds) != 1:
            raise ValueError("A stack needs exactly one of torch, mxnet, image and env.")
        fixed = ["cuda", "cudnn", "python", "source"] if self.image or self.env else []
        for key in fixed + ["pip", "requirements", "system", "as_of"] * bool(self.env):
            if key in self.model_fields_set:
                raise ValueError(f"An `{kinds[0]}` stack is used as it is. Remove `{key}`.")
        return self


class ExcludeEntry(Axes):
    reason: str | None = None

    @model_validator(mode="after")
    def _check_not_empty(self) -> "ExcludeEntry":
        if not any(getattr(self, key) for key in Axes.model_fields):
            raise ValueError("This would exclude every stack. Add torch, cuda or another version.")
        return self


class MountEntry(Entry):
    source: Text
    target: Text | None = None
    writable: bool = False


class WorkloadEntry(Entry):
    name: Name | None = None
    script: Text | None = None
    command: Text | list[Text] | None = None
    builtin: str | None = None
    args: Annotated[list[Text], BeforeValidator(_arguments)] = []
    env: dict[Annotated[str, _from_text(values.variable)], Text] = {}
    trials: Annotated[int, Field(ge=1, le=1_000_000)] | None = None
    timeout: Duration | None = None
    survive: Duration | None = None
    match: Annotated[str, _from_text(values.pattern)] | None = None
    isolation: Annotated[Isolation, _from_text(str.lower)] = "fork"
    project: Text | None = None
    setup: Many[Text] = []
    mounts: Annotated[
        list[Annotated[MountEntry, BeforeValidator(_mount)]], BeforeValidator(_mounts)
    ] = []
    network: bool = False
    root: bool = False
    capabilities: Many[Annotated[str, _from_text(values.capability)]] = []
    shm_size: Annotated[int, _from_text(parse_size)] | None = None

    @model_validator(mode="after")
    def _check_kind(self) -> "WorkloadEntry":
        kinds = sum(map(bool, (self.script, self.command, self.builtin)))
        if kinds > 1 or not (kinds or self.name):
            raise ValueError("A workload needs exactly one of script, command and builtin.")
        if self.command and not "".join(self.command).strip():
            raise ValueError("`command` is blank. Give it something to run.")
        if self.timeout and self.survive:
            raise ValueError("`timeout` and `survive` are both the deadline. Keep one.")
        return self


def _named(value: object) -> object:
    return {"name": value} if isinstance(value, str) else value


class GpuEntry(Entry):
    name: Name
    driver: Annotated[str, _from_text(values.driver)] | None = None


class MatrixFile(Entry):
    stacks: Many[StackEntry] = []
    workloads: Many[Annotated[WorkloadEntry, BeforeValidator(_named)]] = []
    exclude: Many[ExcludeEntry] = []
    gpus: Many[Annotated[GpuEntry, BeforeValidator(_named)]] = []
    version: int = MATRIX_VERSION

    @model_validator(mode="before")
    @classmethod
    def _check_version(cls, data: object) -> object:
        if not isinstance(data, dict):
            return data
        if data.get("version") not in (None, str(MATRIX_VERSION)):
            raise ValueError(
                f"This is format version {data['version']}, and this cudamatrix reads version "
                f"{MATRIX_VERSION}. Upgrade cudamatrix."
            )
        return {key: value for key, value in data.items() if value is not None}


_SECTIONS: dict[object, type[Entry]] = {
    "stacks": StackEntry,
    "workloads": WorkloadEntry,
    "exclude": ExcludeEntry,
    "gpus": GpuEntry,
}


def validate(kind: type[E], data: object, where: Callable[[Place], str]) -> E:
    try:
        return kind.model_validate(data)
    except ValidationError as error:
        first = error.errors()[0]
        raise located(where(first["loc"]), _explain(kind, first)) from None


def located(where: str, problem: object) -> BadInput:
    return BadInput(f"{where}: {problem}" if where else str(problem))


def _explain(kind: type[Entry], error: Any) -> str:
    place = error["loc"]
    if error["type"] == "extra_forbidden":
        holder = _SECTIONS.get(place[0], kind) if len(place) > 1 else kind
        holder = MountEntry if "mounts" in place[:-1] else holder
        return f"Unknown key `{place[-1]}`. {suggest(place[-1], holder.model_fields)}"
    keys = [
        part for part in place if part in {*StackEntry.model_fields, *WorkloadEntry.model_fields}
    ]
    if error["type"] == "missing":
        return f"This needs `{place[-1]}`."
    if keys and error["input"] is None:
        return f"`{keys[0]}` has no value. Give it one, or remove it."
    if error["type"] == "value_error":
        return str(error["ctx"]["error"])
    return f"`{keys[0]}`: {error['msg']}." if keys else f"{error['msg']}."
