"""Serves a debugging session's commands for a native rank.

The engine does not turn into the command, as it otherwise would. It stays, starts gdb, which starts the command, and
ends as that does. All three are in the process group that the supervisor ends.
"""

import contextlib
import os
import shutil
import signal
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

from gpumpi_lab.model.debugging import Breakpoint, DebugState, Failure
from gpumpi_lab.model.errors import InputError, LabError
from gpumpi_lab.model.source import Frame
from gpumpi_lab.protocol import debugging
from gpumpi_lab.protocol.assignment import Assignment
from gpumpi_lab.protocol.own_rank import own_rank
from gpumpi_lab.rank import gpu_cores
from gpumpi_lab.rank.channel import Channel
from gpumpi_lab.rank.debugger.connection import Connection
from gpumpi_lab.rank.debugger.native.breakpoints import NO_LINES, Breakpoints, explain_missing_code
from gpumpi_lab.rank.debugger.native.execution import MAIN_THREAD, Execution, Goal, exit_status
from gpumpi_lab.rank.debugger.native.gdb import Gdb, GdbError, GdbGone, Payload, quoted
from gpumpi_lab.rank.debugger.native.values import Reader
from gpumpi_lab.rank.debugger.refusals import choose_frame

CUDA_GDB_VARIABLE = "GPUMPI_LAB_CUDA_GDB"  # which keeps the recorder from starting CUPTI
NO_GDB = "debug: a native program is debugged with gdb, which is not on PATH; install it, or load its module"
NO_KERNELS = "cuda-gdb is not on PATH, so no breakpoint in a kernel can be hit. To get it, load the CUDA toolkit."
GPU_UNWATCHED = (
    "cuda-gdb and the recorder cannot share the GPU, so kernels, copies and waits were not recorded, and no race "
    "between them and MPI was looked for. MPI's calls and buffers were checked as always."
)

_FATAL_SIGNALS = ("SIGSEGV", "SIGBUS", "SIGFPE", "SIGILL", "SIGABRT", "SIGTRAP", "SIGSYS", "CUDA_EXCEPTION")
# The recorder's own functions, through which every language's MPI_Init and MPI_Abort pass.
_INIT, _ABORT = "initialise_mpi", "abort_mpi"


def debug_natively(channel: Channel, assignment: Assignment, backend: str, words: list[str]) -> NoReturn:
    """Run the command under a debugger, and end this process as the command ends."""
    assert assignment.path and assignment.breakpoints is not None
    connection = Connection(channel)
    with Path(assignment.path).open("rb") as program:
        if program.read(2) == b"#!":
            raise InputError(f"debug: {words[0]} is a script; give the program that it starts, with env for variables")
    gdb = Gdb(_choose_debugger(connection, backend), assignment.path, words)
    try:
        status = NativeDebugger(gdb, connection).serve(assignment.path, assignment.breakpoints)
    finally:
        gdb.close()
    if status < 0:
        with contextlib.suppress(OSError):  # SIGKILL has no other action
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    os._exit(status)


def _choose_debugger(connection: Connection, backend: str) -> str:
    cuda_gdb, gdb = gpu_cores.find_debugger(), shutil.which("gdb")
    if cuda_gdb and (backend == "cuda" or not gdb):
        os.environ[CUDA_GDB_VARIABLE] = "1"
        if backend == "cuda":
            connection.send(debugging.Remark(GPU_UNWATCHED, unchecked=True))
        return cuda_gdb
    if not gdb:
        raise InputError(NO_GDB)
    if backend == "cuda":
        connection.send(debugging.Remark(NO_KERNELS))
    return gdb


