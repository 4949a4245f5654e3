"""Finds collectives on which the ranks disagree, or that some of them never entered."""

from collections.abc import Hashable, Iterator

from gpumpi_lab.diagnosis.live.endings import RankEnding
from gpumpi_lab.diagnosis.live.mpi.meetings import (
    Disagreement,
    Meeting,
    different_memory_orders,
    digests_differ,
    disagreement,
    forms_of,
    meetings,
    shares,
)
from gpumpi_lab.diagnosis.phrases import MEMORY_ORDERS, SAME_MEMORY_ORDER, follow_on_clues, name_ranks, sentence
from gpumpi_lab.model.events import Communicator, Event, State
from gpumpi_lab.model.findings import Advice, Clue, Confidence, Finding, Severity

MAX_SIDES_NAMED = 4
_KEEP_IN_STEP = (
    "Every rank of a communicator must call the same collectives in the same order, with matching arguments."
)


def collective_mismatches(endings: list[RankEnding], deadlocked: bool) -> dict[Communicator, list[Finding]]:
    """Return the findings on each communicator. They end with its first error, which may put later calls out of step.

    `deadlocked` says that no rank can go on, so that one which is in Finalize will make no more calls.
    """
    found = {
        communicator: list(_mismatches(endings, communicator, its_meetings, deadlocked))
        for communicator, its_meetings in meetings(endings)
    }
    return {communicator: findings for communicator, findings in found.items() if findings}


def _mismatches(
    endings: list[RankEnding], communicator: Communicator, its_meetings: list[Meeting], deadlocked: bool
) -> Iterator[Finding]:
    size = len(communicator.members)
    compared: set[Hashable] = set()
    leavers = _leavers(endings, communicator, deadlocked)
    first_missed = min(leavers.values(), default=None)
    for meeting in its_meetings:
        forms = forms_of(meeting)
        if forms not in compared or digests_differ(meeting, size):
            compared.add(forms)
            found = disagreement(meeting)
            if found and found.aspect == "edges":
                # Such a graph does no harm until it is used, and it puts no later call out of step.
                did_harm = any(_ended_in_a_graph_call(endings[member]) for member in communicator.members)
                yield _one_sided_edges(meeting, "error" if did_harm else "warning")
                if did_harm:
                    return
            elif found:
                yield _finding(meeting, found)
                return
            if found := different_memory_orders(meeting):
                yield _finding(meeting, found)
        order = next(iter(meeting.values())).order
        if first_missed is not None and order >= first_missed:
            absent = [rank for rank, missed in leavers.items() if missed <= order]
            if proven := [rank for rank in absent if not endings[rank].may_have_lost_collectives(communicator)]:
                yield _left_without(endings, meeting, proven, "certain")
                return
            # Their records may have lost the call. One of them has left it out only if nobody else can be awaited.
            if deadlocked and len(absent) + len(meeting) == size and _holds_a_rank(endings, meeting):
                has_root = any(event.root >= 0 for event in meeting.values())  # so the rest may have come and gone
                yield _left_without(endings, meeting, absent, "likely" if has_root and len(absent) > 1 else "certain")
                return


def _holds_a_rank(endings: list[RankEnding], meeting: Meeting) -> bool:
    return any(event.state == State.IN_CALL or event in endings[rank].awaited for rank, event in meeting.items())


def _ended_in_a_graph_call(ending: RankEnding) -> bool:
    calls = filter(None, [ending.call, *ending.awaited])
    return any("neighbor" in call.name.lower() or call.name.startswith("Dist_graph") for call in calls)


def _leavers(endings: list[RankEnding], communicator: Communicator, deadlocked: bool) -> dict[int, int]:
    """Return the members that went on to Finalize, each with the order after its last recorded collective."""
    members, leavers = [endings[member] for member in communicator.members], {}
    if any(ending.failed for ending in members):
        return {}  # the others may have been on their way out because of it
    for ending in members:
        if not (ending.evidence.finalized or (deadlocked and ending.is_finalizing)):
            continue
        events = ending.collectives.get(communicator, [])
        if ending.has_counted_collectives(communicator):
            leavers[ending.rank] = events[-1].order + 1 if events else 0
    return leavers


def _describe(event: Event, with_layout: bool = False) -> str:
    details = [f"{argument.items} {argument.datatype or 'items'}" for argument, _ in shares(event)]
    for role, argument in event.arguments:
        if argument.uneven and argument.signature:
            details.append(f"{argument.nbytes} B of {argument.datatype} {'out' if role == 'send' else 'in'}")
        if with_layout and argument.layout:
            details.append(MEMORY_ORDERS[argument.layout])
    if event.detail:
        details.append(event.detail)
    if event.root >= 0:
        details.append(f"root {event.root}")
    return f"{event.name} ({', '.join(dict.fromkeys(details))})" if details else event.name


def _calls(meeting: Meeting, sides: list[list[int]], with_layout: bool = False) -> tuple[str, list[Clue]]:
    """Return the words for who called what, and a clue for each."""
    variants: dict[str, list[int]] = {}
    for rank in (rank for side in sides for rank in side):
        variants.setdefault(_describe(meeting[rank], with_layout), []).append(rank)
    calls, clues = [], []
    for call, ranks in list(variants.items())[:MAX_SIDES_NAMED]:
        event = meeting[ranks[0]]
        calls.append(f"{name_ranks(ranks)} called {call}")
        place = f" at {event.where}" if event.where else ""
        clues.append(Clue(sentence(calls[-1] + place), f"collective {event.order + 1} on the communicator"))
    return "; ".join(calls), clues


def _finding(meeting: Meeting, found: Disagreement) -> Finding:
    is_of_layout = found.aspect == "memory orders"
    calls, clues = _calls(meeting, found.sides, is_of_layout)
    culprits = found.culprits
    summary = sentence(f"{calls}. One collective was entered with different {found.aspect}")
    where = meeting[culprits[0]].where
    if is_of_layout:
        summary += " The arrays' values change places."
        remedy = [Advice(SAME_MEMORY_ORDER)]
        return Finding("collective-mismatch", "warning", "likely", summary, culprits, where, clues, remedy)
    return Finding("collective-mismatch", "error", "certain", summary, culprits, where, clues, [Advice(_KEEP_IN_STEP)])


def _one_sided_edges(meeting: Meeting, severity: Severity) -> Finding:
    ranks = sorted(meeting)
    calls, clues = _calls(meeting, [ranks])
    summary = sentence(f"{calls}. An edge of that graph is named at only one of its ends")
    advice = [Advice("Each edge must be a destination at one of its ends, and a source at the other.")]
    return Finding("collective-mismatch", severity, "certain", summary, ranks, meeting[ranks[0]].where, clues, advice)


def _left_without(endings: list[RankEnding], meeting: Meeting, absent: list[int], confidence: Confidence) -> Finding:
    """Report a collective whose counterpart on some ranks is Finalize."""
    calls, clues = _calls(meeting, [list(meeting)])
    summary = sentence(f"{calls}, but {name_ranks(absent)} went on to Finalize without calling it")
    culprits = absent if len(absent) < len(meeting) else list(meeting)
    clues += follow_on_clues(endings, meeting)
    where = next(iter(meeting.values())).where
    return Finding("collective-mismatch", "error", confidence, summary, culprits, where, clues, [Advice(_KEEP_IN_STEP)])
