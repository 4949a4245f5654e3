"""Explains the program's own exceptions, aborts and crashes."""

import math
from collections.abc import Iterator

from gpumpi_lab.diagnosis.live.endings import RankEnding
from gpumpi_lab.diagnosis.live.gpu.gpu_awareness import VAGUE_MPI_ERRORS
from gpumpi_lab.diagnosis.phrases import describe_ending, follow_on_clues, sentence
from gpumpi_lab.model.findings import Advice, Clue, Finding

MAX_WITH_FOLLOW_ONS = 8  # findings that list the waiting ranks, which takes a pass over all ranks
_OWN_SIGNALS = ("SIGSEGV", "SIGBUS", "SIGFPE", "SIGILL", "SIGABRT", "SIGTRAP")
_END_OF_ADDRESSES = 2**47  # beyond it, x86-64 faults without saying where
# These are by SIGFPE's si_code: FPE_INTDIV, FPE_FLTDIV, FPE_FLTOVF, FPE_FLTUND and FPE_FLTINV.
_ARITHMETIC_FAULTS = {
    1: "an integer division by zero, or one that overflows",
    3: "a division by zero, which makes an infinity",
    4: "an overflow, which makes an infinity",
    5: "an underflow",
    7: "an invalid operation, which makes a NaN or has met one",
}


def _is_own_fault(ending: RankEnding, first: bool) -> bool:
    """Return whether the failure is the program's, and not from outside, from MPI, or from a peer that had failed."""
    rank = ending.evidence
    if error := ending.error_class:
        return error not in VAGUE_MPI_ERRORS and (first or not error.startswith("ERR_PROC_"))
    if ending.fatal_error:
        return False
    if rank.raised:
        return rank.raised.family in ("", "cuda")
    if ending.call and ending.call.name != "Abort":
        buffers = [transfer.argument for transfer in ending.in_flight if transfer.argument.kind == "host"]
        if rank.fault and rank.fault.address is not None:
            return any(buffer.holds(rank.fault.address) for buffer in buffers)
        return ending.signal == "SIGSEGV" and any(b.address + b.span > _END_OF_ADDRESSES for b in buffers)
    if ending.state == "crashed":
        return ending.signal in _OWN_SIGNALS
    return first or rank.abort_code is not None or bool(rank.exit_request)


def program_errors(unexplained: list[RankEnding], endings: list[RankEnding], nothing_before: bool) -> Iterator[Finding]:
    """Blame the program for those `unexplained` failures that are its own.

    `nothing_before` says that the first of them was also the first failure of the run.
    """
    aborted_at = min(
        (ending.evidence.failed_at or 0 for ending in endings if ending.evidence.abort_code is not None),
        default=math.inf,
    )
    for position, ending in enumerate(unexplained):
        if ending.evidence.abort_code is None and (ending.evidence.failed_at or 0) > aborted_at:
            continue  # an abort takes MPI down around the other ranks
        if not _is_own_fault(ending, first=nothing_before and position == 0):
            continue
        rank, what = ending.evidence, f"Rank {ending.rank} {describe_ending(ending)}."
        if rank.raised:
            clue = Clue(f"{rank.raised.type}: {rank.raised.message}"[:600], f"rank {ending.rank} exception")
            advice = "This is the program's own exception; the rank's stack and variables show its state."
            if rank.raised.type == "EOFError":
                advice = "If it read its standard input: only rank 0 has any, and the setting stdin gives it."
        elif ending.fatal_error:
            what += f" {sentence(ending.complaint)}"
            clue = Clue(ending.complaint, f"rank {ending.rank}, from MPI")
            advice = "MPI refused the call; the rank's output has its full message."
        elif ending.signal == "SIGFPE" and rank.fault and rank.fault.code in _ARITHMETIC_FAULTS:
            clue = Clue(f"SIGFPE: {_ARITHMETIC_FAULTS[rank.fault.code]}", f"rank {ending.rank} signal")
            advice = "Look at the operands on that line; a debugging session holds the rank there."
        elif ending.state == "crashed":
            address = f" at address {rank.fault.address:#x}" if rank.fault and rank.fault.address is not None else ""
            clue = Clue(f"{ending.signal}{address}", f"rank {ending.rank} signal")
            advice = "This is a fault in host code; look at the rank's stacks."
        else:
            clue = Clue(what, f"rank {ending.rank} exit")
            advice = "The program ended itself; the rank's output may say why."
        clues = [clue, *follow_on_clues(endings, [ending.rank])] if position < MAX_WITH_FOLLOW_ONS else [clue]
        yield Finding("program-error", "error", "certain", what, [ending.rank], ending.where, clues, [Advice(advice)])
