"""From what the agent read in a stack to an environment."""

from typing import Any

from runner.model.environment import Environment, Package
from runner.model.requirement import is_plain_address
from runner.model.secrets import without_secrets
from runner.model.stack import Stack
from runner.stacks.environments.frameworks import cuda_tag
from runner.stacks.environments.variables import relevant

EDITABLE, FROM_A_FOLDER = "an editable install", "installed from a folder"


def environment_from(found: dict[str, Any], stack: Stack) -> Environment:
    packages = {name: package_from(each, stack) for name, each in found["packages"].items()}
    build = stack.build
    if build and build.cuda and build.source == "pytorch" and "torch" in packages:
        version = build.version + cuda_tag(build.cuda)  # which old wheels leave out of metadata
        packages["torch"] = packages["torch"].model_copy(update={"version": version})
    return Environment(
        python=found["python"],
        packages=dict(sorted(packages.items())),
        variables=relevant(found["variables"]),
        machine={"system": found["system"]} if found["system"] else {},
        stack=stack.id,
    )


def package_from(found: dict[str, Any], stack: Stack | None = None) -> Package:
    origin, is_wheel = found["origin"], found["installer"] in ("pip", "uv") and found["content"]
    is_editable = origin.get("dir_info", {}).get("editable")
    can_be_copied = stack and stack.request.env and is_wheel
    # conda notes the folder in which it was built, though an index has that release.
    is_local = "dir_info" in origin and found["installer"] != "conda" and not can_be_copied
    return Package(
        version=found["version"],
        link=_link(origin),
        fixed=EDITABLE if is_editable else FROM_A_FOLDER if is_local else None,
        content=found["content"] if is_wheel else None,
        path=found["path"] if can_be_copied else None,
        requires=found["requires"],
        modules=found["modules"],
    )


def _link(origin: dict[str, Any]) -> str | None:
    """None also for an address with a secret, which must reach no result."""
    link, repository = str(origin.get("url", "")), origin.get("vcs_info")
    if repository:
        link = f"{repository.get('vcs')}+{link}@{repository.get('commit_id')}"
    link += f"#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else ""
    return link if is_plain_address(link) and without_secrets(link) == link else None
