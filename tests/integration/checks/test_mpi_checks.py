"""The findings about MPI calls, on real runs of the programs in data/checks."""

from pathlib import Path

import pytest
from support import DATA
from support.native import Toolchain, alarms

from gpumpi_lab.launch.mpiexec import find_mpiexec

FOLDER = DATA / "checks"
CORRECT = [
    "advection_with_overlapped_halo.c",
    "pipelined_transport_sweep.c",
    "modes.c safe",
    "modes.c copies",
    "slow_exit_handler.py",
    "chars_into_bytes.py",
    "c_library_sends_too.py",
]
# For each: the outcome, and the one finding's cause, severity, culprits and line.
FAULTY = {
    "abort_in_a_helper.c": ("error", "program-error", "error", [1], "MPI_Abort"),
    "both_receive_ghosts_first.c": ("hang", "deadlock", "error", [0, 1], "MPI_Recv(ghost"),
    "both_send_small_edges_first.c": ("ok", "latent-deadlock", "warning", [0, 1], "MPI_Send(edge"),
    "energy_summed_on_root_only.c": ("hang", "collective-mismatch", "error", [0, 1], "MPI_Allreduce"),
    "floats_received_as_doubles.c": ("ok", "message-mismatch", "error", [1], "MPI_Recv(boundary"),
    "last_rank_sends_past_the_end.c": ("error", "invalid-argument", "error", [1], "MPI_Send(leaving"),
    "probe_samples_never_waited_for.c": ("ok", "unfinished-communication", "warning", [1], "MPI_Isend(pressure"),
    "modes.c struct": ("ok", "message-mismatch", "error", [1], "MPI_Recv(values"),
    "modes.c refused": ("error", "invalid-argument", "error", [1], "MPI_Cart_sub"),
    "modes.c alone": ("hang", "collective-mismatch", "error", [1], "MPI_Allreduce"),
    "modes.c unread": ("ok", "unfinished-communication", "warning", [1], "MPI_Send(&rank"),
    "modes.c threads": ("hang", "deadlock", "error", [0, 1], "MPI_Recv(&room"),
    "modes.c late": ("error", "init-order", "error", [1], "MPI_Barrier"),
    "abort_on_a_part.py": ("error", "program-error", "error", [1], "alone.Abort"),
    "memory_orders_differ.py": ("ok", "collective-mismatch", "warning", [0, 1], "comm.Bcast"),
    "gathered_parts_overlap.py": ("ok", "invalid-argument", "error", [0], "comm.Gatherv"),
    "graph_edges_disagree.py": ("ok", "collective-mismatch", "warning", [0, 1], "Create_dist_graph_adjacent"),
}
# These do not depend on what the library prints or on its handles, so one MPI is enough.
ONLY_ONCE = ("advection", "pipelined", "slow", "both", "energy", "floats", "probe", "memory", "gathered", "graph")
under_one_mpi = pytest.mark.parametrize("lab_and_library", ["Open MPI"], indirect=True)


@pytest.fixture(scope="module")
def target(lab_and_library, tmp_path_factory):
    """Return a function that turns a program's name and arguments into what `run` takes."""
    tools = Toolchain(Path(lab_and_library[1] or find_mpiexec()).parents[1], tmp_path_factory.mktemp("build"))

    def target_of(program):
        name, *args = program.split()
        return FOLDER / name if name.endswith(".py") else [tools.build(FOLDER / name, "-lm"), *args]

    return target_of


def first_finding(run):
    assert run.findings, str(run)
    finding = run.findings[0]
    return finding.cause, finding.where.text


def check(program, run):
    if program in CORRECT:
        assert (run.outcome, run.findings) == ("ok", []), str(run)
        return
    outcome, cause, severity, culprits, line = FAULTY[program]
    assert (run.outcome, alarms(run)) == (outcome, [cause]), str(run)
    finding = run.findings[0]
    assert (finding.severity, finding.ranks) == (severity, culprits) and line in finding.where.text, str(run)
    assert ("MPI_Abort" in run.summary) == program.startswith("abort")


@under_one_mpi
@pytest.mark.parametrize("program", [name for name in (*CORRECT, *FAULTY) if name.startswith(ONLY_ONCE)])
def test_a_program_gets_its_verdict(either_lab, target, program):
    check(program, either_lab.run(target(program)))


@pytest.mark.parametrize("program", [name for name in (*CORRECT, *FAULTY) if not name.startswith(ONLY_ONCE)])
def test_a_program_gets_its_verdict_under_each_mpi(either_lab, target, program):
    check(program, either_lab.run(target(program)))


@pytest.mark.parametrize(
    ("program", "causes", "line"),
    [
        ("modes.c early", ["init-order"], "MPI_Comm_size"),
        ("modes.c unfinalized", ["init-order"], "MPI_Init_thread"),
        ("request_thrown_away.py", ["request-race", "unfinished-communication"], "comm.Isend"),
    ],
)
def test_a_fault_whose_outcome_depends_on_the_mpi(either_lab, target, program, causes, line):
    cause, text = first_finding(either_lab.run(target(program)))
    assert cause in causes and line in text


@under_one_mpi
def test_one_wrong_tag_in_a_ring(either_lab):
    run = either_lab.run(FOLDER / "one_wrong_tag_in_a_ring.py", ranks=3)
    assert (alarms(run), run.findings[0].ranks) == (["deadlock"], [1, 2]), str(run)
    assert "comm.Sendrecv" in run.findings[0].where.text and run.summary.endswith("has tag 8.")


@under_one_mpi
def test_a_polling_loop_that_cannot_end(either_lab):
    # On a busy machine, the ranks may need the longer deadline to have polled for a while.
    runs = (either_lab.run(FOLDER / "polls_for_ever.py", timeout=seconds) for seconds in (2.5, 30))
    (finding,) = next(run.findings for run in runs if alarms(run) not in ([], ["time-limit"]))
    assert (finding.cause, finding.confidence, finding.ranks) == ("deadlock", "likely", [0, 1])
    assert "request.Test()" in finding.where.text
