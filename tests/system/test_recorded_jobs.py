"""`record` under each MPI's own launcher, on one host."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import psutil
import pytest
from support import command_line, errors, states, wait_until
from support.jobs import LINES, RECORD, lead, once, own_lines, processes_of
from support.native import ANY_USER_AND_SIZE, SOURCES, Toolchain

from gpumpi_lab import load

one_mpi = pytest.mark.parametrize("tools", ["Open MPI"], indirect=True)


@pytest.fixture(scope="module", params=["Open MPI", "MPICH"])
def tools(request, tmp_path_factory):
    library = request.getfixturevalue("mpich_library") if request.param == "MPICH" else None
    with pytest.MonkeyPatch.context() as patch:
        if library:
            patch.setenv("MPI4PY_LIBMPI", library)
        yield Toolchain(Path(library).parents[1] if library else Path(sys.prefix), tmp_path_factory.mktemp("built"))


class Job:
    def __init__(self, words, folder):
        self.log = folder / "output"
        with self.log.open("w") as log:
            variables = os.environ | ANY_USER_AND_SIZE
            self.launcher = subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=variables)

    def finish(self):
        self.status = self.launcher.wait(90)
        self.output = self.log.read_text(errors="replace")
        return self


@pytest.fixture
def launch(tools, tmp_path, monkeypatch):
    """Return a function that starts a job whose folder is `job`. Its words follow those of the program."""
    monkeypatch.chdir(tmp_path)
    jobs = []

    def start(*words, flags=(), ranks=2, program=None, record=RECORD):
        command = [*(program or [tools.build("batch.c")]), *words]
        wrapper = [*record, "--to", "job", *flags, "--"] if record else []
        jobs.append(Job([tools.prefix / "bin" / "mpiexec", "-n", str(ranks), *wrapper, *command], tmp_path))
        return jobs[-1]

    yield start
    for job in jobs:
        job.launcher.terminate()
        job.launcher.wait()
    wait_until(lambda: not monitors_in(tmp_path))


def monitors_in(folder):
    processes = psutil.process_iter(["name", "cwd"])
    return [process for process in processes if process.info == {"name": "gpumpi-monitor", "cwd": str(folder)}]


def test_a_healthy_job_prints_the_same_and_leaves_one_file_a_node(launch):
    bare, recorded = (launch("pass", record=record).finish() for record in (None, RECORD))
    assert (recorded.status, recorded.output) == (bare.status, bare.output) == (0, "total 2\n")
    run = load("job")
    assert run.ok and states(run) == ["finished"] * 2 and any("Allreduce" in call for call in run.traces[1].events)
    assert len(list(Path("job").glob("*/node-*"))) == 1


@pytest.mark.parametrize(
    ("mode", "outcome", "cause"),
    [
        ("crash", "crash", "program-error"),
        ("abort", "error", "program-error"),
        ("refused", "error", "invalid-argument"),
    ],
)
def test_a_failure_has_its_rank_and_line_and_the_output_says_so(launch, mode, outcome, cause):
    job = launch(mode, "2", ranks=3).finish()
    wait_until(lambda: not monitors_in(Path.cwd()))  # they write once more, after the launcher's kills
    (line,) = own_lines(job.output)
    assert job.status and "Rank 2 " in line and f"batch.c:{LINES[mode]}" in line
    shown = command_line(*shlex.split(line.partition("For more: gpumpi-lab")[2]), "--json")
    assert (shown.returncode, json.loads(shown.stdout)["outcome"]) == (1, outcome)
    run = load("job")
    assert (lead(run), errors(run), run.first_failure) == ((cause, [2], LINES[mode]), [cause], 2)
    # MPICH's abort returns, and so may let the others through the barrier.
    assert all(rank.state == "waiting" and rank.where.line >= LINES["barrier"] for rank in run.ranks[:2])


def test_the_verdict_is_printed_though_the_other_ranks_wrappers_are_slow(launch):
    job = launch("works", ranks=3)
    (program, _), *others = (processes_of(".", rank) for rank in range(3))
    wrappers = [psutil.Process(wrapper) for _, wrapper in others]
    for wrapper in wrappers:
        wrapper.suspend()
    os.kill(program, signal.SIGKILL)
    wait_until(lambda: any("reported" in alarms.read_text() for alarms in Path("job").glob("*/alarms")))
    for wrapper in wrappers:
        wrapper.resume()
    (line,) = own_lines(job.finish().output)
    assert "Rank 0 " in line


def test_a_deadlock_is_shown_while_the_job_lives_and_nothing_is_killed(launch):
    job = launch("deadlock", "1", flags=["--stall", "2.5"])
    run = once("job", lambda run: run.outcome != "running")
    assert (run.outcome, run.findings[0].confidence) == ("hang", "certain")
    assert lead(run) == ("deadlock", [0, 1], LINES["deadlock"]) and job.launcher.poll() is None


def test_a_proven_deadlock_is_ended_when_that_is_asked_for(launch):
    # At the first stall, the ranks have not waited for long enough to prove anything.
    job = launch("deadlock", "1", flags=["--stall", "1.1", "--end-on-deadlock"]).finish()
    (line,) = own_lines(job.output)
    assert job.status and "Deadlock" in line and "--end-on-deadlock" in line
    assert lead(load("job")) == ("deadlock", [0, 1], LINES["deadlock"])


@one_mpi
def test_a_slow_rank_is_no_deadlock_and_its_job_goes_on(launch):
    job = launch("dawdles", "1", flags=["--stall", "1", "--end-on-deadlock"])
    run = once("job", lambda run: run.seconds > 5)
    assert (run.outcome, run.findings, states(run)) == ("running", [], ["waiting", "running"])
    assert run.ranks[1].where.line == LINES["last"] and "after its last call" in run.ranks[1].summary
    assert command_line("show", "job").returncode == 0
    Path("go").touch()
    assert (job.finish().status, job.output) == (0, "total 2\n") and load("job").ok


@pytest.mark.parametrize("tools", ["MPICH"], indirect=True)
def test_a_thread_that_could_send_keeps_a_job_alive_though_the_program_is_named_like_cudas_threads(launch, tools):
    program = tools.build("idle_thread.c", name="cuda_solver")
    job = launch(program=[program], ranks=1, flags=["--stall", "2.1", "--end-on-deadlock"])
    run = once("job", lambda run: not any("only a summary" in text for text in run.unchecked))
    assert (run.outcome, run.findings) == ("running", [])
    Path("go").touch()
    assert "--end-on-deadlock" in own_lines(job.finish().output)[0]


@one_mpi
def test_a_script_that_holds_the_launcher_is_told_so(tools, tmp_path):
    script = shlex.join([str(tools.prefix / "bin" / "mpiexec"), "-n", "2", str(tools.build("batch.c")), "pass"])
    done = command_line(
        "record", "--to=job", "--", "sh", "-c", script, cwd=tmp_path, env=os.environ | ANY_USER_AND_SIZE
    )
    run = load(tmp_path / "job")
    assert (done.returncode, own_lines(done.stderr), run.ok, run.findings) == (0, [], False, [])
    assert "between the launcher and the program" in run.unchecked[0]


@one_mpi
def test_a_job_that_is_ended_from_outside_blames_no_rank_and_has_their_stacks(launch):
    job = launch("dawdles", "1")
    for rank in (0, 1):
        os.kill(list(processes_of(".", rank))[1], signal.SIGTERM)
    assert "SIGTERM" in own_lines(job.finish().output)[0]
    run = load("job")
    assert (run.outcome, run.findings, run.first_failure) == ("cancelled", [], None)
    assert (run.ranks[1].state, run.ranks[1].where.line) == ("running", LINES["dawdles"])


@one_mpi
def test_a_signal_reaches_the_program_once_however_it_is_sent(launch):
    job = launch("counts")
    (_, first_wrapper), (second, second_wrapper) = (processes_of(".", rank) for rank in (0, 1))
    os.killpg(os.getpgid(first_wrapper), signal.SIGUSR1)  # as mpiexec sends it
    os.kill(second_wrapper, signal.SIGUSR1)  # as Slurm does
    once("job", lambda run: run.seconds > 1.5)
    assert psutil.pid_exists(second)
    Path("go").touch()
    assert sorted(job.finish().output.splitlines()) == ["1 signals", "1 signals", "total 2"]


SOLVER = """\
import sys
import numpy as np
from mpi4py import MPI
comm = MPI.COMM_WORLD
comm.Allreduce(MPI.IN_PLACE, np.ones(3))
if comm.rank == 1:
    step = 40
    if "raises" in sys.argv:
        raise KeyError("no such field")
    comm.recv(source=0, tag=3)
