"""Explains failures of an MPI that was given GPU memory and treated it as the host's."""

import re
from dataclasses import dataclass

from gpumpi_lab.diagnosis.live.endings import RankEnding, Transfer, failures, transfers
from gpumpi_lab.diagnosis.live.mpi.channels import Channels
from gpumpi_lab.diagnosis.live.mpi.matching import matches
from gpumpi_lab.diagnosis.phrases import (
    describe_call,
    describe_ending,
    describe_transfer,
    follow_on_clues,
    output_clues,
)
from gpumpi_lab.model.events import GPU_ONLY_KINDS
from gpumpi_lab.model.evidence import Evidence, Fault
from gpumpi_lab.model.findings import Advice, Clue, Confidence, Finding

# The kernel's answer when one process copies from or to another's device address.
_BAD_ADDRESS = re.compile(r"errno ?=? ?14\b|process_vm_(read|write)v.*Bad address|(read|write)v error .*\s+Bad address")
_FAULT_TEXT = re.compile(rf"Invalid permissions|Failing at address|invalid permissions|{_BAD_ADDRESS.pattern}")
VAGUE_MPI_ERRORS = ("ERR_OTHER", "ERR_INTERN", "ERR_UNKNOWN", "ERR_IN_STATUS")


@dataclass(frozen=True)
class Mishandling:
    """This is a GPU buffer that MPI treated as host memory, with the rank that failed or hung because of it."""

    victim: RankEnding
    owner: RankEnding  # of the buffer: a receiver can fail on its sender's
    transfer: Transfer
    certain: bool


def mishandled_buffers(evidence: Evidence, endings: list[RankEnding], deadlocked: bool) -> list[Mishandling]:
    """Return the GPU buffers that MPI treated as host memory, in the order of failure."""
    found = list(filter(None, (_mishandling(evidence, endings, ending) for ending in failures(endings))))
    if evidence.stop_reason in ("standstill", "deadline") and not deadlocked:
        found += _stalled(evidence, endings)
    return found


def _stalled(evidence: Evidence, endings: list[RankEnding]) -> list[Mishandling]:
    """Return the GPU buffers that ranks are stuck on, under an MPI that is not GPU-aware.

    UCX can fail a receive without telling the sender, and then a call that does both never returns.
    """
    if _is_aware(evidence) or any(ending.state == "running" for ending in endings):
        return []
    return [
        Mishandling(ending, ending, transfer, certain=bool(_BAD_ADDRESS.search(ending.evidence.stderr)))
        for ending in endings
        if ending.state == "waiting"
        for transfer in _on_gpu(transfers(ending.awaited))[:1]
    ]


def _on_gpu(candidates: list[Transfer]) -> list[Transfer]:
    return [transfer for transfer in candidates if transfer.argument.kind in GPU_ONLY_KINDS]


def _mishandling(evidence: Evidence, endings: list[RankEnding], ending: RankEnding) -> Mishandling | None:
    rank = ending.evidence
    if not ending.call:
        return None
    if rank.fault and ending.signal in ("SIGSEGV", "SIGBUS") and rank.fault.address is not None:
        # A freed request's buffer is still MPI's, so all that were ever handed over are looked at.
        earlier = transfers(event for event in reversed(rank.events) if event.is_mpi)
        hit = next((t for t in _on_gpu(ending.in_flight + earlier) if t.argument.holds(rank.fault.address)), None)
        return Mishandling(ending, ending, hit, certain=True) if hit else None
    said_so = bool(_BAD_ADDRESS.search(rank.stderr))
    vague = bool(rank.raised and rank.raised.code in VAGUE_MPI_ERRORS) or ending.signal == "SIGABRT"
    if not (said_so or (vague and not _is_aware(evidence))):
        return None
    if not (involved := _buffers_involved(endings, ending)):
        return None
    owner, transfer = involved[0]
    return Mishandling(ending, owner, transfer, certain=said_so and not _is_aware(evidence))


def _buffers_involved(endings: list[RankEnding], ending: RankEnding) -> list[tuple[RankEnding, Transfer]]:
    """Return the rank's own GPU buffers, with those that it receives into first, or else those on their way to it."""
    own = sorted(_on_gpu(ending.in_flight), key=lambda transfer: transfer.role != "recv")
    if own:
        return [(ending, transfer) for transfer in own]
    # A sender's call may have returned already, unaware that its data could not be read.
    arriving = [t.argument for t in transfers(ending.awaited) if t.role == "recv"]
    sent = [
        (endings[sender], Transfer(send, "send", send.send))
        for sender, send, receiver, receive in matches(endings, Channels(endings))
        if receiver == ending.rank and receive.recv in arriving and send.send and send.send.kind in GPU_ONLY_KINDS
    ]
    return sent or [
        (other, transfer)
        for other in endings
        for transfer in _on_gpu(other.in_flight)
        if transfer.argument.peer == ending.rank or transfer.event.category == "collective"
    ]


