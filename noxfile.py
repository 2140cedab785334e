"""`make test` runs the default sessions. Run the others with `.venv/bin/nox -s NAME`."""

import nox

# Everything runs in the hash-pinned .venv that make sets up.
nox.options.default_venv_backend = "none"
nox.options.sessions = ["lint", "types", "tests"]


def tool(session: nox.Session, *arguments: str) -> None:
    session.run(".venv/bin/" + arguments[0], *arguments[1:])


@nox.session
def lint(session: nox.Session) -> None:
    """Style, and the direction of imports."""
    tool(session, "ruff", "check")
    tool(session, "ruff", "format", "--check")
    tool(session, "lint-imports", "--no-logo")


@nox.session
def types(session: nox.Session) -> None:
    """Strict mypy on the source."""
    tool(session, "mypy")


@nox.session
def tests(session: nox.Session) -> None:
    """All that this machine can run, but for the slow, GPU, install and whole-matrix tests."""
    # In their own order the slow files come first, and the quick ones fill the gaps at the end.
    spread = ["--numprocesses=4", "--dist=loadfile", "--no-loadscope-reorder"]
    tool(session, "pytest", *spread, *session.posargs)


@nox.session
def slow(session: nox.Session) -> None:
    """The tests with real engines that take too long for `make test`."""
    tool(session, "pytest", "--numprocesses=4", "--dist=loadfile", "-m", "slow", *session.posargs)


@nox.session
def check(session: nox.Session) -> None:
    """The quick part of `make test`: lint, types, and the tests that need no engine or network."""
    lint(session)
    types(session)
    tool(
        session, "pytest", "--numprocesses=auto", "--maxprocesses=4", "tests/unit", *session.posargs
    )


@nox.session
def gpu(session: nox.Session) -> None:
    """The workloads and real faults on this machine's GPU, by every way that it has."""
    tool(session, "pytest", "-m", "gpu", *session.posargs)


@nox.session
def matrix(session: nox.Session) -> None:
    """The default matrix and real bisects in each engine, and a lock of the whole catalogue."""
    tool(session, "pytest", "-m", "matrix", *session.posargs)


@nox.session
def installs(session: nox.Session) -> None:
    """Install by pip, pipx and uv, on the oldest and the newest Python, and use each install."""
    tool(session, "pytest", "-m", "installs", *session.posargs)


@nox.session
def quick(session: nox.Session) -> None:
    """Time `check` and `import` against their targets. Add `-- REPORT` to time that one."""
    tool(session, "python", "benchmarks/quick_commands.py", *session.posargs)


@nox.session
def trials(session: nox.Session) -> None:
    """Time a trial under each isolation. Add `-- --image NAME` for another stack than `auto`."""
    tool(session, "python", "-m", "benchmarks.trial_speed", *session.posargs)


@nox.session
def builds(session: nox.Session) -> None:
    """Time cold Docker builds beside plain pip. Add `-- one`, `eight` or `shared` for one part."""
    tool(session, "python", "-m", "benchmarks.build_speed", *session.posargs)


@nox.session
def swaps(session: nox.Session) -> None:
    """Time the swap of a small package beside torch 2. Add `-- local` for one engine."""
    tool(session, "python", "-m", "benchmarks.swap_speed", *session.posargs)


@nox.session
def noise(session: nox.Session) -> None:
    """Compare a real stack's speed with its own, 20 times on a loaded machine."""
    tool(session, "python", "-m", "benchmarks.same_speed")


@nox.session
def reducer(session: nox.Session) -> None:
    """Cut down real failing programs with `shrink`, and with picire."""
    tool(session, "python", "-m", "benchmarks.reducer")


@nox.session
def scale(session: nox.Session) -> None:
    """Measure memory under large inputs, and the growth of `list` and `report`."""
    tool(session, "python", "-m", "benchmarks.scale", *session.posargs)


@nox.session
def searches(session: nox.Session) -> None:
    """Simulate bisects, beside git-bayesect, and mitigations. Add `-- 200` for fewer."""
    tool(session, "python", "benchmarks/bisect_trials.py", *session.posargs)
    tool(session, "python", "benchmarks/false_cures.py", *session.posargs)
    tool(session, "python", "-m", "benchmarks.culprit_trials", *session.posargs)
    tool(session, "python", "-m", "benchmarks.silent_changes", *session.posargs)


@nox.session
def catalogue(session: nox.Session) -> None:
    """Add newly published builds to the catalogue."""
    tool(session, "python", "scripts/refresh_catalogue.py")


@nox.session
def requirements(session: nox.Session) -> None:
    """Pin cudamatrix's own dependencies. Add `-- --upgrade` to move them on."""
    command = ["uv", "pip", "compile", "pyproject.toml", "--quiet", "--universal", *session.posargs]
    command += ["--python-version=3.10", "--generate-hashes", "--no-header", "--no-annotate"]
    tool(session, *command, "-o", "requirements/run.txt")
    tool(
        session, *command, "--group=dev", "-c", "requirements/run.txt", "-o", "requirements/dev.txt"
    )
