"""Holds all that is known when a run ends, before anything is concluded from it."""

from dataclasses import dataclass, field
from typing import Literal

from gpumpi_lab.model.cluster.allocation import JobState
from gpumpi_lab.model.events import Channel, Event
from gpumpi_lab.model.machine import Machine, Switches
from gpumpi_lab.model.settings import Settings
from gpumpi_lab.model.source import Frame, Where
from gpumpi_lab.model.target import Target
from gpumpi_lab.model.values import ChecksumLog, Sighting

# Why the lab stopped watching. At a "standstill" no rank can go on; "lost" is a launcher that went away, or a
# recorded job whose evidence just ends. Only a recorded job can still be "running".
StopReason = Literal["completed", "failed", "standstill", "deadline", "stopped", "lost", "running"]


@dataclass(frozen=True)
class Variable:
    """This describes a local variable of the frame in which an exception was raised."""

    name: str
    description: str


@dataclass(frozen=True)
class Raised:
    """This describes the exception that ended a rank's program."""

    type: str
    message: str
    stack: tuple[Frame, ...]
    family: str  # mpi, cuda, unsupported, input, wrong-data, or "" for any other
    code: str  # the name of an MPI error class or a CUDA error
    variables: tuple[Variable, ...] = ()


@dataclass(frozen=True)
class Fault:
    """This describes a fatal signal, as the rank's own handler saw it."""

    time: float
    signal: int
    address: int | None  # None unless the hardware raised it
    native_stack: tuple[str, ...]
    code: int = 0  # si_code


@dataclass(frozen=True)
class Access:
    """This is one of the two accesses of a race."""

    what: str
    writes: bool
    where: Where | None


@dataclass(frozen=True)
class Race:
    """This describes two accesses to the same memory with nothing to order them."""

    cause: str
    proven: bool
    memory: str
    nbytes: int
    earlier: Access
    later: Access
    # The rest says why it is not proven.
    only_a_pointer: bool = False  # it is not known what the kernel does with the buffer
    usually_finished: bool = False  # CUDA does not promise that the earlier work has finished, but it usually has
    order_unseen: bool = False  # the host may have waited in a way that cannot be seen
    provable: bool = False  # races=prove would settle it


@dataclass(frozen=True)
class Misuse:
    """This describes an argument that the standard forbids."""

    text: str
    where: Where | None
    refused: bool  # the call returned an error, which the program may have expected


@dataclass(frozen=True)
class Leak:
    """This counts the handles of one kind that were still there after MPI_Finalize."""

    kind: str
    count: int
    where: Where | None  # one of them was made here


@dataclass(frozen=True)
class GpuError:
    """This describes an error that the GPU reported, whether or not the program checked for it."""

    error: str
    where: Where | None
    suspects: str
    launched_at: Where | None


@dataclass(frozen=True)
class KernelFault:
    """This describes an illegal access that the emulated device caught, or that a GPU core dump shows."""

    kernel: str
    problem: str
    where: Where | None


@dataclass(frozen=True)
class RankEvidence:
    """This holds what is known of one rank. Its `Collector` fills it in as messages arrive."""

    rank: int
    host: str = ""
    device: str | None = None
    stdout: str = ""
    stderr: str = ""
    events: tuple[Event, ...] = ()
    stack: tuple[Frame, ...] = ()
    other_threads: bool = False  # the program has threads that might still call MPI
    returned: bool = False  # the script reached its end; the process may still have to exit
    idle: bool = False  # it will not exit, because its engine is kept for another run
    returncode: int | None = None  # None if it lived until the lab ended it; minus the signal's number
    exit_request: int | None = None  # of sys.exit
    abort_code: int | None = None
    failed_at: float | None = None
    lost_at: float | None = None  # when the lab's own process for it was killed, and took it along
    raised: Raised | None = None
    fault: Fault | None = None
    world_size: int | None = None
    mpi_says_aware: bool | None = None  # the library's own answer after MPI_Init
    races: tuple[Race, ...] = ()
    kernel_fault: KernelFault | None = None
    native_stack: tuple[str, ...] = ()  # of the fault, or of the call that it was in; innermost first
    channels: tuple[Channel, ...] = ()
    misuses: tuple[Misuse, ...] = ()
    leaks: tuple[Leak, ...] = ()
    gpu_errors: tuple[GpuError, ...] = ()
    sightings: tuple[Sighting, ...] = ()  # of NaNs and infinities, in order
    checksums: ChecksumLog | None = None
    unchecked: tuple[str, ...] = ()  # sentences on what the recorder could not see
    mpi_recorded: bool = False  # the recorder saw MPI_Init, and knew the MPI
    finalized: bool = False
    seen_at: float = 0.0  # when the record was copied, by the rank's clock
    input_bytes: int = 0  # that it has read of its standard input
    waits_for_input: bool = False
    found_no_input: bool = False  # it read its standard input, and had been given none
    set_too_late: tuple[str, ...] = ()  # variables, after the engine's libraries had read them
    passed_breakpoint: Where | None = None  # the first call of `breakpoint()`, outside a debugging session
    paused: bool = False  # by the user of a debugging session, who then stopped it
    never_started: bool = False  # the engines failed before it had the program
    # The rest is known only of a recorded job's rank.
    fatal_error: str = ""  # MPI's words for the error with which it ended the rank
    silent: bool = False  # its evidence is missing, or ends before that of the others
    last_call: Event | None = None  # with a line; it stands in for a stack that could not be taken


@dataclass(frozen=True)
class Pace:
    """This says how a run was getting on when it ended. Progress is output, a completed MPI call or GPU work."""

    quiet_seconds: float  # since the last progress
    longest_pause: float  # between two signs of progress
    renewed: bool  # progress put its deadline off


@dataclass(frozen=True)
class StepEnding:
    """This holds what is known of the end of a recorded job's step, beyond what its ranks show."""

    job: JobState | None  # if Slurm says that it has ended
    signal: str | None  # that came from outside
    ended_by_lab: bool  # for a proven deadlock
    quiet_seconds: float  # since the last MPI call or GPU work
    is_stalled: bool  # that is longer than `--stall`, on every node
    lost_ranks: tuple[int, ...]  # their nodes stopped without a word, before anything else went wrong
    short_of_memory: tuple[str, ...]  # the hosts whose kernel killed a process as a rank died


@dataclass(frozen=True)
class Evidence:
    """This holds everything from which a run is judged. `RunRequest` puts it together, and `judge` reads it."""

    stop_reason: StopReason
    seconds: float
    settings: Settings
    target: Target
    machine: Machine
    switches: Switches
    ranks: tuple[RankEvidence, ...]
    launcher_output: str = ""
    sources: dict[str, list[str]] = field(default_factory=dict)  # the lines of the user's files
    ended_job: JobState | None = None  # the Slurm job, if it stopped running under the ranks
    pace: Pace | None = None
    step_ending: StepEnding | None = None  # of a recorded job

    @property
    def builtin(self) -> bool:
        return self.target.builtin
