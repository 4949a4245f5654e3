"""Compiles the benchmarks' C programs."""

import os
import subprocess
from pathlib import Path

from gpumpi_lab.launch.mpiexec import find_mpiexec


def compiled(source, output, *flags):
    """Compile with the MPI that the lab uses, and return `output`."""
    compilers = {"OMPI_CC": "gcc", "MPICH_CC": "gcc", **os.environ}  # mpicc remembers that of its own build
    subprocess.run([Path(find_mpiexec()).with_name("mpicc"), source, *flags, "-o", output], check=True, env=compilers)
    return output
