"""The file that `snapshot` writes."""

from datetime import date

from pydantic import Field, ValidationError

from runner.model.base import Record
from runner.model.environment import Environment, Package
from runner.model.errors import BadInput
from runner.model.requirement import is_plain_address
from runner.stacks.environments.listing import Listing, is_version
from runner.stacks.environments.variables import is_relevant

KEY, VERSION = "cudamatrix_snapshot", 1


class _Saved(Record):
    version: str
    link: str | None = None
    fixed: str | None = None


class Snapshot(Record):
    cudamatrix_snapshot: int
    taken: date
    python: str
    cuda: str | None = None
    """That of its framework, as measured."""
    machine: dict[str, str] = Field(default_factory=dict)
    variables: dict[str, str]
    packages: dict[str, str | _Saved]
    """One that came from an index has only its version."""


def snapshot_text(environment: Environment, cuda: str | None) -> str:
    packages = {
        name: _Saved(version=each.version, link=each.link, fixed=each.fixed)
        if each.link or each.fixed
        else each.version
        for name, each in environment.packages.items()
    }
    snapshot = Snapshot(
        cudamatrix_snapshot=VERSION,
        taken=date.today(),
        python=str(environment.python),
        cuda=cuda,
        machine=environment.machine,
        variables=environment.variables or {},
        packages=packages,
    )
    return snapshot.model_dump_json(indent=2, exclude_none=True) + "\n"


def read_snapshot(document: dict[str, object], listing: Listing) -> None:
    """It may come from someone else, so it sets no variable that a snapshot would not hold."""
    if document[KEY] != VERSION:
        raise BadInput(f"{listing.label} was written by a newer cudamatrix. Upgrade this one.")
    try:
        snapshot = Snapshot.model_validate(document)
    except ValidationError as error:
        place = ".".join(map(str, error.errors()[0]["loc"][:2]))
        raise BadInput(f"{listing.label}: `{place}` is not as `snapshot` writes it.") from None
    if not is_version(snapshot.python):
        raise BadInput(f"{listing.label}: `python` is no version, such as 3.11.9.")
    listing.is_complete, listing.python, listing.cuda = True, snapshot.python, snapshot.cuda
    variables = snapshot.variables.items()
    listing.variables = {k: v for k, v in variables if is_relevant(k) and "\0" not in v}
    listing.machine = snapshot.machine
    for name, each in snapshot.packages.items():
        saved = _Saved(version=each) if isinstance(each, str) else each
        if saved.link and not is_plain_address(saved.link):
            raise BadInput(f"{listing.label}: the address of {name} cannot be fetched.")
        listing.add(name, Package(**saved.model_dump()))
