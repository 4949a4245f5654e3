"""Finds out what a host has of the things that the recorder, `attach` and the debugger need."""

import ctypes
import importlib.util
import os
import shutil
import subprocess
import sys

from gpumpi_lab.linux import ptrace
from gpumpi_lab.linux.tools import ADDR2LINE_NAMES, find_cuda_tool
from gpumpi_lab.model.errors import LabError
from gpumpi_lab.model.experiments.survey import Tools
from gpumpi_lab.native import cupti_folders, library_path
from gpumpi_lab.probe.gpus import driver_major_version

TRIAL_SECONDS = 20

_REFUSED = 77
# The module is run by its path, so that the trial does not pay for importing the package.
_TRACER = f"""
import runpy, sys
try:
    runpy.run_path(sys.argv[1])["hold_threads"](int(sys.argv[2]), 0)
except OSError:
    sys.exit({_REFUSED})
"""


def find_tools() -> Tools:
    return Tools(
        addr2line=next(filter(None, map(shutil.which, ADDR2LINE_NAMES)), None),
        cupti=find_cupti(driver_major_version()),
        gdb=shutil.which("gdb"),
        cuda_gdb=find_cuda_tool("cuda-gdb"),
        pystack=bool(importlib.util.find_spec("pystack")),
        can_trace=_can_trace_a_sibling(),
        ptrace_scope=ptrace.yama_scope(),
    )


def find_cupti(driver_major: int) -> str | None:
    """Return the CUPTI that the recorder would load for a program that brings none beside its own CUDA runtime."""
    try:
        recorder = ctypes.CDLL(str(library_path("mpi3")))  # each build searches alike, and records nothing unasked
    except LabError:
        return None  # a doctor with checks=off works without the recorder
    recorder.gpumpi_find_cupti.restype = ctypes.c_char_p
    path = recorder.gpumpi_find_cupti(os.fsencode(cupti_folders()), driver_major)
    return os.path.normpath(os.fsdecode(path)) if path else None


def _can_trace_a_sibling() -> bool | None:
    """Have one child of this process trace another, which is how `attach` stands to a rank."""
    python = [sys.executable, "-I", "-S", "-c"]
    try:
        with subprocess.Popen([*python, "import sys; sys.stdin.read()"], stdin=subprocess.PIPE) as target:
            tracer = [*python, _TRACER, ptrace.__file__, str(target.pid)]
            status = subprocess.run(tracer, capture_output=True, timeout=TRIAL_SECONDS, check=False).returncode
    except (OSError, subprocess.TimeoutExpired):
        return None
    return {0: True, _REFUSED: False}.get(status)
