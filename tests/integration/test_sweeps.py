import csv
import json
import os
import signal
import subprocess
import sys
import threading

import pytest
from support import command_line, wait_until

from gpumpi_lab import InputError, Lab
from gpumpi_lab.results.kept import load

DENY = "GPUMPI_LAB_DENY_PLACEMENTS"


def test_the_condition_through_crashes(lab):
    vary = {"gpu_support": [True, False], "placement": ["host", "device", "pool"], "size": ["1k", "64k"]}
    sweep = lab.sweep(vary=vary)
    assert sweep.fails_when == [{"gpu_support": [False], "placement": ["device", "pool"]}]
    assert "fails when GPU support is off and placement is device or pool; size does not matter" in sweep.summary
    table = sweep.to_pandas()
    assert len(table) == 12 and sweep.complete and not sweep.ok
    assert set(table[table.outcome == "crash"].cause) == {"mpi-not-gpu-aware"}
    assert [run.settings.size for run in sweep.runs] == list(table["size"])
    assert load(sweep.id).to_dict() == sweep.to_dict()
    assert str(sweep).count("✗ crash") == 4


def test_the_command_ignores_what_is_denied_or_does_not_fit():
    words = ["--vary", "placement=managed,host,device", "size=1k,5TiB", "--gpu-support", "off", "--json"]
    done = command_line("sweep", *words, env={**os.environ, DENY: "managed"})
    sweep = json.loads(done.stdout)
    assert (done.returncode, done.stderr, sweep["format"]) == (1, "", 1)
    assert sweep["fails_when"] == [{"placement": ["device"]}]
    assert [run["outcome"] for run in sweep["runs"][::2]] == ["unsupported", "ok", "crash"]
    assert {run["outcome"] for run in sweep["runs"][1::2]} == {"unsupported"}
    assert "does not matter" not in sweep["summary"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--vary", "gpu_suport=on,off"], "did you mean gpu_support?"),
        (["--vary", "size"], "write NAME=A,B"),
        (["--vary", "sync=on,off", "missing.py"], "'missing.py' is not a file"),
        (["--repeats", "26"], "520 runs, and a sweep takes at most 500"),
    ],
)
def test_bad_input_is_one_line_and_status_2(words, message):
    done = command_line("sweep", *words)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 2 and message in line


def test_variables_hangs_and_flakiness(lab, script, tmp_path):
    program = script("""
        mode = os.environ.get("UCX_MODE")
        if mode == "=hang":
            comm.recv(source=1 - rank)
        if mode == "flaky" and rank == 0 and not os.path.exists(sys.argv[1]):
            open(sys.argv[1], "w").close()
            os.abort()
    """)
    sweep = lab.sweep(
        program, args=[tmp_path / "failed once"], vary_env={"UCX_MODE": [None, "=hang", "flaky"]}, repeats=2
    )
    assert [cell.state for cell in sweep.cells] == ["passed", "failed", "flaky"]
    assert sweep.fails_when == [{"env.UCX_MODE": ["=hang", "flaky"]}] and sweep.flaky == [{"env.UCX_MODE": "flaky"}]
    assert "Flaky: 1 cell, failing in 1 of 2 runs" in sweep.summary and "≈ flaky 1/2" in str(sweep)
    with sweep.export(tmp_path / "table.csv").open() as table:
        rows = [(row["env.UCX_MODE"], row["outcome"]) for row in csv.DictReader(table)]
    assert rows[1:5] == [("", "ok"), ("'=hang", "hang"), ("'=hang", "hang"), ("flaky", "crash")]
    assert load(sweep.export(tmp_path / "sweep.json")).rows() == sweep.rows()


def test_secret_values_are_told_apart_but_not_told(lab, tmp_path):
    sweep = lab.sweep(vary_env={"UCX_TOKEN": ["first-secret", "second-secret"]}, size=8)
    reports = [sweep.export(tmp_path / f"sweep.{kind}").read_text() for kind in ("html", "md", "csv", "json")]
    assert all("hidden 2" in text and "-secret" not in text for text in (*reports, str(sweep)))


def test_stop_from_another_thread_keeps_the_cells(lab, script, tmp_path):
    reached = tmp_path / "reached"
    program = script(f"if sys.argv[1] == '2':\n    open({str(reached)!r}, 'w').close()\n    time.sleep(100)")
    stopper = threading.Thread(target=lambda: wait_until(reached.exists) and lab.stop())
    stopper.start()
    sweep = lab.sweep(program, args=["{size}"], vary={"size": [1, 2, 3]})
    stopper.join()
    assert [run.outcome for run in sweep.runs] == ["ok", "cancelled"] and not sweep.complete
    assert sweep.fails_when == [] and "It stopped after 1 of 3 runs" in sweep.summary
    assert not any("no effect" in note for note in sweep.runs[0].notes)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_or_killed_command_keeps_its_cells(ending, tmp_path):
    environment = {**os.environ, "GPUMPI_LAB_HOME": str(tmp_path)}
    command = [sys.executable, "-m", "gpumpi_lab", "sweep", "--ranks", "1", "--vary", "size=1,100", "--"]
    command += ["sh", "-c", "[ {size} = 1 ] || sleep {size}"]
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        next(line for line in process.stderr if line.startswith("Run 2 of 2"))
        process.send_signal(ending)
        assert ("It stopped after 1 of 2 runs" in process.stdout.read()) == (ending == signal.SIGINT)
    kept = json.loads(command_line("show", "last", "--json", env=environment).stdout)
    assert [cell["state"] for cell in kept["cells"]] == ["passed", "not-run"]


