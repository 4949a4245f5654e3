"""Implements `gpumpi-lab show`."""

import argparse
from typing import Any

from gpumpi_lab.cli import shared
from gpumpi_lab.cli.commands import NOTHING_WRONG, SOMETHING_WRONG


def add_to(commands: Any) -> None:
    parser = commands.add_parser(
        "show",
        help="print a kept run or sweep, a recorded job, or a colleague's zip, without running anything",
        epilog="Exit status: 0 if nothing is wrong with the run, 1 if something is, even if it was the lab that could "
        "not run, 2 if it cannot be read.",
    )
    parser.add_argument("run", metavar="RUN", help=shared.KEPT_RUN)
    shared.add_json(parser)


def execute(options: argparse.Namespace, passed_on: list[str]) -> int:
    from gpumpi_lab.diagnosis.sweeps import lead_cause
    from gpumpi_lab.results.kept import load
    from gpumpi_lab.results.run import Run

    shared.refuse_extra(passed_on)
    result = load(options.run, shared.complain)
    shared.print_result(result, options)
    is_running_well = isinstance(result, Run) and result.outcome == "running" and not lead_cause(result)
    return NOTHING_WRONG if result.ok or is_running_well else SOMETHING_WRONG
