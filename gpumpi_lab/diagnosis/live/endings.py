"""Works out how each rank ended: its state, the call that it was in, and the user's line."""

import functools
import itertools
import re
import signal
from collections.abc import Iterable
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import NamedTuple

from gpumpi_lab.diagnosis.live.aborts import PrintedAbort, printed_aborts
from gpumpi_lab.model.events import UNORDERED, BufferArgument, Communicator, Event, State
from gpumpi_lab.model.evidence import RankEvidence
from gpumpi_lab.model.run import FAILED_STATES, RankState
from gpumpi_lab.model.source import Frame, Where, innermost_user_line
from gpumpi_lab.protocol.record import RING_SLOTS

# A rank counts as polling if it has done nothing else for so long, and its last poll is no older than so much.
MIN_POLLING_SECONDS = 1.0
MAX_POLL_AGE_SECONDS = 0.5

_MPI_FRAME = re.compile(r"/(libgpumpi|libmpi|libopen-pal|mca_)[^/]*\(")
# Each pattern fits a frame of the shared library, or a function of the static one.
_LIBRARIES = {
    "HDF5": r"/libhdf5[^/]*\(|\(H5[A-Z_]",
    "PETSc": r"/libpetsc[^/]*\(|\(Petsc[A-Z]",
    "SLEPc": r"/libslepc[^/]*\(",
    "hypre": r"/libHYPRE[^/]*\(|\((hypre|HYPRE)_",
    "PnetCDF": r"/libpnetcdf[^/]*\(|\(ncmpio?_",
    "netCDF": r"/libnetcdf[^/]*\(",
    "ADIOS2": r"/libadios2[^/]*\(",
    "ScaLAPACK": r"/libscalapack[^/]*\(",
    "FFTW": r"/libfftw3\w*_mpi[^/]*\(",
}


class Transfer(NamedTuple):
    """This is one buffer of one call, with its role: "send" or "recv"."""

    event: Event
    role: str
    argument: BufferArgument


