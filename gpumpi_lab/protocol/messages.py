"""Defines the messages that the client, a supervisor and its engine send each other."""

import json
from time import time as now
from typing import Any, Literal

import msgspec

from gpumpi_lab.model.evidence import Fault, KernelFault, Raised
from gpumpi_lab.model.machine import Machine
from gpumpi_lab.model.source import Frame, Where
from gpumpi_lab.protocol.output import CappedOutput


class Message(msgspec.Struct, frozen=True, tag=True):
    """Every message carries the name of its class, by which the receiver tells it from the others."""


# From the client to a supervisor.


class Spawn(Message, frozen=True):
    """Start the engine: by asking the fork server at this socket, or else by running the command."""

    command: list[str]
    env: dict[str, str]
    fork_server: str | None


class Register(Message, frozen=True):
    """Have the engine register with the controller. Without a profile folder, the supervisor makes one."""

    connection: dict[str, Any]
    profile: str | None
    engine_id: int


class RollCall(Message, frozen=True):
    """Answer with `Present` if the engine is still there.

    With `whole_output`, leave nothing out of the coming run's output, and keep in step with `Printed`.
    """

    whole_output: bool = False
    has_input: bool = False


class Printed(Message, frozen=True):
    """The client has passed on so many more bytes of the rank's output."""

    count: int


class Input(Message, frozen=True):
    """Add this to the rank's standard input. No bytes mark its end."""

    data: bytes


class Inspect(Message, frozen=True):
    """Answer with a `Report`. A rank that is in no call gives its stack only if this is `final`, and then stops."""

    final: bool = True


class Stop(Message, frozen=True):
    """End the rank, and exit."""


class ToDebugger(Message, frozen=True):
    """Pass this line to the rank's debugger. It is a `Command` of `protocol.debugging`."""

    line: str


Order = Spawn | Register | RollCall | Printed | Input | Inspect | Stop | ToDebugger


# From an engine to its supervisor, which keeps these to itself.


class SharedFiles(Message, frozen=True):
    """MPI has made these files in /dev/shm."""

    paths: list[str]


class SilentThreads(Message, frozen=True):
    """These threads belong to the lab, MPI or CUDA, and will send nothing for the program."""

    threads: list[int]


class BecomingNative(Message, frozen=True):
    """The engine is about to turn into a native command."""


class GpuCoreExpected(Message, frozen=True):
    """A kernel's fault will be dumped into this folder. The supervisor reads it with the debugger, and removes it."""

    folder: str
    debugger: str


class CellSource(Message, frozen=True):
    """The program is a notebook's cell, whose lines are in no file."""

    name: str
    text: str


class OwnCode(Message, frozen=True):
    """The files whose paths begin so are the program's own, though they may be installed."""

    prefix: str


class Idle(Message, frozen=True):
    """The program has ended cleanly, and the engine waits for another."""


SupervisorNote = SharedFiles | SilentThreads | BecomingNative | GpuCoreExpected | CellSource | OwnCode | Idle


# From an engine to the client, through its supervisor.


class Unfit(Message, frozen=True):
    """This host has no usable MPI or GPU."""

    problem: str


class Ready(Message, frozen=True):
    """The engine has registered, and waits before MPI_Init."""

    engine_id: int
    machine: Machine


class Started(Message, frozen=True):
    """The program is starting."""


class DeviceChosen(Message, frozen=True):
    """The program uses this GPU."""

    name: str


class Initialised(Message, frozen=True):
    """MPI_Init has returned. `aware` is the library's own word on whether it handles GPU memory."""

    size: int
    aware: bool | None


class KernelFaulted(Message, frozen=True):
    """A kernel has made an illegal access, as the emulated device or a GPU core dump shows."""

    fault: KernelFault


class SetTooLate(Message, frozen=True):
    """The program has set these variables, which the libraries that the engine had imported had read already."""

    names: tuple[str, ...]


class BreakpointPassed(Message, frozen=True):
    """The program has called `breakpoint()` here, outside a debugging session."""

    where: Where


class ExceptionRaised(Message, frozen=True):
    """An exception has ended the program."""

    raised: Raised
    time: float = msgspec.field(default_factory=now)


