"""Describes what a rank did, as read back from its flight record."""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from gpumpi_lab.model.signatures import Signature
from gpumpi_lab.model.source import Where

# Peers are ranks of COMM_WORLD, or one of these. ANY also serves as a tag.
ANY = -1
PROC_NULL = -2
NOBODY = -3

# In place of a message's or a collective's position in its sequence.
UNORDERED = -1  # something may have gone uncounted
UNRESOLVED = -2  # nothing has, but this receive or an earlier one is a wildcard whose message is not known

BUFFER_KINDS = ("", "none", "host", "pinned", "managed", "device", "pool")
GPU_ONLY_KINDS = ("device", "pool")
MPI_CATEGORIES = ("message", "probe", "collective", "wait", "poll", "opaque", "lifetime")

_SEND_MODES = {
    **dict.fromkeys(("Ssend", "Issend", "Ssend_init", "ssend", "issend"), "synchronous"),
    **dict.fromkeys(("Bsend", "Ibsend", "Bsend_init", "bsend", "ibsend"), "buffered"),
}


class State(IntEnum):
    """This says how far a recorded call has come."""

    IN_CALL = 1
    PENDING = 2  # the call returned a request that has not completed
    DONE = 3
    FAILED = 4
    ABANDONED = 5  # the request was freed or dropped, so its fate is unknown


@dataclass(frozen=True)
class Communicator:
    """This identifies a communicator by a value that is equal on all its ranks.

    `copy` tells it from the other communicators that have the same members.
    """

    members: tuple[int, ...]
    copy: int

    def __hash__(self) -> int:
        # Not every member is hashed, or each look-up would cost as much as the communicator is large.
        return hash((len(self.members), self.members[:2], self.members[-1], self.copy))


class BufferArgument(NamedTuple):
    """This is the sending or the receiving side of a call: a buffer, and for a message its peer and tag."""

    kind: str  # "none" for pickled objects and probes
    datatype: str  # a basic type such as "float64", or "derived", "pickle", or "" for no data
    address: int  # of the first byte
    nbytes: int  # of all the data
    items: int  # of the datatype, and in a collective for each peer; -1 if the amount is not known
    peer: int
    tag: int
    order: int  # how many messages went before with this communicator, peer and tag
    span: int = 0  # from the first byte to just past the last, gaps included
    signature: Signature | None = None  # of one item, if it can be compared
    uneven: bool = False  # a collective's amounts may differ between its peers, so `items` says nothing
    layout: str = ""  # "C" or "F" for a Python array that is in only one of the two orders
    any_source: bool = False  # the receive was posted with ANY_SOURCE, whether or not `peer` is known by now

    def holds(self, address: int) -> bool:
        return self.address <= address < self.address + (self.span or self.nbytes)


class Event(NamedTuple):
    """This is one call, of MPI or CUDA, in a rank's flight record."""

    number: int
    state: State
    category: str  # one of MPI_CATEGORIES, or kernel, copy, sync, allocation, context, driver
    name: str
    detail: str  # a reduction's operator, a stream, a refused driver call's error, or the maker of a started request
    where: Where | None
    start: float
    end: float
    communicator: Communicator | None
    order: int  # how many collectives went before on the communicator
    root: int
    waiter: int  # the number of the last call that waited for this one's request
    send: BufferArgument | None
    recv: BufferArgument | None
    early: bool  # no event before it has been overwritten
    thread: int = 0
    digest: int | None = None  # of a collective's uneven amounts; if they agree, all ranks' add up to 0 modulo 2**64
    has_request: bool = False  # the call returned before its operation had completed

    @property
    def is_mpi(self) -> bool:
        return self.category in MPI_CATEGORIES

    @property
    def send_mode(self) -> str:
        """Return "synchronous", "buffered" or "standard". A ready send may be carried out as a standard one."""
        return _SEND_MODES.get(self.detail or self.name, "standard")

    @property
    def arguments(self) -> list[tuple[str, BufferArgument]]:
        """Return the call's buffers, each with its role: "send" or "recv"."""
        return [(role, argument) for role, argument in (("send", self.send), ("recv", self.recv)) if argument]


class Channel(NamedTuple):
    """This counts all of a rank's messages with one communicator, peer and tag, however long ago they were.

    With `lost_count`, it says instead that the rank's counts on the communicator cannot be trusted, or with no
    communicator that none of its counts can.
    """

    communicator: Communicator | None
    peer: int
    tag: int
    sent: int
    received: int  # a receive counts once it is posted, but a wildcard only once it has met its message
    last_send: Where | None
    lost_count: bool
