"""Turns a run's evidence into its outcome, findings and summary."""

from dataclasses import dataclass

from gpumpi_lab.diagnosis.live import overview
from gpumpi_lab.diagnosis.live.endings import RankEnding, Transfer, endings_of, failures, transfers
from gpumpi_lab.diagnosis.live.gathering import Found, as_listed, gather_findings, gravest_first
from gpumpi_lab.diagnosis.live.gpu import gpu_awareness
from gpumpi_lab.diagnosis.live.gpu.data_path import data_path
from gpumpi_lab.diagnosis.live.gpu.races import race_findings
from gpumpi_lab.diagnosis.live.job_endings import broke_down, had_come_to_rest, job_findings, job_summary
from gpumpi_lab.diagnosis.live.mpi.channels import Channels
from gpumpi_lab.diagnosis.live.mpi.init_order import has_skipped_finalize
from gpumpi_lab.diagnosis.live.mpi.waiting import Blockage, blockages_of
from gpumpi_lab.diagnosis.live.non_finite import non_finite_findings
from gpumpi_lab.diagnosis.live.step_endings import step_outcome
from gpumpi_lab.diagnosis.live.summary import LAB_PROCESS_LOST, summary_of
from gpumpi_lab.diagnosis.live.timeline import timeline_of
from gpumpi_lab.diagnosis.phrases import describe_call, describe_ending, sentence
from gpumpi_lab.model.cluster.allocation import JobState
from gpumpi_lab.model.evidence import Evidence
from gpumpi_lab.model.findings import Finding
from gpumpi_lab.model.run import Buffer, BufferUse, Call, Hop, Outcome, RankResult, SourceLine, Step, Wait
from gpumpi_lab.model.source import Frame, is_lab_file


@dataclass(frozen=True)
class Verdict:
    """This holds the fields of a run that are concluded from its evidence."""

    outcome: Outcome
    summary: str
    ranks: list[RankResult]
    findings: list[Finding]
    first_failure: int | None
    data_path: list[Hop]
    waits: list[Wait]
    timeline: list[Step]
    buffers: list[BufferUse]
    source: list[SourceLine]
    lab_failed: bool


def is_hopeless(evidence: Evidence) -> bool:
    """Return whether ranks that all wait will do so for ever, which makes it pointless to wait for the deadline."""
    if any(rank.other_threads for rank in evidence.ranks):
        return False
    endings = endings_of(evidence.ranks)
    if any(ending.polls for ending in endings):
        return False  # a loop may give up by itself
    if all(ending.has_left_mpi for ending in endings) and any(map(has_skipped_finalize, endings)):
        return True
    blockages = blockages_of(endings, Channels(endings))
    return bool(blockages or gpu_awareness.mishandled_buffers(evidence, endings, deadlocked=False))


def judge(evidence: Evidence) -> Verdict:
    """Return the verdict on a run. It depends on nothing but the evidence."""
    endings = endings_of(evidence.ranks, evidence.launcher_output)
    channels = Channels(endings)
    if evidence.ended_job:
        return _ended_by_slurm(evidence.ended_job, evidence, endings, channels)
    if _failed_after_a_loss(endings):
        return _broken_by_a_loss(endings)
    blockages = blockages_of(endings, channels) if evidence.stop_reason in ("standstill", "deadline") else []
    waits = [blockage.wait for blockage in blockages]
    failed = failures(endings)
    outcome = (evidence.step_ending and step_outcome(evidence, endings, bool(waits))) or _outcome(evidence, failed)
    lost = evidence.step_ending.lost_ranks if evidence.step_ending else ()
    mishandled = gpu_awareness.mishandled_buffers(evidence, endings, deadlocked=bool(waits))
    if beyond_emulation := gpu_awareness.beyond_emulation(evidence, failed):
        outcome = "unsupported"
    found = (
        Found([], [])
        if outcome == "unsupported"
        else gather_findings(evidence, endings, channels, mishandled, blockages)
    )
    findings = as_listed(found, evidence, run_failed=outcome != "ok")
    errors = [finding for finding in findings if finding.severity == "error"]
    reason = next(filter(found.explains_the_end, errors), None)
    misfit = any(finding.cause == "launcher-mismatch" for finding in findings)
    return Verdict(
        outcome,
        beyond_emulation or summary_of(evidence, endings, outcome, errors[0] if errors else None, reason),
        _rank_results(endings, blockages),
        findings,
        lost[0] if lost else failed[0].rank if failed else None,
        data_path(endings, findings, mishandled, evidence.switches.library),
        overview.waits(waits, findings, len(endings)),
        timeline_of(endings, findings),
        overview.buffers(endings, findings),
        overview.excerpt(findings, evidence.sources),
        lab_failed=misfit or (evidence.stop_reason == "lost" and not (failed or errors)),
    )


