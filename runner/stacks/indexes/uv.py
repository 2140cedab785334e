"""Resolving and installing requirements with uv, for another Python than this one."""

import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import tomli

from runner.guest import lenient_setup
from runner.guest.install import index_options
from runner.model.errors import StackUnavailable
from runner.model.versions import with_last_patch
from runner.stacks.indexes.local_faults import raise_if_local
from runner.stacks.indexes.sources import Sources

LINUX = "--python-platform=x86_64-manylinux_2_28"
_CHAIN_OF_CAUSES = re.compile(r"^.*?(Failed to fetch: \S+) .*cause: ")  # the last says it all


class Unsatisfiable(StackUnavailable):
    """The index answered, and no set of versions fits."""


@dataclass(frozen=True)
class File:
    url: str
    sha256: str | None
    size: int | None
    uploaded: date | None


@dataclass(frozen=True)
class Pin:
    name: str
    version: str
    files: tuple[File, ...]
    """The wheels that fit, or else the source archive. A git repository has none."""
    link: str | None = None
    """The address that it was asked for by, with the commit in place of a branch."""

    @property
    def is_source(self) -> bool:
        return not any(urlsplit(file.url).path.endswith(".whl") for file in self.files)

    @property
    def uploaded(self) -> date | None:
        return min((file.uploaded for file in self.files if file.uploaded), default=None)


def resolve(
    sources: Sources,
    requirements: Iterable[str],
    *options: str,
    python: str,
    constraints: Sequence[str] = (),
    overrides: Sequence[str] = (),
    interpreter: str = sys.executable,
    variables: Mapping[str, str] | None = None,
) -> list[Pin]:
    requirements = list(requirements)
    with tempfile.TemporaryDirectory() as scratch:
        command = ["compile", "-", "--format=pylock.toml", f"--python={interpreter}"]
        command += [f"--python-version={python}", f"--cache-dir={sources.cache / 'uv'}"]
        for kind, lines in (("constraints", constraints), ("overrides", overrides)):
            if lines:
                Path(scratch, kind).write_text("\n".join(lines))
                command.append(f"--{kind}={Path(scratch, kind)}")
        shutil.copy(lenient_setup.__file__, Path(scratch, "sitecustomize.py"))
        printed = _run(
            sources,
            [*command, *options],
            requirements,
            {**(variables or {}), "PYTHONPATH": scratch},
        )
    pins = map(_pin, tomli.loads(printed).get("packages", []))
    return [_without_secrets(pin, requirements, sources) for pin in pins]


def install(
    sources: Sources,
    requirement: str,
    target: Path,
    python: str,
    *,
    builder: str | None = None,
    day: date | None = None,
    index: str | None = None,
) -> None:
    """Installs one package alone.

    Only with `builder`, which is that Python, may it be built. It then gets the tools of `day`.
    """
    command = ["install", "-r", "-", "--no-deps", f"--target={target}"]
    for_another = [f"--python-version={with_last_patch(python)}", LINUX, "--only-binary=:all:"]
    command += [f"--python={builder or sys.executable}", *([] if builder else for_another)]
    # The cache would keep an address with its variables filled in, and so would uv's own note.
    command += ["--no-cache" if "${" in requirement else f"--cache-dir={sources.cache / 'uv'}"]
    command += [not_after(day)] if day else []
    _run(
        sources, command, [requirement], {"PYTHONPATH": ""} | ({"UV_INDEX": index} if index else {})
    )
    for note in target.glob("*.dist-info/direct_url.json"):
        note.unlink()


def not_after(day: date) -> str:
    return f"--exclude-newer={day}T23:59:59Z"  # a bare date would follow this machine's time zone


def _run(
    sources: Sources,
    command: Sequence[str],
    requirements: Sequence[str],
    variables: Mapping[str, str],
) -> str:
    from uv import find_uv_bin

    with sources.client_environment() as environment:
        done = subprocess.run(
            [find_uv_bin(), "pip", *command, "--quiet", *index_options(sources.settings)],
            input="\n".join(map(sources.addresses.fill, requirements)),
            env={**environment, **variables},
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
    if done.returncode == 0:
        return done.stdout
    message = sources.redact(" ".join(done.stderr.split()).removeprefix("error: "))
    raise_if_local(message, sources.cache.parent, tempfile.gettempdir())
    if len(message) > 1200:  # a traceback, or a long chain of reasons: either ends with the point
        message = f"{message[:500]} [...] {message[-700:]}"
    is_refused = "could not be queried" in message
    if "not found in the package registry" in message and not is_refused:
        message += " Check the name, and the address and login of your pip index."
    if "Git operation failed" in message or "Git executable not found" in message:
        raise StackUnavailable(f"A git repository could not be fetched; check its line. {message}")
    is_conflict = re.search(r"No solution found|Failed to build|conflicting URLs", message)
    if is_conflict and not is_refused:
        raise Unsatisfiable(message)
    message = _CHAIN_OF_CAUSES.sub(r"\1: ", message)
    raise StackUnavailable(
        f"Its packages could not be looked up; check the network and your pip settings. {message}"
    )


def _without_secrets(pin: Pin, requirements: Sequence[str], sources: Sources) -> Pin:
    if not pin.link:
        return pin
    if written := sources.addresses.for_lock(pin.link, requirements):
        return replace(pin, link=written)
    # Another package may have asked for it by this address.
    plain, asked = pin.link.replace("ssh://git@", "ssh://"), " ".join(requirements)
    is_asked_for = plain.partition("://")[2].partition("#")[0].partition("@")[0] in asked
    if not is_asked_for and sources.redact(plain) != plain:
        raise StackUnavailable(
            f"{pin.name} comes from {sources.redact(pin.link)}, whose secret would be written "
            "into the lock. Name that address in your requirements, with ${TOKEN} for the secret."
        )
    return pin


def _pin(package: dict[str, Any]) -> Pin:
    entries = package.get("wheels") or [package[k] for k in ("sdist", "archive") if k in package]
    files = tuple(
        File(
            url=entry.get("url") or Path(entry["path"]).absolute().as_uri(),
            sha256=entry.get("hashes", {}).get("sha256"),
            size=entry.get("size"),
            uploaded=entry["upload-time"].date() if "upload-time" in entry else None,
        )
        for entry in entries
    )
    # One that is asked for by its address has no version until it is built.
    return Pin(package["name"], package.get("version", "0"), files, _link(package))


def _link(package: dict[str, Any]) -> str | None:
    git, archive = package.get("vcs", {}), package.get("archive", {})
    link = f"git+{git['url']}@{git['commit-id']}" if git else archive.get("url")
    inner = (git or archive).get("subdirectory")
    return f"{link}#subdirectory={inner}" if inner else link
