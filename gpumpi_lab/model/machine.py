"""Describes what a rank finds on its host before any program runs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

# These name the sets of functions that an MPI may have. The recorder is built once for each.
MpiInterface = Literal["mpi3", "mpi4", "mpi4-large-count"]

# Variables that MPI reads in MPI_Init, so a spare can still take them.
MPI_PREFIXES = ("OMPI_MCA_", "UCX_", "MPICH_", "MPIR_CVAR_", "I_MPI_", "MV2_", "MVP_")

# Variables that NumPy, numba and the libraries under them read on import.
READ_ON_IMPORT = ("NUMBA_", "NPY_", "NUMPY_", "OMP_", "OPENBLAS_", "GOTO_", "MKL_", "BLIS_", "CUDA_HOME", "CUDA_PATH")

# What is being run decides which speed-ups are safe. A plain script only passes messages, from one thread.
ProgramKind = Literal["built-in", "plain script", "python", "native"]

# UCX spins this long for each of the 23 functions that it hooks, in case another thread is just entering one.
# Its own 50 ms suit threads that hammer mmap, and would be most of a run's time.
UCX_HOOK_PAUSE = ("UCX_MEM_BISTRO_GRACE_DURATION", "1ms")

# A CUDA context with one work queue, and not eight, takes half as long to make and to end. Streams then wait for each
# other where they would have overlapped.
ONE_GPU_QUEUE = ("CUDA_DEVICE_MAX_CONNECTIONS", "1")

# The lab may set these for a run, so it has to know which of them the ranks have inherited.
SWITCH_PREFIXES = (*MPI_PREFIXES, ONE_GPU_QUEUE[0])


@dataclass(frozen=True)
class Machine:
    """This describes the MPI library and the device of a rank's host. An engine sends it when it is ready."""

    backend: str
    mpi_version: str  # MPI_Get_library_version
    mpi_has_cuda: bool | None  # of the build; None where the library does not tell
    inherited: Mapping[str, str]  # the rank's variables that start with one of SWITCH_PREFIXES
    software: Mapping[str, str] = field(default_factory=dict)  # versions and library paths, as the ranks have them
    amd_gpu: bool = False  # and none of NVIDIA's
    ucx_pauses: bool = False  # its UCX reads UCX_HOOK_PAUSE; an older one would warn of an unused variable
    shared_memory_only: bool = True  # the launcher keeps all ranks on the client's host
    mpi_interface: MpiInterface = "mpi3"
    shared_memory_bytes: int = 1 << 40  # free in /dev/shm
    transports_configured: bool = False  # a file of Open MPI's chooses them


@dataclass(frozen=True)
class Switches:
    """This holds a run's settings, translated into one MPI library's own variables."""

    library: str
    variables: Mapping[str, str | None]  # None removes an inherited variable
    gpu_support: bool  # as the variables leave it, which `env` can make differ from the setting
    how_to_enable: str
    notes: tuple[str, ...] = ()
