"""Reports a deadlock: the ranks that cause it, the call that is stuck, and the message that nearly matches it."""

from collections.abc import Iterator

from gpumpi_lab.diagnosis.live.endings import RankEnding
from gpumpi_lab.diagnosis.live.mpi.channels import Backlog, Channels
from gpumpi_lab.diagnosis.live.mpi.cycles import ranks_in_cycles
from gpumpi_lab.diagnosis.live.mpi.waiting import Blockage
from gpumpi_lab.diagnosis.phrases import follow_on_clues, name_ranks, sentence
from gpumpi_lab.model.events import ANY
from gpumpi_lab.model.findings import Advice, Clue, Confidence, Finding
from gpumpi_lab.model.source import Where

MAX_CLUES = 16


def deadlock_finding(
    endings: list[RankEnding], channels: Channels, blockages: list[Blockage], at_standstill: bool
) -> Finding:
    stuck = {blockage.wait.rank for blockage in blockages}
    directed = [blockage for blockage in blockages if not _takes_any_source(blockage)]
    unanswered = list(_waiting_for_leavers(blockages, stuck, {blockage.wait.rank for blockage in directed}))
    cycle = set() if unanswered else _cycle(directed) or _cycle(blockages)
    roots = unanswered or [blockage for blockage in blockages if blockage.wait.rank in cycle] or blockages
    culprits = sorted({blockage.wait.rank for blockage in roots})
    # A stuck message outranks the collective in which other ranks wait for it.
    first = min(roots, key=lambda blockage: blockage.transfer is None)
    wait, ending = first.wait, endings[first.wait.rank]
    if not cycle:
        why = f"{name_ranks(set(wait.awaited) - stuck or wait.awaited)} finished without answering"
        advice = "Give every send a receive with its peer and tag, and have every rank enter each collective."
    else:
        why = f"{name_ranks(cycle)} {'wait for each other' if len(cycle) > 1 else 'waits for itself'}"
        advice = "Check peers and tags. Where both sides send first, use Sendrecv, or post Irecv before sending."
        if not first.transfer or (any(not root.transfer for root in roots) and not _near_miss(channels, first)):
            advice = "Have every rank enter each collective, at the same point among its messages."
    doing = "keeps polling for" if ending.polls else "is stuck in"
    through = f", under {ending.library}" if ending.library else ""
    summary = f"Deadlock: {why}. Rank {wait.rank} {doing} {wait.unmatched}{through}."
    if backlog := _near_miss(channels, first):
        place = f" at {backlog.where}" if backlog.where else ""
        elsewhere = "" if backlog.communicator == first.event.communicator else " on another communicator"
        summary += f" What rank {backlog.sender} sent to it{place}{elsewhere} has tag {backlog.tag}."
    confidence: Confidence = "certain" if at_standstill else "likely"
    if any(ending.evidence.other_threads for ending in endings):
        summary += " That holds unless another of the program's threads was yet to call MPI."
    clues = [_clue(endings, blockage) for blockage in roots[:MAX_CLUES]] + follow_on_clues(endings, culprits)
    return Finding("deadlock", "error", confidence, summary, culprits, _place(ending, first), clues, [Advice(advice)])


def _takes_any_source(blockage: Blockage) -> bool:
    """Return whether any rank could end the wait. Such a wait closes a circle with every rank, even with its own."""
    return bool(blockage.transfer and blockage.transfer.argument.peer == ANY)


def _waiting_for_leavers(blockages: list[Blockage], stuck: set[int], needing_a_peer: set[int]) -> Iterator[Blockage]:
    """Yield the waits that only a rank which has left MPI could have ended.

    Ranks that all take any source, as the workers of one manager do, are not waiting for each other.
    """
    answers: dict[tuple[int, bool], bool] = {}  # many ranks share one long tuple of awaited ranks
    for blockage in blockages:
        awaited, any_source = blockage.wait.awaited, _takes_any_source(blockage)
        if (key := (id(awaited), any_source)) not in answers:
            in_the_way = needing_a_peer if any_source else stuck
            answers[key] = in_the_way.isdisjoint(awaited) and not stuck.issuperset(awaited)
        if answers[key]:
            yield blockage


def _cycle(blockages: list[Blockage]) -> set[int]:
    return set(ranks_in_cycles(blockage.wait for blockage in blockages))


def _place(ending: RankEnding, blockage: Blockage) -> Where | None:
    """Return the line at which the rank waits. With several threads, that is the blocked call's own."""
    return ending.where if len(ending.blocking_calls) == 1 else blockage.event.where


def _clue(endings: list[RankEnding], blockage: Blockage) -> Clue:
    wait, where = blockage.wait, _place(endings[blockage.wait.rank], blockage)
    place = f" at {where}" if where else ""
    begun = f", begun at {blockage.event.where}" if blockage.event.where not in (where, None) else ""
    return Clue(
        sentence(f"rank {wait.rank} waits{place}; nothing matches its {wait.unmatched}{begun}"), "flight record"
    )


def _near_miss(channels: Channels, blockage: Blockage) -> Backlog | None:
    """Return a message that a stuck receive would have taken, but for its tag or its communicator."""
    if not blockage.transfer or blockage.transfer.role != "recv":
        return None
    receive = blockage.transfer.argument
    candidates = [
        backlog
        for backlog in channels.exact_backlogs()
        if backlog.receiver == blockage.wait.rank and receive.peer in (ANY, backlog.sender)
        # One that fits belongs to an earlier wildcard.
        if backlog.communicator != blockage.event.communicator or receive.tag not in (ANY, backlog.tag)
    ]
    return min(candidates, key=lambda backlog: backlog.communicator != blockage.event.communicator, default=None)
