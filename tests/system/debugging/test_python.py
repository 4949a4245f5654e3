"""Sessions of Python programs."""

import math
import threading
import time

import numpy as np
import pytest
from support import errors, states, wait_until
from support.debugging import PROGRAMS, at, places

from gpumpi_lab import InputError
from gpumpi_lab.launch.targets import Cell
from gpumpi_lab.model.debugging import Failure, Opaque

HEAT = PROGRAMS / "heat.py"
CALL, BEGINNING, REDUCTION, MEAN = (at(HEAT, text) for text in ("calls relax", "relax begins", "allreduce", "mean ="))


def test_stepping_all_ranks_or_one(lab):
    with lab.debug(HEAT, breakpoints=[f"{CALL} if step == 40"]) as session:
        assert places(session) == [("paused", CALL)] * 2
        assert session.evaluate("step") == {0: 40, 1: 40}
        np.testing.assert_array_equal(session.evaluate("u")[1], np.arange(8.0) + 41)
        assert session.summarise("u")[0].placement == "device"
        session.step()
        assert places(session) == [("paused", BEGINNING)] * 2
        assert [frame.function for frame in session.ranks[0].stack] == ["<module>", "relax"]
        assert [variable.name for variable in session.variables(0)] == ["u"]
        assert session.evaluate("'mean' in dir()", ranks=[1], frame=0) == {1: True}
        session.finish()
        session.next(ranks=[0])
        assert places(session) == [("waiting", REDUCTION), ("paused", REDUCTION)]
        assert str(session.evaluate("part")) == "rank 0: 356.0\nrank 1: 364.0"
        assert "from rank 1" in session.pending()[0][0]
        session.next(ranks=[1])
        assert places(session) == [("paused", MEAN)] * 2
        assert session.run is None
        session.resume()
        assert session.run.ok and session.run.ranks[0].stdout == "864.0\n"
        assert [rank.state for rank in session.ranks] == ["finished"] * 2
        with pytest.raises(InputError, match="has ended"):
            session.evaluate("step")
    assert lab.history[-1] is session.run


def test_a_stopped_sessions_run_shows_nothing_of_the_debugger(lab):
    with lab.debug(HEAT, breakpoints=[CALL]) as session:
        pass
    assert [(str(rank.where), rank.native_stack) for rank in session.run.ranks] == [(CALL, [])] * 2


def test_breakpoints_for_some_ranks_and_one_hit_come_and_go(lab):
    with lab.debug(HEAT, breakpoints=["relax ranks 1 hit 3"]) as session:
        assert places(session) == [("waiting", REDUCTION), ("paused", BEGINNING)]
        assert session.evaluate("step") == {0: 2, 1: 2}
        added = session.add_breakpoint(MEAN)
        session.resume()
        session.resume()
        assert session.evaluate("step") == {0: 3, 1: 3}
        session.remove_breakpoint(added)
        session.add_breakpoint(f"{MEAN} if comm.allreduce(1)")
        session.resume()
        assert "condition failed" in session.ranks[0].reason and "allreduce" in session.ranks[0].reason
        with pytest.raises(InputError, match="debugging session has the ranks"):
            lab.run(HEAT)
    assert session.run.outcome == "cancelled"
    assert [str(rank.where) for rank in session.run.ranks] == [MEAN] * 2
    assert session.run.summary.endswith(f"Ranks 0 and 1 were paused at {MEAN}.")
    assert session.run.ranks[0].summary == f"Was paused at {MEAN}."


def test_no_expression_harms_the_session(lab):
    with lab.debug(HEAT, breakpoints=[f"{MEAN} hit 1"]) as session:
        for expression, words in {
            "1 / 0": "ZeroDivisionError",
            "step +": "SyntaxError",
            "__import__('sys').exit(3)": "SystemExit",
            "comm.Barrier()": "MPI_Barrier",
            "comm.allreduce(1)": "allreduce",
            "comm.bcast(1)": "MPI_Bcast",
            "comm.Abort(1)": "MPI_Abort",
            "np.broadcast_to(0.0, 1 << 30)": "summarise",
            "[0 for _ in iter(int, 1) if False]": "given up",
            "__import__('time').sleep(600)": "given up",
        }.items():
            answer = session.evaluate(expression, ranks=[0], timeout=0.3 if words == "given up" else 30)[0]
            assert isinstance(answer, Failure) and words in answer.text, expression
        answers = session.evaluate("{'world': comm, 'x': np.float32('nan') if comm.rank else [u[:2]]}")
        assert isinstance(answers[0]["world"], Opaque) and math.isnan(answers[1]["x"])
        assert answers[0]["x"][0].tolist() == [1, 2]
        session.resume()
    assert session.run.ok and session.run.ranks[0].stdout == "864.0\n"


def test_an_exception_stays_open_with_the_ranks_that_wait_for_it(lab, script):
    program = script("""
        def divide(by):
            return 1 / by
        mine = rank + 10
        divide(rank - 1)
        comm.Barrier()
    """)
    with lab.debug(program) as session:
        assert places(session) == [("waiting", at(program, "Barrier")), ("raised", at(program, "1 / by"))]
        assert "ZeroDivisionError" in session.failure
        assert session.evaluate("mine") == {0: 10, 1: 11}
        assert session.evaluate("by")[1] == 0
        with pytest.raises(InputError, match="none of those ranks is paused"):
            session.next()
    assert (session.run.outcome, states(session.run)) == ("error", ["waiting", "raised"])
    assert f"gpumpi-lab debug {program}" in str(session.run)