@dataclass(frozen=True)
class RankEnding:
    """This reads from one rank's evidence how it ended. The rules for findings all work from these."""

    evidence: RankEvidence
    fatal_error: PrintedAbort | None = None  # with which MPI itself ended the rank

    @property
    def rank(self) -> int:
        return self.evidence.rank

    @property
    def signal(self) -> str | None:
        if self.evidence.abort_code is not None:
            return None  # MPICH's abort returns, and what the rank does next is of no account
        returncode, fault = self.evidence.returncode, self.evidence.fault
        number = fault.signal if fault else -returncode if returncode and returncode < 0 else None
        if number is None:
            return None
        return signal.Signals(number).name if number in set(signal.Signals) else f"signal {number}"

    @property
    def exit_code(self) -> int | None:
        rank = self.evidence
        if self.signal:
            return None
        codes = (rank.abort_code, rank.exit_request, 1 if rank.raised else None, rank.returncode)
        return next((code for code in codes if code is not None), None)

    @functools.cached_property
    def state(self) -> RankState:
        """Return the rank's state. Its first trouble counts, and not what its exit then ran into."""
        rank = self.evidence
        if rank.raised:
            return "raised"
        if rank.abort_code is not None or rank.exit_request:
            return "aborted"
        if self.signal:
            return "crashed"
        if rank.returncode:
            return "aborted"
        if rank.returncode == 0 or (rank.returned and self.is_finalizing):
            return "finished"
        if rank.silent:
            return "lost"
        if self.call:
            return "waiting"
        in_exit_handler = any(frame.user for frame in rank.stack)
        return "finished" if rank.returned and not in_exit_handler else "running"

    @property
    def is_finalizing(self) -> bool:
        return any(call.name == "Finalize" for call in self.open_calls)

    @property
    def has_left_mpi(self) -> bool:
        """Return whether the rank will make no more calls. A script that has returned may yet, while it exits."""
        rank = self.evidence
        return self.is_finalizing or rank.finalized or rank.idle or rank.returncode is not None

    @property
    def is_whole(self) -> bool:
        """Return whether the record holds every call that the rank has made."""
        return all(event.early for event in self.evidence.events[-1:])

    @property
    def failed(self) -> bool:
        return self.state in FAILED_STATES

    @property
    def error_class(self) -> str:
        """Return the class of the MPI error that ended the rank, such as "ERR_RANK", or ""."""
        if raised := self.evidence.raised:
            return raised.code if raised.family == "mpi" else ""
        return self.fatal_error.error_class if self.fatal_error else ""

    @property
    def complaint(self) -> str:
        """Return MPI's own words for the error that ended the rank, or ""."""
        if raised := self.evidence.raised:
            return raised.message.partition("\n")[0].removesuffix(", error stack:") if raised.family == "mpi" else ""
        return self.fatal_error.error if self.fatal_error else ""

    @functools.cached_property
    def messages(self) -> dict[Communicator, list[Event]]:
        return _by_communicator([event for event in self.evidence.events if event.category == "message"])

    @functools.cached_property
    def collectives(self) -> dict[Communicator, list[Event]]:
        return _by_communicator([event for event in self.evidence.events if event.category == "collective"])

    def has_counted_collectives(self, communicator: Communicator) -> bool:
        """Return whether the orders of its collectives on the communicator can be compared with other ranks'."""
        events = self.collectives.get(communicator)
        return not self._has_unnamed_collectives and not (events and events[-1].order == UNORDERED)

    def may_have_lost_collectives(self, communicator: Communicator) -> bool:
        """Return whether it may have entered collectives on the communicator after the last that its record holds."""
        if self.is_whole:
            return False
        if not (events := self.collectives.get(communicator)):
            return True
        last = events[-1]
        # The first calls, requests and failures are kept while later calls are dropped.
        is_kept_longer = last.early or last.has_request or last.state == State.FAILED
        return is_kept_longer or self.evidence.events[-1].number - last.number >= RING_SLOTS

    @functools.cached_property
    def _has_unnamed_collectives(self) -> bool:
        """Return whether it has entered collectives on communicators that the other ranks may know otherwise."""
        return any(not event.communicator and event.category == "collective" for event in self.evidence.events)

    @functools.cached_property
    def unsettled(self) -> list[Event]:
        """Return the events that did not simply complete. They are few, however many the record holds."""
        done = State.DONE
        return [event for event in self.evidence.events if event.state is not done]

    @functools.cached_property
    def open_calls(self) -> list[Event]:
        """Return the innermost call that each thread was in, oldest first. MPI's callbacks can make calls too."""
        innermost = {event.thread: event for event in self.unsettled if event.state == State.IN_CALL}
        return sorted(innermost.values(), key=lambda event: event.number)

    @functools.cached_property
    def polls(self) -> list[Event]:
        """Return the tests and probes of the loop that the rank was in, if it had long done nothing else."""
        rank, polls = self.evidence, []
        for event in reversed(rank.events):
            if event.category != "poll":
                break
            polls.append(event)
        if not polls or rank.returncode is not None or rank.failed_at:
            return []
        last_progress = max((event.end for event in rank.events if event.category != "poll"), default=0.0)
        recent = rank.seen_at - MAX_POLL_AGE_SECONDS
        polls = [poll for poll in reversed(polls) if poll.state == State.IN_CALL or poll.end >= recent]
        began = max(last_progress, min((poll.start for poll in polls), default=rank.seen_at))
        return polls if rank.seen_at - began >= MIN_POLLING_SECONDS else []

    @property
    def blocking_calls(self) -> list[Event]:
        """Return the calls that hold the rank's threads. The last poll stands for its whole loop."""
        return [call for call in self.open_calls if call not in self.polls] + self.polls[-1:]

    @functools.cached_property
    def last_event(self) -> Event | None:
        """Return the recorded call, of MPI or CUDA, that the rank was in or that raised its exception."""
        rank = self.evidence
        failed = [event for event in rank.events[-8:] if event.state == State.FAILED]
        if rank.raised:
            return failed[-1] if failed and failed[-1].where == innermost_user_line(rank.raised.stack) else None
        if self.fatal_error and failed and not self.open_calls:
            return failed[-1]
        last = self.blocking_calls[-1] if self.blocking_calls else None
        is_implicit = last and last.name == "Finalize" and rank.returned and not last.where
        return None if is_implicit else last

    @property
    def call(self) -> Event | None:
        """Return the last event if it is an MPI call."""
        return self.last_event if self.last_event and self.last_event.is_mpi else None

    @functools.cached_property
    def awaited(self) -> list[Event]:
        """Return the operations that the rank's call needs to complete."""
        return self.needed_by(self.call) if self.call else []

    def needed_by(self, call: Event) -> list[Event]:
        """Return the call itself, or the requests that it waits or polls for."""
        if call.category == "poll" and self.polls:
            # One slot serves a whole loop over requests, so each of them names a different turn of it.
            loop_began = max((e.number for e in self.evidence.events if e.category != "poll"), default=0)
            tested = [event for event in self.unsettled if event.state == State.PENDING and event.waiter > loop_began]
            return tested + [poll for poll in self.polls if poll.recv]
        if call.category == "wait" or (call.category == "poll" and not call.recv):
            unfinished = (State.PENDING, State.FAILED)
            return [event for event in self.unsettled if event.waiter == call.number and event.state in unfinished]
        return [call]

    @functools.cached_property
    def in_flight(self) -> list[Transfer]:
        """Return every buffer that MPI might have been touching. Any call can move any pending request along."""
        awaited = {event.number for event in self.awaited}
        others = (e for e in self.unsettled if e.state == State.PENDING and e.number not in awaited)
        return transfers([*self.awaited, *others])

    @property
    def stack(self) -> tuple[Frame, ...]:
        return self.evidence.raised.stack if self.evidence.raised else self.evidence.stack

    @property
    def where(self) -> Where | None:
        if self.state == "finished":
            return None
        if self.call and self.call.category == "poll" and self.call.where:
            return self.call.where  # the stack was taken anywhere in the loop
        event = self.last_event or (self.last_seen if self.state != "aborted" else None)
        return innermost_user_line(self.stack) or (event.where if event else None)

    @property
    def last_seen(self) -> Event | None:
        """Return the last call of a rank that is in none now, and that has left no stack."""
        has_no_place = not (self.last_event or self.stack or self.evidence.fault or self.state == "finished")
        return self.evidence.last_call if has_no_place else None

    @property
    def library(self) -> str | None:
        """Return the well-known library that made the rank's MPI call, such as "HDF5"."""
        if not self.call or self.evidence.fault:
            return None
        caller = next((frame for frame in self.evidence.native_stack if not _MPI_FRAME.search(frame)), "")
        return next((name for name, pattern in _LIBRARIES.items() if re.search(pattern, caller)), None)


