"""Explains errors that the GPU reported, and host accesses to its memory."""

from collections.abc import Iterator

from gpumpi_lab.diagnosis.live.endings import RankEnding, failures, transfers
from gpumpi_lab.diagnosis.live.gpu.driver_errors import pointer_noise, refused_call, use_after_close
from gpumpi_lab.diagnosis.live.gpu.gpu_awareness import in_mpi_library
from gpumpi_lab.diagnosis.phrases import GUARD_INDICES, describe_ending, follow_on_clues
from gpumpi_lab.model.events import GPU_ONLY_KINDS, Event, State
from gpumpi_lab.model.findings import Advice, Clue, Confidence, Finding
from gpumpi_lab.model.sizes import format_size
from gpumpi_lab.model.source import Where

MAX_KERNELS_NAMED = 4

_MEMORY_FAULTS = ("ILLEGAL_ADDRESS", "MISALIGNED_ADDRESS", "INVALID_ADDRESS_SPACE")
_ILLEGAL = (*_MEMORY_FAULTS, "LAUNCH_FAILED")
_ASSERTED = "The rank's output names the assertion."

# By CUDA error: the cause, why it happens, and the remedy.
_PLAIN_ERRORS = {
    "OUT_OF_MEMORY": (
        "device-out-of-memory",
        "The GPU has no room for it.",
        "Use less, or spread the ranks over the GPUs with gpu_binding.",
    ),
    "ASSERT": ("device-assert", "An assertion failed in a kernel.", "The rank's output names it."),
    "INVALID_DEVICE": ("device-binding", "It chose a GPU that it cannot see.", "Choose local_rank % len(cuda.gpus)."),
    "NO_BINARY_FOR_GPU": ("arch-mismatch", "The kernel was not built for this GPU.", "Build it for this one."),
    "UNSUPPORTED_PTX_VERSION": (
        "driver-mismatch",
        "The CUDA toolkit is newer than the driver.",
        "Install the extra (cu12 or cu13) that matches the driver.",
    ),
}


def device_findings(endings: list[RankEnding]) -> Iterator[Finding]:
    caught = [ending for ending in endings if _kernel_faulted(ending) and not ending.failed]
    for ending in (*failures(endings), *caught):
        if (
            finding := _illegal_access(ending)
            or _host_access(ending)
            or refused_call(ending)
            or _reported_error(ending)
        ):
            finding.evidence.extend(follow_on_clues(endings, finding.ranks))
            yield finding
    for ending in endings:
        yield from filter(None, (_hidden_host_pointer(ending), pointer_noise(ending)))


def _kernel_faulted(ending: RankEnding) -> bool:
    return bool(ending.evidence.kernel_fault or ending.evidence.gpu_errors)


def _finding(
    ending: RankEnding,
    cause: str,
    why: str,
    where: Where | None,
    clue: str,
    advice: str,
    confidence: Confidence = "certain",
) -> Finding:
    summary = f"Rank {ending.rank} {describe_ending(ending)}. {why}"
    if ending.state == "finished":
        summary = f"On rank {ending.rank}, {why[0].lower()}{why[1:]}"
    clues = [Clue(clue, f"rank {ending.rank} flight record")]
    return Finding(cause, "error", confidence, summary, [ending.rank], where, clues, [Advice(advice)])


def _cuda_error(ending: RankEnding) -> str:
    raised = ending.evidence.raised
    return raised.code.removeprefix("CUDA_ERROR_") if raised and raised.family == "cuda" else ""


def _since_last_wait(ending: RankEnding) -> list[Event]:
    """Return the kernels that were launched since the device last proved healthy."""
    suspects: list[Event] = []
    for event in ending.evidence.events:
        if event.state == State.DONE and event.category == "kernel":
            suspects.append(event)
        elif event.state == State.DONE and event.name in ("cuda.synchronize", "stream.synchronize"):
            suspects.clear()
    return suspects


def _illegal_access(ending: RankEnding) -> Finding | None:
    if fault := ending.evidence.kernel_fault:
        clue = f"Kernel {fault.kernel} {fault.problem}"
        why = f"{clue}{f', at {fault.where}' if fault.where else ''}."
        launches = (
            e.where for e in reversed(ending.evidence.events) if (e.category, e.name) == ("kernel", fault.kernel)
        )
        where = fault.where or next(launches, None)
        cause, advice = (
            ("device-assert", _ASSERTED) if "Assert" in fault.problem else ("illegal-device-access", GUARD_INDICES)
        )
        finding = _finding(ending, cause, why, where, clue, advice)
        if not fault.where:
            finding.advice.append(Advice("To see the kernel's own line, compile it with -lineinfo."))
        return finding
    reports = ending.evidence.gpu_errors
    error = reports[0].error.removeprefix("CUDA_ERROR_") if reports else _cuda_error(ending)
    return _reported_fault(ending, error) if reports or error in _ILLEGAL else None