def _lacks_support(evidence: Evidence) -> bool:
    """Return whether switching GPU support on cannot help. The emulation supplies what the library lacks."""
    denies = evidence.switches.gpu_support and any(rank.mpi_says_aware is False for rank in evidence.ranks)
    return evidence.machine.backend == "cuda" and (evidence.machine.mpi_has_cuda is False or denies)


def _is_aware(evidence: Evidence) -> bool:
    return evidence.switches.gpu_support and not _lacks_support(evidence)


def beyond_emulation(evidence: Evidence, failed: list[RankEnding]) -> str | None:
    """Return the summary for a run that failed only because the emulation could not follow it, or None.

    With support on, MPI can only fault on emulated GPU memory that reached it behind the recorder's back.
    """
    if not (failed and evidence.machine.backend == "emulated" and evidence.switches.gpu_support):
        return None
    ending, fault = failed[0], failed[0].evidence.fault
    if not (fault and fault.address and (ending.call or in_mpi_library(fault))):
        return None
    if not any(transfer.argument.holds(fault.address) for transfer in _on_gpu(transfers(ending.evidence.events))):
        return None
    return (
        f"Rank {ending.rank} {describe_ending(ending)}. It gave MPI a device address by a way that the emulation "
        "cannot follow, such as dlsym; run this program on a GPU."
    )


def in_mpi_library(fault: Fault) -> bool:
    return any("/libmpi" in frame for frame in fault.native_stack)


def finding_for(evidence: Evidence, endings: list[RankEnding], found: list[Mishandling]) -> Finding:
    first = found[0]
    victim, owner, transfer = first.victim, first.owner, first.transfer
    if not victim.failed:
        what = f"Rank {victim.rank} hung in {describe_call(victim, transfer)}."
    elif victim is owner:
        what = f"Rank {victim.rank} {describe_ending(victim, transfer)}."
    else:
        meanwhile = f"while rank {owner.rank} was {describe_transfer(transfer)}"
        what = f"Rank {victim.rank} {describe_ending(victim)}, {meanwhile}."
    cause, why, advice = _explanation(evidence, transfer.event.name)
    culprits = sorted({mishandling.owner.rank for mishandling in found})
    clues = [Clue(_pointer_fact(first), f"rank {owner.rank} flight record")]
    clues += output_clues([victim], _FAULT_TEXT)
    clues += follow_on_clues(endings, culprits)
    confidence: Confidence = "certain" if any(mishandling.certain for mishandling in found) else "likely"
    return Finding(cause, "error", confidence, f"{what} {why}", culprits, transfer.event.where, clues, advice)


def native_finding(evidence: Evidence, endings: list[RankEnding]) -> Finding | None:
    """Explain a native rank's failure from MPI's own word that it could not make a copy."""
    if evidence.machine.backend != "cuda" or _is_aware(evidence):
        return None
    for ending in failures(endings):
        if not _BAD_ADDRESS.search(ending.evidence.stderr):
            continue
        cause, why, advice = _explanation(evidence, ending.call.name if ending.call else "a call")
        summary = f"Rank {ending.rank} {describe_ending(ending)}, with what looks like a device buffer. {why}"
        clues = [*output_clues([ending], _FAULT_TEXT), *follow_on_clues(endings, [ending.rank])]
        return Finding(cause, "error", "likely", summary, [ending.rank], ending.where, clues, advice)
    return None


def _pointer_fact(found: Mishandling) -> str:
    transfer, fault = found.transfer, found.victim.evidence.fault
    fact = f"{transfer.event.name} was given {transfer.argument.kind} memory at {transfer.argument.address:#x}"
    if fault and fault.address is not None and transfer.argument.holds(fault.address):
        return f"{fact}, and the CPU faulted at {fault.address:#x}, inside that buffer"
    return fact


def _explanation(evidence: Evidence, call: str) -> tuple[str, str, list[Advice]]:
    """Return the cause, a sentence on why MPI could not use the buffer, and the advice."""
    switches, library = evidence.switches, evidence.switches.library
    if evidence.builtin:
        staging = Advice("Stage the data through pinned host memory, which any MPI can read.", {"staging": True})
    else:
        staging = Advice("Stage the data yourself: copy it to the host before sending, and back after receiving.")
    if _lacks_support(evidence):
        build = Advice("Use a CUDA-aware build: your site's MPI module, or the Open MPI of environment.yml.")
        if switches.gpu_support:
            why = f"GPU support is switched on, but this {library} has none, so it treats the buffer as host memory."
            return "gpu-support-missing", why, [staging, build]
        why = f"This MPI treats it as host memory: GPU support is off, and this {library} was built without any."
        return "mpi-not-gpu-aware", why, [staging, build]
    if switches.gpu_support:
        why = f"GPU support is on, but {call} in {library} still treats the buffer as host memory."
        return "mpi-not-gpu-aware", why, [staging]
    enable = f"Switch GPU support on. For {library}, set {switches.how_to_enable}."
    if evidence.settings.gpu_support:
        fix = Advice(f"{enable} A variable in env now switches it off; remove that.")
    else:
        fix = Advice(enable, {"gpu_support": True})
    return ("mpi-not-gpu-aware", "This MPI treats it as host memory because GPU support is off.", [fix, staging])
