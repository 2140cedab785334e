"""How a report speaks of a machine. It tells equal ones apart by a letter, and not by name."""

from runner.commands.report import Host, Report
from runner.model.gpu import Gpu


def device(gpu: Gpu | None) -> str:
    return f"{gpu.name}, driver {gpu.driver}" if gpu else "the CPU, which is no GPU result"


def kind_of(host: Host) -> str:
    return device(host.gpu) if host.is_placed else "no node"


def letter_of(report: Report, host: Host) -> str:
    number = next(n for n, each in enumerate(report.hosts) if each is host)
    return chr(ord("A") + number % 26) + (str(number // 26) if number >= 26 else "")


def place_of(report: Report, host: Host) -> str:
    has_equal = sum(kind_of(other) == kind_of(host) for other in report.hosts) > 1
    return f"{kind_of(host)} ({letter_of(report, host)})" if has_equal else kind_of(host)
