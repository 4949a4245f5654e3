"""Whether a log shows a failure, which line decides it, and how its events are put in order."""

import json

import pytest
from support.logs import CRAY, LOGS

from gpumpi_lab import diagnose
from gpumpi_lab.diagnosis.logs import reading, scanning
from gpumpi_lab.diagnosis.logs.reporting import read_logs

REPORTED = [json.loads(line) for line in (LOGS / "reported" / "cases.jsonl").read_text().splitlines()]
RULE = "-" * 74
ABORT = "application called MPI_Abort(MPI_COMM_WORLD, 1) - process 3\n"
SEGFAULT = "srun: error: n7: task 5: Segmentation fault (core dumped)\n"
TIME_LIMIT = "slurmstepd: error: *** JOB 9 ON n1 CANCELLED AT 2026-01-05T10:00:00 DUE TO TIME LIMIT ***\n"
WORK = "".join(f"step {step} residual 0.{step}\n" for step in range(150))


def errors(diagnosis):
    return [finding.cause for finding in diagnosis.findings if finding.severity == "error"]


def advice(text):
    return " ".join(each.text for each in diagnose(text).findings[0].advice)


@pytest.mark.parametrize("case", REPORTED, ids=lambda case: case["file"])
def test_labelled_logs(case):
    diagnosis = diagnose(LOGS / "reported" / case["file"])
    if case["cause"] == "none":
        assert not diagnosis.failed and diagnosis.decisive is None
        return
    first = diagnosis.findings[0]
    assert first.cause in (case["cause"], *case["also_ok"])
    assert diagnosis.failed and case["quotes"] in diagnosis.decisive.text
    assert case.get("advises", "") in " ".join(each.text for each in first.advice)
    assert not case.get("unsure") or first.confidence != "certain"


