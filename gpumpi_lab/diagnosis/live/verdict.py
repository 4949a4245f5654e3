"""Turns a run's evidence into its outcome, findings and summary."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from gpumpi_lab.diagnosis.live import overview
from gpumpi_lab.diagnosis.live.endings import RankEnding, Transfer, endings_of, failures, transfers
from gpumpi_lab.diagnosis.live.environment import wrong_launcher
from gpumpi_lab.diagnosis.live.gpu import gpu_awareness
from gpumpi_lab.diagnosis.live.gpu.data_path import data_path
from gpumpi_lab.diagnosis.live.gpu.device_errors import device_findings
from gpumpi_lab.diagnosis.live.gpu.races import race_findings
from gpumpi_lab.diagnosis.live.gpu.sanitizer import sanitizer_findings
from gpumpi_lab.diagnosis.live.ignoring import set_aside
from gpumpi_lab.diagnosis.live.job_endings import broke_down, had_come_to_rest, job_findings, job_summary
from gpumpi_lab.diagnosis.live.language import is_python
from gpumpi_lab.diagnosis.live.mpi.channels import Channels
from gpumpi_lab.diagnosis.live.mpi.collective_mismatches import collective_mismatches
from gpumpi_lab.diagnosis.live.mpi.deadlock import deadlock_finding
from gpumpi_lab.diagnosis.live.mpi.init_order import has_skipped_finalize, misplaced_call, missing_finalize
from gpumpi_lab.diagnosis.live.mpi.invalid_arguments import fatal_arguments, survived_arguments
from gpumpi_lab.diagnosis.live.mpi.latent_deadlock import latent_deadlock
from gpumpi_lab.diagnosis.live.mpi.leftovers import leaked_handles, unfinished_communication
from gpumpi_lab.diagnosis.live.mpi.message_mismatches import message_mismatches
from gpumpi_lab.diagnosis.live.mpi.waiting import Blockage, blockages_of
from gpumpi_lab.diagnosis.live.non_finite import non_finite_findings
from gpumpi_lab.diagnosis.live.printed import printed_findings, support_refused
from gpumpi_lab.diagnosis.live.program_errors import program_errors
from gpumpi_lab.diagnosis.live.step_endings import root_causes, step_outcome, time_limit
from gpumpi_lab.diagnosis.live.summary import summary_of
from gpumpi_lab.diagnosis.live.timeline import timeline_of
from gpumpi_lab.diagnosis.live.timeouts import cut_short, was_cut_short
from gpumpi_lab.diagnosis.phrases import describe_call, describe_ending, sentence
from gpumpi_lab.model.cluster.allocation import JobState
from gpumpi_lab.model.evidence import Evidence, Raised
from gpumpi_lab.model.findings import Finding
from gpumpi_lab.model.run import Buffer, BufferUse, Call, Hop, Outcome, RankResult, SourceLine, Step, Wait
from gpumpi_lab.model.source import Frame, is_lab_file

_SEVERITIES = ("error", "warning", "note")
# After the sanitizer has reported one of these, the next CUDA call fails too.
ENDS_THE_CONTEXT = ("illegal-device-access", "barrier-misuse")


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


class _Found(NamedTuple):
    findings: list[Finding]
    incidental: list[Finding]  # those of them that do not say what ended the run

    def explains_the_end(self, finding: Finding) -> bool:
        """Return whether the finding, which may have been merged from several of these, says what ended the run."""
        return all((finding.cause, finding.where) != (other.cause, other.where) for other in self.incidental)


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
    blockages = blockages_of(endings, channels) if evidence.stop_reason in ("standstill", "deadline") else []
    waits = [blockage.wait for blockage in blockages]
    failed = failures(endings)
    outcome = (evidence.step_ending and step_outcome(evidence, endings, bool(waits))) or _outcome(evidence, failed)
    lost = evidence.step_ending.lost_ranks if evidence.step_ending else ()
    mishandled = gpu_awareness.mishandled_buffers(evidence, endings, deadlocked=bool(waits))
    if beyond_emulation := gpu_awareness.beyond_emulation(evidence, failed):
        outcome = "unsupported"
    found = (
        _Found([], []) if outcome == "unsupported" else _findings(evidence, endings, channels, mishandled, blockages)
    )
    findings = _as_listed(found, evidence, run_failed=outcome != "ok")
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
        found = _findings(evidence, endings, channels, [], blockages)
    else:
        found = _Found([*race_findings(evidence), *non_finite_findings(evidence, endings)], [])
    own = _as_listed(found, evidence, run_failed=True)
    findings = _gravest_first(own + job_findings(job))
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


def _findings(
    evidence: Evidence,
    endings: list[RankEnding],
    channels: Channels,
    mishandled: list[gpu_awareness.Mishandling],
    blockages: list[Blockage],
) -> _Found:
    """Return the findings, root causes first: the machine's faults, then the program's, then how those surfaced."""
    failed = failures(endings)
    if misfit := wrong_launcher(evidence, endings):
        return _Found([misfit], [])
    in_init = [ending for ending in failed if ending.evidence.world_size is None]
    printed_in_init = printed_findings(evidence, in_init, endings)
    if refusal := support_refused(printed_in_init):
        return _Found([refusal], [])
    found = list(root_causes(evidence.step_ending, endings)) if evidence.step_ending else []
    found += [gpu_awareness.finding_for(evidence, endings, mishandled)] if mishandled else []
    if evidence.target.command:
        found += filter(None, [gpu_awareness.native_finding(evidence, endings)])
    reports = list(sanitizer_findings(endings, evidence.sources)) if evidence.settings.sanitizer != "off" else []
    caught = {rank for report in reports if report.cause in ENDS_THE_CONTEXT for rank in report.ranks}
    found += (report for report in reports if report.cause in ENDS_THE_CONTEXT)
    found += (finding for finding in device_findings(endings) if caught.isdisjoint(finding.ranks))
    found += filter(None, (misplaced_call(ending, is_python(evidence, ending.where)) for ending in failed))
    # A warning or a note explains no failure.
    explained = {rank for finding in found if finding.severity == "error" for rank in finding.ranks}
    explained |= {mishandling.victim.rank for mishandling in mishandled}
    of_mpi, explained_by_mpi = _mpi_findings(evidence, endings, channels, blockages, explained)
    explained |= explained_by_mpi
    # These give wrong data, and explain neither a hang nor a failure.
    silent = [*race_findings(evidence), *(report for report in reports if report.cause not in ENDS_THE_CONTEXT)]
    found += [*of_mpi.findings, *silent]
    # These come last, since any of the other faults may have made the wrong number.
    wrong_numbers = non_finite_findings(evidence, endings)
    unexplained = [ending for ending in failed if ending.rank not in explained]
    # An ordinary exception speaks for itself, whatever else the program has printed.
    obscure = [
        ending for ending in unexplained if not ending.evidence.raised or _from_a_library(ending.evidence.raised)
    ]
    for printed in printed_in_init if obscure == in_init else printed_findings(evidence, obscure, endings):
        found.append(printed)
        explained |= set(printed.ranks)
    unexplained = [ending for ending in unexplained if ending.rank not in explained]
    own = list(program_errors(unexplained, endings, nothing_before=unexplained[:1] == failed[:1]))
    # A race may have caused an exception, but an exception that came first is not the result of a later failure.
    leads = bool(own and explained and own[0].ranks == [failed[0].rank])
    incidental = [*of_mpi.incidental, *silent]
    out_of_time = cut_short(evidence) if was_cut_short(evidence) else time_limit(evidence, endings)
    if out_of_time and all(finding.severity != "error" or finding in incidental for finding in found):
        found.append(out_of_time)
    return _Found((own + found if leads else found + own) + wrong_numbers, incidental + wrong_numbers)


def _mpi_findings(
    evidence: Evidence, endings: list[RankEnding], channels: Channels, blockages: list[Blockage], explained: set[int]
) -> tuple[_Found, set[int]]:
    """Return what is wrong with the program's use of MPI, and the ranks whose failures that explains."""
    failed_in_mpi = {ending.rank for ending in endings if ending.failed and ending.call}
    fatal = [finding for finding in fatal_arguments(endings) if explained.isdisjoint(finding.ranks)]
    survived, skipped = list(survived_arguments(endings)), list(filter(None, map(missing_finalize, endings)))
    by_communicator = collective_mismatches(endings, deadlocked=bool(blockages))
    out_of_step = {name for name, findings in by_communicator.items() if findings[-1].severity == "error"}
    collectives = [finding for findings in by_communicator.values() for finding in findings]
    messages = list(message_mismatches(endings, channels))
    receivers = {finding.ranks[0] for finding in messages if finding.severity == "error"} & failed_in_mpi
    found = [*survived, *fatal, *skipped, *collectives, *messages]
    incidental = [*survived, *(finding for finding in messages if finding.ranks[0] not in receivers)]

    # A collective mismatch outranks the deadlock that it causes.
    is_stuck_on_it = any(not blockage.transfer and blockage.event.communicator in out_of_step for blockage in blockages)
    if blockages and not is_stuck_on_it:
        found.append(deadlock_finding(endings, channels, blockages, evidence.stop_reason == "standstill"))
    if not (is_stuck_on_it or failed_in_mpi):
        incidental += collectives
    unfinished = list(unfinished_communication(endings, channels))
    if evidence.stop_reason == "completed" and not (out_of_step or unfinished or channels.miscounted):
        found += filter(None, [latent_deadlock(endings)])
    found += [*unfinished, *filter(None, [leaked_handles(endings)])]
    refused = {finding.ranks[0] for finding in fatal}
    return _Found(found, incidental), refused | (failed_in_mpi if out_of_step else receivers)


def _from_a_library(raised: Raised) -> bool:
    return raised.family in ("mpi", "cuda") or (not raised.family and not raised.stack[-1].user)


def _as_listed(found: _Found, evidence: Evidence, run_failed: bool) -> list[Finding]:
    """Return the findings as a result lists them: merged, the gravest first, and with `ignore` applied."""
    findings = _gravest_first(_merged(found.findings))
    return set_aside(findings, evidence.settings.ignore, run_failed, found.explains_the_end)


def _merged(findings: Iterable[Finding]) -> list[Finding]:
    """Merge findings with the same cause at the same line into that of the rank that came first."""
    merged: dict[tuple[object, ...], Finding] = {}
    for finding in findings:
        first = merged.setdefault((finding.cause, finding.severity, finding.where), finding)
        if first is not finding:
            first.ranks.extend(finding.ranks)
    return [replace(finding, ranks=sorted(set(finding.ranks))) for finding in merged.values()]


def _gravest_first(findings: list[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: _SEVERITIES.index(finding.severity))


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
