"""Runs and steps a native rank, so that it stops only where the user would expect."""

import contextlib
import re
import signal
import time
from dataclasses import dataclass
from typing import Literal

from gpumpi_lab.linux.memory_map import Mapping, mappings_of
from gpumpi_lab.model.source import Frame, where_at
from gpumpi_lab.rank.debugger.native.gdb import Gdb, GdbError, Payload
from gpumpi_lab.rank.user_code import is_user_source

MAX_FRAMES = 256
MAIN_THREAD = "1"
DYING_SECONDS = 30.0  # which leaves time to write a core file


@dataclass(frozen=True)
class Goal:
    """This says where a rank is to stop next, apart from at breakpoints. It also says where the rank set out."""

    how: Literal["resume", "step", "next", "finish", "pause"] = "resume"
    thread: str = MAIN_THREAD  # "" in a kernel
    depth: int = 0
    line: int = 0


class Execution:
    """This moves the program of one `Gdb` towards a goal.

    gdb forgets a step when the program is interrupted, as it is to be examined in an MPI call, and it steps into any
    library that has lines. So after each stop, `proceed` works out from the stack what is left to do.
    """

    def __init__(self, gdb: Gdb) -> None:
        self._gdb = gdb
        self.goal = Goal()
        self.is_running = False

    def start(self) -> None:
        self._run("-exec-run")

    def set_out(self, goal: Goal) -> None:
        """Leave a stop. The thread that had it must be the selected one."""
        self.goal = goal
        if goal.how == "resume":
            self._run("-exec-continue")
            return
        self._gdb.ask("-stack-select-frame 0")
        if not self.proceed(has_stepped=False):
            self._run("-exec-continue")

    def proceed(self, has_stepped: bool) -> bool:
        """Let the stopped program go on, unless it has reached its goal. Return whether it runs."""
        goal = self.goal
        if goal.how == "resume":
            return self._run("-exec-continue")
        if not goal.thread:  # in a kernel, where each step is cuda-gdb's own
            return not has_stepped and self._run_or_continue(f"-exec-{goal.how}")
        self.select(goal.thread)
        stack = self.stack()
        own = [depth for depth, frame in enumerate(stack, 1) if frame.user]
        deepest = {"next": goal.depth, "finish": goal.depth - 1}.get(goal.how, len(stack))
        target = max((depth for depth in own if depth <= deepest), default=0)
        if goal.how == "pause" and not (target and self._is_in_mpi(stack[target:])):
            return False
        if not target:  # the program's code is over, or has no lines
            self.goal = Goal()
            return self._run("-exec-continue")
        if target < len(stack):
            self._gdb.ask(f"-stack-select-frame {len(stack) - target - 1}")
            return self._run_or_continue("-exec-finish")
        is_where_it_was = (len(stack), stack[-1].line) == (goal.depth, goal.line)
        if goal.how in ("step", "next") and is_where_it_was and not has_stepped:
            return self._run_or_continue(f"-exec-{goal.how}")
        return False

    @staticmethod
    def _is_in_mpi(frames: tuple[Frame, ...]) -> bool:
        return any(frame.function == "intercept" or re.match(r"P?MPI_", frame.function) for frame in frames)

    def _run(self, command: str) -> bool:
        self._gdb.ask(command)
        self.is_running = True
        return True

    def _run_or_continue(self, command: str) -> bool:
        try:
            return self._run(command)
        except GdbError:  # as for finishing the outermost frame
            self.goal = Goal()
            return self._run("-exec-continue")

    def await_end(self) -> int | None:
        """Return the return code of a program that seems to be dying, or None if it lives on."""
        stops, give_up = self._gdb.stops, time.monotonic() + DYING_SECONDS
        while time.monotonic() < give_up:
            if not stops:
                self._gdb.listen()
            elif (status := exit_status(stops.popleft())) is not None:
                return status
        return None

    def select(self, thread: str) -> None:
        if thread:
            with contextlib.suppress(GdbError):  # it has ended
                self._gdb.ask(f"-thread-select {thread}")

    def stack(self) -> tuple[Frame, ...]:
        """Return the selected thread's frames, outermost first."""
        try:
            frames = self._gdb.ask(f"-stack-list-frames 0 {MAX_FRAMES - 1}").get("stack", [])
        except GdbError:
            return ()
        mappings = mappings_of(self._gdb.pid)
        return tuple(_frame(frame, mappings) for frame in reversed(frames))


def _frame(frame: Payload, mappings: list[Mapping]) -> Frame:
    address = int(frame["addr"], 16) if frame.get("addr", "").startswith("0x") else 0
    module = next((mapping.file for mapping in mappings if address in mapping.addresses), "")
    function, file = frame.get("func", "??"), frame.get("fullname") or frame.get("file")
    if not file or "line" not in frame:
        return Frame(module, 0, "", function, False)
    place = where_at(file, int(frame["line"]))
    return Frame(file, place.line, place.text, function, is_user_source(file, module))


def exit_status(stop: Payload) -> int | None:
    """Return the program's return code if this is its end, with a signal as minus its number."""
    match stop.get("reason"):
        case "died":
            return int(stop["status"])
        case "exited-normally":
            return 0
        case "exited":
            return int(stop["exit-code"], 8)
        case "exited-signalled":
            name = stop.get("signal-name", "")
            return -int(name[3:] if name[3:].isdecimal() else getattr(signal, name, signal.SIGKILL))
    return None