def test_the_nearest_passing_run_has_the_fewest_changes(lab):
    failing = lab.run(gpu_support=False, sync=False, size=64)
    nearest = lab.nearest_passing(failing.id)
    assert nearest.changes == {"placement": "host"} and nearest.run.ok  # the two proper fixes are two switches
    assert not any(run.ok for run in nearest.runs[:-1])
    with pytest.raises(InputError, match="passed; give one that failed"):
        lab.nearest_passing(nearest.run)


def test_the_nearest_passing_run_drops_variables(lab):
    failing = lab.run(["sh", "-c", '[ -z "$UCX_A$UCX_B" ]'], env={"UCX_A": "1", "UCX_B": "1"}, gpu_support=False)
    nearest = lab.nearest_passing(failing)
    assert nearest.changes == {"env": {}} and nearest.summary == "It passes with no UCX_A and no UCX_B."


def test_bisection_finds_the_eager_limit(lab, script):
    program = script("""
        message = np.zeros(int(sys.argv[1]), np.uint8)
        comm.Send(message, 1 - rank)
        comm.Recv(message, 1 - rank)
    """)
    found = lab.bisect(program, args=["{size}"], low=64, high="16k", resolution="2k")
    (change,) = found.changes
    assert (change.before.outcome, change.after.outcome, found.complete) == ("ok", "hang", True)
    assert 64 <= change.below < change.size <= change.below + 2048
    with pytest.raises(InputError, match=r"unless its arguments hold \{size\}"):
        lab.bisect(program)


def test_bisection_finds_every_change_to_the_byte():
    command = ["sh", "-c", "[ {size} -lt 4 ] || kill -ABRT $$; [ {size} -lt 2 ]"]
    done = command_line("bisect", "--high", "4", "--ranks", "1", "--json", "--", *command)
    assert [(change["below"], change["size"]) for change in json.loads(done.stdout)["changes"]] == [(1, 2), (3, 4)]


def test_comparing_two_runs(lab):
    passed, crashed = lab.run(size=64), lab.run(size=64, gpu_support=False, env={"UCX_NOTE": "x"})
    comparison = passed.compare(crashed)
    assert comparison.settings == {"gpu_support": (True, False)} and comparison.libraries == {}
    assert comparison.environment["UCX_NOTE"] == (None, "x")
    event = comparison.first_event
    assert event.first.startswith("Sendrecv") and "never returned" in event.second and "never" not in event.first
    assert passed.compare(lab.run(size=64)).summary.endswith("are alike. The events are alike.")
    done = command_line("compare", passed.id, crashed.id, "--json")
    assert json.loads(done.stdout) == json.loads(json.dumps(comparison.to_dict()))


def test_a_value_that_keeps_engines_from_starting_is_one_cell(lab, tmp_path):
    sweep = lab.sweep(vary_env={"MPI4PY_LIBMPI": [tmp_path / "libmpi.so", None]}, size=8)
    assert [cell.state for cell in sweep.cells] == ["no-engines", "passed"]
    assert sweep.fails_when == [] and "cannot load an MPI library" in sweep.summary
    assert str(sweep).startswith("? Not every cell could be run")


@pytest.mark.gpu
def test_the_gpu_and_the_emulation_agree(lab):
    """A small form of benchmarks/agreement.py."""
    vary = {"gpu_support": [True, False], "placement": ["host", "pinned", "device", "pool"], "size": [64, "1MiB"]}
    real = lab.sweep(vary=vary)
    with Lab(backend="emulated") as emulated_lab:
        emulated = emulated_lab.sweep(vary=vary)
    assert (real.backends, emulated.backends) == (["cuda"], ["emulated"])
    assert [run.outcome for run in real.runs] == [run.outcome for run in emulated.runs]


@pytest.mark.parametrize("is_queued", [False, True])
def test_a_sweep_keeps_the_run_that_was_being_handed_over_when_it_was_interrupted(emulated_lab, monkeypatch, is_queued):
    thread, interrupts = emulated_lab._session_thread, [KeyboardInterrupt()]
    call = thread.call

    def call_and_interrupt_once(coroutine):
        if coroutine.__name__ != "submitted" or not interrupts:
            return call(coroutine)
        if is_queued:
            call(coroutine).result()
        else:
            coroutine.close()
        raise interrupts.pop()

    monkeypatch.setattr(thread, "call", call_and_interrupt_once)
    sweep = emulated_lab.sweep(vary={"size": [8, 16]})
    assert len(sweep.runs) == 1 and load("last").id == sweep.id
    assert [run.id for run in thread.history if run.part_of == sweep.id] == [sweep.runs[0].id]