comm.barrier()
"""


def test_an_exception_that_leaves_the_job_hanging_is_named_with_its_variables(launch):
    Path("solver.py").write_text(SOLVER)
    flags = ["--stall", "2.5", "--end-on-deadlock"]
    job = launch("raises", "--password", "tr0ub4dor-3", program=[sys.executable, "solver.py"], flags=flags).finish()
    run = load("job")
    assert lead(run) == ("program-error", [1], 9) and "KeyError" in own_lines(job.output)[0]
    assert ("step", "40") in [(variable.name, variable.description) for variable in run.ranks[1].variables]
    assert run.ranks[0].where.text == "comm.barrier()"
    assert not any(b"tr0ub4dor" in file.read_bytes() for file in Path("job").glob("*/*"))


WRONG_TAG = """\
import numpy as np
from mpi4py import MPI
comm = MPI.COMM_WORLD
edge, halo, other = np.ones(7000), np.empty(7000), 1 - comm.rank
requests = [comm.Irecv(halo, other, tag=1 if comm.rank == 0 else 0), comm.Isend(edge, other)]
MPI.Request.Waitall(requests)
comm.Barrier()
"""


def test_a_halo_exchange_with_one_wrong_tag_is_a_deadlock_whether_or_not_mpi_buffers_its_sends(launch):
    Path("solver.py").write_text(WRONG_TAG)
    job = launch(program=[sys.executable, "solver.py"], flags=["--stall", "2.5", "--end-on-deadlock"]).finish()
    assert "with tag 1. What rank 1 sent to it at solver.py:5 has tag 0." in own_lines(job.output)[0]


ABORTS_ONCE_REPORTED = """\
import atexit, time
from pathlib import Path
from mpi4py import MPI
def wait_for_report():
    while not any("reported" in file.read_text() for file in Path("job").glob("*/alarms")):
        time.sleep(0.05)
