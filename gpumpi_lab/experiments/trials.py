"""Makes the runs of a sweep, a search or the doctor one after another, until they are done or stopped."""

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import replace
from typing import TYPE_CHECKING

from gpumpi_lab.experiments.sweep_plan import SIZE_MARK, takes_size
from gpumpi_lab.launch.targets import Program, program_for
from gpumpi_lab.model.errors import InputError, LabError
from gpumpi_lab.model.experiments.progress import Progress
from gpumpi_lab.model.settings import Settings
from gpumpi_lab.results.run import Run
from gpumpi_lab.session.waiting import result_of, wait_for

if TYPE_CHECKING:
    from gpumpi_lab.session.request import RunRequest
    from gpumpi_lab.session.thread import SessionThread

_under_way: "weakref.WeakSet[Trials]" = weakref.WeakSet()


def stop_trials(session_thread: "SessionThread") -> None:
    """Stop every experiment that is under way on this session."""
    for trials in list(_under_way):
        if trials.session_thread is session_thread:
            trials.stop()


class Trials:
    """This makes the runs of one experiment, blocking its caller, and remembers whether it was stopped.

    The `Lab`, a command or a panel's `Worker` makes one for each experiment, and drops it afterwards. It owns only the
    request that is running, and borrows the `SessionThread`.
    """

    def __init__(
        self,
        session_thread: "SessionThread",
        on_progress: Callable[[Progress], None] = lambda progress: None,
        attended: bool = False,
    ) -> None:
        self.session_thread, self.on_progress = session_thread, on_progress
        self._attended = attended
        self.stopped = False
        self._request: RunRequest | None = None
        _under_way.add(self)

    def stop(self) -> None:
        """Stop the present run and all later ones. Any thread may call it."""
        self.stopped = True
        if request := self._request:
            self.session_thread.stop(request)

    @contextlib.contextmanager
    def under_way(self, hurried: bool = True) -> Iterator[None]:
        """Start spares at once, to keep ahead of crashes, and treat an interrupt between two runs as a Stop."""
        self._hurry(hurried)
        try:
            yield
        except KeyboardInterrupt:
            self.stop()
        finally:
            self._hurry(False)

    def _hurry(self, on: bool) -> None:
        async def hurry() -> None:
            self.session_thread.session.pool.hurry(on)

        with contextlib.suppress(LabError):  # the lab was closed meanwhile
            self.session_thread.call(hurry())

    def denied(self, settings: Settings) -> frozenset[str]:
        """Return the kinds of memory that a run with these settings may not use."""
        return self.session_thread.request(program_for(None, (), settings), settings).denied

    def wait_for_quiet(self) -> None:
        """Wait until no engines are starting, since they would disturb a timing."""
        filled = self.session_thread.call(self.session_thread.session.pool.filled())
        wait_for(filled, lambda: self.stopped)

    def run(self, program: Program, settings: Settings, part_of: str, kept: bool = True) -> Run:
        request = self._request = self.session_thread.request(_made_for(program, settings), settings)
        request.part_of, request.kept, request.size_in_args = part_of, kept, takes_size(program)
        request.stopped, request.attended = self.stopped, self._attended
        try:
            run = self._result_of(request)
        except InputError as refusal:  # by the ranks: this size does not fit, or there is no sanitizer
            run = request.unrun("unsupported", str(refusal))
        self.stopped |= run.outcome == "cancelled"
        return run

    def _result_of(self, request: "RunRequest") -> Run:
        """Submit the request and wait for it. An interrupt stops the experiment, and still gives the run's result."""
        # An interrupt inside `submit` would leave it unknown whether the request is queued. The session's thread gets
        # no interrupts, so it submits, and asking it again gives the same future.
        submit_once = functools.cache(lambda: self.session_thread.submit(request))

        async def submitted() -> Future[Run]:
            return submit_once()

        def result() -> Run:
            return result_of(result_of(self.session_thread.call(submitted())))

        try:
            return result()
        except KeyboardInterrupt:
            self.stop()
            return result()

    def failed_launch(self, program: Program, settings: Settings, part_of: str, error: LabError) -> Run:
        """Return a result in place of a run that raised, so that the experiment can go on with other settings."""
        request = self.session_thread.request(program, settings)
        request.part_of = part_of
        return request.unrun("error", str(error), lab_failed=True)


def _made_for(program: Program, settings: Settings) -> Program:
    """Return the program with the arguments that these settings give it."""
    if program.builtin or program.target.reproducer:  # their arguments come from the settings
        return program_for(program.target.script, program.target.args, settings)

    def sized(words: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(word.replace(SIZE_MARK, str(settings.size)) for word in words)

    target = replace(program.target, args=sized(program.target.args), command=sized(program.target.command))
    return replace(program, target=target, args=sized(program.args))
