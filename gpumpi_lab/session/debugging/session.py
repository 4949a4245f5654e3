"""Provides `DebugSession`, through which Python, the prompt and the panel debug a run."""

import concurrent.futures
import contextlib
import dataclasses
import itertools
import math
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from typing import Literal, Self, TypeVar

from gpumpi_lab.launch.engines.engine_set import OutputListener
from gpumpi_lab.launch.targets import Program
from gpumpi_lab.model.arrays import ArraySummary
from gpumpi_lab.model.debugging import Breakpoint, DebugRank, Failure
from gpumpi_lab.model.errors import InputError
from gpumpi_lab.model.evidence import Variable
from gpumpi_lab.model.settings import Settings
from gpumpi_lab.model.source import source_lines
from gpumpi_lab.protocol import debugging
from gpumpi_lab.reports.debugging import ranks_text
from gpumpi_lab.reports.live_output import PROMPT_SECONDS, LiveOutput
from gpumpi_lab.reports.words import printable
from gpumpi_lab.results.answers import Answers
from gpumpi_lab.results.arrays import Arrays
from gpumpi_lab.results.run import Run
from gpumpi_lab.session.debugging.breakpoints import resolved
from gpumpi_lab.session.debugging.control import Control, View
from gpumpi_lab.session.debugging.pending import pending_messages
from gpumpi_lab.session.debugging.request import DebugRequest
from gpumpi_lab.session.thread import SessionThread
from gpumpi_lab.session.waiting import result_of

ANSWER_SECONDS = 10.0
SUMMARY_SECONDS = 60.0
TRAVEL_SECONDS = 10.0  # more than a rank is given, for its reply to arrive
ENDED = "The debugging session has ended; its `run` has the verdict"

T = TypeVar("T")
Ranks = int | Iterable[int] | None


