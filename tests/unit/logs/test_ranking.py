"""Which line of a failure's report is quoted, when the report has no form that the reader knows."""

import pytest

from gpumpi_lab import diagnose
from gpumpi_lab.diagnosis.catalogue import marks

RESULTS = "".join(f"size {size} took 0.{size} s\n" for size in range(1, 6))
SEGFAULT = "srun: error: n7: task 5: Segmentation fault (core dumped)\n"
CANCELLED = "slurmstepd: error: *** JOB 9 ON n1 CANCELLED AT 2026-01-05T10:00:00 ***\n"
REASON = "every basin must hold some water"


@pytest.mark.parametrize(
    "report",
    [
        f"ERROR: coast setup\n{REASON}",
        f"{REASON}\nERROR: coast setup",
        f"ERROR: coast setup\n  width = 4\n  height = 0\n{REASON}\nPlease check that the mesh is not empty.",
        f"ERROR: {REASON}\nERROR: the second stage could not start",
        f"ERROR: {REASON}\nWarning: the plot could not be saved",
        f"ERROR: {REASON}\nIf the mesh is not found, then it must be made first.",
        f"the plot could not be saved\n{RESULTS}ERROR: {REASON}",
    ],
)
def test_the_line_that_says_most_is_quoted_and_is_evidence(report):
    diagnosis = diagnose(RESULTS + report)
    assert REASON in diagnosis.decisive.text
    assert diagnosis.decisive.line in [clue.line for clue in diagnosis.findings[0].evidence if clue.role == "cause"]


def test_the_cause_follows_the_quoted_line():
    diagnosis = diagnose("ERROR: coast setup\nthe depth must not be NaN")
    assert (diagnosis.decisive.line, diagnosis.findings[0].cause) == (2, "non-finite-data")


def test_a_named_cause_is_quoted_by_a_line_that_bears_it_out():
    assert diagnose(f"CUDA error 700\n{REASON}, but got none").decisive.line == 1


def test_another_ranks_line_is_no_rival():
    assert diagnose(f"[1] ERROR: coast setup\n[2] {REASON}").decisive.rank == 1


def test_any_line_of_a_brief_log_may_be_its_last_words():
    text = "the width is not a multiple of eight\nwidth and height\nas they were given\nby the user\n"
    assert diagnose(text).decisive.line == 1
    assert not diagnose(RESULTS * 2 + text).failed


@pytest.mark.parametrize("farewell", ["Stopping the program here", "=" * 30 + "\n" + "=" * 30, "Calling MPI_Abort now"])
def test_a_farewell_does_not_hide_the_last_words(farewell):
    assert diagnose(f"{RESULTS * 2}the tide did not settle\n{farewell}").decisive.line == 11


@pytest.mark.parametrize(
    "words",
    ["bind: Address already in use", "Unknown scheme: 4", "the basin is smaller than its halo", "ERR: the basin leaks"],
)
def test_more_ways_to_complain(words):
    assert diagnose(RESULTS + words).decisive.line == 6


@pytest.mark.parametrize(
    "words",
    [
        "|  No running processes found  |",
        "The following modules were not unloaded:",
        "slurmstepd: error: cannot leave /sys/fs/cgroup/step_0",
    ],
)
def test_the_machines_own_tools_do_not_complain(words):
    assert not diagnose(RESULTS + words).failed


@pytest.mark.parametrize("ending", [SEGFAULT, CANCELLED])
def test_no_error_of_the_shells_explains_a_later_crash_or_cancellation(ending):
    assert diagnose(f"job.sh: line 4: plot: command not found\n{ending}").decisive.line == 2


@pytest.mark.parametrize("name", marks().includes)
def test_a_mark_does_not_repeat_what_it_includes(name):
    patterns = marks().patterns_for(name)
    own = marks().marks.get(name) or marks().shapes[name]
    assert len(patterns) > len(own) and set(own).isdisjoint(patterns[len(own) :])


def test_an_ending_that_is_written_once_has_all_its_meanings():
    diagnosis = diagnose(f"{RESULTS}TERM_OWNER: the owner ended the job")
    assert diagnosis.failed and not diagnosis.findings and "cancelled" in diagnosis.summary


def test_a_copy_of_the_jobs_script_is_not_its_output():
    script = '#BSUB -e tide.err  # where the error output goes\necho "ERROR: the basin leaks"\n'
    assert not diagnose(script + RESULTS).failed
    assert diagnose(f"{script}Exited with exit code 3.").decisive.line == 3


def test_a_failed_removal_is_no_failure():
    assert not diagnose(f"{RESULTS}rm: cannot remove '/scratch/9': Permission denied").failed


@pytest.mark.parametrize(
    "text", ["cut_coast: negative depth", "test_coast ... STOP bad basin", "read error in coast", "a mesh is needed"]
)
def test_terse_last_words(text):
    assert diagnose(RESULTS + text).decisive.line == 6


def test_a_notice_that_was_cut_short_is_no_reason():
    assert diagnose("srun: error: n1: task 4: Exited with exit code 1\nsrun: error: n2: tasks 5-").decisive.line == 1


def test_a_bare_backtrace_is_quoted_at_the_programs_own_frame():
    frames = [
        "raise () from /lib/libc.so.6",
        "abort () from /lib/libc.so.6",
        "cut () at coast.c:9",
        "main () at tide.c:4",
    ]
    text = "".join(f"#{depth}  0x000055d0 in {frame}\n" for depth, frame in enumerate(frames))
    assert diagnose(text).decisive.line == 3


def test_a_peer_that_lost_the_failed_rank_is_no_rival():
    lost = "UCX ERROR send failed, and it was not retried: Connection reset by remote peer"
    assert diagnose(f"RuntimeError: dry cell\n{lost}").decisive.line == 1