MPI.COMM_WORLD.barrier()
if MPI.COMM_WORLD.rank == 1:
    atexit.register(wait_for_report)
    raise KeyError("no such field")
MPI.COMM_WORLD.barrier()
"""


def test_an_abort_that_follows_an_exception_is_not_held_a_second_time(launch):
    Path("solver.py").write_text(ABORTS_ONCE_REPORTED)
    job = launch(program=[sys.executable, "-m", "mpi4py", "solver.py"])
    wait_until(lambda: any("reported" in file.read_text() for file in Path("job").glob("*/alarms")))
    # A rank that nobody releases goes on by itself after 25 s.
    assert job.launcher.wait(timeout=20) != 0
    Path("solver.py").unlink()  # mpi4py names it by a relative path, and its lines must have been kept all the same
    run = load("job")
    assert lead(run) == ("program-error", [1], 10) and run.source
    assert run.ranks[0].where.text == "MPI.COMM_WORLD.barrier()"


@one_mpi
def test_a_python_that_a_shell_starts_has_its_lines(launch):
    Path("solver.py").write_text(SOLVER)
    launch(program=["sh", "-c", f"{sys.executable} solver.py; exit $?"], flags=["--stall=2.5"])
    run = once("job", lambda run: run.outcome != "running")
    assert lead(run) == ("deadlock", [0, 1], 10) and run.ranks[1].call.name == "recv"


@one_mpi
def test_the_form_without_python_keeps_its_lines_once_shown(launch, tools, tmp_path):
    assert command_line("copy-recorder", "bin").returncode == 0
    for name in ("batch.c", "batch"):
        shutil.copy(SOURCES / name if "." in name else tools.build("batch.c"), name)
    job = launch("crash", "1", program=["./batch"], record=["bin/gpumpi-record"]).finish()
    assert "Rank 1 was ended by a signal (Segmentation fault)" in own_lines(job.output)[0]
    shutil.copytree("job", "before it was shown")
    assert lead(load("job")) == ("program-error", [1], LINES["crash"])

    Path("batch").write_bytes(tools.build("faults.c").read_bytes())  # as if rebuilt
    assert lead(load(shutil.move("job", "elsewhere"))) == ("program-error", [1], LINES["crash"])
    stale = load("before it was shown")
    assert lead(stale) == ("program-error", [1], None) and "has changed since" in " ".join(stale.unchecked)


@one_mpi
def test_two_launches_stay_apart_and_can_be_compared_and_exported(launch):
    launch("pass").finish()
    (passed,) = Path("job").iterdir()
    launch("crash", "1").finish()
    run = load("job")
    assert run.outcome == "crash" and passed.name in run.notes[0] and load(passed).ok
    assert "Barrier" in json.loads(command_line("compare", passed, "job", "--json").stdout)["first_event"]["first"]
    for suffix in (".zip", ".json", ".html", ".md"):
        assert command_line("export", "job", f"report{suffix}").returncode == 0
    assert lead(load("report.zip")) == lead(load("report.json")) == lead(run)
    assert b"-n 2" in zipfile.ZipFile("report.zip").read("reproduce.sh")


@one_mpi
@pytest.mark.parametrize("trouble", ["a file in the way", "a full disk", "no recorder", "a low limit"])
def test_a_job_that_cannot_be_recorded_goes_on_with_one_warning(launch, trouble, monkeypatch):
    record = RECORD
    if trouble == "a file in the way":
        Path("job").touch()
    elif trouble == "a full disk":
        mount = 'mkdir -p job; mount -t tmpfs -o size=4k full job; head -c 4096 /dev/zero >job/filler; exec "$@"'
        record = ["unshare", "--mount", "--map-root-user", "sh", "-c", mount, "sh", *RECORD]
    elif trouble == "no recorder":
        monkeypatch.setenv("GPUMPI_LAB_RECORDER_FOLDER", "nowhere")
    else:
        record = ["prlimit", "--fsize=1000000", *RECORD]
    job = launch(program=["sh", "-c", "echo done"], record=record).finish()
    assert (job.status, job.output.count("done\n"), len(own_lines(job.output))) == (0, 2, 1), job.output


@one_mpi
def test_many_ranks_are_merged(launch, monkeypatch):
    monkeypatch.setenv("OMPI_MCA_mpi_yield_when_idle", "1")
    assert launch("crash", "31", ranks=48).finish().status
    run = load("job")
    assert (lead(run), len(run.ranks)) == (("program-error", [31], LINES["crash"]), 48)
    assert "ranks 0-30, 32-47: Was waiting in Barrier" in str(run)


@pytest.mark.parametrize(
    "words", [["--stall", "soon", "--", "true"], ["--races=maybe", "--", "true"], ["--ranks=2", "--", "true"], []]
)
def test_bad_flags_are_refused(words, tmp_path):
    done = command_line("record", *words, cwd=tmp_path)
    assert done.returncode == 2 and (words[0].partition("=")[0] if words else "command") in done.stderr
    assert not list(tmp_path.iterdir())