class NativeDebugger:
    """This stands between the client and one rank's `Gdb`, for as long as the program lives.

    A rank that is not held, such as one that is blocked in MPI, is interrupted for each question and then goes on.
    """

    def __init__(self, gdb: Gdb, connection: Connection) -> None:
        self._gdb, self._connection = gdb, connection
        self._execution, self._breakpoints = Execution(gdb), Breakpoints(gdb)
        self._state: DebugState = "running"
        self._thread = MAIN_THREAD  # that has stopped, or "" for a kernel's
        self._hooks: dict[str, str] = {}  # the recorder's functions, by gdb's number for the breakpoint
        self._has_stopped = self._is_failing = False
        self._has_lines: bool | None = None  # known from the first stop on
        self._status: int | None = None

    def serve(self, path: str, breakpoints: tuple[Breakpoint, ...]) -> int:
        """Run the program to its end, and return its return code."""
        gdb = self._gdb
        try:
            gdb.ask(f"-file-exec-and-symbols {quoted(path)}")
            for breakpoint in breakpoints:
                if breakpoint.applies_to(own_rank()):
                    self._breakpoints.add(breakpoint)
            for function in (_INIT, _ABORT):
                self._hooks[gdb.ask(f"-break-insert -f -t --function {function}")["bkpt"]["number"]] = function
            self._execution.start()
        except GdbError as error:
            raise InputError(f"debug: gdb cannot run {Path(path).name}: {error}") from None
        while self._status is None:
            try:
                self._take_turn()
            except GdbError:  # gdb refuses to move a program that has just died
                self._status = self._execution.await_end()
                if self._status is None:
                    raise
        return self._status

    def _take_turn(self) -> None:
        """Deal with the program's next stop, or with the client's next commands."""
        if self._gdb.stops:
            self._take_stop(self._gdb.stops.popleft())
        elif self._gdb.listen(self._connection.commands):
            try:
                commands = self._connection.receive()
            except EOFError:  # the supervisor has gone
                os.killpg(0, signal.SIGKILL)
            for command in commands:
                self._obey(command)

    def _take_stop(self, stop: Payload) -> None:
        """Hold the rank if the stop is one for the user, and otherwise let it go on."""
        if not self._holds_at(stop):
            self._go_on(has_stepped=_ends_a_step(stop, self._execution.goal))

    def _go_on(self, has_stepped: bool) -> None:
        execution = self._execution
        if not execution.proceed(has_stepped):
            self._hold("paused", execution.goal.how, execution.goal.thread)

    def _holds_at(self, stop: Payload) -> bool:
        """Deal with the program's end, a failure or a breakpoint. Return False for any other stop."""
        self._execution.is_running = False
        self._status = exit_status(stop)
        if self._status is not None:
            return True
        thread = "" if "CudaFocus" in stop else stop.get("thread-id", MAIN_THREAD)
        name, number = stop.get("signal-name", ""), stop.get("bkptno", "")
        if self._is_failing:
            return False
        if name.startswith(_FATAL_SIGNALS):
            self._hold("crashed", name if name.startswith("SIG") else str(stop.get("signal-meaning", name)), thread)
        elif breakpoint := self._breakpoints.get(number):
            self._hold("paused", f"breakpoint {breakpoint.number}", thread)
        elif self._hooks.get(number) == _ABORT:
            self._hold("aborted", "MPI_Abort", thread)
        else:
            if self._hooks.get(number) == _INIT:
                self._check_breakpoints()
            return False
        return True

    def _check_breakpoints(self) -> None:
        """Tell of the breakpoints that have found no code, now that the program and its libraries are loaded."""
        self._has_lines = any(frame.line for frame in self._execution.stack() if frame.user or frame.function == "main")
        for breakpoint in self._breakpoints.without_code():
            try:
                note = explain_missing_code(breakpoint, self._has_lines)
            except InputError as error:
                if not self._has_stopped:
                    raise
                note = str(error)  # the user is at work by now, and must not lose the session
            self._connection.send(debugging.Remark(note))
        if not self._has_lines:
            self._connection.send(debugging.Remark(NO_LINES))

    def _hold(self, state: DebugState, reason: str, thread: str) -> None:
        self._state, self._thread, self._has_stopped = state, thread, True
        self._execution.goal = Goal()
        self._execution.select(thread)
        stack = self._execution.stack()
        self._connection.send(debugging.Stopped(state, reason, stack if state == "crashed" else _shortened(stack)))

    def _obey(self, command: debugging.Command) -> None:
        execution = self._execution
        match command:
            case debugging.Move(how) if self._state == "paused":
                self._state = "running"
                execution.select(self._thread)
                stack = execution.stack()
                depth = max((depth for depth, frame in enumerate(stack, 1) if frame.user), default=len(stack))
                execution.set_out(Goal(how, self._thread, depth, stack[depth - 1].line if stack else 0))
            case debugging.Release() if self._state in ("crashed", "aborted"):
                self._state, self._is_failing = "running", True
                execution.set_out(Goal())
            case debugging.Pause() if self._state == "running":
                with self._halted():
                    execution.goal = Goal("pause") if self._state == "running" else Goal()
            case debugging.CancelStep() if self._state == "running":
                with self._halted():
                    execution.goal = Goal()
            case debugging.RemoveBreakpoint(number):
                with self._halted():
                    self._breakpoints.remove(number)
            case debugging.AddBreakpoint() | debugging.Examine():
                with self._halted():
                    self._connection.reply(command.id, self._answer(command))

    @contextlib.contextmanager
    def _halted(self) -> Iterator[None]:
        """Keep the program still for as long as this lasts."""
        if self._status is not None or not self._execution.is_running:
            yield
            return
        if not self._gdb.stops:
            self._gdb.interrupt()  # if it stops for another reason first, this signal is passed over later
        stop, goal = self._gdb.next_stop(), self._execution.goal
        is_held = self._holds_at(stop)
        if not is_held:
            self._thread = goal.thread or MAIN_THREAD
        yield
        if not is_held:
            self._go_on(has_stepped=_ends_a_step(stop, goal))

    def _answer(self, command: debugging.AddBreakpoint | debugging.Examine) -> object:
        try:
            if isinstance(command, debugging.AddBreakpoint):
                self._add(command.breakpoint)
                return None
            return self._examine(command)
        except GdbGone:
            raise
        except (LabError, OSError, ValueError, MemoryError) as error:
            remedy = f" {NO_LINES}" if self._has_lines is False and isinstance(error, GdbError) else ""
            return Failure(f"{str(error).strip()}{remedy}")

    def _add(self, breakpoint: Breakpoint) -> None:
        self._breakpoints.add(breakpoint)
        if self._has_lines is not None and breakpoint in self._breakpoints.without_code():
            self._connection.send(debugging.Remark(explain_missing_code(breakpoint, self._has_lines)))

    def _examine(self, command: debugging.Examine) -> object:
        self._execution.select(self._thread)
        stack = self._execution.stack()
        shown = stack if self._state == "crashed" else _shortened(stack)
        if command.what == "stack":
            return shown
        if len(command.expression.splitlines()) > 1:
            raise InputError("An expression for gdb has one line")
        self._gdb.ask(f"-stack-select-frame {len(stack) - 1 - choose_frame(shown, command.frame)}")
        reader = Reader(self._gdb, command.seconds, in_kernel=not self._thread)
        if command.what == "variables":
            return reader.variables()
        return reader.value(command.expression) if command.what == "value" else reader.summary(command.expression)


def _ends_a_step(stop: Payload, goal: Goal) -> bool:
    """Return whether gdb has completed a step of its own. In a kernel, every stop but a signal's is that."""
    return stop.get("reason") == "end-stepping-range" or (not goal.thread and "signal-name" not in stop)


def _shortened(stack: tuple[Frame, ...]) -> tuple[Frame, ...]:
    """Leave out what goes on inside the library that the user's code has called."""
    return stack[: max((index + 2 for index, frame in enumerate(stack) if frame.user), default=len(stack))]
