"""Noting how a Python process of a trial ends, since a shell or a parent process may hide that."""

import atexit
import contextlib
import ctypes
import functools
import json
import os
import signal
import stat
import sys
from typing import Any, Callable, List

from . import process_state, seeds, usage

# Signals that scripts are unlikely to use. The host imports this file too, and may not be Linux.
STACK_SIGNAL = getattr(signal, "SIGRTMAX", 64) - 3
NOTE_SIGNAL = STACK_SIGNAL - 1
_STDERR_VARIABLE = "CUDAMATRIX_STDERR"
last_steps: List[Callable[[], None]] = []
"""These run after all other exit handlers."""
_notes = _first_folder = ""
_is_command = False


def note(**facts: Any) -> None:
    # This is called during imports, and before Python 3.10 opening a file as text makes one too.
    with contextlib.suppress(OSError), open(_notes, "ab") as file:
        file.write(json.dumps(dict(facts, pid=os.getpid())).encode() + b"\n")


def own_file(kind: str) -> str:
    """The path of a file for this process alone, beside the notes."""
    return "%s.%s.%d" % (_notes, kind, os.getpid())


def install() -> None:
    sys.excepthook = _note_exception
    atexit.register(_at_exit)
    signal.signal(NOTE_SIGNAL, lambda *_: _note_progress())
    signal.siginterrupt(NOTE_SIGNAL, False)


def begin(is_command: bool) -> None:
    """`is_command` is true unless another Python of the trial has started this one."""
    global _notes, _is_command, _first_folder
    _notes, _is_command = os.environ.get("CUDAMATRIX_REPORT", ""), is_command
    usage.begin()
    if not is_command:
        return
    with contextlib.suppress(OSError):
        _first_folder = os.getcwd()
        os.environ[_STDERR_VARIABLE] = os.readlink("/proc/self/fd/2")
    note(began=True, raised=None)
    if "CUDAMATRIX_IN_SHELL" in os.environ:
        with contextlib.suppress(OSError, AttributeError):
            _note_redirections()
            _record_exit_status()


def _note_redirections() -> None:
    for path in ("/proc/self/fd/1", "/proc/self/fd/2"):
        if stat.S_ISREG(os.stat(path).st_mode):
            note(redirected_to=os.readlink(path), offset=os.stat(path).st_size)
    # A shell starts a job with `&` in this way, and may well kill it later.
    in_background = signal.getsignal(signal.SIGINT) == signal.SIG_IGN
    note(output=os.readlink("/proc/self/fd/1"), in_foreground=not in_background)


def _record_exit_status() -> None:
    """No hook of Python's sees the status. The C library calls `fputc(status, file)` at exit."""
    libc = ctypes.CDLL(None)
    libc.fopen.restype = ctypes.c_void_p
    file = libc.fopen(os.fsencode("%s.%d" % (_notes, os.getpid())), b"ae")
    if file:
        libc.on_exit(libc.fputc, ctypes.c_void_p(file))
    for name in ("_exit", "execv", "execve"):  # or these would look like a death by a signal
        setattr(os, name, functools.partial(_leave, getattr(os, name)))


def _leave(way: Callable[..., None], first: Any, *more: Any) -> None:
    note(exit_status=0 if more else first & 0xFF)
    way(first, *more)


def _note_own_files() -> None:
    """A script may send its own output to a file, as with `sys.stderr = open(...)`."""
    import fcntl

    for stream in (sys.stdout, sys.stderr) if _is_command else ():
        with contextlib.suppress(Exception):
            stream.flush()
            path = "/proc/self/fd/%d" % stream.fileno()
            has_older_lines = fcntl.fcntl(stream.fileno(), fcntl.F_GETFL) & os.O_APPEND
            if stat.S_ISREG(os.stat(path).st_mode) and not has_older_lines:
                note(redirected_to=os.readlink(path), offset=0)


def _note_exception(kind: Any, error: Any, trace: Any) -> None:
    with contextlib.suppress(Exception):
        text = "%s: %.200s" % (kind.__name__, error)
        if issubclass(kind, (KeyboardInterrupt, BrokenPipeError)):  # another process stopped it
            note(was_stopped=True)
        elif _is_command:
            # `python -c` is how a shell script asks a question, and may well be told no.
            note(raised=text, in_script=sys.argv[0] != "-c")
        else:
            note(child_raised=text, is_unheeded=_is_unheeded())
    sys.__excepthook__(kind, error, trace)


def _is_unheeded() -> bool:
    """Whether this is a script of the user's, and its parent does not read its errors."""
    is_own = os.path.isfile(sys.argv[0]) and not process_state.is_installed(sys.modules["__main__"])
    return is_own and os.readlink("/proc/self/fd/2") == os.environ[_STDERR_VARIABLE]


def _note_progress() -> None:
    initialized = getattr(sys.modules.get("torch.cuda"), "_initialized", None)
    if initialized is not None:
        note(used_gpu=bool(initialized))
    note(random_states=seeds.states())


def _at_exit() -> None:
    _note_progress()
    _note_own_files()
    threading = sys.modules.get("threading")
    note(
        is_exiting=True,
        has_threads=bool(threading and threading.active_count() > 1),
        is_question=getattr(sys, "argv", [""])[:1] == ["-c"],
    )
    if _is_command:
        note(script=os.path.join(_first_folder, getattr(sys, "argv", [""])[0]))
    if not hasattr(sys, "last_value"):
        _show_pending_cuda_error()
    note(usage=usage.so_far(), is_command=_is_command)
    for step in last_steps:
        step()


def _show_pending_cuda_error() -> None:
    """A kernel's fault stays unseen if the script swallows it, or never waits for that kernel."""
    torch = sys.modules.get("torch")
    try:
        if torch and torch.cuda._initialized and _has_context(torch):
            torch.cuda.synchronize()
    except RuntimeError as error:
        said = "RuntimeError: %s" % str(error).partition("\n")[0]
        os.write(2, ("\n[cudamatrix: the GPU was left with this error]\n%s\n" % said).encode())
    except AttributeError:
        pass


def _has_context(torch: Any) -> bool:
    is_fork = getattr(torch.cuda, "_is_in_bad_fork", bool)()
    return not is_fork and bool(getattr(torch._C, "_cuda_hasPrimaryContext", lambda _: True)(0))
