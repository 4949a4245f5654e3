"""Provides the wording that findings share."""

import itertools
import re
from collections.abc import Iterable

from gpumpi_lab.diagnosis.live.endings import RankEnding, Transfer, transfers
from gpumpi_lab.model.events import ANY, PROC_NULL, BufferArgument
from gpumpi_lab.model.findings import Clue
from gpumpi_lab.model.sizes import format_size

UNDETERMINED = "Cause not determined."
MAX_CLUE_CHARACTERS = 300
MAX_RANKS_QUOTED = 8
MAX_RANGES_NAMED = 16
MAX_PLACES_NAMED = 3
MEMORY_ORDERS = {"C": "C order", "F": "Fortran order"}
SAME_MEMORY_ORDER = "MPI moves memory as it lies. Unless a transpose is meant, use np.ascontiguousarray on both sides."
GUARD_INDICES = "Guard every index against its array's size, and give kernels GPU memory only."

_SPECIAL_PEERS = {ANY: "any rank", PROC_NULL: "PROC_NULL"}


def name_ranks(ranks: Iterable[int]) -> str:
    """Name the ranks in words, as in "rank 3", "ranks 0 and 1" or "ranks 0-6, 9"."""
    numbers = sorted(set(ranks))
    runs = [[n for _, n in run] for _, run in itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])]
    parts = [f"{run[0]}-{run[-1]}" if len(run) > 2 else ", ".join(map(str, run)) for run in runs]
    if len(parts) > MAX_RANGES_NAMED:
        parts[MAX_RANGES_NAMED:] = [f"and {sum(map(len, runs[MAX_RANGES_NAMED:])):,} more"]
    named = " and ".join(map(str, numbers)) if len(numbers) == 2 else ", ".join(parts)
    return f"ranks {named}" if len(numbers) > 1 else f"rank {named}"


def listed(words: list[str], conjunction: str) -> str:
    """Join the words as in "a, b and c"."""
    return f" {conjunction} ".join(filter(None, (", ".join(words[:-1]), *words[-1:])))


def counted(number: int, noun: str) -> str:
    """Return the number with its noun, as in "1 run" or "2 runs"."""
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def ordinal(number: int) -> str:
    """Return the number as in "1st", "12th" or "1,402nd"."""
    ending = "th" if number % 100 in (11, 12, 13) else {1: "st", 2: "nd", 3: "rd"}.get(number % 10, "th")
    return f"{number:,}{ending}"


def sentence(text: str) -> str:
    """Give the text a capital letter, and a full stop if it needs one."""
    return text[:1].upper() + text[1:] + ("" if text.endswith((".", "?", "!")) else ".")


def name_call(ending: RankEnding) -> str:
    """Name the MPI call that a rank was in, as in "Recv" or "Bcast under HDF5"."""
    assert ending.call
    name = f"a loop of {ending.call.name}" if ending.call in ending.polls else ending.call.name
    return f"{name} under {ending.library}" if ending.library else name


def describe_transfer(transfer: Transfer) -> str:
    """Describe a transfer, as in "sending a 1 MiB device buffer to rank 1"."""
    argument, sending = transfer.argument, transfer.role == "send"
    if argument.kind == "none":
        thing = "an object" if argument.datatype == "pickle" else "a message"
    else:
        size = format_size(argument.nbytes)
        article = "an" if re.match(r"8|1[18](?!\d)", size) else "a"
        thing = f"{article} {size} {argument.kind} buffer"
    peer = f"rank {argument.peer}" if argument.peer >= 0 else _SPECIAL_PEERS.get(argument.peer)
    if sending:
        return f"sending {thing} to {peer}" if peer else f"sending {thing}"
    action = f"receiving {thing}" if argument.kind == "none" else f"receiving into {thing}"
    return f"{action} from {peer}" if peer else action


def describe_message(transfer: Transfer) -> str:
    """Describe a message with its call and tag, as in "Recv, receiving into ... from rank 1 with tag 7"."""
    tag = "any tag" if transfer.argument.tag == ANY else f"tag {transfer.argument.tag}"
    return f"{transfer.event.name}, {describe_transfer(transfer)} with {tag}"


def describe_contents(argument: BufferArgument) -> str:
    """Describe what a message holds or has room for, as in "4 float64 (32 B)"."""
    if argument.datatype == "pickle":
        return f"a pickled object ({argument.nbytes} B)"
    kind = {"derived": "of a derived type", "": "items"}.get(argument.datatype, argument.datatype)
    return f"{argument.items} {kind} ({argument.nbytes} B)"


