"""Works out who waits for whom, and whether anyone can still go on. A rank in doubt counts as able to."""

import bisect
import functools
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from gpumpi_lab.diagnosis.live.endings import RankEnding, Transfer, transfers
from gpumpi_lab.diagnosis.live.mpi.channels import Channels, fits
from gpumpi_lab.diagnosis.live.mpi.matching import replayed_matches, unresolved_receives
from gpumpi_lab.diagnosis.live.mpi.meetings import disagreement
from gpumpi_lab.diagnosis.phrases import describe_message
from gpumpi_lab.model.events import ANY, NOBODY, PROC_NULL, UNORDERED, Communicator, Event, State
from gpumpi_lab.model.run import Wait
from gpumpi_lab.protocol.record import RING_SLOTS

EAGER_BYTES = 64 * 1024  # a send up to this size may have completed with no receive
QUICK_BYTES = 8 << 20  # matched messages of up to this size in all take far less time than a standstill lasts
_MODELLED = ("message", "probe", "collective", "wait", "poll")
_ACTIVE = (State.IN_CALL, State.PENDING, State.ABANDONED)


class Blockage(NamedTuple):
    """This is an operation that has no counterpart, and so keeps its rank waiting."""

    wait: Wait
    event: Event
    transfer: Transfer | None  # None for a collective

    @property
    def may_be_buffered(self) -> bool:
        if not self.transfer or self.transfer.role != "send":
            return False
        return self.transfer.argument.nbytes <= EAGER_BYTES and self.event.send_mode != "synchronous"


def blockages_of(endings: list[RankEnding], channels: Channels) -> list[Blockage]:
    """Return what each rank waits for, or nothing unless every rank has left MPI or is in calls that cannot return."""
    waiting = [ending for ending in endings if ending.state == "waiting" and not ending.is_finalizing]
    stuck = {ending.rank for ending in waiting}
    if any(ending.failed or not (ending.rank in stuck or ending.has_left_mpi) for ending in endings):
        return []
    # One rank is in a callback of Finalize, so the others may be on their way through theirs.
    is_in_callback = any(event.name == "Finalize" for ending in waiting for event in ending.unsettled)
    if is_in_callback and any(ending.is_finalizing for ending in endings):
        return []
    matcher, blockages = _Matcher(endings, channels), []
    for ending in waiting:
        for call in ending.blocking_calls:
            if not (unmatched := matcher.unmatched(ending, call)):
                return []
            blockages += unmatched
    return blockages


def needing_others(endings: list[RankEnding], channels: Channels) -> set[int]:
    """Return the ranks whose calls cannot return until another rank goes on, whether or not any will."""
    matcher = _Matcher(endings, channels)

    def needs_others(ending: RankEnding, call: Event) -> bool:
        return any(not blockage.may_be_buffered for blockage in matcher.unmatched(ending, call))

    return {
        ending.rank
        for ending in endings
        if ending.is_finalizing
        or (ending.state == "waiting" and all(needs_others(ending, call) for call in ending.blocking_calls))
    }


