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
    ValidationError,
    model_validator,
)

from runner.model.errors import BadInput, suggest
from runner.model.settings import check_image_name
from runner.model.units import parse_duration, parse_size
from runner.model.workload import Isolation
from runner.stacks import patterns, values
from runner.stacks.yaml_text import Place, tidy_key

MATRIX_VERSION = 1
_LONGEST_VALUE = 1000
_LONGEST_LIST = 2000
_ONLY_FOR_ANCHORS = ("x_", ".")  # as in Compose, and in GitLab

T = TypeVar("T")
E = TypeVar("E", bound="Entry")


def _from_text(read: Callable[[str], object]) -> BeforeValidator:
    def check(value: object) -> object:
        if isinstance(value, list | dict) or value is None:
            raise ValueError("This takes a single value. Quote one that has brackets or `: `.")
        if len(str(value)) > _LONGEST_VALUE:
            raise ValueError(f"This is over {_LONGEST_VALUE:,} characters. Shorten it.")
        return read(_readable(str(value)))

    return BeforeValidator(check)


def _listed(value: object) -> object:
    if isinstance(value, list) and len(value) > _LONGEST_LIST:
        raise ValueError(f"This list has over {_LONGEST_LIST:,} entries. Shorten it.")
    return value if isinstance(value, list) else [value]


def _arguments(value: object) -> object:
    if isinstance(value, dict):
        return [word for key, item in value.items() for word in (f"--{key.lstrip('-')}", item)]
    try:
        return shlex.split(value) if isinstance(value, str) else value
    except ValueError as error:
        raise ValueError(f"`args`: {error}. Close it, or give a list of arguments.") from None


def _by_workload(value: object) -> object:
    if isinstance(value, list) and all(isinstance(name, str) for name in value):
        return dict.fromkeys(value, "fail")
    return {"": value} if isinstance(value, str) else value


def _mount(value: object) -> object:
    return values.mount(value) if isinstance(value, str) else value


def _mounts(value: object) -> object:
    """Also `{source: target}` for each."""
    is_by_source = isinstance(value, dict) and "source" not in map(tidy_key, value)
    if isinstance(value, dict) and is_by_source:
        if not all(isinstance(target, str) for target in value.values()):
            raise ValueError("Each source needs a target, as in {/mnt/coco: data}.")
        value = [f"{source}:{target}" for source, target in value.items()]
    return _listed(value)


def _readable(text: str) -> str:
    if "\0" in text:
        raise ValueError("This holds a NUL character. Remove it.")
    if "\N{REPLACEMENT CHARACTER}" in text:  # a guess at its code page could change a `match`
        raise ValueError("This is not UTF-8 text. Save the file as UTF-8.")
    return text


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("This path is blank. Give one, or remove the key.")
    return text


Many = Annotated[list[T], BeforeValidator(_listed)]
Text = Annotated[str, AfterValidator(_readable)]
PathText = Annotated[Text, AfterValidator(_not_blank)]
Name = Annotated[str, _from_text(values.name)]
Switch = Annotated[bool, _from_text(values.switch)]
Duration = Annotated[float, _from_text(parse_duration)]
Expected = Annotated[str, _from_text(values.expectation)]


