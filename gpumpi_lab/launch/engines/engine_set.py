"""Launches a set of engines, which is one MPI world, and hands it assignments."""

import asyncio
import concurrent.futures
import contextlib
import itertools
import math
import shlex
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import ipyparallel

from gpumpi_lab.launch.cluster.network import LOOPBACK
from gpumpi_lab.launch.engines.collector import Collector
from gpumpi_lab.launch.engines.controller import Controller
from gpumpi_lab.launch.engines.fork_servers import ForkServers
from gpumpi_lab.launch.engines.link import Link
from gpumpi_lab.launch.engines.stopwatch import READING_SECONDS, Stopwatch
from gpumpi_lab.launch.hosts import Hosts
from gpumpi_lab.launch.launcher import telling_line
from gpumpi_lab.launch.mpiexec import EngineConfig
from gpumpi_lab.launch.processes import ManagedProcess
from gpumpi_lab.model.errors import LabError
from gpumpi_lab.model.evidence import RankEvidence
from gpumpi_lab.model.machine import Machine
from gpumpi_lab.protocol import messages
from gpumpi_lab.protocol.address import LINK_VARIABLE
from gpumpi_lab.protocol.assignment import Assignment
from gpumpi_lab.protocol.output import AHEAD_BYTES, KEPT_BYTES, LAUNCHER

START_SECONDS = 120.0  # without news from any rank
DELIVERY_SECONDS = 10.0  # for the controller to register the next engine, or to get an assignment to the first
INSPECTION_SECONDS = 5.0
LAUNCHER_EXIT_SECONDS = 1.0
LAST_REPORT_SECONDS = 1.0  # after the launcher has ended, for news that is still on its way
COMPLAINT_SECONDS = 3.0  # from a rank's last words to the end of its step
STEP_EXIT_SECONDS = 10.0  # a step counts against a site's cap until Slurm has reaped it

# Ids below these are left for `%%px`, whose engines take their ranks as ids.
_engine_ids = itertools.count(10_000)

# A listener takes a rank, a stream's name and bytes. It may return a future that is done once it has printed them.
OutputListener = Callable[[int, str, bytes], concurrent.futures.Future[None] | None]


class NeverStarted(LabError):
    """The engines failed before the program was running on all of them."""

    worth_retrying = False  # the trouble may pass, and no part of the program has run

    def __init__(self, reason: str, ranks: tuple[RankEvidence, ...], launcher_output: str) -> None:
        super().__init__(f"The engines did not start: {reason}")
        self.ranks, self.launcher_output = ranks, launcher_output


@dataclass
class Services:
    """This holds what all the engine sets of a session share."""

    scratch: Path
    link: Link
    controller: Controller
    hosts: Hosts
    on_change: Callable[[], None]