def _reported_fault(ending: RankEnding, error: str) -> Finding:
    """Explain a fault of which the GPU has said only that it happened. Any unfinished kernel may be to blame."""
    suspects = dict.fromkeys((report.suspects, report.launched_at) for report in ending.evidence.gpu_errors)
    suspects.pop(("", None), None)
    names = " or ".join(list(dict.fromkeys(name for name, _ in suspects))[:MAX_KERNELS_NAMED])
    places = list(dict.fromkeys(place for _, place in suspects))
    cause, deed, advice = "illegal-device-access", "touched memory that it may not", GUARD_INDICES
    if error == "ASSERT":
        cause, deed, advice = "device-assert", "failed an assertion", _ASSERTED
    elif error not in _MEMORY_FAULTS:
        deed = f"faulted with CUDA_ERROR_{error}"
    why = f"{f'Kernel {names}' if names else 'A kernel'} {deed}; a GPU says so only later."
    where = places[0] if places else ending.where
    confidence: Confidence = "certain" if len(places) == 1 and error != "LAUNCH_FAILED" else "likely"
    if strayed := next((kernel for kernel in _since_last_wait(ending) if kernel.send), None):
        why, where = f"Kernel {strayed.name} was given a pointer to ordinary host memory.", strayed.where
    elif len(places) > 1:
        why += f" Any of {len(places)} launches may be to blame, and the first is shown."
    if ending.state == "finished":
        why += " The program went on as if nothing had happened."
    launches = ", ".join(f"{name} at {place}" if place else name for name, place in suspects)
    clue = f"CUDA_ERROR_{error} came after these unfinished launches: {launches or 'none that was seen'}"
    finding = _finding(ending, cause, why, where, clue, advice, confidence)
    finding.advice.insert(
        0, Advice("Have a GPU core dump name the kernel, the thread and the line.", {"gpu_core": True})
    )
    return finding


def _hidden_host_pointer(ending: RankEnding) -> Finding | None:
    """Warn of a kernel that was given ordinary host memory and did not fault.

    A kernel's event has a buffer only if that is such memory.
    """
    events = ending.evidence.events
    kernel = next((event for event in events if event.category == "kernel" and event.send), None)
    if not kernel or _kernel_faulted(ending) or ending.state != "finished" or kernel in _since_last_wait(ending):
        return None
    summary = (
        f"Kernel {kernel.name} was given a pointer to ordinary host memory, and did not fault. A GPU that can reach "
        "such memory (GH200, HMM) hides this bug; on others it is an illegal access."
    )
    clues = [Clue(f"{kernel.name} was given host memory", f"rank {ending.rank} flight record")]
    advice = [Advice("Give the kernel a copy in device memory.")]
    return Finding("illegal-device-access", "warning", "likely", summary, [ending.rank], kernel.where, clues, advice)


def _host_access(ending: RankEnding) -> Finding | None:
    """Explain a fault outside any recorded MPI call, at an address that lies in GPU memory."""
    fault = ending.evidence.fault
    if not fault or fault.address is None or ending.call:
        return None
    allocations = transfers(event for event in reversed(ending.evidence.events) if event.category == "allocation")
    hit = next((transfer for transfer in allocations if transfer.argument.holds(fault.address)), None)
    if not hit or hit.argument.kind not in GPU_ONLY_KINDS:
        return None
    buffer = f"the {format_size(hit.argument.nbytes)} of {hit.argument.kind} memory allocated at {hit.event.where}"
    clue = f"The faulting address {fault.address:#x} lies in {buffer}"
    if in_mpi_library(fault):
        why = f"MPI, called from compiled code, treated {buffer} as host memory."
        return _finding(ending, "mpi-not-gpu-aware", why, ending.where, clue, "Stage the data through host memory.")
    uses_numba = bool(ending.evidence.device)  # the setting reaches no other library's allocations
    advice = "Use copy_to_host first." if uses_numba else "Copy the data to the host first."
    finding = _finding(ending, "host-access-to-device", f"The CPU touched {buffer}.", ending.where, clue, advice)
    if uses_numba:
        finding.advice.append(Advice("Use unified memory, which the CPU may touch.", {"unified_memory": True}))
    return finding


def _reported_error(ending: RankEnding) -> Finding | None:
    error, event = _cuda_error(ending), ending.last_event
    if not error:
        return None
    clue = f"CUDA_ERROR_{error}"
    if closing := use_after_close(ending, error):
        when, confidence = closing
        why, advice = f"It used a GPU resource {when}.", "Release every array, stream and event before cuda.close()."
        return _finding(ending, "freed-after-finalize", why, ending.where, clue, advice, confidence)
    if event and event.category == "kernel" and error in ("INVALID_VALUE", "LAUNCH_OUT_OF_RESOURCES"):
        why = f"The GPU refused the launch configuration of kernel {event.name}."
        advice = "Use at least one block, at most 1024 threads a block, and no more shared memory than a block has."
        return _finding(ending, "launch-config", why, ending.where, clue, advice, "likely")
    if error in _PLAIN_ERRORS:
        cause, why, advice = _PLAIN_ERRORS[error]
        return _finding(ending, cause, why, ending.where, clue, advice)
    return None
