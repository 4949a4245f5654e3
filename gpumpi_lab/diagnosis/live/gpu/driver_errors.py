"""Explains the driver's refusal of a call, given the kind of memory that the call was about."""

from gpumpi_lab.diagnosis.live.endings import RankEnding
from gpumpi_lab.diagnosis.phrases import describe_ending
from gpumpi_lab.model.events import Event, State
from gpumpi_lab.model.findings import Advice, Clue, Confidence, Finding

_AFTER_CLOSE = ("CONTEXT_IS_DESTROYED", "INVALID_CONTEXT", "INVALID_HANDLE", "INVALID_VALUE", "DEINITIALIZED")
_POINTER_QUERY = "cuPointerGetAttribute"


def _clue(ending: RankEnding, call: Event) -> Clue:
    assert call.recv
    about = f"{call.recv.kind} memory at {call.recv.address:#x}" if call.recv.address else "the address 0"
    return Clue(f"{call.name} of {about} gave CUDA_ERROR_{call.detail}", f"rank {ending.rank} flight record")


def use_after_close(ending: RankEnding, error: str) -> tuple[str, Confidence] | None:
    """If a closed context explains the CUDA error, return the words for its closing, and how sure that is."""
    closed = [event for event in ending.evidence.events if event.category == "context" and event.state == State.DONE]
    if not closed or error not in _AFTER_CLOSE:
        return None
    words = f"after {closed[-1].where or 'the program'} had closed its context"
    return words, "certain" if error == "CONTEXT_IS_DESTROYED" else "likely"


def _fatal_refusal(ending: RankEnding) -> Event | None:
    """Return the refused call that raised the rank's exception, or that was the last thing it did before aborting."""
    last = ending.last_event if ending.evidence.raised else next(reversed(ending.evidence.events), None)
    if not ending.failed or not last or last.category != "driver" or last.name == _POINTER_QUERY:
        return None
    return last if ending.evidence.raised or ending.state == "aborted" or ending.signal == "SIGABRT" else None


def refused_call(ending: RankEnding) -> Finding | None:
    call = _fatal_refusal(ending)
    if not call or not call.recv:
        return None
    kind, error = call.recv.kind, call.detail
    confidence: Confidence = "certain"
    if closing := use_after_close(ending, error):
        when, confidence = closing
        cause, why = "freed-after-finalize", f"It called {call.name} {when}."
        advice = [Advice("Release static and global buffers before the runtime is finalised.")]
    elif error == "INVALID_CONTEXT":
        cause, why = "no-current-context", f"The thread that called {call.name} has no CUDA context."
        advice = [Advice("Select the device in every thread that touches GPU memory or passes it to MPI.")]
    elif call.name == "cuIpcGetMemHandle" and error == "INVALID_VALUE":
        cause, why = "gpu-ipc-failure", f"CUDA IPC cannot export {kind} memory, only plain device allocations."
        advice = [
            Advice("Switch the IPC path off, at some cost in speed.", {"ipc": False}),
            Advice("Allocate what is sent with plain cudaMalloc."),
        ]
    elif call.name == "cuMemcpyHtoD" and error == "INVALID_VALUE" and kind == "host":
        cause, confidence = "data-not-present", "likely"
        why = f"It copied to the device address {call.recv.address:#x}, where the GPU has no allocation."
        advice = [Advice("Map or allocate the data on the device before updating it there.")]
    else:
        return None
    summary = f"Rank {ending.rank} {describe_ending(ending)}. {why}"
    return Finding(cause, "error", confidence, summary, [ending.rank], call.where, [_clue(ending, call)], advice)


def pointer_noise(ending: RankEnding) -> Finding | None:
    """Return a note if a pointer query failed on host memory, which does no harm."""
    queries = [e for e in ending.evidence.events if e.name == _POINTER_QUERY and e.detail == "INVALID_VALUE"]
    if not queries or ending.last_event is queries[-1]:
        return None
    summary = f"{_POINTER_QUERY} failed on host memory. That is its way of saying so, and does no harm."
    advice = [Advice("Nothing to do. cuPointerGetAttributes gives the same answer without an error.")]
    clues = [_clue(ending, queries[0])]
    return Finding("pointer-query-noise", "note", "certain", summary, [ending.rank], queries[0].where, clues, advice)