def _ended_by_slurm(job: JobState, evidence: Evidence, endings: list[RankEnding], channels: Channels) -> Verdict:
    """Show where the ranks were. Blame them only for what their records show, and never for the job's end."""
    blockages = blockages_of(endings, channels) if had_come_to_rest(job, endings) else []
    if blockages:
        found = gather_findings(evidence, endings, channels, [], blockages)
    else:
        found = Found([*race_findings(evidence), *non_finite_findings(evidence, endings)], [])
    own = as_listed(found, evidence, run_failed=True)
    findings = gravest_first(own + job_findings(job))
    return Verdict(
        outcome="error" if broke_down(job) else "hang" if blockages else "cancelled",
        summary=job_summary(job, evidence, endings, own),
        ranks=_rank_results(endings, blockages),
        findings=findings,
        first_failure=None,
        data_path=[],
        waits=[blockage.wait for blockage in blockages],
        timeline=timeline_of(endings, findings),
        buffers=overview.buffers(endings, findings),
        source=overview.excerpt(findings, evidence.sources),
        lab_failed=broke_down(job),
    )


def _failed_after_a_loss(endings: list[RankEnding]) -> bool:
    """Return whether ranks failed, but only once a sound one had gone with a killed process of the lab's."""
    losses = [ending.evidence.lost_at for ending in endings if ending.evidence.lost_at and not ending.failed]
    failed = failures(endings)
    return bool(losses and failed) and all((ending.evidence.failed_at or 0) > min(losses) for ending in failed)


def _broken_by_a_loss(endings: list[RankEnding]) -> Verdict:
    """Show how the ranks ended, and blame none. MPI may crash or abort in any way once a peer has gone."""
    return Verdict(
        outcome="error",
        summary=f"{LAB_PROCESS_LOST} What failed after that says nothing about the program.",
        ranks=_rank_results(endings, []),
        findings=[],
        first_failure=None,
        data_path=[],
        waits=[],
        timeline=timeline_of(endings, []),
        buffers=overview.buffers(endings, []),
        source=[],
        lab_failed=True,
    )


def _outcome(evidence: Evidence, failed: list[RankEnding]) -> Outcome:
    if not failed:
        outcomes: dict[str, Outcome] = {"completed": "ok", "stopped": "cancelled", "lost": "error"}
        return outcomes.get(evidence.stop_reason, "hang")
    raised = failed[0].evidence.raised
    if raised and raised.family == "unsupported":
        return "unsupported"
    if raised and raised.family == "wrong-data":
        return "wrong-data"
    return "crash" if failed[0].state == "crashed" else "error"


def _rank_results(endings: list[RankEnding], blockages: list[Blockage]) -> list[RankResult]:
    unmatched = {blockage.wait.rank: blockage.transfer for blockage in reversed(blockages)}
    return [rank_result(ending, unmatched.get(ending.rank)) for ending in endings]


def rank_result(ending: RankEnding, unmatched: Transfer | None = None) -> RankResult:
    """Return how the rank ended. `unmatched` is the part of its call that keeps it waiting, if that is known."""
    if unmatched and unmatched.event not in ending.awaited:
        unmatched = None  # it is another thread's
    rank, call = ending.evidence, None
    if ending.call:
        buffers = [
            Buffer(
                transfer.role,
                transfer.argument.kind,
                transfer.argument.nbytes,
                transfer.argument.address,
                transfer.argument.datatype,
                *_envelope(transfer.argument.peer, transfer.argument.tag),
            )
            for transfer in transfers(ending.awaited)
            if transfer.argument.kind != "none"
        ]
        call = Call(ending.call.name, describe_call(ending, unmatched), buffers)
    return RankResult(
        rank=ending.rank,
        host=rank.host,
        state=ending.state,
        signal=ending.signal,
        exit_code=ending.exit_code,
        stdout=rank.stdout,
        stderr=rank.stderr,
        summary=sentence(describe_ending(ending, unmatched)),
        device=rank.device,
        where=ending.where,
        call=call,
        stack=_without_the_lab(ending.stack) if ending.state != "finished" else [],
        native_stack=list(rank.native_stack),
        variables=list(rank.raised.variables) if rank.raised else [],
    )


def _without_the_lab(stack: tuple[Frame, ...]) -> list[Frame]:
    return [frame for frame in stack if not is_lab_file(frame.file) and not frame.file.startswith("<frozen ")]


def _envelope(peer: int, tag: int) -> tuple[int | None, int | None]:
    """Return the peer and the tag, with None for either that is not a plain number."""
    return (peer, tag if tag >= 0 else None) if peer >= 0 else (None, None)