class Entry(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _tidy_keys(cls, data: object) -> object:
        if not isinstance(data, dict):
            raise ValueError(
                "Expected `key: value` here, with a space after the colon and keys such as "
                f"{cls._examples()}."
            )
        spellings: dict[str, str] = {}
        for key in data:
            if (other := spellings.setdefault(tidy_key(key), key)) != key:
                raise ValueError(f"`{other}` and `{key}` are the same key. Keep one.")
        return cls._to_be_read({tidy: data[key] for tidy, key in spellings.items()})

    @classmethod
    def _to_be_read(cls, data: dict[str, object]) -> dict[str, object]:
        return data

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
    env: Many[PathText] = []
    source: Annotated[Literal["wheel", "conda-forge"], _from_text(str.lower)] = "wheel"
    pip: Many[Annotated[str, _from_text(values.requirement)]] = []
    requirements: Many[PathText] | None = None
    system: Many[Annotated[str, _from_text(values.debian_package)]] = []
    nvcc: Switch = False
    expect: Annotated[dict[str, Expected], BeforeValidator(_by_workload)] = {}
    as_of: Annotated[date, _from_text(values.day)] | None = None
    name: Name | None = None
    note: Text | None = None

    @model_validator(mode="after")
    def _check_kind(self) -> "StackEntry":
        kinds = [key for key in ("torch", "mxnet", "image", "env") if getattr(self, key)]
        if len(kinds) != 1:
            raise ValueError("A stack needs exactly one of torch, mxnet, image and env.")
        fixed = ["cuda", "cudnn", "python", "source", "nvcc"] if self.image or self.env else []
        for key in fixed + ["pip", "requirements", "system", "as_of"] * bool(self.env):
            if key in self.model_fields_set:
                raise ValueError(f"An `{kinds[0]}` stack is used as it is. Remove `{key}`.")
        return self


class ExcludeEntry(Axes):
    reason: Text | None = None

    @model_validator(mode="after")
    def _check_not_empty(self) -> "ExcludeEntry":
        if not any(getattr(self, key) for key in Axes.model_fields):
            raise ValueError("This would exclude every stack. Add torch, cuda or another version.")
        return self


class MountEntry(Entry):
    source: PathText
    target: Text | None = None
    writable: Switch = False


class WorkloadEntry(Entry):
    name: Name | None = None
    script: PathText | None = None
    command: Text | list[Text] | None = None
    builtin: Name | None = None
    args: Annotated[list[Text], BeforeValidator(_arguments)] = []
    env: dict[Annotated[str, _from_text(values.variable)], Text] = {}
    trials: Annotated[int, _from_text(values.trials)] | None = None
    timeout: Duration | None = None
    survive: Duration | None = None
    match: Annotated[str, _from_text(patterns.pattern)] | None = None
    isolation: Annotated[Isolation, _from_text(str.lower)] = "fork"
    project: PathText | None = None
    setup: Many[Text] = []
    mounts: Annotated[
        list[Annotated[MountEntry, BeforeValidator(_mount)]], BeforeValidator(_mounts)
    ] = []
    network: Switch = False
    root: Switch = False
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


def _format_version(text: str) -> int:
    if text.strip().lower().removeprefix("v").removesuffix(".0") == str(MATRIX_VERSION):
        return MATRIX_VERSION
    raise ValueError(
        f"`version` is that of the file's format, and this cudamatrix reads {MATRIX_VERSION}, not "
        f"{text!r}. Upgrade cudamatrix, or remove the line."
    )


class MatrixFile(Entry):
    stacks: Many[StackEntry] = []
    workloads: Many[Annotated[WorkloadEntry, BeforeValidator(_named)]] = []
    exclude: Many[ExcludeEntry] = []
    gpus: Many[Annotated[GpuEntry, BeforeValidator(_named)]] = []
    version: Annotated[int, _from_text(_format_version)] = MATRIX_VERSION

    @classmethod
    def _to_be_read(cls, data: dict[str, object]) -> dict[str, object]:
        return {
            key: value
            for key, value in data.items()
            if not key.startswith(_ONLY_FOR_ANCHORS)
            and (value is not None or key not in cls.model_fields)
        }


_SECTIONS: dict[object, type[Entry]] = {
    "stacks": StackEntry,
    "workloads": WorkloadEntry,
    "exclude": ExcludeEntry,
    "gpus": GpuEntry,
}
_CURES = {
    "string_type": "Expected text. Quote a value that has brackets or `: `.",
    "dict_type": "Expected `name: value` pairs, as in {name: value}.",
}


def validate(kind: type[E], data: object, where: Callable[[Place], str]) -> E:
    try:
        return kind.model_validate(data)
    except ValidationError as error:
        # A newer format explains every other fault.
        first = min(error.errors(), key=lambda each: each["loc"] != ("version",))
        raise located(where(first["loc"]), _explain(kind, first)) from None


def located(where: str, problem: object) -> BadInput:
    return BadInput(f"{where}: {problem}" if where else str(problem))


def _explain(kind: type[Entry], error: Any) -> str:
    place = error["loc"]
    if error["type"] == "extra_forbidden":
        return _unknown_key(kind, place)
    known = {key for entry in _SECTIONS.values() for key in entry.model_fields}
    key = next((part for part in place if part in known), None)
    if error["type"] == "missing":
        return f"This needs `{place[-1]}`. Add it."
    if key and error["input"] is None:
        return f"`{key}` has no value. Give it one, or remove it."
    if error["type"] == "value_error":
        return str(error["ctx"]["error"])
    problem = _CURES.get(error["type"], f"{error['msg']}.")
    return f"`{key}`: {problem}" if key else problem


def _unknown_key(kind: type[Entry], place: Place) -> str:
    key = str(place[-1])
    holder = _SECTIONS.get(place[0], kind) if len(place) > 1 else kind
    holder = MountEntry if "mounts" in place[:-1] else holder
    homes = [name for name, entry in _SECTIONS.items() if key in entry.model_fields]
    if key in _SECTIONS:
        cure = "It belongs at the top level: remove the spaces before it."
    elif homes:
        cure = f"It belongs in an entry under `{homes[0]}`."
    else:
        cure = suggest(key, holder.model_fields)
        is_far = holder is MatrixFile and not cure.endswith("?")
        cure += " A key that only holds anchors starts with x-." * is_far
    return f"Unknown key `{key[:80]}`. {cure}"
