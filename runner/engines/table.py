"""The engines by name. To add one, write a class that meets `Engine`, and give it a line here."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from runner.engines.base import Engine
    from runner.model.settings import Settings
    from runner.stacks.indexes.sources import Sources

# Each is imported only when it is used, since every command's `--help` reads this table.
ENGINES = {
    "local": "runner.engines.local:LocalEngine",
    "docker": "runner.engines.docker.engine:DockerEngine",
}


def connect(name: str, settings: "Settings", sources: "Sources") -> "Engine":
    engine: type[Engine] = resolve_name(ENGINES[name])
    return engine.connect(settings, sources)
