"""Following what either of Docker's builders says: its steps, their output, and how it ends."""

import codecs
import re

from runner.engines.base import BuildLog
from runner.engines.docker import build_cache
from runner.engines.docker.images import Json, error_in
from runner.recipes.plan import Step
from runner.recipes.recipe import Recipe

_RUN = re.compile(r"RUN python3 \S+ (?:layer \S+/)?(\w+)")
_CLASSIC_STEP = re.compile(r"Step \d+/\d+ :")
_NOISE = re.compile(r"\s*(--->|Removing intermediate|Successfully (built|tagged))")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
# In the words of uv, urllib, apt and git.
_MISSED_A_HOST = re.compile(
    "dns error|tcp connect error|urlopen error|failure resolving|Could not resolve"
)
_PIPS_STEP = "the installer"  # whose words change with the base image's pip


class BuildOutput:
    def __init__(self, recipe: Recipe, log: BuildLog) -> None:
        self._log, self.stop = log, log.progress.stop
        self._to_come: dict[str, Step | str] = {"tools": _PIPS_STEP, "split": "the lock"}
        self._to_come |= {step.layer.name: step for step in recipe.steps}
        self._decoder, self._pending = codecs.getincrementaldecoder("utf-8")("replace"), ""
        self.stages: list[str] = []
        """The image of each that has ended."""
        self.problem: str | None = None
        self.has_installer_failed = self.may_have_missed_a_host = False
        """In the step that began last."""

    def read(self, message: Json) -> None:
        self.problem = self.problem or error_in(message)
        if isinstance(aux := message.get("aux"), dict) and aux.get("ID"):
            self.stages.append(aux["ID"])
        trace = build_cache.trace_in(message)
        for instruction in trace.begun:
            self._begin(instruction)
        self._add(message.get("stream", "") + self._decoder.decode(trace.output))

    def finish(self) -> None:
        self._add("\n")

    def _begin(self, instruction: str) -> None:
        if instruction == "exporting to image":
            self._log.progress.begin("Writing the image")
        run = _RUN.search(instruction)
        # BuildKit need not name each of the steps that it has cached.
        while run and run[1] in self._to_come:
            self._log.begin(step := self._to_come.pop(next(iter(self._to_come))))
            self.has_installer_failed, self.may_have_missed_a_host = False, step == _PIPS_STEP

    def _add(self, text: str) -> None:
        """Only whole lines go on, since half a password would escape redaction."""
        *lines, self._pending = _COLOUR.sub("", self._pending + text).split("\n")
        for line in lines:
            if _CLASSIC_STEP.match(line):
                self._begin(line)
            elif not _NOISE.match(line):
                self.has_installer_failed |= line.startswith("error: ")
                self.may_have_missed_a_host |= bool(_MISSED_A_HOST.search(line))
                self._log.add(line)
