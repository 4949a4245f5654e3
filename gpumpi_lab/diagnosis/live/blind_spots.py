"""Says what the lab could not see in a run, so that a pass is not taken for more than it is."""

from collections.abc import Iterator

from gpumpi_lab.diagnosis.live.differences import has_spawned
from gpumpi_lab.model.evidence import Evidence
from gpumpi_lab.protocol.decoding import calls_read

_ONE_SIDED_OR_FILE = ("Win_", "File_", "Put", "Get", "Rput", "Rget", "Accumulate", "Raccumulate", "Fetch_", "Compare_")
MAX_SENTENCES = 20


def unchecked(evidence: Evidence) -> list[str]:
    """Return each sentence once, however many ranks it holds for."""
    if not evidence.settings.checks:
        return ["checks is off, so nothing was recorded: no call was checked, and a crash or a hang has no line."]
    from_ranks = [sentence for rank in evidence.ranks for sentence in rank.unchecked]
    return list(dict.fromkeys([*from_ranks, *_limits_of_the_run(evidence)]))[:MAX_SENTENCES]


def _limits_of_the_run(evidence: Evidence) -> Iterator[str]:
    ranks = evidence.ranks
    is_starting = evidence.stop_reason == "running"
    if evidence.target.command and not is_starting and not any(rank.mpi_recorded or rank.unchecked for rank in ranks):
        yield (
            "No MPI call was seen. A program that has its MPI linked in statically, or is started without LD_PRELOAD, "
            "runs unrecorded."
        )
    if has_spawned(ranks):
        yield "The processes that the program spawned ran outside the lab: unrecorded, and with nothing emulated."
    if evidence.settings.races == "off":
        yield "races is off, so no race was looked for."
    elif any(event.has_request and event.recv and event.recv.kind == "host" for rank in ranks for event in rank.events):
        yield "The program's own reads and writes of a host buffer, between its Irecv and the wait, cannot be seen."
    has_lost_calls = any(rank.events and not rank.events[-1].early for rank in ranks)
    if has_lost_calls and not _is_a_jobs_brief_report(evidence):
        first, last = calls_read(len(ranks))
        yield (
            f"Only the first {first:,} and the last {last:,} calls of each rank were compared with the "
            "other ranks' calls."
        )
    names = {event.name for rank in ranks for event in rank.events if event.category == "opaque"}
    if any(name.startswith(_ONE_SIDED_OR_FILE) for name in names):
        yield "One-sided and file calls were recorded only as places to wait."
    recorded = [rank for rank in ranks if rank.events]
    if evidence.target.command and recorded and not any(event.where for rank in recorded for event in rank.events):
        yield "The program has no source lines that the lab could read. Build it with -g to get them."


def _is_a_jobs_brief_report(evidence: Evidence) -> bool:
    """Return whether a recorded job's monitor wrote only a few calls. It then leaves out the counts of messages."""
    first_channels = (rank.channels[0] for rank in evidence.ranks if rank.channels)
    return bool(evidence.step_ending) and any(each.lost_count and not each.communicator for each in first_channels)
