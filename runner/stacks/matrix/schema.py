"""The keys of matrix.yaml. Flags such as --torch are checked by the same rules.

The JSON Schema for editors is made from these models, and shows each key's description.
"""

import json
import shlex
from collections.abc import Callable
from datetime import date
from difflib import get_close_matches
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetPydanticSchema,
    ValidationError,
    WithJsonSchema,
    model_validator,
)

from runner.guest.workloads.parameters import BUILTINS
from runner.model.errors import BadInput, suggest
from runner.model.settings import check_image_name
from runner.model.units import parse_duration, parse_size
from runner.model.workload import Isolation, Symptom
from runner.stacks.matrix import patterns, values
from runner.stacks.yaml_files.document import Place, tidy_key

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


def _or_shorthand(*shorthands: dict[str, Any]) -> GetPydanticSchema:
    """Tells the JSON Schema of the forms that a BeforeValidator turns into the full one."""
    return GetPydanticSchema(None, lambda core, full: {"anyOf": [*shorthands, full(core)]})


def _needs(combinator: str, *keys: str) -> ConfigDict:
    return ConfigDict(json_schema_extra={combinator: [{"required": [key]} for key in keys]})


# cudamatrix reads every scalar as text, but an editor takes 1.6 for a number.
_SCALAR: dict[str, Any] = {"type": ["string", "number", "boolean"]}
_BY_SOURCE = {"type": "object", "additionalProperties": _SCALAR, "not": {"required": ["source"]}}
_DURATION = {"type": ["string", "number"], "pattern": r"^([0-9.]+ *[a-zA-Z]+ *)+$|^[0-9.]+$"}
_DAY = {"type": "string", "pattern": r"^20\d\d[-/.]\d\d?[-/.]\d\d?$"}
_TRIALS = {
    "type": ["integer", "string"],
    "minimum": 1,
    "maximum": values.MOST_TRIALS,
    "pattern": r"^\d+$",
}
_BUILTIN = {"enum": list(BUILTINS)}
_OUTCOME = {"enum": values.OUTCOMES}
_ONE_OR_LIST = GetPydanticSchema(
    None, lambda core, full: {"anyOf": [full(core)["items"], full(core)]}
)

Many = Annotated[list[T], BeforeValidator(_listed), _ONE_OR_LIST]
Scalar = Annotated[str, WithJsonSchema(_SCALAR)]
Text = Annotated[Scalar, AfterValidator(_readable)]
PathText = Annotated[Text, AfterValidator(_not_blank)]
Name = Annotated[Scalar, _from_text(values.name)]
Release = Annotated[Scalar, _from_text(values.release)]
Switch = Annotated[
    bool, _from_text(values.switch), _or_shorthand({"enum": ["yes", "no", "on", "off"]})
]
Duration = Annotated[float, _from_text(parse_duration), WithJsonSchema(_DURATION)]
Expectations = Annotated[
    dict[str, Annotated[str, _from_text(values.expectation), WithJsonSchema(_OUTCOME)]],
    BeforeValidator(_by_workload),
    _or_shorthand(_OUTCOME, {"type": "array", "items": _SCALAR}),
]
Arguments = Annotated[
    list[Text],
    BeforeValidator(_arguments),
    _or_shorthand(_SCALAR, {"type": "object", "additionalProperties": _SCALAR}),
]


