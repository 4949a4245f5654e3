"""Opens kept runs and sweeps as the objects that users work with."""

import itertools
import os
import re
from pathlib import Path

from gpumpi_lab.model.errors import InputError
from gpumpi_lab.model.run import RunRecord
from gpumpi_lab.model.settings import HIDDEN
from gpumpi_lab.results.run import Run
from gpumpi_lab.results.sweep import Sweep
from gpumpi_lab.store import reading
from gpumpi_lab.store.reading import Complaint, Kept


def as_result(record: Kept) -> Run | Sweep:
    if isinstance(record, RunRecord):
        return Run.of(record)
    return Sweep(record.record, {run.id: Run.of(run) for run in record.runs})


def load(name: str | os.PathLike[str], skipped: Complaint = reading.warn) -> Run | Sweep:
    """Open a run or a sweep: by its id or either end of that, as `last`, or from an exported zip or JSON file.

    A recorded job's folder is opened as a run.
    """
    return as_result(_recorded_job(name) or reading.load(name, skipped))


def _recorded_job(name: object) -> RunRecord | None:
    if not isinstance(name, str | os.PathLike) or not os.path.isdir(folder := os.path.expanduser(name)):  # noqa: PTH111, PTH112 (Path's raise)
        return None
    from gpumpi_lab.jobs.folders import steps_in
    from gpumpi_lab.jobs.reading import read_job

    # A folder may happen to be named as the end of a run's id is.
    is_plain_name = re.fullmatch(r"last|[\da-f-]+", folder)
    return None if is_plain_name and not steps_in(Path(folder)) else read_job(Path(folder))


def load_run(run: Run | str | os.PathLike[str]) -> Run:
    """Open a run as `load` does, but refuse a sweep."""
    return Run.of(_recorded_job(run) or reading.load_run(run))


def load_own_run(run: Run | str) -> Run:
    """Open a run that is to be run again. An exported file is never trusted with that."""
    if not isinstance(run, Run | Sweep) and reading.file_named(run):
        raise InputError(f"{os.fspath(run)!r} is a file, and nothing in one is run; give the id of a run of your own")
    found = load_run(run)
    if found.job_folder:
        raise InputError(f"{found.id} is a recorded job, which only its own script can run again")
    given = (*found.target.command, *found.snapshot.args, *vars(found.settings).values())
    if any(isinstance(text, str) and HIDDEN in text for text in given):
        raise InputError(f"run: {found.id} was given a secret, which was not kept; start the program again with it")
    return found


def runs(limit: int | None = 20) -> list[Run | Sweep]:
    """Return the latest runs and sweeps that were kept, newest first."""
    return list(map(as_result, itertools.islice(reading.kept(), limit)))
