"""Reads the records of the runs and sweeps that were kept or exported."""

import contextlib
import os
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

from gpumpi_lab.diagnosis.sweeps import SweepResult
from gpumpi_lab.model.errors import InputError
from gpumpi_lab.model.experiments.sweep import SweepRecord
from gpumpi_lab.model.run import RunRecord
from gpumpi_lab.model.typed_paths import expanded, is_file
from gpumpi_lab.store import folder
from gpumpi_lab.store.documents import decode_run, read_document
from gpumpi_lab.store.sweeps import decode_record, decode_sweep

LATEST = "last"

Complaint = Callable[[str], None]
Kept = RunRecord | SweepResult[RunRecord]


def warn(problem: str) -> None:
    warnings.warn(f"Skipped: {problem}", stacklevel=1)


def _open(path: Path, skipped: Complaint) -> Kept:
    document = read_document(path)
    return decode_sweep(document, path, skipped) if "axes" in document else decode_run(document, path)


def load(name: str | os.PathLike[str], skipped: Complaint = warn) -> Kept:
    """Read a run or a sweep: by its id or either end of that, as `last`, or from an exported zip or JSON file."""
    text = os.fspath(name).strip()
    if text == LATEST:
        for latest in kept(skipped):
            return latest
        raise InputError(f"No run is kept in {folder.home()} yet")
    return _open(file_named(name) or folder.find(text), skipped)


def file_named(name: str | os.PathLike[str]) -> Path | None:
    """Return the file that `load` takes the name for, or None if it takes it for an id."""
    path = expanded(os.fspath(name).strip())
    return path if is_file(path) else None


def load_run(run: RunRecord | str | os.PathLike[str]) -> RunRecord:
    found = run if isinstance(run, RunRecord | SweepResult) else load(run)
    if isinstance(found, SweepResult):
        raise InputError(f"{found.id} is a sweep; give one of its runs, which `gpumpi-lab show {found.id}` lists")
    return found


def sweep_records() -> Iterator[SweepRecord]:
    """Yield the kept sweeps, newest first, without reading their runs."""
    for path in folder.newest_first(folder.files_of(folder.SWEEPS)):
        with contextlib.suppress(InputError):  # `kept` names it, and lists its runs singly
            yield decode_record(read_document(path), path)


def every_run(skipped: Complaint) -> Iterator[RunRecord]:
    """Yield every kept run, newest first, those of sweeps and searches among them."""
    for path in folder.newest_first(folder.files_of(folder.RUNS)):
        try:
            yield decode_run(read_document(path), path)
        except InputError as error:
            skipped(str(error))


def kept(skipped: Complaint = warn, kinds: tuple[str, ...] = (folder.RUNS, folder.SWEEPS)) -> Iterator[Kept]:
    """Yield the kept runs and sweeps, newest first.

    A sweep stands for its runs. A file that cannot be read is reported to `skipped` and passed over.
    """
    in_sweeps = {trial.run for record in sweep_records() for trial in record.trials}
    for path in folder.newest_first([path for path in folder.files_of(*kinds) if path.stem not in in_sweeps]):
        try:
            yield _open(path, skipped)
        except InputError as error:
            skipped(str(error))
