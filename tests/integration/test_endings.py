"""Every way that a run can end is a result, under both MPIs, and the lab works afterwards."""

import asyncio
import os
import signal
import threading

import pytest
from support import errors, states, wait_until

from gpumpi_lab.launch.engines.link import Link
from gpumpi_lab.protocol import messages

RANK_0_WAITS = "if rank == 0:\n    comm.Recv(np.empty(4), 1, 7)\ncomm.Iprobe()\n"


def fail_on_rank_1(lab, script, failure):
    run = lab.run(script(f"comm.Barrier()\n{RANK_0_WAITS}{failure}\ntime.sleep(100)"))
    assert run.first_failure == 1
    waiter = run.ranks[0]
    assert (waiter.state, waiter.signal, waiter.exit_code) == ("waiting", None, None)
    assert waiter.where.text == "comm.Recv(np.empty(4), 1, 7)"
    (buffer,) = waiter.call.buffers
    assert (waiter.call.name, buffer.kind, buffer.bytes, buffer.peer, buffer.tag) == ("Recv", "host", 32, 1, 7)
    assert all(finding.ranks == [1] for finding in run.findings)
    return run, run.ranks[1]


def test_an_exception(either_lab, script):
    run, rank = fail_on_rank_1(either_lab, script, "field = cuda.device_array((2, 3), np.float32)\n{}['step']")
    assert (run.outcome, rank.state, errors(run)) == ("error", "raised", ["program-error"])
    assert run.findings[0].where.text == "{}['step']"
    assert "KeyError: 'step'" in rank.stderr and "/gpumpi_lab/" not in rank.stderr
    described = {variable.name: variable.description for variable in rank.variables}
    assert described["field"].startswith("float32 array of shape (2, 3) in device memory: [[")


def test_a_signal_keeps_what_c_wrote_last(either_lab, script):
    failure = 'libc = ctypes.CDLL(None)\nlibc.printf(b"no newline \\xff"); libc.perror(b"last words")\nlibc.strlen(8)'
    run, rank = fail_on_rank_1(either_lab, script, failure)
    assert (run.outcome, rank.state, rank.signal, errors(run)) == ("crash", "crashed", "SIGSEGV", ["program-error"])
    assert rank.stdout == "no newline \ufffd" and "last words" in rank.stderr
    assert rank.where.text == "libc.strlen(8)"
    assert "libc.so" in rank.native_stack[0]


def test_mpi_abort(either_lab, script):
    run, rank = fail_on_rank_1(either_lab, script, "print('giving up')\ncomm.Abort(5)")
    assert (run.outcome, rank.state, rank.exit_code, rank.stdout) == ("error", "aborted", 5, "giving up\n")
    assert run.findings[0].where.text == "comm.Abort(5)"


def test_a_last_report_that_comes_after_the_launcher_has_ended(either_lab, script, monkeypatch):
    deliver = Link._deliver

    def deliver_reports_late(link, supervisor, line):
        is_report = isinstance(messages.decode(line, messages.Envelope).news, messages.Report)
        if is_report:
            asyncio.get_running_loop().call_later(0.3, deliver, link, supervisor, line)
        else:
            deliver(link, supervisor, line)

    monkeypatch.setattr(Link, "_deliver", deliver_reports_late)
    run, rank = fail_on_rank_1(either_lab, script, "comm.Abort(5)")
    assert (rank.state, run.findings[0].where.text) == ("aborted", "comm.Abort(5)")


def test_mpi_abort_from_c(either_lab, script):
    run, rank = fail_on_rank_1(
        either_lab, script, "ctypes.CDLL(MPI.__file__).MPI_Abort(ctypes.c_void_p(comm.handle), 6)"
    )
    assert (run.outcome, rank.state, rank.exit_code) == ("error", "aborted", 6)