# Each has its cause, and a part of its decisive line.
FORMS = {
    "the shell": ("job.sh: line 4: mpirun: command not found", "missing-library", "mpirun"),
    "a label": ("step 1\nERROR: solver diverged", "program-error", "diverged"),
    "errno": ("tar: out.tar: Disk quota exceeded", "resource-exhausted", "quota"),
    "a closing complaint": ("reading\ncannot make sense of tides.nml", "program-error", "tides.nml"),
    "before an abort": (f"step 1\nthe ranks form no square\n{ABORT}", "program-error", "square"),
    "after an abort": (f"{ABORT}halo width must be even", "program-error", "halo width"),
    "progress before an abort": (f"reading the mesh from its file\n{ABORT}", "program-error", "MPI_Abort"),
    "a box": ("Program: tide\n\nFatal error:\nThe basin has no coast\n", "program-error", "coast"),
    "PETSc": (
        "[1]PETSC ERROR: ----- Error Message -----\n[1]PETSC ERROR: Zero pivot in row 4",
        "program-error",
        "pivot",
    ),
    "Python": (
        'Traceback (most recent call last):\n  File "a.py", line 3, in f\n    link.read\nsocket.timeout: slow',
        "program-error",
        "socket.timeout",
    ),
    "a chain of exceptions": (
        "LookupError: first\n\nDuring handling of the above exception, another exception occurred:\n\nMeshError: last",
        "program-error",
        "last",
    ),
    "C++": (
        "terminate called after throwing an instance of 'std::runtime_error'\n  what():  open seam\nAborted",
        "program-error",
        "open seam",
    ),
    "C++ with a heading": (
        "terminate called after throwing an instance of 'Stop'\n  what():  ### TIDE ERROR\n  Message: open seam",
        "program-error",
        "open seam",
    ),
    "a grave heading": ("tide critical error\nthe ice has a negative area", "program-error", "negative area"),
    "a GPU's bytes": ("MemoryError: Error allocating 64 bytes of device memory", "device-out-of-memory", "64"),
    "Rust": ("thread 'main' panicked at src/tide.rs:9:5:\nthe basin is empty", "program-error", "basin"),
    "a place above the reason": ("Error: /src/halo.cu:9\ncall gave cudaErrorInvalidValue", "gpu-api-error", "Invalid"),
    "usage": ("usage: tide [-h]\ntide: error: unrecognized arguments:\nrun 2 begins", "program-error", "unrecognized"),
    "Slurm's plugin": ("slurmstepd: error: spank: the plugin gave up", "mpi-startup-failure", "plugin"),
    "Fortran": ("At line 8 of file a.f90\nFortran runtime error: Bad real number", "program-error", "Bad real"),
    "the program's assertion": ("tide: src/coast.c:9: cut: Assertion `n > 0' failed.", "program-error", "coast.c"),
    "MPI's assertion": ("tide: src/mpid/ch4/new.c:9: f: Assertion `n > 0' failed.", "mpi-internal-error", "new.c"),
    "the heap": ("tide: malloc.c:2379: sysmalloc: Assertion `old_top' failed.", "program-error", "sysmalloc"),
    "an error stack": (
        "Fatal error in PMPI_Init: Other MPI error, error stack:\nMPIR_Init_thread(9)..:\nMPID_Open(4)..: moon is full",
        "mpi-startup-failure",
        "moon",
    ),
    "a help block": (
        f"{RULE}\nThe rank file names a socket that is absent.\n\n  Local host: n1\n{RULE}",
        "mpi-startup-failure",
        "rank file",
    ),
    "a wrapped sentence": (
        f"{RULE}\nOpen MPI found that there are not\nenough slots available here.\n{RULE}",
        "mpi-startup-failure",
        "Open MPI found",
    ),
    "UCX": ("[n1:7:0] new.c:4 UCX  ERROR lanes are crossed", "mpi-internal-error", "lanes"),
    "libfabric": ("libfabric:7:1::cxi:core:new():4<warn> n1: the counter failed", "mpi-internal-error", "counter"),
    "MPI's component": ("mca_fs_new_open: error in the stripe count", "mpi-internal-error", "stripe"),
    "a repeated abort": (
        "[n1:7] 3 more processes have sent help message api.txt / mpi-abort",
        "program-error",
        "abort",
    ),
    "the host's memory": ("libgomp: Out of memory allocating 64 bytes", "host-out-of-memory", "libgomp"),
    "a launcher's word on the program": ("srun: fatal: Can not execute ./tide", "missing-library", "tide"),
    "a NaN": (f"ERROR: the depth is NaN\n{ABORT}", "non-finite-data", "depth"),
    "the loader": ("ImportError: libsea.so.2: cannot open shared object file", "missing-library", "libsea"),
    "a GPU library": ("plan.cu:4: CUFFT_INVALID_PLAN", "gpu-api-error", "CUFFT"),
}


@pytest.mark.parametrize(("text", "cause", "quote"), FORMS.values(), ids=FORMS)
def test_an_unseen_message_of_a_known_form(text, cause, quote):
    diagnosis = diagnose(text)
    assert diagnosis.failed and errors(diagnosis) == [cause] and quote in diagnosis.decisive.text
    assert quote in text.splitlines()[diagnosis.decisive.line - 1]


@pytest.mark.parametrize(
    "text",
    [
        "L2 error: 1.5e-9\nError in energy = 0.002",
        "the solution validates: average error less than 1e-13",
        "12 tests, 0 failed",
        "rm: cannot remove 'old.h5': No such file or directory",
        "E0000 00:00:1.1 7 dnn.cc:8] Unable to register cuDNN factory: Attempting to register factory for plugin cuDNN",
        "libibverbs: Warning: couldn't load driver 'libsiw.so': cannot open shared object file: No such file",
        "slurmstepd: error: couldn't chdir to `/x': No such file or directory: going to /tmp instead\nstep 1",
        "prompt 4: the king was killed at dawn",
    ],
)
def test_words_of_error_that_are_no_failure(text):
    diagnosis = diagnose(text)
    assert (diagnosis.failed, diagnosis.decisive, diagnosis.summary) == (False, None, "The log shows no failure.")


