"""Sessions of C, C++ and Fortran programs, under gdb."""

import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from support import errors, states, wait_until
from support.debugging import PROGRAMS, at, places
from support.native import Toolchain

from gpumpi_lab import InputError, Lab
from gpumpi_lab.model.debugging import Failure

HEAT = PROGRAMS / "heat.c"
CALL, BEGINNING, REDUCTION, AFTER = (
    at(HEAT, text) for text in ("calls relax", "relax begins", "reduces", "after the reduction")
)


def test_stepping_and_looking_in_c(lab, heat):
    odd_word = "a 'b' \"c\" $HOME; `d` \\ é"
    with lab.debug([heat, odd_word], breakpoints=[f"{CALL} if step == 40"]) as session:
        assert places(session) == [("paused", CALL)] * 2
        assert session.evaluate("step") == {0: 40, 1: 40}
        assert session.evaluate("*u@100")[1].tolist() == [41, *range(2, 101)]
        assert session.evaluate("grid")[0].tolist() == [[1, 2, 3], [4, 5, 6]]
        assert repr(session.evaluate("total")) == "ranks 0 and 1: 10078.0"
        assert session.summarise("u[1]@n - 1")[0].maximum == 99
        assert ("n", "100") in [(variable.name, variable.description) for variable in session.variables(1)]
        session.step()
        assert places(session) == [("paused", BEGINNING)] * 2
        assert session.evaluate("rank", frame=0) == {0: 0, 1: 1}
        session.finish()
        session.next()
        session.step(ranks=[0])  # which does not go into MPI or the recorder
        assert places(session) == [("waiting", REDUCTION), ("paused", REDUCTION)]
        assert session.evaluate("sum") == {0: 4990, 1: 5090}
        session.next(ranks=[1])
        assert places(session) == [("paused", AFTER)] * 2
        session.add_breakpoint("relax ranks 1 hit 3")
        session.resume()
        assert places(session) == [("waiting", REDUCTION), ("paused", BEGINNING)]
        assert session.evaluate("step", frame=0) == {0: 43, 1: 43}
        session.resume()
    assert session.run.ok and session.run.ranks[1].stdout == f"total 10098, grid 6, ending {odd_word}\n"


def test_no_expression_harms_the_session(lab, heat):
    with lab.debug([heat], breakpoints=[f"{AFTER} hit 1", "twice"]) as session:
        for expression, words in {
            "nothing": "No symbol",
            "meet()": "MPI_Barrier",
            "spin()": "given up",
            "relax(0, 1)": "signal",
            "*(double *) 8@4": "not all the program's memory",
            "*u@-1": "count",
            'step"\n-gdb-exit': "one line",
            'step" -gdb-exit': "",
        }.items():
            answer = session.evaluate(expression, ranks=[0], timeout=0.3 if words == "given up" else 30)[0]
            assert isinstance(answer, Failure) and words in answer.text, expression
        assert session.evaluate("twice(rank + 1)") == {0: 2, 1: 4}
        with pytest.raises(InputError, match="No symbol"):
            session.add_breakpoint(f"{CALL} if nothing")
        with pytest.raises(InputError, match="no source file"):
            session.add_breakpoint("cold.c:3")
        session.resume()
    assert session.run.ok and session.run.ranks[0].stdout.startswith("total 10098")


@pytest.mark.parametrize(
    ("ending", "held", "outcome"),
    [
        ("crash", ["waiting", "crashed"], "crash"),
        ("abort", ["waiting", "aborted"], "error"),
        ("deadlock", ["waiting", "waiting"], "hang"),
    ],
)
def test_a_failure_stays_open(lab, heat, ending, held, outcome):
    with lab.debug([heat, ending]) as session:
        assert [rank.state for rank in session.ranks] == held and session.failure
        assert session.evaluate("rank", frame=0) == {0: 0, 1: 1}
        assert session.evaluate("*u@2", frame=0)[1].tolist() == [51, 2]
    assert (session.run.outcome, states(session.run)) == (outcome, held)
    assert errors(session.run) == errors(lab.run([heat, ending]))


