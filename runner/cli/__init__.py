"""The command line. Only this package prints or exits."""

import atexit
import gc
import io
import os
import signal
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from runner.cli.parser import parse
from runner.model.errors import CudamatrixError, host_problem

_BUG = 70
_INTERRUPTED = 130
_BROKEN_PIPE = 141


def _dispatch(arguments: Namespace) -> int:
    from runner.cli import commands  # late, so that --help is instant
    from runner.engines.leftovers import scratch

    try:
        with _ending_as_by_ctrl_c(), scratch():
            return commands.dispatch(arguments)
    except OSError as error:
        if isinstance(error, BrokenPipeError) or not error.errno:
            raise
        raise host_problem(error) from error


@contextmanager
def _ending_as_by_ctrl_c() -> Iterator[None]:
    """For `kill`, and for a terminal that closes. What `nohup` ignores stays ignored."""
    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    numbers = [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


def _collect_garbage_rarely() -> None:
    """Searching what the imports made, as they go on and at the exit, is a quarter of a start."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)


def main(argv: Sequence[str] | None = None) -> int:
    _collect_garbage_rarely()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")  # a report or a log may hold any character
    arguments = parse(sys.argv[1:] if argv is None else argv)
    try:
        return _dispatch(arguments)
    except CudamatrixError as error:
        print(f"error: {error}", file=sys.stderr)
        return error.exit_code
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return _INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or exit would flush again
        return _BROKEN_PIPE
    except ModuleNotFoundError as error:
        print(
            f"error: {error.name} is not installed. In a clone, run `make setup`.", file=sys.stderr
        )
        return 3
    except Exception:
        import re
        import traceback

        print(re.sub(r"(?<=://)[^/\s]+@", "***@", traceback.format_exc()), file=sys.stderr)
        print("error: this is a bug in cudamatrix. Please report it.", file=sys.stderr)
        return _BUG