def test_the_decisive_line_leads_and_names_its_file_rank_and_host(tmp_path):
    for rank in range(4):
        (tmp_path / f"out.{rank}").write_text("step 1\n" + ("[n9:71] ERROR: <b>dry</b> cell\n" if rank == 2 else ""))
    diagnosis = diagnose(tmp_path)
    source = str(tmp_path / "out.2")
    assert diagnosis.to_dict()["decisive"] == {
        "text": "[n9:71] ERROR: <b>dry</b> cell",
        "source": source,
        "line": 2,
        "rank": 2,
        "host": "n9",
    }
    assert str(diagnosis).index(f"{source}:2, rank 2, n9") < str(diagnosis).index("error: program-error")
    page = diagnosis._repr_html_()
    assert page.index("data-decisive") < page.index("data-cause=") and "<b>dry" not in page


def test_a_crash_with_no_cause_still_has_its_decisive_line():
    diagnosis = diagnose(f"step 1\nsrun: error: n6: tasks 0-4: Terminated\n{SEGFAULT}")
    assert diagnosis.failed and not diagnosis.findings
    assert (diagnosis.decisive.line, diagnosis.decisive.rank, diagnosis.decisive.host) == (3, 5, "n7")


def test_the_end_of_a_progress_bar_is_quoted():
    assert "CANCELLED" in diagnose("41it [00:10] " * 99 + "*** JOB 9 ON n1 CANCELLED AT 10:00 ***").decisive.text


def test_a_lost_peer_is_the_cause_only_if_no_death_came_before():
    lost = "UCX ERROR send failed: Connection reset by remote peer\n"
    assert errors(diagnose(lost + SEGFAULT)) == ["fabric-failure"]
    after = diagnose(SEGFAULT + lost)
    assert not after.findings and after.decisive.line == 1
    assert errors(diagnose(f"RuntimeError: dry cell\n{lost}")) == ["program-error"]


@pytest.mark.parametrize("early", ["ERROR: no plotting library\n", "cudaMalloc failed\n", "CUDA error: unknown\n"])
def test_what_the_job_outlived_is_not_its_cause(early):
    diagnosis = diagnose(f"{early}{WORK}MeshError: dry cell\n")
    assert errors(diagnosis) == ["program-error"] and "dry cell" in diagnosis.decisive.text
    assert errors(diagnose(early + WORK + TIME_LIMIT)) == ["time-limit"]


def test_an_outlived_error_is_neither_a_failure_nor_passed_over():
    diagnosis = diagnose(f"ERROR: no plotting library\n{WORK}Simulation completed\n")
    assert not diagnosis.failed and "went on" in diagnosis.summary
    assert [clue.line for clue in diagnosis.unexplained] == [1]


def test_output_that_is_flushed_at_exit_does_not_hide_the_error():
    assert diagnose(f"ERROR: dry cell\n{WORK}srun: error: n1: task 0: Exited with exit code 1").decisive.line == 1


def test_a_scripts_last_word_does_not_make_a_failure_healthy():
    assert diagnose("ERROR: dry cell\nJob finished\n").failed


def frames(processes, interleaved):
    def frame(process, depth):
        place = "./tide(advance+0x1)" if depth == 15 else f"/lib/libmpi.so(MPIR_f{depth}+0x1)"
        return f"[n{process}:7] [{depth:2}] {place}[0x7f{process:06x}{depth:04x}]\n"

    pairs = [(process, depth) for process in range(processes) for depth in range(20)]
    return SEGFAULT + "".join(frame(*pair) for pair in sorted(pairs, key=lambda pair: pair[interleaved]))


def test_512_like_backtraces_are_one():
    diagnosis = diagnose(frames(512, interleaved=True))
    (trace,) = diagnosis.backtraces
    assert (trace.count, len(trace.frames), diagnosis.notes) == (512, 20, [])


@pytest.mark.parametrize("interleaved", [False, True])
def test_a_backtrace_stays_whole_beyond_the_limit_and_the_cut_is_named(monkeypatch, interleaved):
    monkeypatch.setattr(scanning, "MAX_FRAMES", 210)
    diagnosis = diagnose(frames(50, interleaved))
    (trace,) = diagnosis.backtraces
    assert [frame.function for frame in trace.frames if frame.first_of_application] == ["advance"]
    assert "more frames than are kept" in diagnosis.notes[0]


