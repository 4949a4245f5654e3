"""Parses the command line, runs the command, and turns the lab's errors into exit statuses."""

import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from types import ModuleType

from gpumpi_lab.cli.commands import BAD_INPUT, LAB_FAILED, SOMETHING_WRONG
from gpumpi_lab.cli.parser import Parser, split_at_dashes
from gpumpi_lab.model.errors import InputError, LabError

COMMANDS = (
    "open run debug record attach diagnose doctor sweep nearest bisect speed runs show compare export "
    "reset install-kernel copy-recorder"
).split()


def _module_of(command: str) -> ModuleType:
    return import_module(f"gpumpi_lab.cli.commands.{command.replace('-', '_')}")


def _parser(commands: Sequence[str] = COMMANDS) -> Parser:
    parser = Parser(prog="gpumpi-lab", description="Debug GPU+MPI programs.")
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND")
    for command in commands:
        _module_of(command).add_to(subparsers)
    return parser


def _prepare_streams() -> None:
    """Replace the standard streams that a launcher has closed. A program that `record` starts still finds them so."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, Path(os.devnull).open(mode))  # noqa: SIM115 (it lasts as long as the process)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a caller may have replaced it
        sys.stdout.reconfigure(errors="replace")


def main(argv: Sequence[str] | None = None) -> int:
    own, passed_on = split_at_dashes(list(sys.argv[1:] if argv is None else argv))
    _prepare_streams()
    try:
        # Every rank of a job runs `record`, and would be delayed by the other commands' imports.
        options = _parser(own[:1] if own[:1] == ["record"] else COMMANDS).parse_args(own or ["open"])
        status = int(_module_of(options.command).execute(options, passed_on))
        sys.stdout.flush()
        return status
    except LabError as error:
        import json

        from gpumpi_lab.model.run import FORMAT
        from gpumpi_lab.reports.words import printable

        print(printable(f"gpumpi-lab: {error}"), file=sys.stderr)
        if "--json" in own:
            print(json.dumps({"format": FORMAT, "error": str(error)}))
        return BAD_INPUT if isinstance(error, InputError) else LAB_FAILED
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit would fail again
        return SOMETHING_WRONG
    except KeyboardInterrupt:
        return SOMETHING_WRONG