class _Matcher:
    """This looks for the counterparts of the operations that ranks wait for. It is made for one verdict."""

    def __init__(self, endings: list[RankEnding], channels: Channels) -> None:
        self._endings, self._channels = endings, channels
        self._awaited_in = functools.cache(self._find_awaited)
        self._unresolved = functools.cache(lambda rank: unresolved_receives(endings[rank]))
        self._inexact = functools.cache(channels.inexact)
        self._paired: set[tuple[int, int, str]] = set()  # a rank, an event's number and a role
        self._taken: Counter[tuple[Communicator | None, int, int, int]] = Counter()
        for sender, send, receiver, receive in replayed_matches(endings, channels):
            assert send.send
            self._paired |= {(sender, send.number, "send"), (receiver, receive.number, "recv")}
            self._taken[send.communicator, sender, receiver, send.send.tag] += 1

    def unmatched(self, ending: RankEnding, call: Event) -> list[Blockage]:
        """Return why the call cannot return, or nothing if it might."""
        overflowed = sum(event.state == State.PENDING for event in ending.unsettled) >= RING_SLOTS - 1
        polls = ending.polls if call.category == "poll" else []
        if overflowed or any(poll.detail for poll in polls) or call.category not in _MODELLED:
            return []
        if call.category == "poll" and not polls:
            return []  # it is not in a loop, and so will return
        needed = ending.needed_by(call)
        needs = [need for event in needed for need in self._needs(ending.rank, event)]
        missing = [need for need in needs if need]
        needs_only_one = call.name in ("Waitany", "Waitsome") or any(poll.name != "Testall" for poll in polls)
        if needs_only_one and len(missing) < len(needs):
            return []
        unbuffered = [blockage for blockage in missing if not blockage.may_be_buffered]
        if proven := [blockage for blockage in unbuffered if not self._may_have_been_sent(blockage)]:
            return proven
        # What seems to be missing may have completed, and MPI may be busy with the rest of the call.
        return (unbuffered or missing) if len(missing) == len(needs) or _are_quick(needed) else []

    def _may_have_been_sent(self, blockage: Blockage) -> bool:
        """Return whether this is a receive whose message may have been sent, uncounted, before it was posted."""
        transfer = blockage.transfer
        return bool(transfer and transfer.role == "recv" and self._is_uncounted(blockage.wait.rank, transfer))

    def _is_uncounted(self, rank: int, transfer: Transfer) -> bool:
        """Return whether either end of the message has lost count."""
        assert transfer.event.communicator
        inexact, peer = self._inexact(transfer.event.communicator), transfer.argument.peer
        return rank in inexact or peer in inexact or (peer == ANY and bool(inexact))

    def _needs(self, rank: int, event: Event) -> Iterator[Blockage | None]:
        """For each thing that the operation needs, yield its blockage, or None if it may be there."""
        if not event.communicator or event.category == "opaque":
            yield None
        elif event.category == "collective":
            awaited = self._awaited_in(event.communicator, event.order).get(rank)
            yield Blockage(Wait(rank, awaited, event.name), event, None) if awaited else None
        else:
            for transfer in transfers([event]):
                peer = transfer.argument.peer
                if peer == NOBODY or (peer != PROC_NULL and self._has_counterpart(rank, transfer)):
                    yield None
                elif peer != PROC_NULL:
                    peers = event.communicator.members if peer == ANY else (peer,)
                    yield Blockage(Wait(rank, peers, describe_message(transfer)), event, transfer)

    def _find_awaited(self, communicator: Communicator, order: int) -> dict[int, tuple[int, ...]]:
        """Return for each rank in this collective the members that have not entered it, or that disagree with it."""
        meeting, absent = {}, []
        for ending in (self._endings[member] for member in communicator.members):
            events = ending.collectives.get(communicator, [])
            if order == UNORDERED or not ending.has_counted_collectives(communicator):
                return {}
            if not events or events[-1].order < order:
                absent.append(ending.rank)
            elif (event := events[bisect.bisect_left(events, order, key=lambda event: event.order)]).order == order:
                meeting[ending.rank] = event
        # The program's own operator can keep a rank in a reduction for long after the others have left it.
        if any(map(_has_own_operator, meeting.values())) and all(
            self._endings[rank].may_have_lost_collectives(communicator) for rank in absent
        ):
            absent = []
        awaited = dict.fromkeys(meeting, tuple(absent))
        if meeting and (found := disagreement(meeting)):
            for side in found.sides:
                others = tuple(sorted(set(communicator.members) - set(side)))
                # Where the amounts between some pair are wrong, it is not known which pair.
                awaited |= dict.fromkeys(side, others) if others else {rank: _all_but(side, rank) for rank in side}
        return awaited

    def _has_counterpart(self, rank: int, transfer: Transfer) -> bool:
        argument, communicator = transfer.argument, transfer.event.communicator
        assert communicator
        if self._is_uncounted(rank, transfer):
            return self._may_have_counterpart(rank, transfer)
        is_unplaced = argument.order == UNORDERED and transfer.event.category == "message"
        if is_unplaced or (rank, transfer.event.number, transfer.role) in self._paired:
            return True
        if transfer.role == "send":
            receiver = argument.peer
            if self._channels.received(communicator, rank, receiver, argument.tag) > argument.order:
                return True
            return any(
                event.recv and fits(event.recv, rank, argument.tag)
                for event in self._unresolved(receiver).get(communicator, ())
                if (receiver, event.number, "recv") not in self._paired
            )
        if argument.order >= 0:
            return self._channels.sent(communicator, argument.peer, rank, argument.tag) > argument.order
        return any(
            fits(argument, backlog.sender, backlog.tag)
            and len(backlog.orders) > self._taken[communicator, backlog.sender, rank, backlog.tag]
            for backlog in self._channels.backlogs_of(communicator, rank)
        )

    def _may_have_counterpart(self, rank: int, transfer: Transfer) -> bool:
        """Where counting has lapsed, take any fitting call that was alive during this one for the other side."""
        argument, event = transfer.argument, transfer.event
        assert event.communicator
        for peer in event.communicator.members if argument.peer == ANY else (argument.peer,):
            if not self._endings[peer].evidence.mpi_recorded:
                return True
            for other in self._endings[peer].evidence.events:
                if not other.is_mpi or not (other.state in _ACTIVE or other.end >= event.start):
                    continue
                if other.category in ("message", "probe") and not other.communicator:
                    return True
                if other.communicator != event.communicator or other.category == "collective":
                    continue
                if transfer.role == "send" and other.recv and fits(other.recv, rank, argument.tag):
                    return True
                if (
                    transfer.role == "recv"
                    and other.send
                    and other.send.peer == rank
                    and fits(argument, peer, other.send.tag)
                ):
                    return True
        return False


def _has_own_operator(collective: Event) -> bool:
    """Return whether it is a reduction whose operator is not one of MPI's, which the record would name."""
    name = collective.name.lower()
    return ("reduce" in name or name.endswith("scan")) and not collective.detail


def _are_quick(events: list[Event]) -> bool:
    """Return whether these are all messages that cannot hold a rank up for long, once they have been matched."""
    if any(event.category != "message" or not event.communicator for event in events):
        return False
    buffers = [transfer.argument for transfer in transfers(events)]
    # MPI may copy a device buffer with gaps one element at a time.
    has_many_pieces = any(buffer.span > buffer.nbytes > EAGER_BYTES for buffer in buffers)
    return not has_many_pieces and sum(buffer.nbytes for buffer in buffers) <= QUICK_BYTES


def _all_but(ranks: list[int], rank: int) -> tuple[int, ...]:
    return tuple(other for other in ranks if other != rank)
