"""Loads the recorder into a Python rank of a recorded job, and tells it what only Python knows.

It uses only the standard library, and imports the rest of what it needs when that is needed.
"""

import contextlib
import ctypes
import importlib.util
import os
import re
import sys
from pathlib import Path
from types import TracebackType
from typing import Any

from gpumpi_lab.rank.recording.import_hooks import after_import
from gpumpi_lab.rank.recording.interpreter import tell_of_interpreter
from gpumpi_lab.rank.recording.mpi4py_methods import describe_methods

# A build of the recorder, and a function that an MPI must have for it.
_BUILDS = (("mpi3", "PMPI_Send"), ("mpi4", "PMPI_Isendrecv"), ("mpi4-large-count", "PMPI_Send_c"))


def record_this_process(preload: str) -> None:
    """Load the recorder and install its hooks. `preload` is LD_PRELOAD as the rank's wrapper had set it."""
    preloaded = next(word for word in re.split("[ :]", preload) if "/libgpumpi-" in word)
    path = Path(preloaded).with_name(f"libgpumpi-{_fitting_build()}.so")
    library = ctypes.PyDLL(str(path), os.RTLD_GLOBAL | os.RTLD_NOW)
    tell_of_interpreter(library)
    _note_exceptions(library)
    after_import("mpi4py.MPI", lambda mpi: _on_mpi4py(mpi, library))


def _fitting_build() -> str:
    """Return the build that defines no function which the MPI lacks. mpi4py's wheels would call such a one."""
    spec = importlib.util.find_spec("mpi4py")
    is_wheel = spec and spec.origin and any(Path(spec.origin).parent.glob("MPI.openmpi.*"))
    if not is_wheel:
        return _BUILDS[-1][0]
    # In a child, since MPI's libraries read variables as they load, which the program may yet set.
    if not (child := os.fork()):
        position = 0
        try:
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
            extension = importlib.util.find_spec("mpi4py.MPI")
            mpi = ctypes.CDLL(extension.origin if extension else None)
            position = max(position for position, (_, function) in enumerate(_BUILDS) if hasattr(mpi, function))
        finally:
            os._exit(position)
    return _BUILDS[max(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), 0)][0]


def _on_mpi4py(mpi: Any, library: ctypes.PyDLL) -> None:
    describe_methods(mpi, library)
    _note_silent_threads(library)
    after_import("numpy", lambda _: _note_silent_threads(library))


def _note_silent_threads(library: ctypes.PyDLL) -> None:
    """Name the threads that libraries have started so far. They send nothing for the program."""
    import threading

    own = {thread.native_id for thread in threading.enumerate()}
    for task in Path("/proc/self/task").iterdir():
        if int(task.name) not in own:
            library.gpumpi_note_silent_thread(int(task.name))


def _note_exceptions(library: ctypes.PyDLL) -> None:
    """Have the exception that ends the program written into the record."""
    print_exception, pid = sys.excepthook, os.getpid()
    # The record's path holds the wrapper's process id, and only the rank's own command is the wrapper's child.
    is_the_command = os.environ["GPUMPI_LAB_RECORD"].startswith(f"/proc/{os.getppid()}/")

    def excepthook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        print_exception(kind, error, trace)
        # A program may call the hook itself, and go on.
        if error is getattr(sys, "last_value", None) and os.getpid() == pid:
            with contextlib.suppress(Exception):
                library.gpumpi_note_exception(_described(error), is_the_command)

    # Some libraries check that the two are the same, and a program's own hook often ends by calling the second.
    sys.excepthook = sys.__excepthook__ = excepthook


def _described(error: BaseException) -> bytes:
    import dataclasses
    import json

    from gpumpi_lab.model.secrets.records import hider_for, without_secrets
    from gpumpi_lab.rank.engine.exceptions import describe

    return json.dumps(dataclasses.asdict(without_secrets(describe(error, None), hider_for()))).encode()
