"""Writes reports to hand over: a page, Markdown, a table, or a zip that reproduces the run."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from gpumpi_lab.diagnosis.sweeps import SweepResult
from gpumpi_lab.model.errors import InputError
from gpumpi_lab.model.run import RunRecord
from gpumpi_lab.model.typed_paths import expanded
from gpumpi_lab.reports.export.bundle import bundle
from gpumpi_lab.reports.export.markdown import run_markdown, sweep_markdown
from gpumpi_lab.reports.export.page import page
from gpumpi_lab.reports.tables import csv_text
from gpumpi_lab.store.documents import decode_run, encode_to_hand_over, run_document
from gpumpi_lab.store.files import write_whole
from gpumpi_lab.store.sweeps import decode_sweep, sweep_document

Writers = dict[str, Callable[[Any], str | bytes]]


def _whole_sweep(sweep: SweepResult[RunRecord]) -> dict[str, Any]:
    return sweep_document(sweep.record) | {"runs": [run_document(run) for run in sweep.runs]}


def _table(sweep: SweepResult[RunRecord]) -> list[dict[str, Any]]:
    """Return the sweep's rows, and one for each cell that it never reached. Only a run with an answer has `ok`."""
    rows = [row if row["decided"] else row | {"ok": None} for row in sweep.rows()]
    blank = dict.fromkeys(rows[0]) if rows else {}
    not_run = {"outcome": "not run", "decided": False}
    return rows + [blank | cell.values | not_run for cell in sweep.cells if not cell.runs]


_RUN_WRITERS: Writers = {
    ".html": page,
    ".md": run_markdown,
    ".zip": bundle,
    ".json": lambda run: encode_to_hand_over(run_document(run), zipped=False),
}
_SWEEP_WRITERS: Writers = {
    ".html": page,
    ".md": sweep_markdown,
    ".csv": lambda sweep: csv_text(_table(sweep)),
    ".json": lambda sweep: encode_to_hand_over(_whole_sweep(sweep), zipped=False),
}
_OTHER_SPELLINGS = {".htm": ".html", ".markdown": ".md"}


def report(result: RunRecord | SweepResult[RunRecord], name: str) -> bytes:
    """Return the report that the name's extension calls for.

    It is made from the stored form, which holds no secrets.
    """
    writers, suffix = _RUN_WRITERS if isinstance(result, RunRecord) else _SWEEP_WRITERS, Path(name).suffix.lower()
    writer = writers.get(_OTHER_SPELLINGS.get(suffix, suffix))
    if not writer:
        kind = "run" if isinstance(result, RunRecord) else "sweep"
        raise InputError(f"file: {name!r} names no kind of report on a {kind}; end it in one of {', '.join(writers)}")
    if isinstance(result, RunRecord):
        content = writer(decode_run(run_document(result), result.id))
    else:
        content = writer(decode_sweep(_whole_sweep(result), result.id, lambda problem: None))
    return content if isinstance(content, bytes) else content.encode(errors="replace")


def export(result: RunRecord | SweepResult[RunRecord], path: str | os.PathLike[str]) -> Path:
    target = expanded(path)
    content = report(result, str(target))
    try:
        write_whole(target, content, 0o666)  # as the umask allows: it is meant to be passed on
    except OSError as error:
        raise InputError(f"file: {str(target)!r} cannot be written: {error.strerror}") from None
    return target