def _by_communicator(events: list[Event]) -> dict[Communicator, list[Event]]:
    grouped: dict[Communicator, list[Event]] = {}
    for communicator, run in itertools.groupby(events, attrgetter("communicator")):
        if communicator:
            grouped.setdefault(communicator, []).extend(run)
    return grouped


def transfers(events: Iterable[Event]) -> list[Transfer]:
    return [Transfer(event, role, argument) for event in events for role, argument in event.arguments]


def _recorded_abort(rank: RankEvidence) -> PrintedAbort | None:
    return PrintedAbort(rank.rank, 1, by_mpi=True, error=rank.fatal_error) if rank.fatal_error else None


def endings_of(ranks: Iterable[RankEvidence], launcher_output: str = "") -> list[RankEnding]:
    """Return each rank's ending, counting aborts that are known only from what MPI printed."""
    endings = [RankEnding(rank, _recorded_abort(rank)) for rank in ranks]
    # MPI prints its complaint before anything else can notice the failure.
    when = min((ending.evidence.failed_at for ending in endings if ending.evidence.failed_at), default=1.0) - 1e-6
    is_on_record = any(ending.evidence.mpi_recorded for ending in endings)
    for abort in printed_aborts([ending.evidence for ending in endings], launcher_output):
        rank = endings[abort.rank].evidence
        if rank.returncode == 0 and abort.code % 256:
            continue  # the rank outlived it, so it was another program's, such as a subprocess's
        # The record knows better who called MPI_Abort: the printed rank may be that of a smaller communicator.
        if rank.abort_code is None and not rank.raised and (abort.by_mpi or not is_on_record):
            failed_at = (rank.failed_at or when) if rank.mpi_recorded and rank.returncode else when
            aborted = replace(rank, abort_code=abort.code, failed_at=failed_at)
            endings[abort.rank] = RankEnding(aborted, abort if abort.by_mpi else None)
    return endings


def failures(endings: Iterable[RankEnding]) -> list[RankEnding]:
    """Return the ranks that failed, in the order in which they did."""
    failed = [ending for ending in endings if ending.failed]
    # MPI's abort is seen only when its rank has exited, and by then it may have broken another rank's Finalize.
    has_mpi_aborted = any(ending.fatal_error and not ending.is_finalizing for ending in failed)

    def order(ending: RankEnding) -> tuple[bool, float]:
        return has_mpi_aborted and ending.is_finalizing, ending.evidence.failed_at or 0

    return sorted(failed, key=order)
