"""One command from start to end: its signals, and the exit code of whatever it raises."""

import io
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

_BUG = 70
_INTERRUPTED = 128 + signal.SIGINT
_BROKEN_PIPE = 141


def _dispatch(argv: Sequence[str]) -> int:
    with _exiting_at_ctrl_c():
        from runner.cli.parser import parse

        arguments = parse(argv)
        from runner.cli import commands  # late, so that --help is instant
        from runner.engines.leftovers import scratch
        from runner.model.errors import host_problem

    try:
        with _ending_as_by_ctrl_c(), scratch():
            return commands.dispatch(arguments)
    except OSError as error:
        if isinstance(error, BrokenPipeError) or not error.errno:
            raise
        raise host_problem(error) from error


@contextmanager
def _exiting_at_ctrl_c() -> Iterator[None]:
    """While there is nothing to clean up. An import can swallow a KeyboardInterrupt."""

    def leave(*_: object) -> None:
        os.write(2, b"Interrupted.\n")
        os._exit(_INTERRUPTED)

    before = signal.getsignal(signal.SIGINT)
    if before is signal.default_int_handler:
        signal.signal(signal.SIGINT, leave)
    if hasattr(signal, "pthread_sigmask"):  # `python -m runner` blocks it while it changes Python
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)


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


def _began_as_ctrl_c(error: BaseException | None) -> bool:
    """A library that is imported later may turn it into an error of its own."""
    while error and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    return error is not None


def run(argv: Sequence[str]) -> int:
    from runner.model.errors import CudamatrixError

    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")  # a report or a log may hold any character
    try:
        return _dispatch(argv)
    except CudamatrixError as error:
        print(f"error: {error}", file=sys.stderr)
        return error.exit_code
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or exit would flush again
        return _BROKEN_PIPE
    except ModuleNotFoundError as error:
        print(
            f"error: {error.name} is not installed. In a clone, run `make setup`.", file=sys.stderr
        )
        return 3
    except Exception as error:
        if _began_as_ctrl_c(error):
            raise KeyboardInterrupt from None
        import traceback

        from runner.model.secrets import Masker

        print(Masker()(traceback.format_exc()), file=sys.stderr)
        print("error: this is a bug in cudamatrix. Please report it.", file=sys.stderr)
        return _BUG