def test_sigkill(either_lab, script):
    run, rank = fail_on_rank_1(either_lab, script, "print('so far')\nos.kill(os.getpid(), signal.SIGKILL)")
    assert (run.outcome, rank.signal, rank.stdout, run.findings) == ("crash", "SIGKILL", "so far\n", [])
    assert "Cause not determined" in run.summary


def test_a_nonzero_exit(either_lab, script):
    run, rank = fail_on_rank_1(either_lab, script, "sys.exit(3)")
    assert (run.outcome, rank.state, rank.exit_code) == ("error", "aborted", 3)


def test_a_crash_at_exit(either_lab, script):
    run = either_lab.run(script("if rank == 1:\n    libc = ctypes.CDLL(None)\n    libc.on_exit(libc.abort, None)"))
    assert (run.outcome, states(run), run.ranks[1].signal) == ("crash", ["finished", "crashed"], "SIGABRT")
    assert "while exiting" in run.summary


def test_a_deadline(either_lab, script):
    run = either_lab.run(script(f"{RANK_0_WAITS}while True: pass"), timeout=5)
    assert (run.outcome, states(run), run.findings) == ("hang", ["waiting", "running"], [])
    assert run.ranks[1].where.text == "while True: pass"


def stopped_by(lab, script, tmp_path, stop):
    marker = tmp_path / "running"
    stopper = threading.Thread(target=lambda: (wait_until(marker.exists), stop()))
    stopper.start()
    run = lab.run(script(f"comm.Barrier()\n{RANK_0_WAITS}open({str(marker)!r}, 'w')\ntime.sleep(100)"), timeout=None)
    stopper.join()
    assert (run.outcome, run.ranks[1].state, run.first_failure) == ("cancelled", "running", None)


def test_stop(either_lab, script, tmp_path):
    stopped_by(either_lab, script, tmp_path, either_lab.stop)


def test_a_kernel_interrupt(either_lab, script, tmp_path):
    stopped_by(either_lab, script, tmp_path, lambda: os.kill(os.getpid(), signal.SIGINT))


@pytest.mark.parametrize("is_sweep", [False, True])
def test_an_interrupt_that_does_not_wake_the_main_thread(lab, script, tmp_path, is_sweep):
    marker = tmp_path / "running"
    program = script(f"open({str(marker)!r}, 'w'); time.sleep(30)")
    stopper = threading.Thread(target=lambda: (wait_until(marker.exists), signal.raise_signal(signal.SIGINT)))
    stopper.start()
    (run,) = lab.sweep(program, vary={"gpu_support": [True, False]}).runs if is_sweep else [lab.run(program)]
    stopper.join()
    assert run.outcome == "cancelled"


def test_engines_that_never_start(either_lab):
    run = either_lab.run(env={"PYTHONHOME": "/nonexistent"})
    assert (run.outcome, run.lab_failed) == ("error", True)
    assert run.summary.startswith("The engines did not start")
    assert any("encodings" in rank.stderr for rank in run.ranks)
    assert either_lab.run().ok


def test_a_flood_of_output_keeps_both_ends(either_lab, script):
    run = either_lab.run(script("print('first')\nfor _ in range(200):\n    print('x' * 1_000_000)\nprint('last')"))
    output = run.ranks[0].stdout
    assert run.ok and output.startswith("first\n") and output.endswith("\nlast\n")
    assert len(output) < 140_000 and "199,869,139 bytes left out" in output


def test_asking_for_a_stack_is_nothing_that_a_program_can_notice(lab, script):
    program = script("""
        for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
            signal.signal(number, lambda *_: 1 / 0)
        if rank == 1:
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        ctypes.CDLL(None).pause()
        sys.exit("woken")
    """)
    run = lab.run(program, timeout=4)
    assert (run.outcome, [rank.state for rank in run.ranks]) == ("hang", ["running"] * 2), str(run)
    assert not any("ZeroDivisionError" in rank.stderr for rank in run.ranks)
    assert [rank.where.text for rank in run.ranks] == ["ctypes.CDLL(None).pause()"] * 2
