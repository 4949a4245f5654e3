"""Takes a lab's requests through engines, evidence and diagnosis, on one event loop."""

import asyncio
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from gpumpi_lab.diagnosis.live.endings import endings_of
from gpumpi_lab.diagnosis.live.verdict import rank_result
from gpumpi_lab.launch.cluster.choice import SiteChoice
from gpumpi_lab.launch.cluster.network import LOOPBACK
from gpumpi_lab.launch.dialects import recognise
from gpumpi_lab.launch.engines.controller import Controller
from gpumpi_lab.launch.engines.engine_set import EngineSet, NeverStarted, Services
from gpumpi_lab.launch.engines.link import Link
from gpumpi_lab.launch.engines.pool import Pool
from gpumpi_lab.launch.hosts import Hosts, require_slurm
from gpumpi_lab.launch.mpiexec import EngineConfig
from gpumpi_lab.model.errors import InputError, LabError, Unsupported
from gpumpi_lab.model.status import Activity, Status
from gpumpi_lab.results.run import Run
from gpumpi_lab.session.cells import CellEngines
from gpumpi_lab.session.debugging.request import DebugRequest
from gpumpi_lab.session.request import RunRequest

IDLE_CHECK_SECONDS = 5.0


class Session:
    """A session runs a lab's requests one at a time, and publishes its status.

    It owns the `Hosts`, the `Pool`, the `CellEngines` and the `Link`. The `SessionThread` makes it, and closes it when
    the lab closes. Its methods may be called only on that thread's event loop.
    """

    def __init__(
        self,
        scratch: Path,
        config: EngineConfig,
        spares: int,
        choice: SiteChoice,
        on_news: Callable[[Status | Run], None],
    ) -> None:
        self.ranks = config.ranks  # an allocation is for this many, unless the run that asks for it has more
        self._on_news = on_news
        self._link = Link()
        self.hosts = Hosts(scratch, choice, self._on_hosts)
        services = Services(scratch, self._link, Controller(scratch, LOOPBACK), self.hosts, self._publish_status)
        self.pool = Pool(services, config, spares)
        self.cells = CellEngines(self.pool, on_news)
        self._requests: list[RunRequest] = []  # the first is running, and the rest wait their turn
        self._queue_changed = asyncio.Event()
        self._status = Status("starting", config.ranks, 0, spares, 0, None, None, None)
        self._was_open, self._last_used = False, 0.0
        self._idling: asyncio.Task[None] | None = None
        self._on_hosts()

    def _on_hosts(self) -> None:
        """Fill the pool when the hosts have become usable, and empty it when they no longer are."""
        if self.hosts.is_open and not self._was_open:
            if not self._requests:  # a run will launch what it needs
                self.pool.fill_after(0)
            if self.hosts.holds_a_job and (minutes := self.hosts.choice.site.idle_minutes):
                self._idling = asyncio.create_task(self._release_when_idle(minutes))
        elif self._was_open and not self.hosts.is_open:
            self.pool.empty()
            if self._idling:
                self._idling.cancel()
            if self.pool.in_use:
                self.pool.in_use.wake()  # the job may be out of time
        self._was_open = self.hosts.is_open
        self._publish_status()

    def _publish_status(self) -> None:
        pool, last = self.pool, self._status
        sets, problem = pool.sets, self.hosts.problem(self.ranks) or pool.problem
        first = sets[0] if sets else None
        machine = first.machine if first else None
        activity: Activity
        if first and first.is_ready:
            activity = "running" if pool.in_use else "ready"
        elif problem:
            activity = "unavailable"
        else:
            activity = "resting" if pool.is_resting else "starting"
        status = Status(
            activity=activity,
            ranks=pool.config.ranks,
            ranks_ready=first.ranks_ready if first else 0,
            spares=pool.spares,
            spares_ready=sum(engines.is_ready for engines in sets[1:]),
            backend=machine.backend if machine else last.backend,
            mpi=recognise(machine.mpi_version)[1] if machine else last.mpi,
            problem=problem,
            site=self.hosts.choice.site.title,
            launch=self.hosts.choice.mode,
            job=self.hosts.job,
        )
        if status != last:
            self._status = status
            self._on_news(status)

    def stop(self, request: RunRequest | None = None) -> None:
        """Stop this request, or all that are running or queued."""
        for stopped in [request] if request else self._requests:
            stopped.stopped = True
        self._queue_changed.set()
        self.hosts.wake()
        if self.pool.in_use:
            self.pool.in_use.wake()

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._queue_changed.clear()
            await self._queue_changed.wait()

    async def run(self, request: RunRequest) -> Run:
        """Wait for the request's turn, run it, and return its result."""
        for earlier in self._requests:
            if isinstance(earlier, DebugRequest) and isinstance(request, DebugRequest):
                self.stop(earlier)  # as when a notebook's cell is run again
            elif isinstance(earlier, DebugRequest) and not earlier.stopped:
                raise InputError("A debugging session has the ranks; end it first, with its stop() or lab.stop()")
        self._requests.append(request)
        try:
            await self._until(lambda: self._requests[0] is request or request.stopped)
            return await self._attempt(request, may_retry=True)
        finally:
            self._last_used = time.monotonic()
            self._requests.remove(request)
            self._queue_changed.set()

    async def _attempt(self, request: RunRequest, may_retry: bool) -> Run:
        """Run the request on a set from the pool. If that broke before the program began, try one more."""
        if not request.stopped:
            await self.hosts.opened(max(request.config.ranks, self.ranks), lambda: request.stopped)
        if request.stopped:
            return request.unrun("cancelled", "Stopped before it began.")
        engines, keep = self.pool.take(request.config, request.can_reuse), False
        try:
            run, keep = await self._run_on(engines, request)
            return run
        except LabError as failure:
            await self.hosts.require_still_open(request.config.ranks)
            if not isinstance(failure, NeverStarted):
                raise
            if not (may_retry and failure.worth_retrying):
                ranks = [rank_result(ending) for ending in endings_of(failure.ranks)]
                more = {"ranks": ranks, "launcher_output": failure.launcher_output, "lab_failed": True}
                return request.unrun("error", str(failure), engines, **more)
        finally:
            self.pool.give_back(engines, keep)
        return await self._attempt(request, may_retry=False)

    async def _run_on(self, engines: EngineSet, request: RunRequest) -> tuple[Run, bool]:
        """Return the run, and whether the engines can serve another."""
        await engines.until(lambda: engines.starting.done() or request.stopped)
        if request.stopped:
            return request.unrun("cancelled", "Stopped before it began.", engines), True
        await engines.starting
        try:
            request.require_allowed_memory()
        except Unsupported as refusal:
            return request.unrun("unsupported", str(refusal), engines), True
        run = await request.carry_out(self.hosts, engines)
        return run, run.ok and request.assignment_for(engines).reusable

    async def _release_when_idle(self, minutes: float) -> None:
        self._last_used, calls = time.monotonic(), self.cells.calls
        while (left := self._last_used + minutes * 60 - time.monotonic()) > 0:
            await asyncio.sleep(min(left, IDLE_CHECK_SECONDS))
            if self._requests or self.cells.busy or self.cells.calls != calls:
                self._last_used, calls = time.monotonic(), self.cells.calls
        self._idling = None  # the release would cancel it
        try:
            await self.release(f"after {minutes:g} idle minutes")
        except LabError as error:  # nobody waits for this, and it is tried again after as many minutes
            print(f"gpumpi-lab: {error}", file=sys.stderr, flush=True)

    async def until_stopped(self) -> None:
        """Wait until the runs and the `%%px` cell that were told to stop have ended."""
        await self._until(lambda: not any(request.stopped for request in self._requests))
        await self.cells.until_stopped()

    async def _vacate(self) -> None:
        """Stop all runs and `%%px`, and wait until they have ended."""
        self.stop()
        await self.cells.end()
        await self._until(lambda: not self._requests)

    async def release(self, reason: str) -> None:
        if self.hosts.holds_a_job:
            await self._vacate()
            await self.hosts.release(reason, first=self.pool.emptied)

    async def move(self, choice: SiteChoice, and_request: bool, ranks: int | None = None) -> None:
        """Change to another site or launch mode, or to the same with other values. `ranks` is what to prepare for."""
        if self.hosts.holds_a_job or self._requests:
            raise InputError(f"site: {'release the allocation' if self.hosts.holds_a_job else 'stop the run'} first")
        if and_request and choice.mode == "submit":
            require_slurm(choice)  # now, while the present engines are still there
        await self._vacate()
        await self.hosts.release("", first=self.pool.emptied)
        self.hosts.take_up(choice)
        if ranks:
            self.ranks, self.pool.config = ranks, replace(self.pool.config, ranks=ranks)
        self._status = replace(self._status, backend=None, mpi=None)
        self._on_hosts()
        if and_request:
            self.hosts.request(self.ranks, announce=False)

    async def close(self) -> None:
        await self._vacate()
        await self.hosts.release("when the lab closed", first=self.pool.close, for_good=True)
        self._link.close()
        self._on_news(replace(self._status, activity="closed", ranks_ready=0, spares_ready=0))
