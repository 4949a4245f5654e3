"""Works out whether a step is over, and what ended it."""

import asyncio
import contextlib
import re
import shutil
import signal
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from gpumpi_lab.diagnosis.live.endings import endings_of
from gpumpi_lab.diagnosis.live.mpi.channels import Channels
from gpumpi_lab.diagnosis.live.mpi.waiting import blockages_of
from gpumpi_lab.jobs.failures import Failure
from gpumpi_lab.jobs.node_file import NodeFile, NodeFlag, ProcessState
from gpumpi_lab.jobs.step import SLACK_SECONDS, Step
from gpumpi_lab.launch.cluster import slurm
from gpumpi_lab.model.cluster.allocation import JobState
from gpumpi_lab.model.errors import LabError
from gpumpi_lab.model.evidence import RankEvidence, StepEnding, StopReason

MIN_WAIT_SECONDS = 2.0  # a shorter wait may be a send that MPI is about to buffer
# By so much, this machine's clock may be ahead of both the nodes' and the file system's.
CLOCK_ERROR_SECONDS, CLOCK_ERROR_SECONDS_IN_A_RUNNING_JOB = 60.0, 600.0


def ask_slurm(step: Step) -> JobState | None:
    """Return the state of the step's job, if this machine's Slurm knows it."""
    job = step.first.variables.get("SLURM_JOB_ID", "")
    if not (job.isdecimal() and shutil.which("squeue")):
        return None
    with contextlib.suppress(LabError), ThreadPoolExecutor(1) as thread:  # a notebook's own thread has an event loop
        state = thread.submit(asyncio.run, slurm.job_state(job)).result()
        # Another cluster may have a job with that number. Its nodes would have other names.
        stems = {re.split(r"[\d.]", node.host)[0] for node in step.nodes}
        if state.state == "NODE_FAIL" or any(stem in state.node_list for stem in stems if state.node_list):
            return state
    return None


def is_alive(step: Step, job: JobState | None) -> bool:
    """Return whether a node whose ranks have not ended has written lately, and Slurm does not say otherwise."""
    if (job and job.ended) or not (unfinished := step.unfinished_nodes):
        return False
    if job and not job.running:
        return job.state in ("SUSPENDED", "STOPPED")  # one that is pending has been queued again
    if set(unfinished) <= set(step.silent_nodes()):
        return False
    clock_error = CLOCK_ERROR_SECONDS_IN_A_RUNNING_JOB if job else CLOCK_ERROR_SECONDS
    patience = 2 * max(node.header.period for node in unfinished) + SLACK_SECONDS + clock_error
    return step.seconds_since_heard < patience


def is_at_a_standstill(step: Step, ranks: tuple[RankEvidence, ...]) -> bool:
    """Return whether the evidence is complete, and every rank has left MPI or has been waiting for a while."""
    if any(node.has(NodeFlag.BRIEF) for node in step.nodes) or any(rank.silent for rank in ranks):
        return False
    return all(
        ending.has_left_mpi or (ending.call and ending.evidence.seen_at - ending.call.start >= MIN_WAIT_SECONDS)
        for ending in endings_of(ranks)
    )


def is_deadlocked(step: Step, ranks: tuple[RankEvidence, ...]) -> bool:
    """Return whether a deadlock is proven. Ranks that wait for one that has raised an exception are in one too."""
    ranks = tuple(replace(rank, raised=None, failed_at=None) if rank.raised else rank for rank in ranks)
    if not is_at_a_standstill(step, ranks) or any(rank.other_threads for rank in ranks):
        return False
    endings = endings_of(ranks)
    return not any(ending.polls for ending in endings) and bool(blockages_of(endings, Channels(endings)))


def stop_reason(step: Step, ranks: tuple[RankEvidence, ...], alive: bool) -> StopReason:
    """Return why the evidence ends where it does, in the terms of a live run."""
    if any(rank.failed_at for rank in ranks):
        return "failed"
    if all(rank.returncode == 0 for rank in ranks):
        return "completed"
    if is_deadlocked(step, ranks):
        return "standstill"
    if alive:
        return "running"
    if any(rank.header.signal or rank.header.state == ProcessState.VANISHED for rank in step.ranks.values()):
        return "deadline" if is_at_a_standstill(step, ranks) else "stopped"
    return "lost"


def ending_of(step: Step, failures: Mapping[int, Failure], job: JobState | None, alive: bool) -> StepEnding:
    """Return what is known of the step as a whole: how long it had been quiet, what ended it, and what was lost."""
    silent = step.silent_nodes()
    others = [node for node in step.nodes if node not in silent]
    is_stalled = all(node.has(NodeFlag.STALLED) for node in others)
    last_progress = max(map(step.last_progress, others))
    lost: list[NodeFile] = []
    if all(failure.may_be_an_echo for failure in failures.values()):
        # A node that has only lost its file system does not hold the others up.
        lost = [node for node in silent if last_progress < step.heard(node) + node.header.period + SLACK_SECONDS]
        has_finished = all(rank.has_finished for rank in step.ranks.values() if rank.node not in silent)
        if has_finished or (alive and not (is_stalled or failures)):
            lost = []
        if job and job.state == "NODE_FAIL":
            lost = silent or lost
    signals = [rank.header.signal for rank in step.ranks.values() if 0 < rank.header.signal < signal.SIGRTMIN]
    return StepEnding(
        job=job if job and job.ended else None,
        signal=signal.Signals(signals[0]).name if signals else None,
        ended_by_lab=any(node.has(NodeFlag.DEADLOCKED) for node in step.nodes),
        quiet_seconds=max(step.last_heard - last_progress, 0.0),
        is_stalled=is_stalled,
        lost_ranks=tuple(sorted(n for n, rank in step.ranks.items() if rank.is_alive and rank.node in lost)),
        short_of_memory=tuple(node.host for node in step.nodes if node.has(NodeFlag.OUT_OF_MEMORY)),
    )
