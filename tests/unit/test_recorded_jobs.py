"""The reading of a recorded job's folder: who stopped first, whatever the clocks say, and whatever is damaged."""

import os
import random
import signal
import struct
import time
from dataclasses import replace

import pytest
from support import states
from support.jobs import lead
from support.synthetic_jobs import BEGAN, LAST_CALL, LINES, Fate, Node, write_step

from gpumpi_lab import InputError, load
from gpumpi_lab.jobs.node_file import NodeFlag
from gpumpi_lab.jobs.verdict_line import failure_line, has_proven_deadlock
from gpumpi_lab.model.events import ANY
from gpumpi_lab.model.findings import Finding
from gpumpi_lab.model.source import Where

NOW = LAST_CALL + 100
WAITS, STUCK, FINISHED = Fate(), Fate("Recv"), Fate(None, returncode=0)
CRASHED = Fate(None, returncode=-signal.SIGSEGV, fault=signal.SIGSEGV, seen=NOW)
TERMINATED = Fate(returncode=-signal.SIGTERM, signalled=NOW + 3, seen=NOW + 3)
GAVE_UP = Fate(returncode=1, mpi_error="Other MPI error, error stack:", seen=NOW)
ALARMED = Node(NodeFlag.ALARMED, heard=NOW + 3)
CLOCK_ERRORS = pytest.mark.parametrize("error", [0, -3600, 86400])
RANKS = 64


@pytest.fixture
def job(tmp_path):
    """Return a function that writes an old job of two nodes. The fates are those of the first ranks of each."""

    def write(first, second, nodes=(), rest=(WAITS, WAITS), began=BEGAN):
        half = RANKS // 2
        fates = [first, *[rest[0]] * (half - 1), second, *[rest[1]] * (half - 1)]
        folder = write_step(tmp_path / "step-0", fates, dict(enumerate(nodes)), half, began)
        for file in folder.iterdir():
            os.utime(file, (began + NOW, began + NOW))
        return folder

    return write


@CLOCK_ERRORS
def test_a_crash_leads_its_echo_and_the_launchers_kills_whatever_the_clocks_say(job, error):
    echo = replace(GAVE_UP, seen=NOW - 0.5)  # which is within the error of setting the clocks
    run = load(job(echo, CRASHED, [ALARMED, replace(ALARMED, clock_error=error)], (TERMINATED, TERMINATED)))
    assert (run.outcome, run.first_failure, lead(run)) == ("crash", 32, ("program-error", [32], LINES["fault"]))
    assert states(run).count("waiting") == 62 and len(run.findings) == 1


@CLOCK_ERRORS
def test_the_node_that_went_silent_is_named_whatever_its_clock_says(job, error):
    silent = Node(NodeFlag.BRIEF, heard=LAST_CALL - 5, last_progress=LAST_CALL - 5, clock_error=error)
    at_work = Fate(None, seen=LAST_CALL - 5)
    run = load(job(WAITS, at_work, [Node(), silent], (WAITS, at_work)))
    assert (run.outcome, run.first_failure) == ("crash", 32) and "node n1" in run.summary
    assert lead(run) == ("fabric-failure", list(range(32, 64)), LINES["Allreduce"])


def test_a_node_that_only_stopped_writing_is_not_blamed(job):
    at_work, silent = Fate(None), Node(NodeFlag.BRIEF, heard=10, last_progress=10)
    run = load(job(FINISHED, at_work, [Node(0), silent], (FINISHED, at_work)))
    assert not run.ok and not run.findings and "does not show how ranks 32-63 ended" in run.summary
    assert not failure_line(run)


def test_a_crash_is_not_put_down_to_a_node_that_did_not_answer(job):
    run = load(job(CRASHED, WAITS, [ALARMED, Node(NodeFlag.BRIEF, heard=NOW - 1)]))
    assert [finding.cause for finding in run.findings] == ["program-error"] and states(run)[32] == "lost"


@pytest.mark.parametrize(
    ("lines", "told"),
    [
        ([], "solver.c:40. For more"),
        ([7], "Also found: request-race at halo.c:7. For more"),
        ([7, 8, 9, 10, 11], "request-race at halo.c:9 and 2 more. For more"),
    ],
)
def test_the_jobs_line_names_the_errors_that_the_summary_leaves_out(job, lines, told):
    run = load(job(WAITS, CRASHED, [ALARMED, ALARMED]))
    races = [Finding("request-race", "error", "certain", "A race.", [0], Where("halo.c", n, ""), [], []) for n in lines]
    assert told in failure_line(replace(run, findings=run.findings + races))


def test_an_out_of_memory_kill(job):
    killed = Fate(None, returncode=-signal.SIGKILL, seen=NOW)
    run = load(job(WAITS, killed, [ALARMED, replace(ALARMED, flags=NodeFlag.ALARMED | NodeFlag.OUT_OF_MEMORY)]))
    assert (lead(run), run.findings[0].confidence) == (("host-out-of-memory", [32], LINES["Allreduce"]), "likely")


def test_ranks_that_were_all_killed_together_are_not_blamed(job):
    gone = Fate(vanished=True, seen=LAST_CALL + 0.1)
    run = load(job(gone, gone, [replace(ALARMED, last_progress=NOW + 3)] * 2, (gone, gone)))
    assert (run.outcome, run.first_failure, run.findings) == ("cancelled", None, [])


