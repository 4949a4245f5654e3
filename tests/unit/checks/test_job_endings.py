"""The verdict on a run whose Slurm job, or a process of whose lab, ended under it."""

import signal

import pytest
from support import errors, states
from support.synthetic import buffer, evidence_of, ranks_of

from gpumpi_lab.diagnosis.live.verdict import judge
from gpumpi_lab.model.cluster.allocation import JobState
from gpumpi_lab.model.events import State
from gpumpi_lab.model.evidence import RankEvidence
from gpumpi_lab.session.job_facts import before_slurms_signals


def both_in(call, seconds, job_state):
    ranks = ranks_of(2)
    for rank in ranks:
        rank.call(call, 1 - rank.rank, state=State.IN_CALL, data=buffer(1))
        rank.facts["seen_at"] = seconds
    return judge(evidence_of(ranks, "stopped", ended_job=JobState(job_state, "7")))


def test_a_deadlock_comes_before_the_time_limit():
    verdict = both_in("Recv", 30, "TIMEOUT")
    assert (verdict.outcome, errors(verdict), len(verdict.waits)) == ("hang", ["deadlock", "time-limit"], 2)
    assert verdict.summary.startswith("Slurm job 7 reached its time limit after 1.0 s of this run. Deadlock: ")


def test_ranks_that_were_caught_in_passing_are_not_deadlocked():
    verdict = both_in("Send", 0.001, "TIMEOUT")
    assert (verdict.outcome, errors(verdict), states(verdict)) == ("cancelled", ["time-limit"], ["waiting"] * 2)


def test_a_lost_node_is_no_deadlock():
    verdict = both_in("Recv", 30, "NODE_FAIL")
    assert (verdict.outcome, verdict.findings) == ("error", [])


@pytest.mark.parametrize("returncode", [-signal.SIGTERM, -signal.SIGKILL, 128 + signal.SIGTERM])
def test_to_be_killed_with_the_job_is_no_failure(returncode):
    killed = RankEvidence(0, returncode=returncode, failed_at=5.0)
    aborted = RankEvidence(1, returncode=returncode, failed_at=4.0, abort_code=3)
    crashed = RankEvidence(2, returncode=-signal.SIGSEGV, failed_at=3.0)
    assert [rank.failed_at for rank in before_slurms_signals((killed, aborted, crashed))] == [None, 4.0, 3.0]


@pytest.mark.parametrize(("crashed_at", "expected"), [(4.0, ("crash", 1, False)), (6.0, ("error", None, True))])
def test_a_crash_is_the_programs_only_if_it_came_before_the_loss_of_a_process_of_the_lab(crashed_at, expected):
    ranks = ranks_of(2)
    ranks[0].facts["lost_at"] = 5.0
    ranks[1].facts |= {"returncode": -signal.SIGSEGV, "failed_at": crashed_at}
    verdict = judge(evidence_of(ranks, "failed"))
    assert (verdict.outcome, verdict.first_failure, verdict.lab_failed) == expected
