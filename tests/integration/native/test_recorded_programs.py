"""What the recorder sees inside unmodified C and C++ programs, and that it leaves them as they are."""

import subprocess
from pathlib import Path

import pytest
from support import errors, states
from support.native import SOURCES, Toolchain, alarms, users_functions

from gpumpi_lab.launch.mpiexec import find_mpiexec


@pytest.fixture(scope="module")
def tools(lab_and_library, tmp_path_factory):
    return Toolchain(Path(lab_and_library[1] or find_mpiexec()).parents[1], tmp_path_factory.mktemp("build"))


def test_a_correct_program_prints_the_same_and_raises_no_alarm(either_lab, tools):
    command = [tools.build("tour.c", "-O2"), tools.folder / "scratch"]
    run = either_lab.run(command)
    assert (run.outcome, run.findings) == ("ok", []), str(run)
    assert [rank.stdout for rank in run.ranks] == tools.bare_output(command, 2)
    assert any("Alltoallw" in event for event in run.traces[1].events)


def test_a_receive_that_is_too_short_has_its_line_its_sender_and_both_sizes(either_lab, tools):
    run = either_lab.run([tools.build("faults.c"), "overflow"])
    finding = run.findings[0]
    assert (errors(run), finding.where.text[:9]) == (["message-mismatch"], "MPI_Recv("), str(run)
    said = " ".join([finding.summary, *(clue.text for clue in finding.evidence)]).lower()
    assert "rank 1" in said and "16 b" in said and "8 b" in said, said
    assert "MPI_Abort" not in " ".join([run.summary, said, *(rank.summary for rank in run.ranks)])


def test_a_breakpoint_has_its_line(lab, own_tools):
    run = lab.run([own_tools.build("trap.c")], ranks=1)
    assert (run.ranks[0].signal, errors(run), run.findings[0].where.line) == ("SIGTRAP", ["program-error"], 8), str(run)


def test_mpi_abort_has_its_line(either_lab, tools):
    run = either_lab.run([tools.build("faults.c"), "abort"])
    assert (states(run), run.ranks[1].exit_code) == (["waiting", "aborted"], 7), str(run)
    assert "MPI_Abort" in run.ranks[1].where.text and run.ranks[0].where.text.startswith("MPI_Recv(")


def test_a_crash_in_an_inlined_function_names_it(either_lab, tools):
    run = either_lab.run([tools.build("inlined.cpp", "-O2"), "crash"])
    assert (errors(run), run.findings[0].where.text) == (["program-error"], "cells[index] = value;"), str(run)
    assert users_functions(run.ranks[1]) == ["main", "clear", "grid::Field<double>::set(int, double)"]


def test_an_exception_thrown_by_the_standard_library_is_at_the_users_line(lab, own_tools):
    run = lab.run([own_tools.build("inlined.cpp", "-O2"), "range"])
    assert (run.ranks[1].signal, errors(run)) == ("SIGABRT", ["program-error"]), str(run)
    assert ".at(argc)" in run.findings[0].where.text


def test_a_deadlock_behind_a_wrapper_script_and_a_library_template(either_lab, tools):
    wrapper = tools.folder / "wrapper.sh"
    wrapper.write_text('#!/bin/sh\nuname >/dev/null\n"$@"\necho after\n')
    wrapper.chmod(0o755)
    run = either_lab.run([wrapper, tools.build("inlined.cpp", "-O2"), "stuck"], timeout=15)
    assert (run.outcome, errors(run)) == ("hang", ["deadlock"]), str(run)
    assert [rank.where.text[:9] for rank in run.ranks] == ["MPI_Recv("] * 2


def test_recording_goes_on_after_an_error_handler_has_thrown(either_lab, tools):
    run = either_lab.run([tools.build("inlined.cpp", "-O2"), "throw"], timeout=15)
    assert [rank.stdout for rank in run.ranks] == ["caught\n"] * 2, str(run)
    assert errors(run) == ["deadlock"] and "1 - rank, 1," in run.findings[0].where.text, str(run)
    assert (run.findings[1].cause, run.findings[1].severity) == ("invalid-argument", "warning")


def test_threads_that_exchange_at_once(either_lab, tools):
    run = either_lab.run([tools.build("threads.c"), "exchange"])
    assert (run.outcome, alarms(run), run.ranks[0].stdout) == ("ok", [], "1770 1830 1890\n"), str(run)


def test_threads_that_crash_together_leave_their_line(lab, own_tools):
    run = lab.run([own_tools.build("threads.c"), "together"], ranks=1)
    assert run.outcome == "crash" and "nowhere = 2" in run.findings[0].where.text, str(run)


def test_a_thread_that_has_yet_to_send_is_no_deadlock(lab, own_tools):
    run = lab.run([own_tools.build("threads.c", name="cuda_solver"), "late"])  # a name like that of CUDA's threads
    assert (run.outcome, alarms(run)) == ("ok", []), str(run)


