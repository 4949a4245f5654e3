"""Puts together the node files of one step, on one clock."""

import contextlib
import json
import math
import statistics
import time
from pathlib import Path
from typing import NamedTuple

import msgspec

from gpumpi_lab.diagnosis.phrases import name_ranks
from gpumpi_lab.jobs.folders import NODE_FILES
from gpumpi_lab.jobs.node_file import DamagedFile, NodeFile, NodeFlag, ProcessState, RankHeader, read_node_file
from gpumpi_lab.model.errors import InputError
from gpumpi_lab.model.evidence import Raised
from gpumpi_lab.model.settings import MAX_RECORDED_RANKS
from gpumpi_lab.protocol.record import DamagedRecord, MpiState, Record

# A node that is alive answers an alarm within so long. Those of a large job look for one less often.
ANSWER_SECONDS, ANSWER_SECONDS_IN_A_LARGE_JOB, LARGE_JOB = 1.5, 4.5, 2048
SLACK_SECONDS = 15.0  # for a slow file system, and for a monitor that waits for a verdict


class StepRank(NamedTuple):
    """This is one rank of a step. Adding `shift` to one of its times puts that on the step's clock."""

    node: NodeFile
    header: RankHeader
    record: Record
    shift: float

    @property
    def is_alive(self) -> bool:
        return self.header.state == ProcessState.ALIVE

    @property
    def has_finished(self) -> bool:
        """Return whether it exited with status 0, and not from a handler that a signal ran in the middle of a call."""
        was_interrupted = self.header.signal and self.record.header.open_call
        return self.header.state == ProcessState.EXITED and not (self.header.returncode or was_interrupted)

    @property
    def fatal_error(self) -> str:
        """Return the first line of the MPI error that aborted it, or an empty string."""
        return self.text_of(self.record.header.mpi_error).partition("\n")[0].removesuffix(", error stack:")

    @property
    def raised(self) -> Raised | None:
        """Return the exception that ended a Python rank."""
        if self.record.header.exception:
            with contextlib.suppress(ValueError, RecursionError, msgspec.ValidationError):
                raised = msgspec.convert(json.loads(self.text_of(self.record.header.exception)), Raised)
                return raised if raised.stack else None
        return None

    def text_of(self, name: int) -> str:
        """Return a text of its record, or an empty string if that is damaged."""
        with contextlib.suppress(DamagedRecord):
            return self.record.text_of(name)
        return ""


