"""`record` around programs that use no MPI. A launcher's variables stand in for the launcher."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from support import wait_until
from support.jobs import RECORD, own_lines, processes_of

from gpumpi_lab import load
from gpumpi_lab.native import wrapper_path

WAITS_FOR_GO = """\
import os, pathlib, time
pathlib.Path("pid").write_text(f"{os.getpid()} {os.getppid()}")
os.rename("pid", "pid.0")
while not os.path.exists("go"):
    time.sleep(0.01)
"""


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def start(*command, variables=None, launcher=()):
    """Start one rank whose job has the folder `job`. Without Python around it, the wrapper starts sooner."""
    words = [*launcher, wrapper_path(), "--to=job", "--", *command]
    return subprocess.Popen(words, env=os.environ | (variables or {}), process_group=0)


def test_two_slurm_jobs_that_are_given_one_folder_stay_apart():
    for job, command in (("41", "false"), ("42", "true")):
        step = {"SLURM_JOB_ID": job, "SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "2"}
        for rank in [start(command, variables=step | {"SLURM_PROCID": number}) for number in "01"]:
            rank.wait()
    assert sorted(step.name for step in Path("job").iterdir()) == ["step-0-job-41", "step-0-job-42"]
    assert load("job").ok and not load("job/step-0-job-41").ok


def test_two_launches_of_open_mpi_with_one_process_id_stay_apart():
    launch = {"PMIX_NAMESPACE": "prterun-box-7@1", "OMPI_COMM_WORLD_RANK": "0"}
    launch |= {"OMPI_COMM_WORLD_SIZE": "1", "OMPI_COMM_WORLD_LOCAL_SIZE": "1"}
    for server in ("first", "second"):
        start("true", variables=launch | {"PMIX_SERVER_URI21": server}).wait()
    assert len(list(Path("job").iterdir())) == 2


def test_two_launches_of_hydra_with_one_port_stay_apart():
    launch = {"PMI_RANK": "0", "PMI_SIZE": "1", "MPI_LOCALRANKID": "0", "MPI_LOCALNRANKS": "1"}
    proxy = ["sh", "-c", 'shift; "$@"; exit', "--control-port", "the same"]
    for _ in range(2):
        start("true", variables=launch, launcher=proxy).wait()
    assert len(list(Path("job").iterdir())) == 2


@pytest.mark.parametrize("target", ["the program", "its group"])
def test_a_stopped_job_goes_on_when_what_was_stopped_is_continued(target):
    rank = start(sys.executable, "-c", WAITS_FOR_GO)
    try:
        program, wrapper = processes_of(".", 0)
        # A shell stops the group, and then waits until its own child has stopped.
        receiver, last_to_stop = (program, program) if target == "the program" else (-wrapper, wrapper)
        os.kill(receiver, signal.SIGTSTP)
        wait_until(lambda: psutil.Process(last_to_stop).status() == psutil.STATUS_STOPPED)
        Path("go").touch()
        os.kill(receiver, signal.SIGCONT)
        assert rank.wait(20) == 0
    finally:
        rank.kill()
        rank.wait()


def test_what_a_sites_python_prints_as_it_starts_is_not_taken_for_a_verdict(tmp_path):
    Path("sitecustomize.py").write_text("print('Welcome')")
    words = [wrapper_path(), f"--python={sys.executable}", "--", "true"]
    done = subprocess.run(words, env=os.environ | {"PYTHONPATH": str(tmp_path)}, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_an_empty_pythonpath_adds_nothing_to_the_path():
    command, variables = [sys.executable, "-P", "-c", "import sys; print(sys.path)"], os.environ | {"PYTHONPATH": ""}
    bare, recorded = (subprocess.check_output([*words, *command], env=variables) for words in ([], [*RECORD, "--"]))
    assert recorded == bare


def test_a_launcher_as_the_command_runs_unrecorded_with_a_warning():
    Path("mpiexec.hydra").write_text('#!/bin/sh\necho "$GPUMPI_LAB_RECORD"')
    Path("mpiexec.hydra").chmod(0o755)
    done = subprocess.run([wrapper_path(), "--", "./mpiexec.hydra"], capture_output=True, text=True)
    (line,) = own_lines(done.stderr)
    assert (done.returncode, done.stdout) == (0, "\n") and "between the launcher and the program" in line
