"""How long a debugging session keeps its user waiting, beside mdb on the same program. Prints a Markdown table.

mdb is installed from PyPI into an environment of its own, in a temporary folder unless --mdb names one.
Where that fails, as on a compute node without the internet, or where there is no gdb for it, mdb is left out.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from compiling import compiled

from gpumpi_lab import Lab
from gpumpi_lab.launch.mpiexec import find_mpiexec
from gpumpi_lab.launch.targets import Cell

HERE = Path(__file__).parent
SOURCE = HERE / "debugging.c"
QUESTIONS = 20
TARGET_SECONDS = 0.2
ANY_USER_AND_SIZE = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}

SCRIPT = """\
from mpi4py import MPI
rank, total = MPI.COMM_WORLD.rank, 0
for step in range(1000):
    total += rank + step
"""

# Line 9 is never reached, so a breakpoint there costs only its tracing.
SOLVER = """\
import time
import numpy as np
def relax(u):
    u[1:-1] = 0.5 * (u[2:] + u[:-2])
u, start = np.ones({size}), time.process_time()
for step in range({steps}):
    relax(u)
if step < 0:
    print(u)
print(time.process_time() - start)
"""


def median_seconds(action):
    times = []
    for _ in range(QUESTIONS):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def time_session(lab, target, place, began):
    with lab.debug(target, breakpoints=[f"{place} hit 1"]) as session:
        first = time.perf_counter() - began
        assert all(rank.state == "paused" for rank in session.ranks), session
        assert list(session.evaluate("rank").values()) == list(range(lab.settings.ranks))
        expression = median_seconds(lambda: session.evaluate("rank"))
        return {"first": first, "expression": expression, "step": median_seconds(session.next)}


def time_lab(target, place, ranks):
    """Return the times of a session in a new lab, with the time to the breakpoint on waiting engines too."""
    began = time.perf_counter()
    with Lab(ranks=ranks, spares=0, timeout=None) as lab:
        cold = time_session(lab, target, place, began)
        lab.wait_ready()
        return {**cold, "warm": time_session(lab, target, place, time.perf_counter())["first"]}


def install_mdb(environment):
    """Return whether mdb is now in this new environment."""
    pip = [environment / "bin" / "pip", "install", "--quiet", "--retries=0", "mdb-debugger", "psutil"]
    commands = ([sys.executable, "-m", "venv", environment], pip)
    return all(subprocess.run(command, check=False).returncode == 0 for command in commands)


def time_mdb(environment, folder, program, place, ranks):
    path = os.pathsep.join([str(environment / "bin"), str(Path(find_mpiexec()).parent), os.environ["PATH"]])
    # mdb keeps its certificate in the home folder, and its logs in the working one.
    variables = {**os.environ, **ANY_USER_AND_SIZE, "HOME": str(folder), "PATH": path, "PYTHONPATH": ""}
    variables |= {"TMPDIR": str(folder), "OMPI_MCA_btl_sm_backing_directory": str(folder)}  # for what a kill leaves
    command = [environment / "bin" / "python", HERE / "debugging_with_mdb.py", program, place, ranks, QUESTIONS]
    done = subprocess.run(list(map(str, command)), cwd=folder, env=variables, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"mdb failed:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def medians(measure, repeats):
    results = [measure() for _ in range(repeats)]
    return {name: statistics.median(result[name] for result in results) for name in results[0]}


def print_cost_of_tracing():
    print("\n| Python between breakpoints | Run | Session | With a breakpoint in the loop's frame |\n|---|---|---|---|")
    with Lab(ranks=1, spares=0) as lab:
        for size, steps in ((100_000, 5000), (100, 300_000)):
            cell = Cell("<solver>", SOLVER.format(size=size, steps=steps))
            runs = (lab.run(cell), lab.debug(cell).run, lab.debug(cell, breakpoints=["9"]).run)
            plain, free, traced = (float(run.ranks[0].stdout) for run in runs)
            print(f"| steps on {size:,} numbers | {plain:.2f} s | {free / plain:.2f}x | {traced / plain:.2f}x |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=8)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--mdb", type=Path, metavar="VENV", help="an environment that has mdb-debugger and psutil")
    options = parser.parse_args()
    ranks, repeats = options.ranks, options.repeats
    line = next(number for number, text in enumerate(SOURCE.read_text().splitlines(), 1) if "the breakpoint" in text)
    place = f"{SOURCE.name}:{line}"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        program, environment = compiled(SOURCE, folder / "app", "-g"), options.mdb or folder / "mdb"
        peer = None
        if shutil.which("gdb") and (options.mdb or install_mdb(environment)):
            peer = medians(lambda: time_mdb(environment, folder, program, place, ranks), repeats)
        native = medians(lambda: time_lab([program], place, ranks), repeats)
    python = medians(lambda: time_lab(Cell("<loop>", SCRIPT), "4", ranks), repeats)

    print(f"{ranks} ranks; medians of {repeats}\n")
    print("| Wait | Lab, Python | Lab, C | mdb, C | mdb / lab, C | Target |\n|---|---|---|---|---|---|")
    for label, ours, theirs, target in (
        ("the first breakpoint, from nothing", "first", "first", "over 1x"),
        ("the first breakpoint, on waiting engines", "warm", "first", "over 1x"),
        ("an expression on all ranks", "expression", "expression", f"over 1x, and under {TARGET_SECONDS} s"),
        ("a step of all ranks", "step", "step", f"under {TARGET_SECONDS} s"),
    ):
        beside = f"{peer[theirs]:.3f} s | {peer[theirs] / native[ours]:.1f}x" if peer else "not available | "
        print(f"| {label} | {python[ours]:.3f} s | {native[ours]:.3f} s | {beside} | {target} |")
    print_cost_of_tracing()


if __name__ == "__main__":
    main()
