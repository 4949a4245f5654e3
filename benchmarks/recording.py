"""What recording and emulating cost. Prints Markdown."""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from compiling import compiled

from gpumpi_lab import Lab
from gpumpi_lab.launch.mpiexec import EngineConfig
from gpumpi_lab.launch.targets import Cell

HERE = Path(__file__).parent
SCRIPT = HERE / "recorded_calls.py"
TURNS = 5
SAME_CORES = "PRTE_MCA_hwloc_default_binding_policy=core"

MILLION_THREADS = """
import time
from numba import cuda
@cuda.jit
def axpy(y, a, x):
    i = cuda.grid(1)
    if i < y.size:
        y[i] += a * x[i]
x, y = cuda.device_array(1 << 20), cuda.device_array(1 << 20)
for _ in range(2):
    start = time.perf_counter()
    axpy[4096, 256](y, 2.0, x)
    cuda.synchronize()
print(time.perf_counter() - start)
"""

DEADLOCK = """
import time
from mpi4py import MPI
print(time.time())
MPI.COMM_WORLD.recv()
"""


def output_of(run):
    if not run.ok:
        raise SystemExit(str(run))
    return json.loads(run.ranks[0].stdout)


def in_c(lab, program, ranks, calls):
    """Return the bare time, the recorded time and their ratio for each case, and the growth in memory."""
    figures = output_of(lab.run([program, calls], ranks=ranks))
    return figures, figures.pop("growth")


def without_the_lab(lab, run, args):
    variables = [f"{name}={value}" for name, value in run.variables.items() if value is not None]
    environment = {**os.environ, **EngineConfig.of(lab.settings).launcher_variables(None)}
    command = [*run.launcher, "env", *variables, sys.executable, SCRIPT, *args]
    output = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout
    return json.loads(re.search(r"\{.*\}", output)[0])  # Open MPI's own notices may come before it


def in_python(lab, ranks, *where):
    """Return the same for mpi4py. It cannot be made to go around the recorder, so the launches alternate."""
    bare, recorded, args = [], [], ["0", *where]
    for _ in range(TURNS):
        run = lab.run(SCRIPT, args=args, ranks=ranks)
        recorded.append(output_of(run))
        lab.wait_ready()
        bare.append(without_the_lab(lab, run, args))
    cases = [case for case in bare[0] if case != "growth"]
    medians = {case: [statistics.median(turn[case] for turn in turns) for turns in (bare, recorded)] for case in cases}
    return {case: [plain, watched, watched / plain] for case, (plain, watched) in medians.items()}


def print_table(title, tables):
    print(f"\n| {title} | Bare | Recorded | Added | Ratio |\n|---|---|---|---|---|")
    for language, table in tables.items():
        for case, (bare, recorded, ratio) in table.items():
            times = " | ".join(f"{seconds * 1e6:.2f} µs" for seconds in (bare, recorded, recorded - bare))
            print(f"| {language}: {case} | {times} | {ratio:.2f}x |")


def measure_calls(lab, calls, on_a_gpu):
    with tempfile.TemporaryDirectory() as folder:
        program = compiled(SCRIPT.with_suffix(".c"), Path(folder, "recorded_calls"), "-O2", "-g", "-ldl")
        (single_calls, growth), (messages, _) = in_c(lab, program, 1, calls), in_c(lab, program, 2, calls)
    print_table("A call (targets: 0.3 µs added in C, 2 µs in Python)", {"C": single_calls, "Python": in_python(lab, 1)})
    one_way = {"C": messages, "Python": in_python(lab, 2)}
    if on_a_gpu:  # without the lab there is no emulated device
        one_way["Python, device"] = in_python(lab, 2, "device")
    print_table("A message, one way (target: 1.03x at 1 MiB)", one_way)
    python_growth = output_of(lab.run(SCRIPT, args=[calls], ranks=1))["growth"]
    print(f"\nOver {calls:,} calls a rank's memory grew by {growth} bytes in C, and by {python_growth} in Python.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=10_000_000, help="a rank makes while its memory is watched")
    calls = parser.parse_args().calls
    with Lab(spares=0, timeout=None, env=[SAME_CORES]) as lab:
        first = lab.run()
        print(f"{first.mpi}; {first.backend}: {first.ranks[0].device}")
        measure_calls(lab, calls, on_a_gpu=first.backend == "cuda")
        stuck = lab.run(Cell("<deadlock>", DEADLOCK))
        delay = time.time() - max(float(rank.stdout) for rank in stuck.ranks)
        kernel = output_of(lab.run(Cell("<kernel>", MILLION_THREADS), backend="emulated", ranks=1))
    print(f"The verdict on a deadlock came {delay:.2f} s after the last rank blocked.")
    print(f"A million emulated threads took {kernel * 1e3:.0f} ms after compilation.")


if __name__ == "__main__":
    main()
