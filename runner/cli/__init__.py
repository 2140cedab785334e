"""The command line. Only this package prints or exits."""

# Nothing that takes time to import belongs up here, where Ctrl-C would give a traceback.
import sys


def main(argv: list[str] | None = None) -> int:
    try:
        from runner.cli.entry import run

        return run(sys.argv[1:] if argv is None else argv)
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
