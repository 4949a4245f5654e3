"""Tells the ranks' own failures from the launcher's clearing up, and from the effects of a signal from outside."""

import math
import signal
from typing import NamedTuple

from gpumpi_lab.diagnosis.live.aborts import error_class_of
from gpumpi_lab.diagnosis.live.gpu.gpu_awareness import VAGUE_MPI_ERRORS
from gpumpi_lab.jobs.node_file import NodeFile, NodeFlag, ProcessState
from gpumpi_lab.jobs.step import Step, StepRank
from gpumpi_lab.rank.supervisor.inspection import has_crashed

# A failed rank is held for longer than this, so no launcher can have answered its failure sooner.
HOLD_SECONDS = 0.25
# Two things that happened in one order may seem to have happened in the other, by up to so much.
SAME_NODE_SECONDS, OTHER_NODE_SECONDS = 0.1, 1.0
# For so long after a signal from outside, the way in which ranks end is put down to that signal.
SHUTDOWN_SECONDS = 120.0

_KILLED = (-signal.SIGKILL, -signal.SIGTERM, 128 + signal.SIGKILL, 128 + signal.SIGTERM)
_BY_HARDWARE = (signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL)


class Failure(NamedTuple):
    """This is the first sign that a rank has failed."""

    time: float  # on the step's clock
    may_be_an_echo: bool  # it is what a rank does when a peer has gone


def own_failures(step: Step) -> dict[int, Failure]:
    """Return the failures that neither a signal from outside nor the launcher's answer to a failure explains."""
    failures = {number: failure for number, rank in step.ranks.items() if (failure := _failure_of(rank))}
    signals = _first_signals(step)
    first_signal = min(signals.values(), default=math.inf)
    first_failure = min((failure.time for failure in failures.values()), default=math.inf)
    # Hydra answers MPI_Abort by killing every rank at once, so one that had failed before it vanished does not count.
    vanished = [
        failures[number].time
        for number, rank in step.ranks.items()
        if rank.header.state == ProcessState.VANISHED and failures[number].time >= rank.header.seen + rank.shift
    ]
    all_vanished = len(vanished) == len(step.ranks) and max(vanished) - first_failure < OTHER_NODE_SECONDS

    def is_own(rank: StepRank, failure: Failure) -> bool:
        if rank.header.state == ProcessState.VANISHED:
            is_first = failure.time <= min(first_failure + SAME_NODE_SECONDS, first_signal)
            return is_first and not all_vanished
        if rank.header.returncode in _KILLED and failure.time > first_failure + HOLD_SECONDS:
            return False
        signalled = signals.get(rank.node, math.inf) - SAME_NODE_SECONDS
        if rank.node not in signals or signals[rank.node] > first_signal:
            signalled = min(signalled, first_signal - OTHER_NODE_SECONDS)
        is_in_shutdown = signalled <= failure.time <= signalled + SHUTDOWN_SECONDS
        return not (is_in_shutdown or _was_ended_by_its_signal(rank, failure))

    return {number: failure for number, failure in failures.items() if is_own(step.ranks[number], failure)}


def _first_signals(step: Step) -> dict[NodeFile, float]:
    """Return the earliest time at which a rank was signalled, for each node that has such a rank."""
    signals: dict[NodeFile, float] = {}
    for rank in step.ranks.values():
        if rank.header.signal:
            signals[rank.node] = min(signals.get(rank.node, math.inf), rank.header.signalled + rank.shift)
    return signals


def _was_ended_by_its_signal(rank: StepRank, failure: Failure) -> bool:
    """Return whether it died of the last signal that it got, though it may have outlived earlier ones by hours."""
    return bool(rank.header.signal) and 0 <= failure.time - rank.header.signalled - rank.shift <= SHUTDOWN_SECONDS


def _failure_of(rank: StepRank) -> Failure | None:
    header, record = rank.header, rank.record.header
    returncode = header.returncode if header.state == ProcessState.EXITED else None
    times = [record.abort_time] if record.abort_time else []
    # Some runtimes handle faults. One that is seen in passing, in a rank that lives, may be of that kind.
    has_fault = has_crashed(record, returncode) and not (rank.is_alive and rank.node.has(NodeFlag.BRIEF))
    if has_fault:
        times.append(record.fault_time)
    if record.exception and returncode != 0:
        times.append(record.exception_time)
    if returncode or header.state == ProcessState.VANISHED:
        times.append(header.seen)
    if not times:
        return None
    if record.mpi_error:
        error_class = error_class_of(rank.fatal_error)
        is_echo = not error_class or _may_mean_a_lost_peer(error_class)
    elif raised := rank.raised:
        is_echo = _may_mean_a_lost_peer(raised.code)
    else:
        is_own = (has_fault and record.fault_signal in _BY_HARDWARE) or record.abort_time or returncode in _KILLED
        is_echo = bool(record.open_call) and not is_own and header.state == ProcessState.EXITED
    return Failure(min(time for time in (*times, header.seen) if time > 0) + rank.shift, is_echo)


def _may_mean_a_lost_peer(error_class: str) -> bool:
    return error_class in VAGUE_MPI_ERRORS or error_class.startswith("ERR_PROC_")
