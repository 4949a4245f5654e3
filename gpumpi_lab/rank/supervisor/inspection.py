"""Looks at a rank through its flight record: where it is, how it crashed, and whether other threads could act."""

import contextlib
import ctypes
import mmap
import os
import platform
import re
import signal
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from gpumpi_lab.linux.memory_file import memory_file
from gpumpi_lab.linux.process_tree import descendants
from gpumpi_lab.model.evidence import Fault
from gpumpi_lab.protocol import messages, record
from gpumpi_lab.protocol.record import DamagedRecord, Header, Record
from gpumpi_lab.rank import shared_files
from gpumpi_lab.rank.supervisor.sites import Sites

STACK_SIGNAL = 32  # the C library hides it from programs, and native/faults.c answers it
PATIENCE_SECONDS = 0.5
_SYS_TGKILL = {"x86_64": 234, "aarch64": 131}[platform.machine()]
_SENT_BY_KERNEL = 0x80  # SI_KERNEL, which carries no address
_THREAD_MULTIPLE = 3


class Inspector:
    """An inspector owns the memory of one rank's flight record, and reads it. It lives as long as the `Child`."""

    def __init__(self) -> None:
        descriptor = memory_file("record")
        os.ftruncate(descriptor, record.RECORD_BYTES)
        self._memory = mmap.mmap(descriptor, record.RECORD_BYTES)
        # The rank opens it by this name and keeps only the mapping, so the program sees no descriptor of it.
        self.path = f"/proc/{os.getpid()}/fd/{descriptor}"
        self.silent_threads: list[int] = []  # those that a Python rank says will send nothing for the program
        self._sites = Sites()
        self._calls_seen, self._last_progress = (0, 0), 0.0

    @property
    def header(self) -> Header:
        return record.header_of(self._memory)

    def new_progress(self) -> messages.Progressed | None:
        """Return the rank's progress, if it has made any since the last time that this was asked."""
        header = self.header
        if (header.events, header.open_call) == self._calls_seen:
            return None
        self._calls_seen, before = (header.events, header.open_call), self._last_progress
        self._last_progress = record.last_progress(self._memory)
        is_new = self._last_progress and self._last_progress != before
        return messages.Progressed(max(time.time() - self._last_progress, 0.0)) if is_new else None

    def copy(self) -> messages.RecordCopy:
        data, places = record.copy_of(self._memory), []
        with contextlib.suppress(DamagedRecord):  # the client will say so
            places = self._sites.places(Record(data))
        return messages.RecordCopy(data, places, time.time(), self._sites.unchecked())

    def shared_files(self) -> set[str]:
        with contextlib.suppress(DamagedRecord):
            source = Record(record.copy_of(self._memory))
            return shared_files.named_in(source.bytes_of(source.header.shared_mappings))
        return set()

    def whereabouts(self, process: int, returncode: int | None, ask: bool) -> messages.Whereabouts:
        """Find out where the rank is or was. With `ask`, one that is running gives its stack and runs no further."""
        try:
            source = Record(record.copy_of(self._memory))
            crashed = has_crashed(source.header, returncode)
            is_alive = returncode is None and not crashed
            if is_alive and ask and not source.open_calls() and self._ask_for_stack(process):
                source = Record(record.copy_of(self._memory))
            return whereabouts_in(source, self._sites, crashed, self._threads(source.header) if is_alive else ())
        except DamagedRecord:
            return messages.Whereabouts()

    def _ask_for_stack(self, process: int) -> int:
        """Signal the rank's main thread, and return the site of its stack, or 0 if it gives none.

        The rank is the process that has the record, or else the command's innermost one.
        """
        family = [process, *descendants(process)]
        target = self.header.pid if self.header.pid in family else family[-1]
        if self.header.stacks_given:
            return self.header.stack
        if not _would_answer(target, has_record=target == self.header.pid):
            return 0
        deadline = time.monotonic() + PATIENCE_SECONDS
        ctypes.CDLL(None).syscall(_SYS_TGKILL, target, target, STACK_SIGNAL)
        while not self.header.stacks_given:
            if time.monotonic() > deadline:
                return 0
            time.sleep(0.002)
        return self.header.stack

    def _threads(self, header: Header) -> Iterator[int]:
        """Yield the rank's threads, without the lab's and CUDA's."""
        names = {}
        for task in Path(f"/proc/{header.pid}/task").glob("*"):
            with contextlib.suppress(OSError):  # a thread may end while it is looked at
                names[int(task.name)] = (task / "comm").read_bytes()
        for thread, name in names.items():
            # The program's own threads inherit its name, which may begin as CUDA's do.
            is_helper = name.startswith((b"cuda", b"gpumpi-debug")) and name != names.get(header.pid)
            if thread not in self.silent_threads and not is_helper:
                yield thread


def whereabouts_in(source: Record, sites: Sites, crashed: bool, threads: Iterable[int]) -> messages.Whereabouts:
    """Return where the record shows its rank: at its fault, in its call, or where it gave its stack."""
    header, calls = source.header, source.open_calls()
    frames = source.frames_of(header.fault_site if crashed else calls[-1].site if calls else header.stack)
    native_stack = sites.native_lines(frames)
    return messages.Whereabouts(
        stack=tuple(sites.stack(frames)),
        native_stack=native_stack,
        other_threads=_has_other_threads(header, {call.thread for call in calls}, threads),
        fault=_fault(header, native_stack) if crashed else None,
    )


def _has_other_threads(header: Header, in_calls: set[int], threads: Iterable[int]) -> bool:
    """Return whether a thread that is in no call now might yet make an MPI call."""
    if header.thread_level != _THREAD_MULTIPLE and header.open_call:
        return False  # the program has promised that one thread at a time is in MPI
    accounted_for = {*in_calls, *header.library_threads}
    if not header.open_call:
        accounted_for.add(header.pid)  # the rank counts as running anyway
    return not accounted_for.issuperset(threads)


def has_crashed(header: Header, returncode: int | None) -> bool:
    """Return whether the recorded fault is the rank's end. Some runtimes handle faults, and go on making calls."""
    if not 0 < header.fault_signal < signal.NSIG or returncode == 0:
        return False
    went_on = header.events > header.events_before_fault and not header.abort_time
    return not went_on or returncode == -header.fault_signal


def _fault(header: Header, native_stack: tuple[str, ...]) -> Fault:
    address = header.fault_address if 0 < header.fault_code < _SENT_BY_KERNEL else None
    return Fault(header.fault_time, header.fault_signal, address, native_stack, header.fault_code)


def _would_answer(pid: int, has_record: bool) -> bool:
    """Return whether the process has the recorder's handler. The signal would kill one that has none."""
    try:
        status, maps, variables = (Path(f"/proc/{pid}/{name}").read_bytes() for name in ("status", "maps", "environ"))
    except OSError:
        return False
    if caught := re.search(rb"^SigCgt:\s*(\w+)", status, re.MULTILINE):
        has_handler = bool(int(caught[1], 16) >> (STACK_SIGNAL - 1) & 1)
    else:  # some sandboxes do not tell
        has_handler = has_record or b"GPUMPI_LAB_RECORD=" in variables
    return has_handler and b"/libgpumpi" in maps
