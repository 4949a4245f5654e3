"""Whether MPICH, MVAPICH2 and Intel MPI can use CUDA, and where CUPTI is, asked of stand-ins for their libraries."""

import ctypes
import os
import subprocess

import pytest

from gpumpi_lab.probe import tools
from gpumpi_lab.probe.machine import depends_on_cuda, intel_mpi_finds_cuda, mvapich2_has_cuda


def test_an_mpi_has_cuda_only_if_it_depends_on_it(tmp_path):
    def build(name, source, *needed):
        command = ["gcc", "-shared", "-Wl,--no-as-needed", *needed, "-xc", "-", "-o", tmp_path / name]
        subprocess.run(command, input=source, text=True, check=True)
        return tmp_path / name

    driver = build("stand-in.so", "int cuInit;")
    assert depends_on_cuda(ctypes.CDLL(build("aware.so", "", build("transport.so", "", driver))))
    assert not depends_on_cuda(ctypes.CDLL(build("plain.so", "")))  # though the driver is loaded by now


@pytest.mark.parametrize(("library", "expected"), [("libm.so.6", True), ("/nowhere/libcuda.so", False)])
def test_intel_mpi_needs_the_library_that_it_is_told_to_load(library, expected, monkeypatch):
    monkeypatch.setenv("I_MPI_OFFLOAD_CUDA_LIBRARY", library)
    assert intel_mpi_finds_cuda() == expected


@pytest.mark.parametrize("answer", [0, 1])
def test_mvapich2s_own_answer_counts(answer, tmp_path):
    source = f"int MPIX_Query_cuda_support(void) {{ return {answer}; }}"
    subprocess.run(["gcc", "-shared", "-xc", "-", "-o", tmp_path / "mpi.so"], input=source, text=True, check=True)
    assert mvapich2_has_cuda(ctypes.CDLL(tmp_path / "mpi.so"), "MVAPICH2", links_cuda=not answer) == bool(answer)


@pytest.mark.parametrize(
    ("options", "links_cuda", "expected"),
    [
        ("--enable-shared", False, False),
        ("--enable-cuda=no", False, False),
        ("--enable-cuda", False, True),
        ("", True, True),
    ],
)
def test_without_the_query_its_build_tells(options, links_cuda, expected):
    assert mvapich2_has_cuda(ctypes.CDLL("libm.so.6"), f"MVAPICH2 configure: {options}", links_cuda) == expected


def test_only_a_cupti_that_loads_and_suits_the_driver_counts(tmp_path, monkeypatch):
    """The versions are far beyond any that this machine may have."""
    folder = tmp_path / "extras" / "CUPTI" / "lib64"
    folder.mkdir(parents=True)
    subprocess.run(["gcc", "-shared", "-xc", os.devnull, "-o", folder / "libcupti.so.91"], check=True)
    (folder / "libcupti.so.92").write_text("not a library")
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    fitting = str(folder / "libcupti.so.91")
    assert [tools.find_cupti(driver) == fitting for driver in (90, 91, 92)] == [False, True, True]
    assert tools.find_cupti(11) is None
