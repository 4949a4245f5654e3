"""Detects a launcher that belongs to another MPI."""

import re

from gpumpi_lab.diagnosis.live.endings import RankEnding, failures
from gpumpi_lab.diagnosis.phrases import output_clues
from gpumpi_lab.model.evidence import Evidence
from gpumpi_lab.model.findings import Advice, Clue, Finding

_FOREIGN_LAUNCHER = re.compile(r"launcher not compatible with PMI|Runtime environment uses unsupported PMI")


def wrong_launcher(evidence: Evidence, endings: list[RankEnding]) -> Finding | None:
    wanted, library = len(evidence.ranks), evidence.switches.library
    if odd := [rank for rank in evidence.ranks if rank.world_size not in (None, wanted)]:
        what = f"{wanted} ranks were started, but rank {odd[0].rank} found itself in a world of {odd[0].world_size}."
        ranks = [rank.rank for rank in odd]
        clues = [Clue(f"COMM_WORLD has size {odd[0].world_size}", f"rank {odd[0].rank} after MPI_Init")]
    elif clues := output_clues(failures(endings), _FOREIGN_LAUNCHER, 1):
        what, ranks = "MPI_Init failed.", sorted(ending.rank for ending in failures(endings))
    else:
        return None
    if evidence.target.command and not evidence.step_ending:  # `library` is then the lab's MPI, and not the program's
        summary = f"{what} The program's MPI does not fit the launcher, which is that of the lab's MPI, {library}."
        advice = Advice(
            f"If the program was built with another MPI, build it again with the mpicc of {library}, "
            "or point MPI4PY_LIBMPI at the libmpi that ldd shows for it."
        )
    else:
        summary = f"{what} The launcher does not belong to {library}."
        advice = Advice(
            f"Put the mpiexec of {library} first on PATH, or point MPI4PY_LIBMPI at the launcher's own MPI."
        )
    under_srun = Advice("Under srun, set pmi to the plugin of that MPI (pmix, pmi2 or cray_shasta).")
    return Finding("launcher-mismatch", "error", "certain", summary, ranks, None, clues, [advice, under_srun])
