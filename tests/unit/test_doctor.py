"""The doctor's checks, on made-up surveys of machines."""

from dataclasses import replace

import pytest

from gpumpi_lab.experiments.doctor.checks import misconfigurations, obstacles_to_an_answer
from gpumpi_lab.experiments.doctor.tools import missing_tools
from gpumpi_lab.model.experiments.survey import Gpu, Survey, Tools
from gpumpi_lab.model.experiments.sweep import Axis, SweepRecord, Trial
from gpumpi_lab.model.settings import Settings
from gpumpi_lab.model.target import Target
from gpumpi_lab.results.checkup import Checkup
from gpumpi_lab.results.run import Run
from gpumpi_lab.results.sweep import Sweep

HEALTHY = Survey(
    "n01",
    0,
    versions={"numpy": "2.4.6", "numba-cuda": "0.30.4"},
    gpus=[Gpu("A100", "GPU-0")],
    gpus_on_host=1,
    driver_cuda="12.4",
    runtime="12.9",
    mpi_version="MPI VERSION    : CRAY MPICH version 8.1.30",
    libraries={"libmpi_gnu": "/opt/libmpi_gnu.so", "libmpi_gtl_cuda": "/opt/libmpi_gtl_cuda.so"},
    initialised=True,
)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, None),
        ({"libraries": {"libmpi_gnu": ""}}, "without its GPU transport layer"),
        ({"mpi_version": "Open MPI v5.0.5", "libraries": {"libucp": ""}}, "UCX is loaded without its CUDA module"),
        ({"mpi_version": "Open MPI v5.0.5", "libraries": {"libucp": "", "libuct_cuda": ""}}, None),
        ({"mpi_wheel": "mpich 4.3", "other_mpis": ["the module cray-mpich/8.1.30"]}, "pip package mpich 4.3"),
        ({"mpi_wheel": "mpich 4.3"}, None),
        ({"runtime": "13.0"}, "the driver supports only 12.4"),
        ({"gpus_on_host": 4}, "the same GPU of 4, and see no other"),
        ({"gpus": []}, "has a GPU, but these processes see none"),
        ({"versions": {"numpy": "2.10.0", "numba-cuda": "0.30.4"}}, "cannot compile a kernel under NumPy 2.10.0"),
        ({"versions": {"numpy": "2.5.0"}}, "numba-cuda is not installed"),
    ],
)
def test_set_ups_that_this_machine_cannot_have(changes, expected):
    found = misconfigurations([replace(HEALTHY, rank=rank, **changes) for rank in range(2)], None, None)
    assert [expected in finding.summary and bool(finding.advice) for finding in found] == [True] * bool(expected)


@pytest.mark.parametrize("version", ["Open MPI v5.0.5", "MPICH Version: 4.3.0"])
def test_only_open_mpi_is_told_to_set_its_variables(version):
    (found,) = misconfigurations([replace(HEALTHY, mpi_version=version, libraries={"libucp": ""})], None, None)
    assert any("OMPI_MCA" in advice.text for advice in found.advice) == version.startswith("Open MPI")


def test_ranks_with_a_gpu_each_or_a_host_each_are_fine():
    gpus = [Gpu("A100", f"GPU-{number}") for number in range(2)]
    rotated = [replace(HEALTHY, rank=rank, gpus=gpus[rank:] + gpus[:rank], gpus_on_host=2) for rank in range(2)]
    apart = [replace(HEALTHY, rank=rank, host=f"n{rank}", gpus=[gpus[rank]]) for rank in range(2)]
    assert misconfigurations(rotated, None, None) == misconfigurations(apart, None, None) == []


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, None),
        ({"addr2line": None}, "no source lines"),
        ({"cupti": None}, "CUPTI was not found"),
        ({"gdb": None, "cuda_gdb": None}, "native programs cannot be debugged"),
        ({"cuda_gdb": None}, "cannot stop in a native kernel"),
        ({"pystack": False}, "attach cannot read stacks"),
        ({"can_trace": False, "ptrace_scope": "1"}, "PR_SET_PTRACER"),
    ],
)
def test_what_the_labs_tools_lack(changes, expected):
    tools = replace(Tools("addr2line", "libcupti.so.13", "gdb", "cuda-gdb", True, True), **changes)
    found = missing_tools([replace(HEALTHY, rank=rank, tools=tools) for rank in range(2)])
    said = [(note.severity, note.ranks, expected in note.summary + note.advice[0].text) for note in found]
    assert said == ([("note", [0, 1], True)] if expected else [])


def test_no_gpu_and_an_mpi_without_cuda():
    surveys = [replace(HEALTHY, gpus=[], gpus_on_host=0, mpi_has_cuda=False)]
    found = list(obstacles_to_an_answer(surveys))
    assert [finding.cause for finding in found] == ["gpu-support-missing", "no-gpu"]
    step = Checkup(surveys, None, None, found, None, False, True).next_step
    assert step.startswith("Load an MPI that was built with CUDA") and step.endswith("on a node that has a GPU.")
    assert not list(obstacles_to_an_answer([replace(HEALTHY, mpi_has_cuda=False)]))


def checkup_of(*endings, ranks=2):
    """Return a check-up on a real GPU that planned two transfers from device memory, and whose runs ended so."""
    settings = Settings(ranks=ranks)
    passed = Run("", "ok", "cuda", 1.0, "", settings, Target())
    runs = {f"run-{n}": replace(passed, **ending) for n, ending in enumerate(endings)}
    trials = [Trial((n,), id) for n, id in enumerate(runs)]
    record = SweepRecord("sweep", "", Target(), settings, [Axis("size", (256, 2 << 20))], trials=trials, checkup=True)
    return Checkup([HEALTHY], None, Sweep(record, runs), [], None, False, True)


def test_gpu_aware_mpi_works_only_if_every_transfer_was_tried():
    no_engines, crash = {"outcome": "error", "lab_failed": True}, {"outcome": "crash"}
    cases = [({}, {}), ({}, no_engines), ({},), (crash, no_engines)]
    assert [checkup_of(*endings).gpu_aware for endings in cases] == [True, None, None, False]


def test_a_transfer_that_gave_no_answer_is_told_from_one_that_failed():
    rows = checkup_of({"outcome": "crash"}, {"outcome": "cancelled"}).transfers.rows()
    assert [(row["ok"], row["decided"]) for row in rows] == [(False, True), (False, False)]


def test_a_pass_on_one_rank_says_what_it_leaves_out():
    assert ["With one rank" in checkup_of({}, {}, ranks=ranks).summary for ranks in (1, 2)] == [True, False]