class EngineSet:
    """An engine set is one launch of engines, and so one MPI world.

    It owns the launcher's process and a `Collector` for each rank. The `Pool` makes it, and it starts at once in the
    task `starting`. It serves one run, or several clean runs of the built-in exchange, or the cells of `%%px`, and
    lasts until `end` is called.
    """

    def __init__(
        self, services: Services, config: EngineConfig, interactive: bool, fork_servers: ForkServers | None
    ) -> None:
        self.config = config
        self.controller = services.controller
        self.collectors: dict[int, Collector] = {}
        self.machine: Machine | None = None
        self.last_assignment: Assignment | None = None
        self.run_began = 0.0
        self.last_progress = -math.inf  # by the client's monotonic clock
        self.on_output: OutputListener | None = None
        self.on_debugger_event: Callable[[int, str], None] | None = None  # takes a rank and its debugger's line
        self.whole_output = False
        self.launcher_words: list[str] = []
        self._services, self._interactive = services, interactive
        self._launcher, self._allocation = services.hosts.launcher, services.hosts.allocation
        self._process: ManagedProcess | None = None
        self._step = contextlib.AsyncExitStack()
        self._problem: str | None = None
        self._ending = False
        self._lost_early = False  # a supervisor was killed before it had said hello
        self._changed = asyncio.Event()
        self._fork_servers = (
            {rank: fork_servers.socket_for(rank) for rank in range(config.ranks)} if fork_servers else {}
        )
        self._address = services.link.listen(self._take, self.controller.address)
        self.controller.process.exit.add_done_callback(self.wake)
        self.starting = asyncio.create_task(self._start())

    @property
    def ranks_ready(self) -> int:
        return sum(collector.engine_id is not None for collector in self.collectors.values())

    @property
    def is_ready(self) -> bool:
        return self.starting.done() and not self.starting.cancelled() and not self.starting.exception()

    @property
    def launcher_ended(self) -> bool:
        return bool(self._process and self._process.exit.done())

    @property
    def is_broken(self) -> bool:
        failed_to_start = self.starting.done() and not self.is_ready
        lost = self._lost_early or self.launcher_ended or self.controller.process.exit.done()
        return failed_to_start or lost or any(collector.gone for collector in self.collectors.values())

    @property
    def seconds_since_progress(self) -> float:
        return time.monotonic() - self.last_progress

    @property
    def output_is_held_up(self) -> bool:
        """Return whether a rank has to wait because the listener is behind with its output."""
        return any(collector.unprinted >= AHEAD_BYTES for collector in self.collectors.values())

    @property
    def launcher_output_bytes(self) -> int:
        with contextlib.suppress(OSError):
            return Path(self._process.launcher.output_file).stat().st_size if self._process else 0
        return 0

    def send(self, collector: Collector, order: messages.Order) -> None:
        self._services.link.send(collector.supervisor, order)

    def wake(self, _: object = None) -> None:
        """Have `until` test its condition again, and tell the pool that something has changed."""
        self._changed.set()
        self._services.on_change()

    async def until(self, condition: Callable[[], object], seconds: float | None = None) -> bool:
        """Wait until the condition holds or the time is up, and return whether it holds.

        Time that the client spends suspended does not count.
        """
        stopwatch = Stopwatch()
        while not condition():
            left = None if seconds is None else seconds - stopwatch.read()
            if left is not None and left <= 0:
                return False
            self._changed.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(left and min(left, READING_SECONDS)):
                    await self._changed.wait()
        return True

    def _take(self, supervisor: bytes, rank: int | None, news: messages.News) -> None:
        if isinstance(news, messages.Hello):
            self._greet(supervisor, rank, news.host)
        elif rank is not None and (collector := self.collectors.get(rank)):
            input_before = collector.input.taken
            collector.take(news)
            match news:
                case messages.Unfit(problem):
                    self._problem = problem
                case messages.Ready(_, machine):
                    self._take_machine(machine)
                case messages.Output(stream, output):
                    self.last_progress = time.monotonic()
                    self._pass_on(collector, stream, bytes(output.head + output.tail))
                case messages.InputState(taken) if taken > input_before:
                    self.last_progress = time.monotonic()
                case messages.Progressed(seconds_ago):
                    self.last_progress = max(self.last_progress, time.monotonic() - seconds_ago)
                case messages.FromDebugger(line) if self.on_debugger_event:
                    self.on_debugger_event(rank, line)
        elif isinstance(news, messages.Vanished):
            self._lost_early = True
        self.wake()

    def _pass_on(self, collector: Collector, stream: str, data: bytes) -> None:
        """Give output to the listener, and tell the supervisor once it has been printed."""

        def acknowledge(_: object) -> None:
            collector.unprinted -= len(data)
            if not self._ending:
                self.send(collector, messages.Printed(len(data)))

        printed = self.on_output(collector.rank, stream, data) if self.on_output else None
        if printed and self.whole_output:
            collector.unprinted += len(data)
            asyncio.wrap_future(printed).add_done_callback(acknowledge)

    async def pass_on_launcher_output(self) -> None:
        """Give the listener what the launcher has printed, which has the output of any spawned processes."""
        if not (self.on_output and self._process):
            return
        with contextlib.suppress(OSError), Path(self._process.launcher.output_file).open("rb") as log:
            for _ in range(0, self.launcher_output_bytes, KEPT_BYTES):
                if printed := self.on_output(LAUNCHER, "stdout", log.read(KEPT_BYTES)):
                    await asyncio.wrap_future(printed)

    def _greet(self, supervisor: bytes, rank: int | None, host: str) -> None:
        """Answer a new supervisor: have it start its engine, or stop if the set cannot use it."""
        if rank not in range(self.config.ranks) or rank in self.collectors:
            self._problem = f"{shlex.join(self.launcher_words)} did not give each process a rank; use your MPI's own"
        if rank is None or self._problem or self._ending:
            self._services.link.send(supervisor, messages.Stop())
            return
        self.collectors[rank] = Collector(rank, host, supervisor)
        role = "interactive" if self._interactive else "programs"
        # -u also unbuffers C's stdout, so that a printf just before a crash is kept.
        command = [self._launcher.python, "-P", "-u", "-m", "gpumpi_lab.rank.engine.engine", self.config.backend, role]
        order = messages.Spawn(command, dict(self.config.early_variables), self._fork_servers.get(rank))
        self._services.link.send(supervisor, order)

    def _take_machine(self, machine: Machine) -> None:
        if self.machine and self.machine.backend != machine.backend:
            self._problem = "backend: 'auto' found a GPU on some ranks only; give every rank one, or set backend"
        self.machine = self.machine or replace(machine, shared_memory_only=not self._allocation)

    async def _launch(self) -> None:
        await self._step.enter_async_context(self._launcher.steps)
        command = await self._launcher.plan(self.config, self._allocation.state if self._allocation else None)
        self.launcher_words = command.in_a_job_script
        link = {LINK_VARIABLE: str(self._address)}
        self._process = self._launcher.start(command, self.config, ["gpumpi_lab.rank.supervisor.supervisor"], link)
        self._process.exit.add_done_callback(self._on_launcher_exit)

    def _on_launcher_exit(self, _: object) -> None:
        if self._allocation and not self._ending:
            self._allocation.look_soon()
        self.wake()

    def _account_for_a_killed_step(self, ended_at: float) -> None:
        """Mark the rank that has just written to standard error as killed, if no rank has reported a failure.

        In a Slurm step, a fatal error in MPI takes the supervisors with it. The rank that had the error is the one that
        complained last.
        """
        collectors = self.collectors.values()
        if collectors and not any(collector.gone or collector.known.failed_at for collector in collectors):
            last = max(collectors, key=lambda collector: collector.last_complaint)
            if last.started and ended_at - last.last_complaint < COMPLAINT_SECONDS:
                last.take_as_killed()

    async def _start(self) -> None:
        await self._launch()
        await self._wait_for_all_ranks(lambda: len(self.collectors))
        connection = await self.controller.engine_connection()
        profile = None if self._allocation else self.controller.profile  # which other nodes do not have
        for rank, collector in self.collectors.items():
            engine_id = rank if self._interactive else next(_engine_ids)
            self.send(collector, messages.Register(connection, profile, engine_id))
        await self._wait_for_all_ranks(lambda: self.ranks_ready)
        await self._wait_for_registration()

    async def _wait_for_registration(self) -> None:
        missing, deadline = set(self.engine_ids), time.monotonic() + DELIVERY_SECONDS
        while missing:  # ipyparallel offers no event for this
            if arrived := missing.intersection(self.controller.client.ids):
                missing, deadline = missing - arrived, time.monotonic() + DELIVERY_SECONDS
            elif await self.until(lambda: self.is_broken, 0.01):
                raise await self._failure()
            elif time.monotonic() > deadline:
                await self.controller.process.stop()  # it has lost its heart monitor, and the pool will start another

    async def _wait_for_all_ranks(self, count: Callable[[], int]) -> None:
        """Wait until `count` reaches the number of ranks. Raise if it stalls or the set breaks."""
        while (reached := count()) < self.config.ranks:
            if not await self.until(lambda: count() > reached or self._problem or self.is_broken, START_SECONDS):
                late = f"{reached} of {self.config.ranks} came within {START_SECONDS:g} s"
                raise await self._failure(late + self._why_ranks_are_missing())
            if self._problem:
                raise LabError(self._problem)
            if self.is_broken:
                raise await self._failure()

    def _why_ranks_are_missing(self) -> str:
        """Return the likely reason why some ranks did not start, as the end of a sentence."""
        if self._process and (words := telling_line(self._process.output())):
            return f": {words}"
        if self.controller.address != LOOPBACK and len(self.collectors) < self.config.ranks:
            return f"; if the nodes cannot reach this host at {self.controller.address}, set address"
        return ""

    async def _failure(self, reason: str | None = None) -> NeverStarted:
        """Collect the evidence of a failed start, and return the error to raise."""
        await self.inspect()
        started = {rank for rank, collector in self.collectors.items() if collector.started}
        ranks = tuple(replace(rank, never_started=rank.rank not in started) for rank in self.evidence())
        launcher_output = await self.launcher_output()
        if not reason:
            dead = next((rank for rank in ranks if rank.returncode is not None), None)
            subject = f"rank {dead.rank} ended with status {dead.returncode}" if dead else "the launcher ended"
            if self.controller.process.exit.done():
                await self.controller.engine_connection()  # raises with the controller's own words, if it has any
                subject = "the controller ended"
            words = telling_line(dead.stderr, last=True) if dead else telling_line(launcher_output)
            reason = f"{subject}: {words}" if words else subject
        failure = NeverStarted(reason, ranks, launcher_output)
        killed = any(
            collector.abandoned or collector.known.returncode == -signal.SIGKILL
            for collector in self.collectors.values()
        )
        # A launcher that gives up says why, so one that is gone in silence was killed too.
        killed |= self.launcher_ended and not launcher_output.strip()
        # A local launch is cheap to repeat, and Open MPI's fails now and then, perhaps on a killed one's files.
        ended_at_once = self.launcher_ended and not (self.collectors or self._allocation)
        failure.worth_retrying = killed or ended_at_once or self._lost_early or self.controller.process.exit.done()
        return failure

    @property
    def engine_ids(self) -> list[int | None]:
        return [collector.engine_id for _, collector in sorted(self.collectors.items())]

    async def begin(self, assignment: Assignment, interrupted: Callable[[], bool]) -> None:
        """Hand the assignment to every engine, and wait until they have it."""
        self.last_assignment, self.run_began = assignment, time.monotonic()
        for collector in self.collectors.values():
            collector.begin()
        await self._roll_call(messages.RollCall(self.whole_output, assignment.has_input), interrupted)
        self.controller.forget_results()
        self.controller.client[self.engine_ids].apply_async(ipyparallel.Reference("_accept_assignment"), assignment)

        def started() -> list[bool]:
            return [collector.started for collector in self.collectors.values()]

        if not await self.until(lambda: any(started()) or self.is_broken or interrupted(), DELIVERY_SECONDS):
            await self.controller.process.stop()  # it has gone deaf, and the pool will start another
        await self.until(lambda: all(started()) or self.is_broken or interrupted(), START_SECONDS)
        has_run_and_gone = any(collector.started and collector.gone for collector in self.collectors.values())
        if not (all(started()) or interrupted() or has_run_and_gone):
            failure = await self._failure(None if self.is_broken else "they did not all take the program")
            failure.worth_retrying = not any(started())
            raise failure

    async def _roll_call(self, call: messages.RollCall, interrupted: Callable[[], bool]) -> None:
        """Check that every engine is still there before any gets the assignment.

        A set that was damaged a moment ago can be replaced unnoticed, but only if none of its ranks has begun.
        """
        collectors = self.collectors.values()
        for collector in collectors:
            self.send(collector, call)
        answered = await self.until(
            lambda: all(collector.present for collector in collectors) or self.is_broken or interrupted(),
            DELIVERY_SECONDS,
        )
        if self.is_broken or not answered:
            failure = await self._failure(None if answered else "they did not all answer")
            failure.worth_retrying = True
            raise failure

    async def inspect(self, final: bool = True) -> None:
        """Fetch the record and the stack of every rank that is still there.

        Unless this is `final`, no rank is disturbed, and so one that is in no call gives no stack.
        """
        asked = {
            collector: collector.reports
            for collector in self.collectors.values()
            if not (collector.gone or collector.idle)
        }
        for collector in asked:
            self.send(collector, messages.Inspect(final))

        def have_all_reported() -> bool:
            return all(collector.reports > before for collector, before in asked.items())

        await self.until(lambda: self.launcher_ended or have_all_reported(), INSPECTION_SECONDS)
        if self.launcher_ended:  # a busy client may hear of that before it hears the supervisors' last words
            ended_at = time.monotonic()
            await self.until(have_all_reported, LAST_REPORT_SECONDS)
            if self._allocation and not self._ending:
                self._account_for_a_killed_step(ended_at)

    def evidence(self) -> tuple[RankEvidence, ...]:
        collectors = self.collectors
        return tuple(
            collectors[n].evidence(self.config.ranks) if n in collectors else RankEvidence(n)
            for n in range(self.config.ranks)
        )

    async def launcher_output(self) -> str:
        if any(collector.abandoned for collector in self.collectors.values()):
            # The launcher is ending the ranks, and is about to say why.
            await self.until(lambda: self.launcher_ended, LAUNCHER_EXIT_SECONDS)
        return self._process.output() if self._process else ""

    async def end(self) -> None:
        """Stop the ranks and the launcher, and wait until the launcher has gone."""
        self._ending = True
        self.starting.cancel()
        for collector in self.collectors.values():
            self.send(collector, messages.Stop())
        await asyncio.gather(self.starting, return_exceptions=True)
        if self._process:
            await self._process.stop(
                STEP_EXIT_SECONDS if self._allocation and self.collectors else LAUNCHER_EXIT_SECONDS
            )
        await self._step.aclose()
        self.controller.process.exit.remove_done_callback(self.wake)
        self._services.link.forget(self._address)
