"""Searches for the fewest switches that make a failing run pass, and for the size at which behaviour changes."""

import itertools
import math
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from gpumpi_lab.diagnosis.sweeps import is_decided
from gpumpi_lab.experiments.repeating import program_of, settings_of
from gpumpi_lab.experiments.sweep_plan import parse_repeats, without_effect
from gpumpi_lab.experiments.trials import Trials
from gpumpi_lab.launch.targets import Program, idle_reasons, kinds_of_memory
from gpumpi_lab.model.denial import DENY_VARIABLE
from gpumpi_lab.model.errors import InputError, LabError
from gpumpi_lab.model.experiments.progress import Progress
from gpumpi_lab.model.settings import Settings, parsed
from gpumpi_lab.model.sizes import format_size, parse_size
from gpumpi_lab.results.run import Run
from gpumpi_lab.results.searches import Bisection, Change, Nearest, behaviour, describe_changes

MAX_SWITCHES = 3
MAX_RUNS = 100

# Remedies come before what only avoids the GPU. Size and pattern are not switches: they change the question.
_SWITCHES: dict[str, tuple[Any, ...]] = {
    "gpu_support": (True, False),
    "sync": (True,),
    "ipc": (True, False),
    "gpu_binding": ("local-rank", "none"),
    "staging": (True, False),
    "unified_memory": (False, True),
    "placement": ("device", "pinned", "host", "managed"),
    "recv_placement": (None,),
}

Edit = tuple[str, Any]  # a setting and its new value, or "env" and the variable to drop


def repeated(trials: Trials, program: Program, settings: Settings, repeats: int, purpose: str) -> list[Run]:
    """Run the program `repeats` times, but stop at the first run that does not pass."""
    runs = [trials.run(program, settings, purpose)]
    while runs[-1].ok and len(runs) < repeats:
        runs.append(trials.run(program, settings, purpose))
    return runs


def nearest_passing(trials: Trials, failing: Run, repeats: object = 1) -> Nearest:
    """Run a failing run again as it is, then with one switch changed, then with more, until it passes.

    It counts as passing after `repeats` passes in a row.
    """
    times = parse_repeats(repeats)
    if failing.ok:
        raise InputError(f"run: {failing.id} passed; give one that failed")
    start = settings_of(failing, trials.session_thread.settings)
    program = program_of(failing, start)
    tried: list[Run] = []
    exhausted = False
    with trials.under_way():
        for settings in _neighbours(failing, start, program, trials.denied(start)):
            if trials.stopped or len(tried) >= MAX_RUNS:
                break
            changes = settings.without_secrets().differences(failing.settings)
            trials.on_progress(Progress(describe_changes(changes, failing.settings) or "as it was", len(tried)))
            try:
                tried += repeated(trials, program, settings, times, "nearest")
            except LabError as error:
                if settings.env == start.env:
                    raise
                # The engines may need the variable that was dropped, as when it leads them to their MPI.
                tried.append(trials.failed_launch(program, settings, "nearest", error))
            if tried[-1].ok:
                return Nearest(failing, tried[-1], changes, tried)
            if tried[-1].lab_failed and not changes:
                break
        else:
            exhausted = not trials.stopped
    return Nearest(failing, None, {}, tried, exhausted)


def _neighbours(failing: Run, start: Settings, program: Program, denied: frozenset[str]) -> Iterator[Settings]:
    """Yield the settings to try: the nearest first, and among equals those that the diagnosis advised."""
    advised = [edit for finding in failing.findings for advice in finding.advice for edit in advice.settings.items()]
    edits: list[Edit] = [
        (name, value) for name, values in _SWITCHES.items() for value in values if value != getattr(start, name)
    ]
    edits += [("env", name) for name in start.env if name != DENY_VARIABLE]
    edits.sort(key=lambda edit: advised.index(edit) if edit in advised else len(advised))
    default_binding = "local-rank" if program.builtin else "none"
    edits = [edit for edit in edits if edit != ("gpu_binding", default_binding) or start.gpu_binding != "auto"]
    for count in range(MAX_SWITCHES + 1):
        for chosen in itertools.combinations(edits, count):
            changes = {name: value for name, value in chosen if name != "env"}
            env = {name: value for name, value in start.env.items() if ("env", name) not in chosen}
            settings = replace(start, env=env, **changes)
            is_one_each = len(changes) + len(start.env) - len(env) == count
            allowed = denied.isdisjoint(kinds_of_memory(settings, program.builtin))
            if not chosen or (
                is_one_each and allowed and not _has_idle(changes, start, settings, program, failing.backend or "cuda")
            ):
                yield settings


def _has_idle(changes: dict[str, Any], before: Settings, after: Settings, program: Program, backend: str) -> bool:
    """Return whether a changed setting has no effect, at its old value or its new."""
    variants = [after, *(replace(after, **{name: getattr(before, name)}) for name in changes)]
    return any(name in changes for settings in variants for name in idle_reasons(settings, program.as_run, backend))


class SizeSearch(NamedTuple):
    program: Program
    low: int
    high: int
    resolution: int
    repeats: int


def size_search(
    program: Program, low: object, high: object, resolution: object, repeats: object, given: Collection[str] = ()
) -> SizeSearch:
    """Check the arguments of a bisection. `given` names the settings that this very call has fixed."""
    smallest, largest = parsed("low", low, parse_size), parsed("high", high, parse_size)
    if smallest >= largest:
        raise InputError(f"low: {format_size(smallest)} is not below high, {format_size(largest)}")
    if "size" in given:
        raise InputError("size is what a bisection varies; give low and high")
    if reason := without_effect(program).get("size"):
        raise InputError(f"size has no effect {reason}, so there is nothing to bisect")
    return SizeSearch(program, smallest, largest, parsed("resolution", resolution, parse_size), parse_repeats(repeats))


def bisect(trials: Trials, search: SizeSearch, settings: Settings) -> Bisection:
    """Narrow down each change of behaviour between the two sizes.

    A change that is undone again between two tried sizes is missed.
    """
    program, smallest, largest, step, times = search
    runs: dict[int, Run] = {}

    def unsettled() -> list[tuple[int, int]]:
        return [pair for pair in itertools.pairwise(sorted(runs)) if len({behaviour(runs[n]) for n in pair}) > 1]

    def next_size() -> int | None:
        ends = (size for size in (smallest, largest) if size not in runs)
        return next(itertools.chain(ends, (_between(*pair) for pair in unsettled() if pair[1] - pair[0] > step)), None)

    undecided = None
    with trials.under_way():
        while (size := next_size()) and len(runs) < MAX_RUNS and not trials.stopped:
            trials.on_progress(Progress(f"size {format_size(size)}", len(runs)))
            run = repeated(trials, program, replace(settings, size=size), times, "bisect")[-1]
            if not is_decided(run):
                undecided = run
                break
            runs[size] = run
    changes = [Change(below, above, runs[below], runs[above]) for below, above in unsettled()]
    return Bisection(smallest, largest, changes, [runs[size] for size in sorted(runs)], next_size() is None, undecided)


def _between(low: int, high: int) -> int:
    """Return the size to try next.

    Thresholds are spread over powers of two, so a wide range is halved in its exponent.
    """
    return 1 << round(math.log2(low * high) / 2) if high >= 4 * low else (low + high) // 2
