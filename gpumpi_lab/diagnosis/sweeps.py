"""Works out what a sweep's runs add up to."""

import functools
import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar

from gpumpi_lab.diagnosis.condition import Box, smallest_condition
from gpumpi_lab.diagnosis.phrases import counted, listed
from gpumpi_lab.model.experiments.sweep import Axis, Position, SweepRecord
from gpumpi_lab.model.run import FORMAT, RunRecord

MAX_ALTERNATIVES_TOLD = 4

Run = TypeVar("Run", bound=RunRecord, covariant=True)
CellState = Literal["passed", "failed", "flaky", "unsupported", "no-engines", "not-run"]

_SPOKEN = {"gpu_support": "GPU support", "unified_memory": "unified memory", "ipc": "IPC", "gpu_binding": "GPU binding"}


def is_decided(run: RunRecord) -> bool:
    """Return whether the run says anything about the program."""
    return run.outcome not in ("unsupported", "cancelled") and not run.lab_failed


def lead_cause(run: RunRecord) -> str | None:
    return next((finding.cause for finding in run.findings if finding.severity == "error"), None)


@dataclass(frozen=True)
class Cell(Generic[Run]):
    """This is one combination of a sweep's values, with its runs."""

    position: Position
    values: dict[str, Any]
    runs: list[Run]

    @property
    def decided(self) -> list[Run]:
        return list(filter(is_decided, self.runs))

    @property
    def failures(self) -> list[Run]:
        return [run for run in self.decided if not run.ok]

    @property
    def state(self) -> CellState:
        if self.failures:
            return "failed" if len(self.failures) == len(self.decided) else "flaky"
        if self.decided:
            return "passed"
        if any(run.lab_failed for run in self.runs):
            return "no-engines"
        return "unsupported" if any(run.outcome == "unsupported" for run in self.runs) else "not-run"

    @property
    def run(self) -> Run | None:
        """Return the run to look at, which is a failure if there was one."""
        return next(iter(self.failures or self.decided or self.runs), None)


class SweepResult(Generic[Run]):
    """This joins a sweep's record to its runs. `results.sweep` adds the ways to show and export it."""

    def __init__(self, record: SweepRecord, runs: Mapping[str, Run]) -> None:
        self.record, self.id, self.axes, self.notes = record, record.id, record.axes, record.notes
        positions = itertools.product(*(range(len(axis.values)) for axis in record.axes))
        self._cells = {position: Cell[Run](position, record.values_at(position), []) for position in positions}
        for trial in record.trials:
            self._cells[trial.position].runs.append(runs[trial.run])
        self.cells = list(self._cells.values())  # the last axis changes fastest
        self.runs = [run for cell in self.cells for run in cell.runs]

    def cell_at(self, position: Position) -> Cell[Run]:
        return self._cells[position]

    def cells_in(self, *states: CellState) -> list[Cell[Run]]:
        return [cell for cell in self.cells if cell.state in states]

    @property
    def complete(self) -> bool:
        return sum(run.outcome != "cancelled" for run in self.runs) == self.record.planned

    @property
    def ok(self) -> bool:
        return self.complete and all(run.ok for run in self.runs)

    @property
    def backends(self) -> list[str]:
        return sorted({run.backend for run in self.runs if run.backend})

    @functools.cached_property
    def _condition(self) -> list[Box]:
        failing = [cell.position for cell in self.cells_in("failed", "flaky")]
        passing = [cell.position for cell in self.cells_in("passed")]
        return smallest_condition([len(axis.values) for axis in self.axes], failing, passing)

    @property
    def fails_when(self) -> list[dict[str, list[Any]]]:
        """Return the alternative conditions for failure.

        `[]` means that nothing failed, and `[{}]` that everything did.
        """
        return [
            {self.axes[axis].name: [self.axes[axis].values[n] for n in indices] for axis, indices in box.items()}
            for box in self._condition
        ]

    @property
    def flaky(self) -> list[dict[str, Any]]:
        return [cell.values for cell in self.cells_in("flaky")]

    @property
    def summary(self) -> str:
        failed, decided = self.cells_in("failed", "flaky"), self.cells_in("failed", "flaky", "passed")
        if not decided:
            sentences = ["No cell ran to a verdict."]
        elif not failed:
            sentences = [f"Nothing failed in {counted(len(decided), 'cell')}."]
        else:
            sentences = [f"{len(failed)} of {counted(len(decided), 'cell')} failed.", self._explanation()]
        if flaky := self.cells_in("flaky"):
            example = f"{len(flaky[0].failures)} of {len(flaky[0].decided)} runs"
            one = "one " if len(flaky) > 1 else ""
            sentences.append(f"Flaky: {counted(len(flaky), 'cell')}, {one}failing in {example}.")
        if unsupported := self.cells_in("unsupported"):
            sentences.append(f"Not supported here: {counted(len(unsupported), 'cell')}.")
        if broken := self.cells_in("no-engines"):
            sentences.append(f"The lab could not run {counted(len(broken), 'cell')}: {broken[0].runs[0].summary}")
        if not self.complete:
            done = sum(run.outcome != "cancelled" for run in self.runs)
            sentences.append(f"It stopped after {done} of {counted(self.record.planned, 'run')}.")
        return " ".join(sentences)

    def _explanation(self) -> str:
        boxes = self._condition
        if len(boxes) > MAX_ALTERNATIVES_TOLD:
            return f"No simple condition explains them: it takes {len(boxes)} alternatives. Repeats may show why."
        alternatives = [
            " and ".join(_clause(self.axes[axis], indices) for axis, indices in box.items()) for box in boxes
        ]
        text = f"It fails when {', or when '.join(alternatives)}" if boxes[0] else "It fails in every cell"
        idle = [_spoken(axis) for number, axis in enumerate(self.axes) if self._does_not_matter(number)]
        return f"{text}; {listed(idle, 'and')} {'do' if len(idle) > 1 else 'does'} not matter." if idle else f"{text}."

    def _does_not_matter(self, axis: int) -> bool:
        """Return whether the condition does without the axis, and failures were seen at several of its values."""
        seen = {cell.position[axis] for cell in self.cells_in("failed", "flaky")}
        return len(seen) > 1 and not any(axis in box for box in self._condition)

    def rows(self) -> list[dict[str, Any]]:
        """Return one row for each run. `decided` tells a run that failed from one that gave no answer."""
        return [
            {
                **cell.values,
                "outcome": run.outcome,
                "ok": run.ok,
                "cause": lead_cause(run),
                "flaky": cell.state == "flaky",
                "backend": run.backend,
                "seconds": run.seconds,
                "id": run.id,
                "summary": run.summary,
                "decided": is_decided(run),
            }
            for cell in self.cells
            for run in cell.runs
        ]

    def to_dict(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "id": self.id,
            "summary": self.summary,
            "fails_when": self.fails_when,
            "flaky": self.flaky,
            "complete": self.complete,
            "vary": {axis.name: list(axis.values) for axis in self.axes},
            "notes": self.notes,
            "cells": [
                {"values": cell.values, "state": cell.state, "runs": [run.id for run in cell.runs]}
                for cell in self.cells
            ],
            "runs": [run.to_dict() for run in self.runs],
        }


def _spoken(axis: Axis) -> str:
    return _SPOKEN.get(axis.name, axis.title)


def _clause(axis: Axis, indices: list[int]) -> str:
    return f"{_spoken(axis)} is {listed([axis.label(index) for index in indices], 'or')}"