class CellEnded(Message, frozen=True):
    """A cell of `%%px` has ended. An exception in one is no failure of the rank, unless other ranks wait for it."""

    raised: Raised | None
    time: float = msgspec.field(default_factory=now)


class Aborting(Message, frozen=True):
    """The program is calling MPI_Abort."""

    code: int
    time: float = msgspec.field(default_factory=now)


class Returned(Message, frozen=True):
    """The script has reached its end, or has called `sys.exit`. The process has yet to exit."""

    status: int
    time: float = msgspec.field(default_factory=now)


ClientNote = (
    Unfit
    | Ready
    | Started
    | DeviceChosen
    | Initialised
    | KernelFaulted
    | SetTooLate
    | BreakpointPassed
    | ExceptionRaised
    | CellEnded
    | Aborting
    | Returned
)
Note = SupervisorNote | ClientNote


# From a supervisor to the client.


class Hello(Message, frozen=True):
    """The supervisor has started on this host, and waits for `Spawn`."""

    host: str


class Vanished(Message, frozen=True):
    """The supervisor was killed. Its stub sends this."""

    time: float


class Present(Message, frozen=True):
    """The engine is still there. This answers a `RollCall`."""


class Output(Message, frozen=True):
    """The rank has written this to "stdout" or "stderr"."""

    stream: str
    output: CappedOutput


class InputState(Message, frozen=True):
    """This says what the program has done with its standard input."""

    taken: int = 0  # bytes
    blocked: bool = False  # it is waiting in a read
    wanted: bool = False  # it is blocked, or may be waiting in another way
    found_empty: bool = False  # it has read, and had been given no input


class Progressed(Message, frozen=True):
    """The rank has begun or completed an MPI call or GPU work, the last of them so long ago."""

    seconds_ago: float


class Blocked(Message, frozen=True):
    """The rank has stayed in the MPI call with this number. 0 means that it is in none."""

    call: int


class RecordCopy(Message, frozen=True):
    """This is the flight record as it was at `time`, with the user's line for each of its sites.

    It is sent by itself when Slurm may be about to kill the supervisor.
    """

    data: bytes = b""
    places: list[tuple[int, Where]] = []
    time: float = 0.0
    unchecked: list[str] = []


class Whereabouts(Message, frozen=True):
    """This says where the rank is, or where it crashed."""

    stack: tuple[Frame, ...] = ()
    native_stack: tuple[str, ...] = ()
    other_threads: bool = False
    fault: Fault | None = None


Occasion = Literal["inspected", "unasked", "idle", "exited", "abandoned"]


class Report(Message, frozen=True):
    """This holds everything that the rank has left so far. It was `abandoned` if its launcher has gone."""

    occasion: Occasion
    time: float
    record: RecordCopy
    whereabouts: Whereabouts
    returncode: int | None
    is_lost: bool  # the rank went with its shim, which is no fault of the program


class FromDebugger(Message, frozen=True):
    """The rank's debugger has written this line. It is an `Event` of `protocol.debugging`."""

    line: str


News = (
    ClientNote
    | Hello
    | Vanished
    | Present
    | Output
    | InputState
    | Progressed
    | Blocked
    | RecordCopy
    | Report
    | FromDebugger
)


class Envelope(Message, frozen=True):
    """This wraps news with the token of its engine set, and the sender's rank if the launcher gave it one."""

    token: str
    rank: int | None
    news: News


# From a supervisor to a fork server.


class ForkRequest(Message, frozen=True):
    """Fork an engine with these variables and cores. `numbers` says where to put the descriptors sent before."""

    env: dict[str, str]
    numbers: list[int]
    cores: list[int]


def encode(message: Message) -> bytes:
    """Return the message as one line."""
    # msgspec's own encoders refuse the lone surrogates with which Python holds names that are not UTF-8.
    return json.dumps(msgspec.to_builtins(message)).encode() + b"\n"


def decode(line: str | bytes | bytearray, expected: Any) -> Any:
    """Return the message in the line, which must be of the expected class or union of classes."""
    return msgspec.convert(json.loads(line), expected)
