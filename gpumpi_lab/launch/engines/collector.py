"""Collects one rank's evidence as its supervisor's messages come in."""

import math
import signal
from dataclasses import replace
from time import monotonic, time
from typing import Any

from gpumpi_lab.model.evidence import RankEvidence
from gpumpi_lab.protocol import messages
from gpumpi_lab.protocol.decoding import with_record
from gpumpi_lab.protocol.output import CappedOutput


class Collector:
    """A collector is the client's view of one rank: its state, and its evidence so far.

    An `EngineSet` makes one when the rank's supervisor says hello, and keeps it as long as the set lives. `begin`
    clears it for each assignment.
    """

    def __init__(self, rank: int, host: str, supervisor: bytes) -> None:
        self.rank, self.host, self.supervisor = rank, host, supervisor
        self.engine_id: int | None = None
        self.abandoned = False  # its launcher or its supervisor has gone, so no more news will come
        self.known = RankEvidence(rank)
        self.begin()

    def begin(self) -> None:
        """Forget the last assignment, except for what was learnt in MPI_Init, which will not come again."""
        last = self.known
        self.known = RankEvidence(self.rank, self.host, world_size=last.world_size, mpi_says_aware=last.mpi_says_aware)
        self.output = {"stdout": CappedOutput(), "stderr": CappedOutput()}
        self.present = self.started = self.idle = False
        self.blocked_in = 0
        self.reports = 0
        self.last_complaint = -math.inf  # when its standard error last came, by the client's clock
        self.input = messages.InputState()
        self.last_cell: messages.CellEnded | None = None
        self.unprinted = 0  # bytes of its output that the listener has yet to pass on
        self._record = messages.RecordCopy()

    @property
    def exited(self) -> bool:
        return self.known.returncode is not None

    @property
    def gone(self) -> bool:
        return self.exited or self.abandoned

    @property
    def at_rest(self) -> bool:
        """Return whether nothing more is to be learnt by leaving the rank alone.

        A rank that is aborting is not at rest, since it has yet to say so. Nor is a script that has ended, well or
        badly, until its exit handlers have run and it is in MPI_Finalize.
        """
        stopped = self.idle or self.blocked_in
        return self.gone or (bool(stopped) and self.known.abort_code is None)

    @property
    def is_exiting(self) -> bool:
        """Return whether its script has ended, and its exit handlers may still be at work."""
        known = self.known
        return bool(known.raised or known.returned) and not (
            self.at_rest or known.fault or known.abort_code is not None
        )

    def evidence(self, ranks: int) -> RankEvidence:
        """Return what is known so far of this rank, which is one of so many."""
        stdout, stderr = (output.text() for output in self.output.values())
        copy = self._record
        known = replace(self.known, stdout=stdout, stderr=stderr, seen_at=copy.time, unchecked=tuple(copy.unchecked))
        return with_record(known, copy.data, dict(copy.places), ranks)

    def take(self, news: messages.News) -> None:
        match news:
            case messages.Output(stream, output):
                self.output[stream].extend(output)
                if stream == "stderr":
                    self.last_complaint = monotonic()
            case messages.InputState(taken, blocked, _, found_empty):
                self.input = news
                self._learn(input_bytes=taken, waits_for_input=blocked, found_no_input=found_empty)
            case messages.RecordCopy():
                self._record = news
                self._learn(stack=(), native_stack=())  # those of an earlier report are of an earlier call
            case messages.Vanished(when):
                self.abandoned = True
                self._learn(lost_at=when)
            case messages.Ready(engine_id):
                self.engine_id = engine_id
            case messages.Present():
                self.present = True
            case messages.Started():
                self.started = True
            case messages.Blocked(call):
                self.blocked_in = call
            case messages.DeviceChosen(name):
                self._learn(device=name)
            case messages.Initialised(size, aware):
                self._learn(world_size=size, mpi_says_aware=aware)
            case messages.KernelFaulted(fault):
                self._learn(kernel_fault=fault)
            case messages.SetTooLate(names):
                self._learn(set_too_late=names)
            case messages.BreakpointPassed(where):
                self._learn(passed_breakpoint=where)
            case messages.ExceptionRaised(raised, when):
                self._fail(when, raised=raised)
            case messages.CellEnded():
                self.last_cell = news
            case messages.Aborting(code, when):
                self._fail(when, abort_code=code)
            case messages.Returned(status, when) if status:
                self._fail(when, returned=True, exit_request=status)
            case messages.Returned():
                self._learn(returned=True)
            case messages.Report():
                self._take_report(news)

    def _take_report(self, report: messages.Report) -> None:
        self._record = report.record
        if report.occasion != "unasked":
            self.reports += 1
        self.idle = self.idle or report.occasion == "idle"
        self.abandoned = self.abandoned or report.occasion == "abandoned"
        found = report.whereabouts
        self._learn(idle=self.idle)
        self._learn(stack=found.stack, native_stack=found.native_stack, other_threads=found.other_threads)
        if report.is_lost:
            self._learn(lost_at=self.known.lost_at or report.time)
        if found.fault:
            self._fail(found.fault.time, fault=found.fault)
        if report.occasion == "exited":
            self._learn(returncode=report.returncode)
            if report.returncode:
                self._fail(report.time)

    def take_as_killed(self) -> None:
        """Record that the rank was killed, for when its supervisor did not live to say so."""
        self._fail(time(), returncode=-signal.SIGKILL)

    def _learn(self, **facts: Any) -> None:
        self.known = replace(self.known, **facts)

    def _fail(self, when: float, **facts: Any) -> None:
        """Record the facts of a failure. The time of the rank's first failure is kept."""
        self._learn(failed_at=self.known.failed_at or when, **facts)