class DebugSession:
    """A debugging session is one run whose ranks can be stopped, stepped and examined.

    It starts when it is made, and lasts until the program ends, `stop` is called, a `with` block ends, or the lab
    starts another. Any thread may call its methods, except the one on which its `listeners` are called.
    """

    def __init__(
        self,
        session_thread: SessionThread,
        program: Program,
        settings: Settings,
        breakpoints: Iterable[str | Breakpoint] = (),
        on_output: OutputListener | None = None,
        *,
        live: LiveOutput | None = None,
        keep_alive: object = None,
    ) -> None:
        """Start the run, without waiting. Output goes to `on_output` as it comes, or to `live` during a wait."""
        _require_debuggable(settings, breakpoints)
        self.listeners: list[Callable[[], None]] = []
        self.run: Run | None = None
        self.error: BaseException | None = None  # why there is no run
        self._thread, self._program, self._size = session_thread, program, settings.ranks
        self._live, self._keep_alive = live, keep_alive
        self._output: deque[tuple[int, str, bytes]] = deque()
        self._numbers = itertools.count(1)
        self._view, self._changed = View(), threading.Condition()
        plain = session_thread.request(program, settings, self._keep_output if live else on_output)
        given = {field.name: getattr(plain, field.name) for field in dataclasses.fields(plain) if field.init}
        self._request = DebugRequest(**given, breakpoints=tuple(map(self._numbered, breakpoints)), publish=self._show)
        self._request.attended = True
        session_thread.submit(self._request).add_done_callback(self._finish)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        if self.ended:
            return printable(f"The session has ended. {self.run.summary if self.run else self.error}")
        lines = [self.failure, ranks_text(self.ranks), *(f"Note: {note}" for note in self.notes)]
        return printable("\n".join(filter(None, lines))) or "The session is starting."

    @property
    def ranks(self) -> list[DebugRank]:
        """Return each rank's state, place and stack."""
        return list(self._view.ranks)

    @property
    def at_rest(self) -> bool:
        """Return whether every rank is paused, blocked in MPI, held at its failure, or ended."""
        return self._view.at_rest

    @property
    def failure(self) -> str | None:
        """Return a sentence on the failure that is being held open, if there is one."""
        return self._view.failure

    @property
    def notes(self) -> list[str]:
        return list(self._view.notes)

    @property
    def ended(self) -> bool:
        return bool(self.run or self.error)

    @property
    def breakpoints(self) -> list[Breakpoint]:
        return list(self._request.breakpoints)

    def source(self, file: str) -> list[str]:
        """Return the lines of a file or a cell."""
        return source_lines(file)

    def wait(self, timeout: float | None = None) -> bool:
        """Wait until the ranks are at rest, and return whether they are. An interrupt pauses them."""
        try:
            is_at_rest = self._wait_until(lambda: self.at_rest, timeout)
        except KeyboardInterrupt:
            if not self.ranks:
                self.stop()
                raise
            self.pause(wait=False)
            is_at_rest = self._wait_until(lambda: self.at_rest, timeout)
        if self.error:
            raise self.error
        return is_at_rest

    def resume(self, ranks: Ranks = None, *, wait: bool = True) -> None:
        """Let the ranks run to their next breakpoint. After a failure, resuming all of them lets the run end."""
        self._move("resume", ranks, wait)

    def step(self, ranks: Ranks = None, *, wait: bool = True) -> None:
        """Run to the next line, which may be in a function of the user's that this one calls."""
        self._move("step", ranks, wait)

    def next(self, ranks: Ranks = None, *, wait: bool = True) -> None:
        """Run to the next line of the present function."""
        self._move("next", ranks, wait)

    def finish(self, ranks: Ranks = None, *, wait: bool = True) -> None:
        """Run until the present function has returned."""
        self._move("finish", ranks, wait)

    def pause(self, ranks: Ranks = None, *, wait: bool = True) -> None:
        """Stop the ranks where they are. One that is in an MPI call stops when that returns."""
        chosen = self._chosen(ranks)

        async def pause(control: Control) -> None:
            control.pause(chosen)

        self._order(pause, wait)

    def stop(self) -> Run:
        """End the run, and return its verdict. A failure that was held open is judged as in an ordinary run."""
        self._thread.stop(self._request)
        self._wait_until(lambda: self.ended, None)
        if self.error:
            raise self.error
        assert self.run
        return self.run

    def evaluate(
        self, expression: str, ranks: Ranks = None, frame: int | None = None, timeout: float = ANSWER_SECONDS
    ) -> Answers:
        """Return {rank: value}, with arrays as NumPy's. A rank that has no value gives a `Failure` that says why.

        `frame` is an index into the rank's stack. By default it is the innermost frame of the user's.
        """
        return self._examine("value", expression, ranks, frame, timeout)

    def summarise(
        self, expression: str, ranks: Ranks = None, frame: int | None = None, timeout: float = SUMMARY_SECONDS
    ) -> Arrays:
        """Return each rank's statistics of an array, which itself stays on the rank."""
        answers = self._examine("summary", expression, ranks, frame, timeout)
        summaries = {rank: answer for rank, answer in answers.items() if isinstance(answer, ArraySummary)}
        return Arrays(expression, summaries, {rank: str(answers[rank]) for rank in answers.keys() - summaries})

    def variables(self, rank: int, frame: int | None = None) -> list[Variable]:
        """Describe the variables of one rank's frame."""
        answer = self._examine("variables", "variables", [rank], frame, ANSWER_SECONDS)[rank]
        if not isinstance(answer, list):
            raise InputError(f"rank {rank}: {answer}")
        return answer

    def pending(self) -> dict[int, list[str]]:
        """Describe each rank's unfinished MPI operations, and the messages to it that it has not received."""
        return pending_messages(self._call(Control.endings))

    def add_breakpoint(self, breakpoint: str | Breakpoint) -> Breakpoint:
        """Set a breakpoint, written as "FILE:LINE [ranks 0,2-3] [hit N] [if CONDITION]", and return it."""
        new = self._numbered(breakpoint)

        async def add(control: Control) -> None:
            debuggers = control.debuggers
            ranks = [rank for rank in range(self._size) if new.applies_to(rank)]
            replies = await debuggers.ask(ranks, lambda id, _: debugging.AddBreakpoint(id, new), SUMMARY_SECONDS)
            for rank, reply in replies.items():
                if isinstance(reply, Failure) and not debuggers.has_left(rank):
                    self._forget(control, new.number)
                    raise InputError(reply.text)
            self._request.breakpoints += (new,)
            self._show(self._view, is_news=True)

        self._call(add)
        return new

    def remove_breakpoint(self, breakpoint: Breakpoint | int) -> None:
        """Remove a breakpoint, given as itself or by its number."""
        number = breakpoint.number if isinstance(breakpoint, Breakpoint) else breakpoint
        if number not in [each.number for each in self.breakpoints]:
            raise InputError(f"breakpoint: there is none with the number {number!r}")

        async def remove(control: Control) -> None:
            self._forget(control, number)
            self._show(self._view, is_news=True)

        self._call(remove)

    def _numbered(self, breakpoint: str | Breakpoint) -> Breakpoint:
        return dataclasses.replace(resolved(breakpoint, self._program, self._size), number=next(self._numbers))

    def _forget(self, control: Control, number: int) -> None:
        self._request.breakpoints = tuple(each for each in self._request.breakpoints if each.number != number)
        for rank in range(self._size):
            control.debuggers.tell(rank, debugging.RemoveBreakpoint(number))

    def _chosen(self, ranks: Ranks) -> list[int]:
        if ranks is None:
            return list(range(self._size))
        chosen = list(ranks) if isinstance(ranks, Iterable) else [ranks]
        if not chosen or any(rank not in range(self._size) for rank in chosen):
            raise InputError(f"ranks: {ranks!r} is not a list of this session's ranks, which are 0 to {self._size - 1}")
        return sorted(set(map(int, chosen)))

    def _move(self, how: debugging.Movement, ranks: Ranks, wait: bool) -> None:
        chosen = self._chosen(ranks)

        async def move(control: Control) -> None:
            if how == "resume" and control.has_failed and len(chosen) == self._size:
                control.let_end()
            elif how != "resume" and self.at_rest and not any(map(control.debuggers.is_paused, chosen)):
                raise InputError(f"{how}: none of those ranks is paused; a rank that waits or has failed cannot step")
            else:
                control.move(how, chosen)

        self._order(move, wait)

    def _order(self, action: Callable[[Control], Awaitable[None]], wait: bool) -> None:
        """Have the ranks move. If the program has ended meanwhile, that is no error."""
        with contextlib.suppress(_Ended):
            self._call(action)
        if wait:
            self.wait()

    def _examine(
        self,
        what: Literal["value", "summary", "variables"],
        expression: str,
        ranks: Ranks,
        frame: int | None,
        seconds: float,
    ) -> Answers:
        if not isinstance(expression, str) or not expression.strip():
            raise InputError(f"expression: {expression!r} is not one; give text, such as 'u[0]'")
        if not (frame is None or isinstance(frame, int)):
            raise InputError(f"frame: {frame!r} is not an index into a rank's stack")
        if not (isinstance(seconds, int | float) and 0 < seconds < math.inf):
            raise InputError(f"timeout: {seconds!r} is not a number of seconds above 0")
        chosen = self._chosen(ranks)

        def command_for(command_id: int, _: int) -> debugging.Examine:
            return debugging.Examine(command_id, what, expression, frame, float(seconds))

        answers = self._call(lambda control: control.debuggers.ask(chosen, command_for, seconds + TRAVEL_SECONDS))
        self._print_output()
        return Answers(answers)

    def _call(self, action: Callable[[Control], Awaitable[T]]) -> T:
        """Carry out the action on the session's event loop, once the ranks have started."""

        async def act() -> T:
            control = self._request.control
            if not control or control.is_over:
                raise _Ended(ENDED)
            return await action(control)

        self._wait_until(lambda: bool(self.ranks), None)
        if self.ended:
            raise _Ended(ENDED)
        return result_of(self._thread.call(act()))

    def _wait_until(self, condition: Callable[[], bool], seconds: float | None) -> bool:
        give_up = math.inf if seconds is None else time.monotonic() + seconds
        while True:
            with self._changed:
                left = max(min(give_up - time.monotonic(), PROMPT_SECONDS), 0)
                holds = self._changed.wait_for(lambda: condition() or self.ended, left)
            self._print_output()
            if holds or time.monotonic() >= give_up:
                return holds

    def _keep_output(self, rank: int, stream: str, data: bytes) -> None:
        self._output.append((rank, stream, data))

    def _print_output(self) -> None:
        """Print on the caller's thread, which a notebook knows to belong to the running cell."""
        if not (live := self._live):
            return
        has_ended = self.ended
        while self._output:
            live(*self._output.popleft())
        live.show_prompts()
        if has_ended and self.run:
            self._live = None
            live.finish(self.run)

    def _show(self, view: View, is_news: bool = False) -> None:
        if is_news or view != self._view:
            with self._changed:
                self._view = view
                self._changed.notify_all()
            for listener in list(self.listeners):
                self._thread.soon(listener)

    def _finish(self, future: concurrent.futures.Future[Run]) -> None:
        error = future.exception()
        run = None if error else future.result()
        ranks = [DebugRank(r.rank, r.state, r.where, tuple(r.stack), r.summary) for r in (run.ranks if run else ())]
        with self._changed:
            self.run, self.error = run, error
            self._show(View(tuple(ranks), at_rest=True, notes=self._view.notes), is_news=True)


class _Ended(InputError):
    """The session was used after its run had ended."""


def _require_debuggable(settings: Settings, breakpoints: object) -> None:
    if not settings.checks:
        raise InputError("checks: a session needs the recorder to see which ranks wait in MPI; set it to on")
    if settings.sanitizer != "off" or settings.gpu_core:
        name = "gpu_core" if settings.gpu_core else "sanitizer"
        raise InputError(f"{name}: it cannot share a rank with a debugger; set it to off")
    if isinstance(breakpoints, str):
        raise InputError(f"breakpoints: {breakpoints!r} is one string; give a list, as in [{breakpoints!r}]")