def test_a_crash_in_a_thread_is_not_put_down_to_the_call_that_another_waits_in(lab, own_tools):
    run = lab.run([own_tools.build("threads.c"), "crash"])
    assert (errors(run), users_functions(run.ranks[1])) == (["program-error"], ["crash"]), str(run)
    assert "nowhere = 1" in run.findings[0].where.text


def test_a_handler_that_aborts_still_runs_and_the_fault_keeps_its_line(either_lab, tools):
    run = either_lab.run([tools.build("handlers.c"), "abort"])
    assert "Caught signal number 11" in run.ranks[1].stderr
    assert (run.outcome, errors(run), run.first_failure) == ("crash", ["program-error"], 1), str(run)
    assert run.findings[0].where.text.endswith("*nowhere = 1;")


def test_a_fault_that_the_program_handles_is_no_failure(lab, own_tools):
    run = lab.run([own_tools.build("handlers.c"), "recover"])
    assert (run.outcome, alarms(run), run.ranks[0].stdout) == ("ok", [], "0\n1\n2\n"), str(run)
    run = lab.run([own_tools.build("handlers.c"), "recover-then-hang"], timeout=15)
    assert (run.outcome, errors(run), states(run)) == ("hang", ["deadlock"], ["waiting"] * 2), str(run)


def test_a_stack_overflow_has_its_function(lab, own_tools):
    run = lab.run([own_tools.build("handlers.c"), "overflow"])
    assert (run.ranks[1].signal, users_functions(run.ranks[1])[-1]) == ("SIGSEGV", "descend"), str(run)


def test_a_script_that_waits_in_mpi_under_a_library(either_lab, tools, script):
    library = tools.build("archive.c", "-shared", "-fPIC", "-g0", name="libarchive.so")
    body = f"""
        archive = ctypes.CDLL({str(library)!r})
        archive.archive_open()
        if rank == 0:
            archive.archive_create_dataset(10)
        comm.Barrier()
    """
    run = either_lab.run(script(body), timeout=15)
    assert (run.outcome, states(run), errors(run)) == ("hang", ["waiting"] * 2, ["deadlock"]), str(run)
    assert (run.ranks[0].call.name, run.ranks[0].where.text) == ("Allreduce", "archive.archive_create_dataset(10)")
    assert any("libarchive.so(archive_create_dataset)" in line for line in run.ranks[0].native_stack)


@pytest.mark.parametrize("linking", ["shared", "archive", "static"])
def test_an_unknown_or_static_mpi_runs_unrecorded_with_a_note(lab, tmp_path, linking):
    def gcc(*words):
        subprocess.run(["gcc", SOURCES / "serial_mpi.c", *words], check=True, cwd=tmp_path)

    gcc("-fPIC", "-shared" if linking == "shared" else "-c", "-o", tmp_path / "mpi")
    gcc("-DMAIN", tmp_path / "mpi", "-o", "app", *(["-static"] if linking == "static" else []))
    run = lab.run([tmp_path / "app"], ranks=1)
    assert (run.outcome, alarms(run), run.ranks[0].stdout) == ("ok", [], "1 21 277\n"), str(run)
    assert any("MPI" in sentence for sentence in run.unchecked), run.unchecked


def test_a_program_built_with_a_sanitizer_still_starts(lab, own_tools):
    program = own_tools.build("threads.c", "-fsanitize=address", name="sanitized")
    run = lab.run([program, "exchange"], env={"ASAN_OPTIONS": "detect_leaks=0"})
    if not run.ok:
        variables = [f"{name}={value}" for name, value in run.variables.items() if value is not None]
        try:
            own_tools.bare_output(["env", *variables, program, "exchange"], ranks=2)
        except subprocess.CalledProcessError:
            pytest.skip("this MPI cannot run a program with AddressSanitizer, even without the lab")
    assert (run.outcome, run.ranks[0].stdout) == ("ok", "1770 1830 1890\n"), str(run)


@pytest.mark.parametrize("checks", [True, False])
def test_checks_off_records_nothing(lab, script, checks):
    native = lab.run(["cat", "/proc/self/maps"], ranks=1, checks=checks)
    # The emulated device still needs the library, through which MPI reaches its memory.
    python = lab.run(script("print('memfd:record' in open('/proc/self/maps').read())"), ranks=1, checks=checks)
    assert native.ok and python.ok
    assert ("libgpumpi" in native.ranks[0].stdout, python.ranks[0].stdout) == (checks, f"{checks}\n")
    assert checks or (native.unchecked and python.unchecked)


@pytest.fixture(scope="module")
def own_tools(tmp_path_factory):
    """Build with the MPI that `lab` uses."""
    return Toolchain(Path(find_mpiexec()).parents[1], tmp_path_factory.mktemp("build"))