def describe_call(ending: RankEnding, about: Transfer | None = None) -> str:
    """Describe the MPI call that a rank was in, as in "Waitall, with Isend sending ...".

    `about` is the transfer to mention. Without it, the first buffer stands for all.
    """
    assert ending.call
    about = about or min(
        transfers(ending.awaited), key=lambda transfer: transfer.argument.peer == PROC_NULL, default=None
    )
    name = name_call(ending)
    if not about:
        return name
    through = "" if about.event is ending.call else f"with {about.event.name} "
    return f"{name}, {through}{describe_transfer(about)}"


def describe_ending(ending: RankEnding, about: Transfer | None = None, with_buffer: bool = True) -> str:
    """Return the words that follow "Rank 0 ", as in "crashed (SIGSEGV) in Sendrecv, sending ..."."""
    rank = ending.evidence
    if ending.call and ending.call.name != "Abort":
        place = f" in {describe_call(ending, about) if with_buffer else name_call(ending)}"
    elif rank.returned and not rank.exit_request:
        place = " while exiting, after its program had finished"
    elif ending.last_seen:
        place = f" after its last call, {ending.last_seen.name} at {ending.last_seen.where}"
    else:
        place = f" at {ending.where}" if ending.where else ""
    if rank.raised:
        lines = rank.raised.message.strip().splitlines()
        detail = rank.raised.code if rank.raised.family in ("mpi", "cuda") else lines[0][:160] if lines else ""
        if rank.raised.family == "wrong-data":
            return f"received wrong data: {rank.raised.message}"
        return f"raised {rank.raised.type}{f' ({detail})' if detail else ''}{place}"
    if ending.fatal_error:
        return f"was aborted by MPI{place}"
    if rank.abort_code is not None:
        return f"called MPI_Abort with code {rank.abort_code}{place}"
    if ending.signal and not rank.exit_request:
        return f"{'was killed' if ending.signal in ('SIGKILL', 'SIGTERM') else 'crashed'} ({ending.signal}){place}"
    if ending.state == "aborted":
        return f"exited with status {ending.exit_code}{'' if rank.exit_request else place}"
    if ending.state == "lost":
        return f"was last seen{place}" if place else "left no evidence of its end"
    if ending.state == "running" and rank.never_started:
        return "never started"
    if ending.state == "running" and rank.paused:
        return f"was paused{place}"
    return "finished" if ending.state == "finished" else f"was {ending.state}{place}"


def whereabouts(endings: list[RankEnding]) -> str:
    """Return a sentence on where the unfinished ranks were."""
    places: dict[str, list[int]] = {}
    for ending in endings:
        if ending.state != "finished":
            doing = f"waiting in {name_call(ending)}" if ending.call else "running"
            if ending.state == "running" and ending.evidence.paused:
                doing = "paused"
            elif ending.state == "lost":
                doing = "last seen" if ending.where else "not heard from"
            place = f" {'after a call ' if ending.last_seen else ''}at {ending.where}" if ending.where else ""
            places.setdefault(doing + place, []).append(ending.rank)
    if not places:
        return "Every rank had finished its program, but not all had exited."
    # Those that run come first: the others wait for them.
    named = sorted(places.items(), key=lambda item: (item[0].startswith("waiting"), len(item[1])))
    parts = [f"{name_ranks(ranks)} {'were' if len(ranks) > 1 else 'was'} {doing}" for doing, ranks in named]
    return sentence("; ".join(parts[:MAX_PLACES_NAMED]))


def output_clues(
    endings: Iterable[RankEnding], pattern: re.Pattern[str], limit: int = 3, streams: tuple[str, ...] = ("stderr",)
) -> list[Clue]:
    """Quote the first lines of the ranks' output that match, up to `limit` from each stream."""
    clues = []
    for ending, stream in itertools.product(itertools.islice(endings, MAX_RANKS_QUOTED), streams):
        lines = enumerate(getattr(ending.evidence, stream).splitlines(), 1)
        matching = ((number, line) for number, line in lines if pattern.search(line))
        clues += [
            Clue(line.strip()[:MAX_CLUE_CHARACTERS], f"rank {ending.rank} {stream}", number)
            for number, line in itertools.islice(matching, limit)
        ]
    return clues


def follow_on_clues(endings: Iterable[RankEnding], culprits: Iterable[int]) -> list[Clue]:
    """Describe the ranks that only waited for the culprits, with one clue for all that waited in the same place."""
    excluded = set(culprits)
    groups: dict[tuple[str, str], list[int]] = {}
    for ending in endings:
        if ending.rank not in excluded and ending.state == "waiting" and ending.call:
            place = f" at {ending.where}" if ending.where else ""
            groups.setdefault((name_call(ending), place), []).append(ending.rank)
    return [
        Clue(sentence(f"{name_ranks(ranks)} waited in {call}{place}"), "flight record", role="follow-on")
        for (call, place), ranks in groups.items()
    ]