@pytest.mark.parametrize(
    ("failure", "state", "outcome"),
    [
        ("comm.Send(cuda.to_device(np.ones(4)), 0)", "crashed", "crash"),
        ("ctypes.string_at(8)", "crashed", "crash"),  # with the GIL taken
        ("comm.Abort(5)", "aborted", "error"),
        ("sys.exit(5)", "aborted", "error"),
    ],
)
def test_a_crash_or_an_abort_stays_open(lab, script, failure, state, outcome):
    program = script(f"""
        mine = rank + 10
        if rank:
            {failure}
        comm.Recv(np.ones(4), 1)
    """)
    with lab.debug(program, gpu_support=False) as session:
        assert places(session) == [("waiting", at(program, "Recv")), (state, at(program, failure))]
        assert session.evaluate("mine") == {0: 10, 1: 11}
        session.resume()
        assert (session.run.outcome, session.run.first_failure) == (outcome, 1)


def test_a_crash_stays_open_when_a_second_thread_crashes_too(lab, script):
    program = script("""
        import threading
        go = threading.Event()
        second = threading.Thread(target=lambda: go.wait() and ctypes.string_at(8))
        second.start()
        ctypes.string_at(8)
    """)
    with lab.debug(program, ranks=1) as session:
        assert session.evaluate("go.set() or second.join(0.5) or second.is_alive()") == {0: True}
        session.resume()
        assert session.run.outcome == "crash"


def test_a_deadlock_stays_open_but_a_paused_rank_is_neither_stuck_nor_late(lab, script):
    program = script("""
        comm.send("unread", 1 - rank, tag=3)
        if rank:
            breakpoint()
        comm.recv(source=1 - rank, tag=7)
    """)
    with lab.debug(program, timeout=4) as session:
        paused = [("waiting", at(program, "comm.recv")), ("paused", at(program, "breakpoint()"))]
        assert places(session) == paused
        time.sleep(4.5)  # past the deadline, which must not come
        assert places(session) == paused and not session.failure
        session.resume()
        assert [rank.state for rank in session.ranks] == ["waiting"] * 2 and "No rank can go on" in session.failure
        assert session.evaluate("1 - rank") == {0: 1, 1: 0}
        assert any("with tag 3, not yet received" in text for text in session.pending()[0])
    assert (session.run.outcome, errors(session.run)) == ("hang", ["deadlock"])


def test_a_cell_that_runs_for_ever_is_paused_and_a_new_session_ends_it(lab):
    cell = Cell("<cell 1>", "count = 0\nbreakpoint()\nwhile True:\n    count += 1\n")
    session, changed = lab.debug(cell), threading.Event()
    session.listeners.append(changed.set)
    session.resume(wait=False)
    assert changed.wait(30)
    wait_until(lambda: min(session.evaluate("count").values()) > 0)
    session.pause()
    assert [(rank.state, rank.reason) for rank in session.ranks] == [("paused", "pause")] * 2
    assert session.evaluate("count") == session.evaluate("count")
    with lab.debug(cell, breakpoints=["1"]) as second:
        assert places(second) == [("paused", "<cell 1>:1")] * 2
    assert session.run.outcome == "cancelled"


def test_looking_does_not_hide_a_race(lab, script):
    program = script("""
        @cuda.jit
        def fill(u):
            u[cuda.grid(1)] = 7
        u = cuda.to_device(np.zeros(4))
        fill[1, 4, cuda.stream()](u)
        comm.Sendrecv(u, 1 - rank, recvbuf=np.zeros(4), source=1 - rank)
    """)
    with lab.debug(program, breakpoints=[at(program, "Sendrecv")]) as session:
        assert session.evaluate("u")[0].tolist() == [7] * 4
        assert session.evaluate("cuda.synchronize() or u.copy_to_host().sum()") == {0: 28, 1: 28}
        session.resume()
    assert errors(session.run) == errors(lab.run(program)) != []


def test_an_ordinary_run_goes_past_breakpoint_and_says_so(lab, script):
    program = script("breakpoint()\nprint('after')")
    run = lab.run(program)
    assert run.ok and run.ranks[0].stdout == "after\n"
    assert any(at(program, "breakpoint()") in note for note in run.notes)


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"breakpoints": "heat.py:3"}, "one string"),
        ({"breakpoints": ["heat.py:3 when x"]}, "cannot be read"),
        ({"breakpoints": ["cold.py:3"]}, "no file 'cold.py'"),
        ({"breakpoints": ["~cold.py:3"]}, "no file '~cold.py'"),
        ({"breakpoints": [f"{'x' * 300}.py:3"]}, "no file 'xxx"),
        ({"breakpoints": ["heat.py:999"]}, "no code at line 999"),
        ({"breakpoints": ["heat.py:3 ranks 2"]}, "do not exist"),
        ({"breakpoints": ["heat.py:3 hit 0"]}, "count from 1"),
        ({"breakpoints": ["heat.py:3 if step = 4"]}, "not an expression"),
        ({"breakpoints": ["add_one"]}, "numba compiles"),
        ({"checks": False}, "needs the recorder"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(lab, keywords, words):
    with pytest.raises(InputError, match=words):
        lab.debug(HEAT, **keywords)