class Entry(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _tidy_keys(cls, data: object) -> object:
        if not isinstance(data, dict):
            raise ValueError(
                "Expected `key: value` here, with a space after the colon and keys such as "
                f"{' or '.join(list(cls.model_fields)[:2])}."
            )
        spellings: dict[str, str] = {}
        for key in data:
            if (other := spellings.setdefault(tidy_key(key), key)) != key:
                raise ValueError(f"`{other}` and `{key}` are the same key. Keep one.")
        return cls._to_be_read({tidy: data[key] for tidy, key in spellings.items()})

    @classmethod
    def _to_be_read(cls, data: dict[str, object]) -> dict[str, object]:
        return data


class Axes(Entry):
    """The keys whose lists multiply."""

    torch: Many[Release] = Field(
        [], description="A release (1.6.0), a series (1.6), a build (1.6.0+cu101), or auto."
    )
    mxnet: Many[Release] = Field([], description="An MXNet release, from 1.3 on.")
    cuda: Many[Annotated[Scalar, _from_text(values.cuda)]] = Field(
        [], description="The CUDA that the framework was built with, not nvidia-smi's."
    )
    cudnn: Many[Annotated[Scalar, _from_text(values.cudnn)]] = Field(
        [], description="Replaces cuDNN where it is a package, or picks among the builds."
    )
    python: Many[Annotated[Scalar, _from_text(values.python)]] = Field(
        [], description="Default: the project's, or 3.7 for torch 1 and 3.11 for torch 2."
    )


class StackEntry(Axes):
    model_config = _needs("oneOf", "torch", "mxnet", "image", "env")

    image: Many[Annotated[Scalar, _from_text(check_image_name)]] = Field(
        [], description="An existing Docker image, with Python 3.6 or newer."
    )
    env: Many[PathText] = Field([], description="An existing virtual or conda environment.")
    source: Annotated[Literal["wheel", "conda-forge"], _from_text(str.lower)] = Field(
        "wheel", description="Where the framework comes from."
    )
    pip: Many[Annotated[Scalar, _from_text(values.requirement)]] = Field(
        [],
        description="More packages from your pip index, one an entry, with no address or option.",
    )
    requirements: Many[PathText] | None = Field(
        None, description="Files of packages, or none. Default: the project's."
    )
    system: Many[Annotated[Scalar, _from_text(values.debian_package)]] = Field(
        [], description="Debian packages, in Docker only."
    )
    nvcc: Switch = Field(False, description="Adds nvcc and CUDA's headers, from CUDA 12.0 on.")
    expect: Expectations = Field({}, description="Known failures, for --strict.")
    as_of: Annotated[date, _from_text(values.day), WithJsonSchema(_DAY)] | None = Field(
        None, description="Resolve packages as they were on this date."
    )
    name: Name | None = Field(None, description="A label for the table.")
    note: Text | None = Field(None, description="A remark, shown by `list`.")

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
    model_config = _needs("anyOf", *Axes.model_fields)

    reason: Text | None = Field(None, description="Shown when a stack is left out.")

    @model_validator(mode="after")
    def _check_not_empty(self) -> "ExcludeEntry":
        if not any(getattr(self, key) for key in Axes.model_fields):
            raise ValueError("This would exclude every stack. Add torch, cuda or another version.")
        return self


class MountEntry(Entry):
    source: PathText = Field(description="A file or folder on this machine.")
    target: Text | None = Field(
        None, description="Its path from the trial's working folder, or ~/."
    )
    writable: Switch = Field(False, description="Lets trials change it.")


Mounts = Annotated[
    list[Annotated[MountEntry, BeforeValidator(_mount), _or_shorthand(_SCALAR)]],
    BeforeValidator(_mounts),
    _ONE_OR_LIST,
    _or_shorthand(_BY_SOURCE),
]


Share = Annotated[float, _from_text(values.share), WithJsonSchema({"type": ["string", "number"]})]


class WorkloadEntry(Entry):
    model_config = _needs("anyOf", "name", "script", "command", "builtin")

    name: Name | None = Field(
        None,
        examples=list(BUILTINS),
        description="Alone, a built-in workload. Otherwise a label, by default the script's name.",
    )
    script: PathText | None = Field(None, description="A Python file, or a .sh file for bash.")
    command: Text | list[Text] | None = Field(
        None, description="Text for sh, or a list of arguments."
    )
    builtin: Annotated[Name, WithJsonSchema(_BUILTIN)] | None = Field(
        None, description="A built-in workload, to run under another name."
    )
    args: Arguments = Field([], description="A list, a line of text, or {option: value}.")
    env: dict[Annotated[str, _from_text(values.variable)], Text] = Field(
        {}, description="Environment variables."
    )
    trials: Annotated[int, _from_text(values.trials), WithJsonSchema(_TRIALS)] | None = Field(
        None, description="How often it runs in each stack. Default: 3."
    )
    timeout: Duration | None = Field(None, description="Still running by then is a failure.")
    survive: Duration | None = Field(None, description="Still running by then is a pass.")
    match: Annotated[Scalar, _from_text(patterns.pattern)] | None = Field(
        None,
        description="A regular expression. A failure whose output lacks it counts neither way.",
    )
    symptom: Annotated[Symptom, _from_text(values.symptom)] | None = Field(
        None, description="What counts as going wrong. Default: crash."
    )
    metric: Annotated[Scalar, _from_text(patterns.metric)] | None = Field(
        None, description="A regular expression, whose group is a number that must not move."
    )
    tolerance: Share | None = Field(None, description="How far numbers may differ. Default: 2%.")
    min_change: Share | None = Field(
        None, description="The least change in time or memory that counts. Default: 10%."
    )
    isolation: Annotated[Isolation, _from_text(str.lower)] = Field(
        "fork", description="What is new in each trial."
    )
    project: PathText | None = Field(None, description="Your repository. A trial runs in a copy.")
    setup: Many[Text] = Field([], description="Commands for bash, run once for each stack.")
    mounts: Mounts = Field([], description="Data that a trial sees in place: SOURCE[:TARGET][:rw].")
    network: Switch = Field(False, description="Gives the container a network.")
    root: Switch = Field(False, description="Runs the container as root.")
    capabilities: Many[Annotated[Scalar, _from_text(values.capability)]] = Field(
        [], description="Linux capabilities for the container. They take effect with root."
    )
    shm_size: Annotated[int, _from_text(parse_size), WithJsonSchema({"type": "string"})] | None = (
        Field(None, description="The size of the container's /dev/shm, such as 64m.")
    )

    @model_validator(mode="after")
    def _check_kind(self) -> "WorkloadEntry":
        kinds = sum(map(bool, (self.script, self.command, self.builtin)))
        if kinds > 1 or not (kinds or self.name):
            raise ValueError("A workload needs exactly one of script, command and builtin.")
        if self.command and not "".join(self.command).strip():
            raise ValueError("`command` is blank. Give it something to run.")
        if (self.symptom == "metric") != bool(self.metric) and self.symptom:
            raise ValueError(
                "`metric` is a symptom of its own, and takes a pattern. Give only that."
            )
        if self.timeout and self.survive:
            raise ValueError("`timeout` and `survive` are both the deadline. Keep one.")
        return self


def _named(value: object) -> object:
    return {"name": value} if isinstance(value, str) else value


class GpuEntry(Entry):
    name: Name = Field(description="A card, or its compute capability.")
    driver: Annotated[Scalar, _from_text(values.driver)] | None = Field(
        None, description="As after `Driver Version` in nvidia-smi."
    )


def _format_version(text: str) -> int:
    if text.strip().lower().removeprefix("v").removesuffix(".0") == str(MATRIX_VERSION):
        return MATRIX_VERSION
    raise ValueError(
        f"`version` is that of the file's format, and this cudamatrix reads {MATRIX_VERSION}, not "
        f"{text!r}. Upgrade cudamatrix, or remove the line."
    )


Section = Annotated[Many[T], _or_shorthand({"type": "null"})]
_VERSION = {"enum": [MATRIX_VERSION, str(MATRIX_VERSION)]}


class MatrixFile(Entry):
    """The stacks to build, and the workloads to run in each."""

    # `init` knows its own file by this title.
    model_config = ConfigDict(
        title="cudamatrix matrix file", json_schema_extra={"patternProperties": {r"^(x-|\.)": {}}}
    )

    stacks: Section[StackEntry] = Field([], description="What to build. An entry's lists multiply.")
    workloads: Section[
        Annotated[WorkloadEntry, BeforeValidator(_named), _or_shorthand(_BUILTIN)]
    ] = Field([], description="What runs in every stack. Default: all the built-in workloads.")
    exclude: Section[ExcludeEntry] = Field(
        [], description="Each removes the stacks that it matches."
    )
    gpus: Section[Annotated[GpuEntry, BeforeValidator(_named), _or_shorthand(_SCALAR)]] = Field(
        [], description="The cards to predict for when the machine has no GPU."
    )
    version: Annotated[int, _from_text(_format_version), WithJsonSchema(_VERSION)] = Field(
        MATRIX_VERSION, description="The version of this file's format."
    )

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


def json_schema() -> str:
    dialect = {"$schema": "http://json-schema.org/draft-07/schema#"}
    return json.dumps(dialect | MatrixFile.model_json_schema(), indent=2) + "\n"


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
        if holder is MatrixFile and not get_close_matches(key, holder.model_fields):
            cure += " A key that only holds anchors starts with x-."
    return f"Unknown key `{key[:80]}`. {cure}"
