"""Where packages come from: the user's indexes, mirrors, proxies and certificates."""

import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import yaml

from runner.guest import install
from runner.model.errors import BadInput, HostProblem
from runner.model.secrets import without_secrets
from runner.stacks.indexes.addresses import Addresses

_PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
_LONGEST_VARIABLE = 130_000  # Linux allows 128 KiB
_SHORTEST_SECRET = 6  # hiding a shorter word everywhere would garble error messages


@dataclass
class ProjectSources:
    """What a project's own files add to the user's settings."""

    places: dict[str, list[str]] = field(default_factory=dict)
    """By the name of the setting."""
    logins: list[str] = field(default_factory=list)
    """Each as the start of an address: https://user:password@host."""
    addresses: Addresses = field(default_factory=Addresses)

    def add(self, setting: str, place: str) -> None:
        if place not in self.places.setdefault(setting, []):
            self.places[setting].append(place)

    def keep_login(self, url: str) -> str:
        """`url` without its login, which must reach no lock. ssh's user is no secret."""
        found = re.match(r"(?:git\+)?(https?://[^/]*@[^/]+)", url)
        self.logins += [found[1]] if found and found[1] not in self.logins else []
        return install.without_login(url) if found else url


class Sources:
    """The user's settings, read on first use."""

    def __init__(self, cache: Path) -> None:
        self.cache = cache / "resolver"
        self._project = ProjectSources()

    def include(self, project: ProjectSources) -> None:
        for setting, places in project.places.items():
            for place in places:
                self._project.add(setting, place)
        self._project.logins += project.logins
        self._project.addresses.include(project.addresses)
        for derived in ("settings", "_secrets"):
            vars(self).pop(derived, None)

    @property
    def addresses(self) -> Addresses:
        return self._project.addresses

    @cached_property
    def settings(self) -> dict[str, Any]:
        """In the form that the installer takes."""
        found = self._configured | {"logins": self._project.logins}
        found["addresses"] = self.addresses.for_installer()
        for setting, places in self._project.places.items():
            if setting == "index_url":
                if not _is_pips_default(places[-1]):  # the user's mirror stands for that one
                    found[setting] = _with_netrc_login(places[-1])
            elif setting == "trusted_hosts":
                found[setting] = found[setting] + places
            else:
                # Old files name indexes that have closed. pip goes on without one; uv stops.
                alive = (url for url in places if not _is_pips_default(url) and _answers(url))
                found[setting] = found[setting] + list(map(_with_netrc_login, alive))
        return found

    @cached_property
    def _pip(self) -> dict[str, str]:
        return install.pip_settings()

    @cached_property
    def _configured(self) -> dict[str, Any]:
        found = install.configured_sources(self._pip)
        uv_index = os.environ.get("UV_DEFAULT_INDEX") or os.environ.get("UV_INDEX_URL")
        found["index_url"] = found["index_url"] or uv_index
        found["conda_channel"] = found["conda_channel"] or _channel_in_condarc()
        _check_address("CUDAMATRIX_TORCH_INDEX", found["torch_index"])
        _check_address("CUDAMATRIX_CONDA_CHANNEL", found["conda_channel"])
        for key in ("index_url", "torch_index", "conda_channel"):
            found[key] = found[key] and _with_netrc_login(found[key])
        for key in ("extra_index_urls", "find_links"):
            # pip passes over a folder that is not there; uv stops.
            found[key] = [_with_netrc_login(url) for url in found[key] if _exists(url)]
        return found

    @property
    def torch_index(self) -> str:
        return str(self.settings["torch_index"])

    @property
    def proxies(self) -> dict[str, str]:
        names = _PROXY_VARIABLES + tuple(name.upper() for name in _PROXY_VARIABLES)
        return {name: os.environ[name] for name in names if os.environ.get(name)}

    def for_this_host(self) -> dict[str, str]:
        """The variables that hand these settings to the installer, which finds the CAs itself."""
        # Asking pip again would take each layer longer than most of its work.
        pip = {"cert": self._pip.get("cert", "")}
        return _carried(self.settings | {"certificates": [], "pip": pip})

    def for_image_build(self) -> dict[str, str]:
        """The same for a build, which cannot see folders here. The base's settings fill gaps."""
        import certifi

        settings = dict(self.settings)
        for key in ("extra_index_urls", "find_links"):
            settings[key] = [url for url in settings[key] if _is_remote(url)]
        if not _is_remote(settings["index_url"] or ""):
            settings["index_url"] = None
        public = install.read_certificates([certifi.where()])
        settings["certificates"] = sorted(set(settings["certificates"]) - set(public))
        given = {key: value for key, value in settings.items() if value}
        # BuildKit would keep a variable's value. It is never given settings in both carriers.
        return self.proxies | _carried(given, in_both=bool(self.addresses.values))

    @contextmanager
    def client_environment(self) -> Iterator[dict[str, str]]:
        with tempfile.TemporaryDirectory(prefix="cudamatrix-") as scratch:
            yield install.client_environment(self.settings, Path(scratch))

    def for_pip(self) -> dict[str, str]:
        """The variables that make a plain pip, in a stack, use these settings."""
        settings = self.settings
        chosen = {
            "PIP_INDEX_URL": settings["index_url"],
            "PIP_EXTRA_INDEX_URL": " ".join(settings["extra_index_urls"]),
            "PIP_FIND_LINKS": " ".join(settings["find_links"]),
            "PIP_TRUSTED_HOST": " ".join(settings["trusted_hosts"]),
            "PIP_NO_INDEX": "1" * settings["no_index"],
        }
        return {name: value for name, value in chosen.items() if value}

    def certificates(self) -> str:
        """All that the user trusts, as a PEM bundle."""
        with self.client_environment() as environment:
            return Path(environment["SSL_CERT_FILE"]).read_text()

    def with_login(self, url: str) -> str:
        """`url` with the login of the configured source on the same host, if there is one."""
        host = urlsplit(url).netloc
        for known in map(urlsplit, self._addresses()):
            if known.username and known.netloc.rpartition("@")[2] == host:
                return url.replace(host, known.netloc, 1)
        return url

    def redact(self, text: str) -> str:
        for written, filled in self.addresses.filled.items():
            text = text.replace(filled, written)
        text = without_secrets(text)
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return text

    def redact_if_used(self, text: str) -> str:
        """For a trial's output. Reading pip's settings is slow, and most runs never need them."""
        is_used = "_pip" in vars(self) or self.proxies or self.addresses.filled
        return self.redact(text) if is_used else without_secrets(text)

    def _addresses(self) -> list[str]:
        own = self._configured
        single = [own[key] for key in ("index_url", "torch_index", "conda_channel")]
        projects = (place for places in self._project.places.values() for place in places)
        several = [*own["extra_index_urls"], *own["find_links"], *projects, *self._project.logins]
        return [*filter(None, single), *several]

    @cached_property
    def _secrets(self) -> list[str]:
        proxies = (f"//{url.split('://')[-1]}" for url in self.proxies.values() if "@" in url)
        urls = [urlsplit(url) for url in [*self._addresses(), *proxies]]
        written = [url.password or url.username or "" for url in urls]
        written += self.addresses.secrets()
        secrets = {form for s in written for form in (s, unquote(s), quote(s), quote(s, safe=""))}
        return sorted((s for s in secrets if len(s) >= _SHORTEST_SECRET), key=len, reverse=True)


