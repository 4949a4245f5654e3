"""Writes the folder of a made-up recorded job, as its monitors would, for what real ranks cannot be made to show.

Each rank has exchanged with its neighbours and reduced until its record was full. Then it does what its `Fate` says.
"""

import json
import signal
import struct
import zlib
from dataclasses import dataclass

from gpumpi_lab.jobs import node_file
from gpumpi_lab.jobs.node_file import NodeFlag, ProcessState
from gpumpi_lab.model.events import ANY, NOBODY, UNORDERED, UNRESOLVED, State
from gpumpi_lab.protocol import record
from gpumpi_lab.protocol.decoding import calls_read

MESSAGE, COLLECTIVE, WAIT, LIFETIME = 0, 2, 3, 6  # these follow native/record.h
HOST_MEMORY, FROM_ANY_SOURCE, HAS_REQUEST = 2, 32, 64
NO_BUFFER = (0, 0, 0, 0, UNORDERED, 0, NOBODY, 0, 0, 0)
CALLS_PER_STEP = 4
STEPS = (record.HEAD_SLOTS + record.RING_SLOTS) // CALLS_PER_STEP
STACK_DEPTH = 12
PROGRAM = "/synthetic/solver"
LINES = {"Irecv": 11, "Isend": 12, "Waitall": 13, "Allreduce": 14, "Recv": 20, "Barrier": 30, "fault": 40}
BEGAN, LAST_CALL = 1.7e9, 1000.0  # the latter, like a fate's times, is in seconds from the former


@dataclass(frozen=True)
class Fate:
    """This says where a rank is at last, and how it ended. By default it is alive, in the barrier."""

    call: str | None = "Barrier"  # or "Recv", which waits for a tag that nobody sends
    source: int = 0
    returncode: int | None = None
    vanished: bool = False
    fault: int = 0
    mpi_error: str = ""
    aborted: float = 0.0  # when it called MPI_Abort
    signalled: float = 0.0
    seen: float = LAST_CALL + 100


@dataclass(frozen=True)
class Node:
    flags: int = NodeFlag.STALLED
    heard: float = LAST_CALL + 100
    last_progress: float = LAST_CALL
    clock_error: float = 0.0


class _Names(bytearray):
    def add(self, data):
        self.extend(struct.pack("<I", len(data)) + data)
        return len(self) - len(data) - 4


