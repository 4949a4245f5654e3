"""Provides what the commands share: their common flags, a session for as long as one runs, and printing a result."""

import argparse
import contextlib
import json
import os
import signal
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from gpumpi_lab.cli.flags import add_machine, add_settings, given_machine, given_settings
from gpumpi_lab.model.errors import InputError
from gpumpi_lab.model.settings import Settings
from gpumpi_lab.reports.words import ERASE_LINE, printable

if TYPE_CHECKING:
    from gpumpi_lab.experiments.trials import Trials
    from gpumpi_lab.launch.targets import Program
    from gpumpi_lab.results.run import Run
    from gpumpi_lab.session.thread import SessionThread

KEPT_RUN = "an id or either end of one, `last`, a recorded job's folder, or an exported .zip or .json"
MAX_DEFAULT_SPARES = 4


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON document and nothing else")


def add_repeats(parser: argparse.ArgumentParser, meaning: str) -> None:
    parser.add_argument("--repeats", "--repeat", default=1, metavar="N", help=f"{meaning} (default: 1)")


def add_target(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("script", nargs="?", metavar="SCRIPT.py | REPRODUCER", help="default: the built-in exchange")
    parser.add_argument("-m", dest="module", metavar="MODULE", help="run a module, as python -m does")
    parser.add_argument("--fixed", action="store_true", help="run a reproducer's mended form")


def add_lab(parser: argparse.ArgumentParser) -> None:
    """Add the flags of a command that runs programs: `--json`, the settings and the machine."""
    add_json(parser)
    add_settings(parser)
    add_machine(parser)


def given_program(options: argparse.Namespace, passed_on: list[str]) -> tuple["Program", Settings]:
    """Return what to run, and how. The words after `--` are a script's or a module's arguments, or else a command."""
    from gpumpi_lab.launch.targets import defaults_for, program_for

    settings = defaults_for(options.script, Settings()).updated(given_settings(options))
    if options.module is not None:
        if options.script:
            raise InputError(f"-m: {options.script!r} is neither a flag nor after --; put the module's arguments there")
        passed_on = ["-m", options.module, *passed_on]
    target, args = (options.script, passed_on) if options.script else (passed_on or None, [])
    return program_for(target, args, settings, options.fixed), settings


def refuse_extra(passed_on: list[str]) -> None:
    if passed_on:
        raise InputError(f"{passed_on[0]!r} follows --, but this command runs no program of yours; remove it")


def is_attended(options: argparse.Namespace) -> bool:
    """Return whether a person is watching the command at a terminal, and so can stop it."""
    from gpumpi_lab.launch.stdin import in_foreground

    return not options.json and any(os.isatty(descriptor) and in_foreground(descriptor) for descriptor in (1, 2))


@contextlib.contextmanager
def open_session(options: argparse.Namespace, spares: int = 0, **settings: Any) -> Iterator["SessionThread"]:
    """Open a session for the length of a command. `spares` and `settings` apply where the flags give none."""
    from gpumpi_lab.launch.stdin import own_input
    from gpumpi_lab.session.thread import SessionThread

    stdin = own_input(replayed=options.command != "run")  # first, while nothing else can have its number
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a batch system's warning gives a result too
    given = given_settings(options) if hasattr(options, "ranks") else {}
    session_thread = SessionThread(**{"spares": spares, **settings, **given_machine(options), **given})
    session_thread.own_input = stdin
    try:
        yield session_thread
    finally:
        session_thread.close()


@contextlib.contextmanager
def open_trials(options: argparse.Namespace, ranks: int, **settings: Any) -> Iterator["Trials"]:
    """Open a session for many runs, with as many spares as there are idle cores to start them on."""
    from gpumpi_lab.experiments.trials import Trials
    from gpumpi_lab.results.progress import print_progress

    spares = min(max(len(os.sched_getaffinity(0)) // ranks - 1, 1), MAX_DEFAULT_SPARES)
    with open_session(options, spares, ranks=ranks, **settings) as session_thread:
        yield Trials(session_thread) if options.json else Trials(session_thread, print_progress, is_attended(options))


def print_result(result: Any, options: argparse.Namespace) -> None:
    if sys.stderr.isatty():
        print(ERASE_LINE, end="", file=sys.stderr, flush=True)  # of progress
    print(json.dumps(result.to_dict(), indent=1) if options.json else result, flush=True)


def print_verdict(run: "Run", options: argparse.Namespace) -> None:
    """Print a run whose output has been shown as it came."""
    from gpumpi_lab.reports.text import run_text

    print(json.dumps(run.to_dict(), indent=1) if options.json else run_text(run, with_output=False), flush=True)


def complain(problem: str) -> None:
    """Say that a kept file could not be read and was passed over."""
    print(printable(f"gpumpi-lab: skipped: {problem}"), file=sys.stderr)