@pytest.mark.parametrize("seconds_before", [0.3, 0.9, 3])
def test_an_abort_is_blamed_however_soon_the_launcher_then_killed_every_rank(job, seconds_before):
    gone = Fate(vanished=True, seen=NOW)
    run = load(job(gone, replace(gone, call=None, aborted=NOW - seconds_before), [ALARMED, ALARMED], (gone, gone)))
    assert (run.outcome, run.first_failure, states(run).count("waiting")) == ("error", 32, RANKS - 1)


def test_a_crash_long_after_a_signal_that_was_handled_is_the_programs(job):
    run = load(job(WAITS, replace(CRASHED, signalled=10), [ALARMED, ALARMED]))
    assert lead(run) == ("program-error", [32], LINES["fault"])


@CLOCK_ERRORS
@pytest.mark.parametrize("source", [0, ANY])
def test_a_deadlock_is_proven(job, error, source):
    folder = job(WAITS, replace(STUCK, source=source), [Node(), Node(clock_error=error)])
    assert has_proven_deadlock(folder) and lead(load(folder))[::2] == ("deadlock", LINES["Recv"])


@pytest.mark.parametrize("is_alive", [True, False])
def test_a_deadlocked_job_that_still_holds_its_nodes_says_so(job, is_alive):
    run = load(job(WAITS, STUCK, began=time.time() - NOW if is_alive else BEGAN))
    assert (run.outcome, "still running" in str(run)) == ("hang", is_alive)


@pytest.mark.parametrize("doubt", ["a summary", "a short wait", "a missing node", "a rank at work"])
def test_a_deadlock_in_doubt_is_not_claimed_and_the_job_runs(job, doubt):
    second = Node(NodeFlag.BRIEF) if doubt == "a summary" else Node()
    stuck = replace(STUCK, seen=LAST_CALL + 0.5) if doubt == "a short wait" else STUCK
    rest = (WAITS, Fate(None) if doubt == "a rank at work" else WAITS)
    folder = job(stuck, WAITS, [Node(), second], rest, began=time.time() - NOW)
    if doubt == "a missing node":
        (folder / "node-32.evidence").unlink()
    run = load(folder)
    assert (run.outcome, run.findings, has_proven_deadlock(folder)) == ("running", [], False)


def test_a_job_whose_nodes_have_long_been_silent_is_not_running_and_has_not_passed(job):
    run = load(job(Fate(None), WAITS, [Node(NodeFlag.BRIEF)] * 2))
    assert (run.outcome, run.findings) == ("error", []) and "does not show how" in run.summary


def test_missing_and_damaged_parts_are_named_and_the_rest_is_read(tmp_path):
    folder = write_step(tmp_path / "step-0", [WAITS] * 63 + [CRASHED], dict.fromkeys(range(4), ALARMED), per_node=16)
    (folder / "node-0.evidence").unlink()
    (folder / "node-16.evidence").write_bytes(b"")
    cut = folder / "node-32.evidence"
    cut.write_bytes(cut.read_bytes()[:-10])
    run = load(folder)
    assert lead(run) == ("program-error", [63], LINES["fault"])
    assert run.unchecked[:3] == [
        "node-16.evidence cannot be read: it has been cut short.",
        "node-32.evidence, from n2, is damaged: 1 of its 16 ranks cannot be read.",
        "The folder has no evidence of ranks 0-31, 47.",
    ]


def test_scribbled_files_give_a_run_or_a_message_and_never_a_pass(tmp_path):
    folder = write_step(tmp_path / "step-0", [CRASHED], {0: ALARMED})
    chance = random.Random(1)
    for file, reach in ((folder / "node-0.evidence", 200), (folder / "resolved.json", 400)):
        whole = file.read_bytes()
        for _ in range(15):
            scribbled = bytearray(whole)
            scribbled[chance.randrange(reach)] = chance.randrange(256)
            file.write_bytes(scribbled)
            try:
                assert not load(folder).ok
            except InputError as error:
                assert str(folder) in str(error)
        file.write_bytes(whole)


def test_a_later_version_and_a_folder_that_is_no_job_are_refused(tmp_path):
    with pytest.raises(InputError, match="holds no recorded job"):
        load(tmp_path)
    file = write_step(tmp_path / "step-0", [CRASHED]) / "node-0.evidence"
    file.write_bytes(file.read_bytes()[:8] + struct.pack("<I", 2) + file.read_bytes()[12:])
    with pytest.raises(InputError, match=r"version 2.*upgrade"):
        load(tmp_path)


def test_more_ranks_than_the_lab_can_start_are_merged_and_survive_an_export(tmp_path):
    fates = [STUCK if rank == 700 else WAITS for rank in range(1100)]
    run = load(write_step(tmp_path / "step-0", fates, per_node=128))
    assert "ranks 1-699, 701-1099: Was waiting in Barrier" in str(run) and len(str(run)) < 5000
    assert run._repr_html_().count('<details class="gml-rank') == 3
    assert load(run.export(tmp_path / "job.json")).summary == run.summary