def _excerpt(rank, ranks, fate, origin, full):
    names = _Names(8)
    world, double, total = map(names.add, (struct.pack("<iii", ranks, 0, 1), b"1 1:8:MPI_DOUBLE", b"SUM"))
    program, text, sites = names.add(PROGRAM.encode()), {}, {}
    for name, line in LINES.items():
        text[name] = names.add(name.encode())
        positions = (line, *range(100, 99 + STACK_DEPTH))
        sites[name] = names.add(b"".join(record.FRAME.pack(position, program, 0) for position in positions))

    def doubles(address, count, order=UNORDERED, peer=NOBODY, flags=0, tag=0):
        return address, 8 * count, 8 * count, count, order, double, peer, tag, HOST_MEMORY, flags

    def event(name, number, category, send=NO_BUFFER, recv=NO_BUFFER, waiter=0, order=UNORDERED, state=State.DONE):
        start = origin + LAST_CALL * number / (STEPS * CALLS_PER_STEP + 1)
        times = (start, start if state == State.DONE else 0)
        names = (0 if category == WAIT else world, 0, text[name], total if name == "Allreduce" else 0, sites[name])
        return record.EVENT.pack(state, category, 1, number, waiter, *times, order, *names, NOBODY, *send, *recv)

    left, right = (rank - 1) % ranks, (rank + 1) % ranks
    first, last = (calls // CALLS_PER_STEP for calls in calls_read(ranks)) if full else (1, 2)
    slots = []
    for step in (*range(first), *range(STEPS - last, STEPS)):
        number = step * CALLS_PER_STEP + 1
        slots += [
            event("Irecv", number, MESSAGE, (*NO_BUFFER[:-1], HAS_REQUEST), doubles(4096, 64, step, left), number + 2),
            event("Isend", number + 1, MESSAGE, doubles(8192, 64, step, right, HAS_REQUEST), waiter=number + 2),
            event("Waitall", number + 2, WAIT),
            event("Allreduce", number + 3, COLLECTIVE, doubles(16384, 1), doubles(16392, 1), order=step),
        ]
    number = STEPS * CALLS_PER_STEP + 1
    if fate.call == "Barrier":
        slots.append(event("Barrier", number, COLLECTIVE, order=STEPS, state=State.IN_CALL))
    elif fate.call:
        order, flags = (UNRESOLVED, FROM_ANY_SOURCE) if fate.source == ANY else (0, 0)
        room = doubles(4096, 1, order, fate.source, flags, tag=9)
        slots.append(event("Recv", number, MESSAGE, recv=room, state=State.IN_CALL))
    counts = {right: (STEPS, 0), left: (0, STEPS)} if left != right else {left: (STEPS, STEPS)}
    channels = [record.CHANNEL.pack(*count, world, 0, peer, 0, sites["Isend"], 0) for peer, count in counts.items()]
    header = record.Record(b"").header._replace(
        magic=record.MAGIC,
        version=record.VERSION,
        pid=1,
        events=number,
        open_call=number if fate.call else 0,
        slots_used=len(slots),
        channels_used=len(channels),
        mpi_state=record.MpiState.FINALIZED if fate.returncode == 0 else record.MpiState.RUNNING,
        world_size=ranks,
        world_rank=rank,
        initialised=origin + 0.1,
        mpi_version=names.add(b"MPICH Version: 4.3.0"),
    )
    if fate.fault:
        about = {"fault_time": origin + fate.seen, "fault_site": sites["fault"], "fault_code": 1, "fault_thread": 1}
        header = header._replace(fault_signal=fate.fault, events_before_fault=number, **about)
    if fate.aborted:
        header = header._replace(abort_code=7, abort_time=origin + fate.aborted)
    if fate.mpi_error:
        header = header._replace(mpi_error=names.add(fate.mpi_error.encode()), abort_time=origin + fate.seen)
    parts = [record.HEADER.pack(*header._replace(name_bytes=len(names))), *slots, *channels, names]
    return b"".join(parts), first * CALLS_PER_STEP


def _rank_part(rank, ranks, fate, origin, full):
    excerpt, early_calls = _excerpt(rank, ranks, fate, origin, full)
    has_ended = fate.returncode is not None
    state = ProcessState.VANISHED if fate.vanished else ProcessState.EXITED if has_ended else ProcessState.ALIVE
    ending = (state, fate.returncode or 0, signal.SIGTERM if fate.signalled else 0, origin + fate.signalled)
    rest = node_file.RANK_HEADER.pack(0, len(excerpt), rank, *ending, origin + fate.seen, early_calls, 0, b"")[4:]
    return struct.pack("<I", zlib.adler32(rest + excerpt)) + rest + excerpt


def write_step(folder, fates, nodes=None, per_node=2, began=BEGAN, full=False):
    """Write a step with a rank for each fate, and with the `nodes` that are not the default, by their numbers.

    With `full`, each rank has as many calls as a monitor would keep.
    """
    folder.mkdir(parents=True)
    for number, first in enumerate(range(0, len(fates), per_node)):
        node, ranks = (nodes or {}).get(number, Node()), range(first, min(first + per_node, len(fates)))
        origin = began + node.clock_error
        entries = (f"host=n{number}", "program=solver", "checks=on", "races=order", "gpu_core=off")
        text = "".join(f"{entry}\0" for entry in entries).encode()
        times = (origin, origin + node.last_progress, origin + node.heard, 30.0)
        sizes = (len(ranks), len(fates), len(text), zlib.adler32(text))
        header = node_file.NODE_HEADER.pack(node_file.MAGIC, node_file.VERSION, node.flags, *times, *sizes)
        parts = (_rank_part(rank, len(fates), fates[rank], origin, full) for rank in ranks)
        (folder / f"node-{first}.evidence").write_bytes(b"".join([header, text, *parts]))
    lines = [*LINES.values(), *range(100, 99 + STACK_DEPTH)]
    frames = {line: [{"file": "solver.c", "line": line, "text": "", "function": "f", "user": True}] for line in lines}
    (folder / "resolved.json").write_text(json.dumps({"format": 1, "frames": {PROGRAM: frames}}))
    return folder
