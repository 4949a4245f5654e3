"""Makes findings from compute-sanitizer's reports, which it writes among the program's standard output."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from gpumpi_lab.diagnosis.live.endings import RankEnding
from gpumpi_lab.diagnosis.phrases import GUARD_INDICES, MAX_CLUE_CHARACTERS, sentence
from gpumpi_lab.model.findings import Advice, Clue, Finding, Severity
from gpumpi_lab.model.source import Where

_MARK = "========="
_PLACE = re.compile(r" in (?P<file>[^\s:][^:]*):(?P<line>\d+)")
_KERNEL = re.compile(r"\bat (?:0x[0-9a-f]+ in )?(?:void )?(?:\w+::)*(?P<name>\w+)")
_DETAIL = re.compile(r"^(by thread|Access to|Address|and is|and (Read|Write))")


@dataclass(frozen=True)
class _Kind:
    heading: re.Pattern[str]
    cause: str
    severity: Severity
    advice: str


_KINDS = (
    _Kind(
        re.compile(r"^Program hit .* to cu(da)?(PointerGetAttribute|MemPoolGetAccess|MemRetainAllocationHandle)"),
        "pointer-query-noise",
        "note",
        "Nothing to do: this is how a library asks whether a pointer is on the GPU, and the answer was no.",
    ),
    _Kind(
        re.compile(r"^Invalid __\w+__ (read|write|atomic)|^(Out-of-range|Misaligned) "),
        "illegal-device-access",
        "error",
        GUARD_INDICES,
    ),
    _Kind(
        re.compile(r"^Error: Race reported"),
        "shared-memory-race",
        "error",
        "Put a barrier (syncthreads) between the write and the other access.",
    ),
    _Kind(re.compile(r"^Warning: Race reported"), "shared-memory-race", "warning", "Threads of a warp need syncwarp."),
    # The sanitizer does not see another process fill a buffer through IPC, as a GPU-aware MPI may.
    _Kind(
        re.compile(r"^Uninitialized __\w+__ memory read|^Host API memory access error"),
        "uninitialised-read",
        "warning",
        "Write the memory before reading it. If MPI filled it, check again with ipc off.",
    ),
    _Kind(
        re.compile(r"^Barrier error"),
        "barrier-misuse",
        "error",
        "Have every thread that a barrier names reach that same barrier.",
    ),
)


def _reports(output: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the lines of each report, with the number of the first. A report's further lines are indented."""
    number, lines = 0, list[str]()
    for position, line in enumerate(output.splitlines(), 1):
        if not line.startswith(_MARK):
            continue
        if line.startswith(f"{_MARK}  ") and lines:
            lines.append(line.removeprefix(_MARK).strip())
        else:
            if lines:
                yield number, lines
            number, lines = position, [line.removeprefix(_MARK).strip()]
    if lines:
        yield number, lines


def _where(ending: RankEnding, lines: list[str], sources: dict[str, list[str]]) -> Where | None:
    """Return the kernel's own line, or else that of its launch."""
    own = [line for line in lines if not line.startswith(("Host Frame", "Saved host"))]
    for place in filter(None, map(_PLACE.search, own)):
        for file, text in sources.items():
            if file == place["file"] or file.endswith(f"/{place['file']}"):
                number = int(place["line"])
                return Where(file, number, "".join(text[number - 1 : number]).strip())
    names = {kernel["name"] for kernel in map(_KERNEL.search, own) if kernel}
    launch = next(
        (e.where for e in reversed(ending.evidence.events) if e.category == "kernel" and e.name in names), None
    )
    first = next(filter(None, map(_PLACE.search, own)), None)
    return launch or (first and Where(first["file"], int(first["line"]), ""))


def sanitizer_findings(endings: list[RankEnding], sources: dict[str, list[str]]) -> Iterator[Finding]:
    for ending in endings:
        for number, lines in _reports(ending.evidence.stdout):
            kind = next((kind for kind in _KINDS if kind.heading.search(lines[0])), None)
            if not kind:
                continue
            heading = re.sub(r" at \S*[(\[].*| at 0x.*", "", lines[0])
            kernel = next(filter(None, map(_KERNEL.search, lines[:2])), None)
            what = f"{heading}{f' in kernel {kernel[1]}' if kernel else ''}"
            details = [line for line in lines[1:] if _DETAIL.match(line)]
            clues = [
                Clue(line[:MAX_CLUE_CHARACTERS], f"rank {ending.rank} stdout", number) for line in (lines[0], *details)
            ]
            where = None if kind.severity == "note" else _where(ending, lines, sources)
            summary = sentence(f"on rank {ending.rank}, compute-sanitizer reports: {what}")
            yield Finding(
                kind.cause, kind.severity, "certain", summary, [ending.rank], where, clues, [Advice(kind.advice)]
            )
