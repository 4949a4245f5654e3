"""Works out which send met which receive. A pair is given only where MPI's ordering rules leave no other."""

import itertools
from collections import defaultdict, deque
from collections.abc import Iterator
from typing import NamedTuple

from gpumpi_lab.diagnosis.live.endings import RankEnding
from gpumpi_lab.diagnosis.live.mpi.channels import Channels, fits
from gpumpi_lab.model.events import ANY, UNORDERED, UNRESOLVED, Communicator, Event, State


class Match(NamedTuple):
    """This is a send with the receive that took its message."""

    sender: int
    send: Event
    receiver: int
    receive: Event


def matches(endings: list[RankEnding], channels: Channels) -> Iterator[Match]:
    yield from _counted_matches(endings, channels)
    yield from (match for match in replayed_matches(endings, channels) if match.receive.category == "message")


def _counted_matches(endings: list[RankEnding], channels: Channels) -> Iterator[Match]:
    """Pair the sends and receives that have the same position on the same channel."""
    calls: dict[Communicator, dict[int, list[Event]]] = defaultdict(dict)
    for ending in endings:
        for communicator, events in ending.messages.items():
            calls[communicator][ending.rank] = events
    for communicator, by_rank in calls.items():
        for rank in channels.inexact(communicator) & by_rank.keys():
            # A call that was cancelled had been counted, so the positions of later ones may be too high.
            by_rank[rank] = list(itertools.takewhile(lambda event: event.state != State.ABANDONED, by_rank[rank]))
        outgoing: dict[int, list[tuple[int, list[Event]]]] = defaultdict(list)
        for sender, events in by_rank.items():
            if (communicator, sender) in channels.miscounted:
                continue
            for receiver, sends in _by_destination(events).items():
                outgoing[receiver].append((sender, sends))
        for receiver, events in by_rank.items():
            inbox = {
                (sender, sent.tag, sent.order): event
                for sender, sends in outgoing[receiver]
                for event in sends
                if (sent := event.send)
            }
            for event in events:
                if (room := event.recv) and (send := inbox.get((room.peer, room.tag, room.order))):
                    yield Match(room.peer, send, receiver, event)


def _by_destination(events: list[Event]) -> dict[int, list[Event]]:
    sends = defaultdict(list)
    for event in events:
        if (sent := event.send) and sent.order >= 0:
            sends[sent.peer].append(event)
    return sends


def unresolved_receives(ending: RankEnding) -> dict[Communicator, list[Event]]:
    """Return the receives that have no position yet, because they or earlier ones are unfinished wildcards."""
    found: dict[Communicator, list[Event]] = {}
    if any(event.recv and event.recv.order == UNRESOLVED for event in ending.unsettled):
        for event in ending.evidence.events:
            if event.recv and event.recv.order == UNRESOLVED and event.communicator:
                found.setdefault(event.communicator, []).append(event)
    return found


def replayed_matches(endings: list[RankEnding], channels: Channels) -> Iterator[Match]:
    """Pair the unresolved receives with the messages that are left, for as long as each has only one choice."""
    for ending in endings:
        for communicator, receives in unresolved_receives(ending).items():
            # Receives that completed behind the first may have been overwritten, as matching polls soon are.
            has_all = ending.is_whole and not any(e.category == "poll" and e.recv for e in ending.evidence.events)
            known = receives if has_all else receives[:1]
            yield from _replay(endings, channels, communicator, ending.rank, known)


def _replay(
    endings: list[RankEnding], channels: Channels, communicator: Communicator, receiver: int, receives: list[Event]
) -> Iterator[Match]:
    queues = {
        (backlog.sender, backlog.tag): deque(backlog.orders[: len(receives)])
        for backlog in channels.backlogs_of(communicator, receiver)
    }
    sends = {
        (sender, event.send.tag, event.send.order): event
        for sender in {sender for sender, _ in queues}
        for event in endings[sender].messages.get(communicator, ())
        if event.send and event.send.peer == receiver and event.send.order != UNORDERED
    }
    inexact = channels.inexact(communicator) - {receiver}
    for receive in receives:
        room = receive.recv
        assert room
        if receive.state == State.ABANDONED or room.peer in inexact or (room.peer == ANY and inexact):
            return
        heads = [
            (sender, tag, queue[0]) for (sender, tag), queue in queues.items() if queue and fits(room, sender, tag)
        ]
        if len({sender for sender, _, _ in heads}) > 1 or not all(head in sends for head in heads):
            return
        if heads:
            sender, tag, order = min(heads, key=lambda head: sends[head].number)
            queues[sender, tag].popleft()
            yield Match(sender, sends[sender, tag, order], receiver, receive)