def test_a_flood_does_not_hide_how_the_job_ended(monkeypatch):
    monkeypatch.setitem(scanning.MAX_LINES, "mark", 20)
    diagnosis = diagnose("ERROR: slow disk\n" * 50 + WORK + "ERROR: dry cell\n")
    assert "dry cell" in diagnosis.decisive.text and "more error lines than are kept" in diagnosis.notes[0]


@pytest.mark.parametrize("shift", [-30, -10, 5])
def test_a_message_of_two_lines_is_whole_wherever_blocks_are_cut(shift):
    before = "x" * 99 + "\n"
    before = (before * (reading.BLOCK_BYTES // 100 + 1))[: reading.BLOCK_BYTES + shift]
    assert "coast" in diagnose(f"{before}\nFatal error:\nThe basin has no coast\n{before}\n{ABORT}").decisive.text


@pytest.mark.parametrize(
    ("machine", "given", "left_out"),
    [("rocm/6.2", "hsa", "cuda"), ("/lustre/orion/run", "hsa", "cuda"), ("/pscratch/sd/run", "cuda", "hsa")],
)
def test_advice_fits_the_machine(machine, given, left_out):
    text = advice(f"{machine}\nMPIDI_CRAY_init: GPU_SUPPORT_ENABLED is requested, but GTL library is not linked")
    assert f"libmpi_gtl_{given}" in text and f"libmpi_gtl_{left_out}" not in text


def test_advice_fits_the_layer():
    text = advice((LOGS / "reported" / "r34.log").read_text())
    assert "UCC_TLS" in text and "MPICH" not in text


def test_two_usual_causes_come_with_the_experiment_that_separates_them():
    (finding,) = diagnose(LOGS / "reported" / "r13.log").findings
    assert "two MPI libraries" in finding.summary and "ldd" in finding.confirm


def test_the_json_says_whether_it_failed():
    assert [diagnose(text).to_dict()["failed"] for text in (CRAY, "step 1\n")] == [True, False]


@pytest.mark.parametrize(
    ("text", "quote"),
    [
        ("could not open tides.nml\n\nreal 0m0.1s\nuser 0m0.0s\nsys 0m0.0s\nJob finished", "tides.nml"),
        ("cannot reach the daemon\nreasons may be:\n a. none runs\n b. it is busy\nstart one with:\n  tided", "daemon"),
        ("Usage:\n  tide [options] FILE\n--- Job finished ---", "Usage"),
        ("step 1\nsrun: forcing job termination", "forcing"),
        ("FIO-F-217/read/unit=5/the file has ended", "FIO-F"),
        ("STOP the grid is not square", "grid"),
        ("tide requires exactly 2 ranks", "2 ranks"),
        ("step 1\nThe flow is too fast! Dying ...", "too fast"),
        ("=   BAD TERMINATION OF ONE OF YOUR PROCESSES\n=   KILLED BY SIGNAL: 9 (Killed)", "SIGNAL: 9"),
        (f"WARNING: there is not enough room for the halo\n{ABORT}", "halo"),
        ("the depth is not a number\nsrun: Job step aborted: Waiting\n*** JOB 9 ON n1 CANCELLED AT 10:00", "CANCELLED"),
        ("NaN detected in the pressure", "NaN"),
        ("step 1\nTerminated", "Terminated"),
        ("step 1\nKeyboardInterrupt", "KeyboardInterrupt"),
        ("make: *** [Makefile:4: tide] Error 1", "make"),
        ("2026-01-05 10:00:00.1: F tide/coast.cc:44] the basin is open", "basin"),
        ("Exit_status=1", "Exit_status"),
        ("[n1:7] Signal: Abort trap: 6 (6)", "Abort trap"),
    ],
)
def test_a_failure_that_does_not_call_itself_an_error(text, quote):
    diagnosis = diagnose(text)
    assert diagnosis.failed and quote in diagnosis.decisive.text


@pytest.mark.parametrize("ending", [SEGFAULT, "slurmstepd: error: *** JOB 9 ON n1 CANCELLED AT 10:00 ***"])
def test_an_error_before_the_main_loop_is_not_why_the_job_was_struck_down(ending):
    diagnosis = diagnose(f"job.sh: line 2: conda: command not found\nstep 1\n{ending}")
    assert diagnosis.failed and not diagnosis.findings and diagnosis.decisive.line == 3
    assert ("cancelled" in diagnosis.summary) == ("CANCELLED" in ending)


def test_a_script_outlives_an_error_of_its_environment():
    unset = "CommandNotFoundError: this shell cannot activate environments\n"
    assert diagnose(unset).failed and not diagnose(unset + WORK).failed


def test_the_launchers_clean_up_does_not_hide_the_crash():
    text = "no mesh file, using defaults\nrank 1 caused collective abort of all ranks\nrank 1: killed by signal 9\n"
    diagnosis = diagnose(text + "rank 0: killed by signal 11")
    assert not diagnosis.findings and diagnosis.decisive.line == 4


def test_a_handler_that_aborts_after_a_crash_is_not_the_programs_own_error():
    text = f"[0]PETSC ERROR: --------\n[0]PETSC ERROR: Caught signal number 11 SEGV\n[0]PETSC ERROR: Try gdb\n{ABORT}"
    diagnosis = diagnose(text)
    assert not diagnosis.findings and diagnosis.decisive.line == 2


def test_a_bearable_error_is_the_cause_of_a_vague_one_that_follows_at_once():
    queue, worker = "UCX  ERROR ibv_create_cq() failed: Cannot allocate memory\n", "pml_new.c:4 Error: no worker\n"
    assert errors(diagnose(queue + worker)) == ["memory-registration"]
    assert errors(diagnose(queue + WORK + worker)) == ["mpi-internal-error"]


def test_a_watched_run_is_left_to_the_check_of_values():
    diagnosis = read_logs([reading.Log("rank 1", b"ERROR: the depth is NaN", 1)], known_marks=["failed"])
    assert errors(diagnosis) == ["program-error"]


def test_an_interrupt_is_not_the_programs_error():
    diagnosis = diagnose('Traceback (most recent call last):\n  File "a.py", line 3, in f\n    g()\nKeyboardInterrupt')
    assert not diagnosis.findings and "cancelled" in diagnosis.summary


def test_chatter_under_a_heading_is_not_its_reason():
    assert "coast" in diagnose("Fatal error:\n[DEBUG] cell 4 is wet\nThe basin has no coast").decisive.text


def test_a_launchers_summary_is_not_the_programs_message():
    diagnosis = diagnose("Root Cause (first observed failure):\n  rank      : 0\n  exitcode  : 1 (pid: 7)")
    assert not diagnosis.findings and diagnosis.decisive.line == 3


def test_the_c_librarys_unnumbered_backtraces_are_merged():
    stack = "/lib/libc.so.6(+0x10)[0x7f{0}10]\n./tide(advance+0x2a) [0x55{0}2a]\n./tide(+0x14)[0x55{0}14]\n"
    (trace,) = diagnose(SEGFAULT + "".join(map(stack.format, range(5)))).backtraces
    assert (trace.count, [frame.function for frame in trace.frames]) == (5, ["", "advance", ""])


def test_a_recorded_jobs_own_line_is_quoted_with_its_command():
    line = "gpumpi-lab: The program finished, but it has a bug. See a.c:4. For more: gpumpi-lab show gpumpi-lab-9\n"
    diagnosis = diagnose(f"{WORK}{line}done\n")
    assert diagnosis.failed and "a.c:4" in diagnosis.decisive.text
    assert diagnosis.notes[0].endswith(": gpumpi-lab show gpumpi-lab-9")


def test_a_recorded_deadlock_explains_the_time_limit():
    line = "gpumpi-lab: Deadlock: ranks 0 and 1 wait for each other. For more: gpumpi-lab show gpumpi-lab-9\n"
    diagnosis = diagnose(TIME_LIMIT + line)
    assert (errors(diagnosis), diagnosis.decisive.line) == (["deadlock"], 2)


def test_a_log_without_a_failure_says_what_it_leaves_open():
    assert diagnose(f"{WORK}done\n").notes == []
    assert "No line says that the job finished" in diagnose(WORK).notes[0]
    assert diagnose(f"residual: -nan\n{WORK}done\n").notes[0].startswith("Line 1 shows a NaN")