class Step:
    """A step holds what the nodes of one launch have written so far. It is made for one reading.

    The nodes' clocks may disagree by any amount. They are set by the end of MPI_Init, which all ranks reach together.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.damage: list[str] = []
        nodes = self._read_nodes()
        # A launcher's name for a launch can come again, and then the newer file of a rank stands.
        newest = {part.header.rank: (node, part) for node in nodes for part in node.ranks}
        self.nodes = list(dict.fromkeys(node for node, _ in newest.values()))
        if not self.nodes:
            raise InputError(f"{folder} holds no evidence that can be read. {' '.join(self.damage[:3])}".strip())
        self.first = newest[min(newest)][0]
        self._shifts = _clock_shifts(self.nodes, self.first)
        launched = {rank: StepRank(node, *part, self._shifts[node]) for rank, (node, part) in newest.items()}
        self.size = self._find_size(launched)
        self.ranks = _by_mpi_rank(launched, self.size)
        if missing := [rank for rank in range(self.size) if rank not in self.ranks]:
            self.damage.append(f"The folder has no evidence of {name_ranks(missing)}.")

    def _read_nodes(self) -> list[NodeFile]:
        nodes = []
        for path in sorted(self.folder.glob(NODE_FILES)):
            try:
                nodes.append(read_node_file(path))
            except DamagedFile as reason:
                self.damage.append(f"{path.name} cannot be read: {reason}.")
        self.damage += [node.damage for node in nodes if node.damage]
        return sorted(nodes, key=lambda node: node.header.began)

    def _find_size(self, launched: dict[int, StepRank]) -> int:
        """Return the number of ranks. MPI's word counts where the launcher has given none, or too small a one."""
        by_launcher = max(node.header.world_size for node in self.nodes)
        by_mpi = min(max(rank.record.header.world_size for rank in launched.values()), MAX_RECORDED_RANKS)
        if 0 < by_launcher < by_mpi:
            self.damage.append(
                f"MPI had {by_mpi} ranks, but `record` knew of only {by_launcher}. It must stand between the launcher "
                "and the program, and the launcher must be one that it knows, such as srun or mpiexec."
            )
        return max(by_launcher, by_mpi, max(launched) + 1)

    def heard(self, node: NodeFile) -> float:
        """Return when the node last wrote, on the step's clock."""
        return node.header.heard + self._shifts[node]

    def last_progress(self, node: NodeFile) -> float:
        return node.header.last_progress + self._shifts[node]

    @property
    def began(self) -> float:
        return min(node.header.began + self._shifts[node] for node in self.nodes)

    @property
    def last_heard(self) -> float:
        return max(map(self.heard, self.nodes))

    @property
    def unfinished_nodes(self) -> list[NodeFile]:
        return list(dict.fromkeys(rank.node for rank in self.ranks.values() if rank.is_alive))

    @property
    def seconds_since_heard(self) -> float:
        """Return how long no node has written. Either its clock or the file system's may be behind this machine's."""
        return time.time() - max(max(node.header.heard, node.modified) for node in self.nodes)

    def silent_nodes(self) -> list[NodeFile]:
        """Return the nodes that stopped writing while their ranks were alive, and while others went on."""
        last_heard = self.last_heard
        alarmed = [rank for rank in self.ranks.values() if rank.node.has(NodeFlag.ALARMED)]
        failures = [rank.header.seen + rank.shift for rank in alarmed if not rank.is_alive]
        failures += [rank.record.header.abort_time + rank.shift for rank in alarmed if rank.record.header.abort_time]
        patience = ANSWER_SECONDS_IN_A_LARGE_JOB if self.size > LARGE_JOB else ANSWER_SECONDS
        answers_due = min(failures, default=math.inf) + patience

        def is_silent(node: NodeFile) -> bool:
            heard, period = self.heard(node), node.header.period
            has_missed_summaries = last_heard - heard > 2 * period + min(SLACK_SECONDS, 3 * period)
            has_missed_the_alarm = heard < answers_due < last_heard and not node.has(NodeFlag.ALARMED)
            return has_missed_summaries or has_missed_the_alarm

        return list(filter(is_silent, self.unfinished_nodes))


def _clock_shifts(nodes: list[NodeFile], first: NodeFile) -> dict[NodeFile, float]:
    """Return what to add to each node's times. One whose ranks never finished MPI_Init is set by its own start."""
    startups = {}
    for node in nodes:
        seconds = (part.record.header.initialised - node.header.began for part in node.ranks)
        if plausible := [time for time in seconds if 0 <= time < 1e8]:
            startups[node] = statistics.median(plausible)
    usual = statistics.median(startups.values()) if startups else 0.0
    moments = {node: node.header.began + startups.get(node, usual) for node in nodes}
    return {node: moments[first] - moment for node, moment in moments.items()}


def _by_mpi_rank(launched: dict[int, StepRank], size: int) -> dict[int, StepRank]:
    """Number the ranks as MPI does. Cray's MPICH can be told to order them otherwise than the launcher has."""
    renumbered = {}
    for number, rank in launched.items():
        header = rank.record.header
        is_known = header.mpi_state in (MpiState.RUNNING, MpiState.FINALIZED) and header.world_size == size
        renumbered[header.world_rank if is_known and 0 <= header.world_rank < size else number] = rank
    return renumbered if len(renumbered) == len(launched) else launched