def _carried(settings: dict[str, Any], *, in_both: bool = False) -> dict[str, str]:
    text, carriers = json.dumps(settings), install.SETTINGS_CARRIERS
    if len(text) > _LONGEST_VARIABLE * len(carriers):
        raise HostProblem(
            "Your CA bundles hold too many private certificates to hand to a build. "
            "Point SSL_CERT_FILE and pip's `cert` at those that your network needs."
        )
    size = min(_LONGEST_VARIABLE, len(text) - in_both)
    return {name: text[n * size : (n + 1) * size] for n, name in enumerate(carriers)}


def _is_remote(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def _exists(url: str) -> bool:
    return _is_remote(url) or os.path.exists(unquote(url.removeprefix("file://")))


def _is_pips_default(url: str) -> bool:
    host = (urlsplit(url).hostname or "").replace(".python.", ".")  # its old name
    return f"https://{host}/simple" in _pips_help()


@cache
def _pips_help() -> str:
    """pip tells its default index nowhere else, and only where no setting replaces that."""
    command = [sys.executable, "-m", "pip", "--isolated", "index", "--help"]
    environment = os.environ | {"PIP_CONFIG_FILE": os.devnull, "COLUMNS": "1000", "NO_COLOR": "1"}
    return subprocess.run(command, env=environment, capture_output=True, text=True).stdout


def _answers(url: str) -> bool:
    """A refusal or an unknown certificate counts as an answer, which the user can then act on."""
    import requests

    if not _is_remote(url):
        return _exists(url)
    try:
        requests.head(url, timeout=10)
    except requests.RequestException as error:
        return isinstance(error, requests.exceptions.SSLError)
    return True


def _check_address(name: str, url: str | None) -> None:
    with suppress(ValueError):
        if url is None or (_is_remote(url) and urlsplit(url).hostname and urlsplit(url).port != 0):
            return
    raise BadInput(f"{name} must be an http or https address, such as https://mirror.example/whl.")


def _with_netrc_login(url: str) -> str:
    """A build cannot read ~/.netrc, so its logins move into the addresses."""
    from requests.utils import get_netrc_auth

    login = _is_remote(url) and not urlsplit(url).username and get_netrc_auth(url)
    if not login:
        return url
    return url.replace("://", f"://{quote(login[0], safe='')}:{quote(login[1], safe='')}@", 1)


def _channel_in_condarc() -> str | None:
    with suppress(OSError, yaml.YAMLError, AttributeError, UnicodeError):
        path = Path(os.environ.get("CONDARC") or "~/.condarc").expanduser()
        config = yaml.safe_load(os.path.expandvars(path.read_text()))
        root = config.get("custom_channels", {}).get("conda-forge") or config.get("channel_alias")
        if root and _is_remote(root):
            return f"{root.rstrip('/')}/conda-forge"
    return None
