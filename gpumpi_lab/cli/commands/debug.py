"""Implements `gpumpi-lab debug`."""

import argparse
import contextlib
import signal
import sys
from typing import Any

from gpumpi_lab.cli.commands import exit_status
from gpumpi_lab.cli.flags import add_breakpoints
from gpumpi_lab.cli.shared import add_lab, add_target, given_program, open_session, print_verdict


def add_to(commands: Any) -> None:
    parser = commands.add_parser(
        "debug",
        help="run a script or a command under a debugger, with a prompt for all its ranks",
        usage="%(prog)s [SCRIPT.py | -m MODULE | REPRODUCER] [--break FILE:LINE]... [settings] "
        "[-- ARGUMENTS or COMMAND]",
        epilog="The program runs to a breakpoint or a failure, and Ctrl-C pauses it. Type help at the prompt.",
    )
    add_target(parser)
    add_breakpoints(parser)
    add_lab(parser)


def execute(options: argparse.Namespace, passed_on: list[str]) -> int:
    program, settings = given_program(options, passed_on)  # before anything starts

    from gpumpi_lab.cli.prompt import Prompt
    from gpumpi_lab.reports.live_output import LiveOutput
    from gpumpi_lab.session.debugging.session import DebugSession

    transcript = sys.stderr if options.json else sys.stdout  # which then holds only the one document
    with (
        open_session(options) as session_thread,
        contextlib.redirect_stdout(transcript),
    ):
        session_thread.own_input = None  # the prompt reads it
        session = DebugSession(session_thread, program, settings, options.breakpoints, live=LiveOutput(whole=True))
        with session, contextlib.suppress(SystemExit):
            signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # an interrupt would only pause the ranks
            Prompt(session).converse()
        run = session.stop()
    print_verdict(run, options)
    return exit_status(run.ok, run.lab_failed)
