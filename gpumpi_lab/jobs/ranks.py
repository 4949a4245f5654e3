"""Turns a step's ranks into evidence."""

import contextlib
import signal
from dataclasses import replace

from gpumpi_lab.jobs.failures import OTHER_NODE_SECONDS, Failure
from gpumpi_lab.jobs.node_file import NodeFile, ProcessState
from gpumpi_lab.jobs.step import Step, StepRank
from gpumpi_lab.model.evidence import RankEvidence
from gpumpi_lab.protocol.decoding import Excerpt, with_excerpt
from gpumpi_lab.protocol.record import DamagedRecord
from gpumpi_lab.rank.supervisor.inspection import has_crashed, whereabouts_in
from gpumpi_lab.rank.supervisor.sites import Sites


def mpi_version(step: Step) -> str:
    texts = (rank.text_of(rank.record.header.mpi_version) for rank in step.ranks.values())
    return next(filter(None, texts), "")


def evidence_of(step: Step, number: int, failure: Failure | None, silent: set[NodeFile], sites: Sites) -> RankEvidence:
    """Return the rank's evidence. One that was ended from outside is shown as it was until then."""
    if not (rank := step.ranks.get(number)):
        return RankEvidence(number, silent=True)
    header, record = rank.header, rank.record.header
    known = RankEvidence(
        number,
        rank.node.host,
        silent=rank.node in silent and rank.is_alive,
        seen_at=header.seen + rank.shift,
        mpi_says_aware={1: False, 2: True}.get(record.gpu_awareness),
    )
    if failure:
        known = _with_failure(known, rank, failure, has_one_node=len(step.nodes) == 1)
    elif rank.has_finished:
        known = replace(known, returncode=0)
    places = {}
    with contextlib.suppress(DamagedRecord):  # `with_excerpt` will say so
        places = dict(sites.places(rank.record, is_another=True))
        crashed = bool(failure) and has_crashed(record, known.returncode)
        found = whereabouts_in(rank.record, sites, crashed, header.threads if known.returncode is None else ())
        known = replace(known, stack=found.stack, native_stack=found.native_stack, other_threads=found.other_threads)
        if found.fault:
            known = replace(known, fault=replace(found.fault, time=found.fault.time + rank.shift))
    excerpt = Excerpt(header.early_calls, bool(header.is_whole), rank.shift)
    known = with_excerpt(known, rank.record, excerpt, places, step.size)
    return replace(known, last_call=next((event for event in reversed(known.events) if event.where), None))


def _with_failure(known: RankEvidence, rank: StepRank, failure: Failure, has_one_node: bool) -> RankEvidence:
    header, record = rank.header, rank.record.header
    returncodes: dict[int, int] = {ProcessState.EXITED: header.returncode, ProcessState.VANISHED: -signal.SIGKILL}
    error = rank.text_of(record.mpi_error)
    return replace(
        known,
        # The nodes' clocks are set too roughly to tell a failure from its echo, so the echo is put later.
        failed_at=failure.time + (2 * OTHER_NODE_SECONDS if failure.may_be_an_echo and not has_one_node else 0),
        returncode=returncodes.get(header.state),
        abort_code=record.abort_code if record.abort_time and not record.fault_signal else None,
        fatal_error=rank.fatal_error,
        stderr=error if "\n" in error else "",  # MPICH prints this stack there, and the rules for output apply to it
        raised=rank.raised,
    )
