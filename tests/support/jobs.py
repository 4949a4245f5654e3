"""Runs recorded jobs of tests/data/native/batch.c, and reads their folders while they live."""

import contextlib
import re
import sys
from pathlib import Path

from gpumpi_lab import InputError, load
from support import wait_until
from support.native import SOURCES

RECORD = [sys.executable, "-m", "gpumpi_lab", "record"]
LINES = {
    match[1]: number
    for number, text in enumerate((SOURCES / "batch.c").read_text().splitlines(), 1)
    if (match := re.search(r"line: (\w+)", text))
}


def processes_of(folder, rank):
    """Return the ids of a rank's program and of its wrapper, once it has come that far."""
    file = Path(folder, f"pid.{rank}")
    wait_until(file.exists)
    return map(int, file.read_text().split())


def once(folder, condition):
    """Return the job as a run, as soon as that meets the condition."""

    def read():
        with contextlib.suppress(InputError):
            return run if condition(run := load(folder)) else None

    return wait_until(read)


def own_lines(output):
    """Return the lab's lines. Open MPI ends its notices with a NUL, which then begins the next line."""
    return [line for line in output.replace("\0", "").splitlines() if line.startswith("gpumpi-lab:")]


def lead(run):
    assert run.findings, str(run)
    finding = run.findings[0]
    return finding.cause, finding.ranks, finding.where and finding.where.line
