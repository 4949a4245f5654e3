"""The speed curves beside a C ping-pong on the same MPI. Prints a Markdown table.

usage: python benchmarks/curves.py [NAME=VALUE ...]    more variables for the ranks

C runs twice. As a program of its own, in turns with the lab, it shows that the lab leaves MPI as it is. As a library in
the lab's ranks, it shows what the loop adds, free of the luck of cores and pages that each launch has.
Without a GPU only the host path is compared, since C has no emulated device.
"""

import os
import re
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from compiling import compiled

from gpumpi_lab import Lab
from gpumpi_lab.launch.mpiexec import EngineConfig
from gpumpi_lab.model.sizes import format_size
from gpumpi_lab.results.curves import format_time

HERE = Path(__file__).parent
SIZES = [8, 1 << 20, 1 << 22, 1 << 24, 1 << 26]
TURNS = 3
SAME_CORES = "PRTE_MCA_hwloc_default_binding_policy=core"


def figures(output):
    """Open MPI's own notices may lie between the lines, and end in a NUL."""
    rows = re.findall(r"(host|staged|gpu-aware) (\d+) ([\d.e+-]+)$", output, re.MULTILINE)
    return {(path, int(size)): float(figure) for path, size, figure in rows}


def alone(program, run, settings):
    variables = [f"{name}={value}" for name, value in run.variables.items() if value is not None]
    command = [*run.launcher, "env", *variables, program, "gpu" if run.backend == "cuda" else "host", *map(str, SIZES)]
    environment = {**os.environ, **EngineConfig.of(settings).launcher_variables(None)}
    return figures(subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout)


def paired(lab, library, paths):
    run = lab.run(HERE / "curves_paired.py", args=[library, ",".join(paths), *SIZES], gpu_binding="local-rank")
    if not run.ok:
        sys.exit(str(run))
    return figures(run.ranks[0].stdout)


def main():
    ours, theirs = defaultdict(list), defaultdict(list)
    with Lab(spares=0, env=[SAME_CORES, *sys.argv[1:]]) as lab, tempfile.TemporaryDirectory() as folder:
        program = compiled(HERE / "pingpong.c", Path(folder, "pingpong"), "-O2", "-ldl")
        library = compiled(HERE / "pingpong.c", Path(folder, "pingpong.so"), "-O2", "-ldl", "-shared", "-fPIC")
        for _ in range(TURNS):
            curves = lab.speed(SIZES)
            if not curves.ok:
                sys.exit(str(curves))
            for point in curves.points:
                ours[point.path, point.size].append(point.seconds)
            lab.wait_ready()
            for point, seconds in alone(program, curves.run, lab.settings).items():
                theirs[point].append(seconds)
        ratios = paired(lab, library, {path for path, _ in theirs})
    print(f"{'; '.join(curves.facts)}; medians of {TURNS}. The target on a GPU is within 5% from 1 MiB up.\n")
    print("| Path | Size | Lab | C alone | Difference | C's own range | Paired |\n" + "|---" * 7 + "|")
    for point, turns in sorted(theirs.items()):
        mine, peer = statistics.median(ours[point]), statistics.median(turns)
        spread = f"{min(turns) / peer - 1:+.0%} to {max(turns) / peer - 1:+.0%}"
        times = format_time(mine), format_time(peer), f"{mine / peer - 1:+.1%}", spread, f"{ratios[point] - 1:+.1%}"
        print("|", " | ".join([point[0], format_size(point[1]), *times]), "|")


if __name__ == "__main__":
    main()