@pytest.mark.parametrize("movement", ["resume", "next", None])
def test_a_rank_that_is_killed_while_it_is_held_gets_its_verdict(lab, heat, movement):
    with lab.debug([heat], breakpoints=["relax hit 1"]) as session:
        os.kill(session.evaluate("(int) getpid()", ranks=[1])[1], signal.SIGKILL)
        if movement:
            getattr(session, movement)(wait=False)
        wait_until(lambda: session.ranks[1].state == "crashed")
    assert (session.run.outcome, session.run.ranks[1].signal) == ("crash", "SIGKILL")


def test_an_error_that_takes_the_place_of_the_verdict_is_raised(lab, heat):
    with pytest.raises(InputError, match="gdb ended unexpectedly"), lab.debug([heat], breakpoints=["relax"]) as session:
        os.kill(session.evaluate("(int) getppid()", ranks=[1])[1], signal.SIGKILL)
        wait_until(lambda: session.failure or session.ended)


def test_a_busy_rank_is_paused(lab, heat):
    with lab.debug([heat, "spin"], breakpoints=["spin hit 1"]) as session:
        session.resume(wait=False)
        session.pause()
        assert places(session) == [("paused", at(HEAT, "volatile"))] * 2
    assert session.run.outcome == "cancelled"


def test_a_vector_in_cpp(lab, tools):
    with lab.debug([tools.build(PROGRAMS / "vectors.cpp")], breakpoints=["heat::first"], ranks=1) as session:
        assert places(session) == [("paused", at(PROGRAMS / "vectors.cpp", "reads the field"))]
        assert session.evaluate("field")[0].tolist() == [0.5, 1.5, 2.5]
        assert session.evaluate("offset") == {0: 1}
        session.step()  # past the standard library's own lines
        assert session.ranks[0].stack[-1].user


def test_fortran_under_mpich(tmp_path, monkeypatch):
    prefix = Path(os.environ.get("GPUMPI_LAB_TEST_FORTRAN", "/nowhere"), "mpich4")
    if not prefix.exists():
        pytest.skip("GPUMPI_LAB_TEST_FORTRAN does not name the MPIs; with a conda tool, `make system-test` makes them")
    monkeypatch.setenv("MPI4PY_LIBMPI", str(prefix / "lib" / "libmpi.so.12"))
    source = PROGRAMS / "heat.F90"
    program = Toolchain(prefix, tmp_path).build(source)
    with Lab(backend="emulated", spares=0) as lab:
        session = lab.debug([program], breakpoints=[f"{at(source, '! sums')} if step .eq. 5"])
        expected = np.add.outer([0.0, 10, 20], [1, 2, 3, 4]) + 1
        expected[0, 0] += 4
        np.testing.assert_array_equal(session.evaluate("u")[1], expected)
        np.testing.assert_array_equal(session.evaluate("u(1, :)")[1], expected[1])
        assert session.summarise("u")[1].shape == (3, 4)
        session.next()
        session.next()
        assert places(session) == [("paused", at(source, "after the reduction"))] * 2
        assert session.evaluate("total") == {0: 320, 1: 320}
        session.resume()
        assert session.run.ok


def test_missing_lines_get_the_remedy(lab, tools):
    program = tools.build(HEAT, "-g0", name="without_lines")
    with pytest.raises(InputError, match="Build it with -g"):
        lab.debug([program], breakpoints=[CALL])
    with lab.debug([program, "crash"]) as session:
        assert session.ranks[1].state == "crashed" and "Build it with -g" in session.notes[0]


def test_a_missing_gdb_gets_the_remedy(lab, heat, tmp_path):
    assert not shutil.which("gdb", path=tmp_path)
    with pytest.raises(InputError, match="gdb, which is not on PATH; install it"):
        lab.debug([heat], env={"PATH": str(tmp_path), "CUDA_HOME": str(tmp_path)})
