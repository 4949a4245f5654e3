"""Answers a node's monitor, which runs this module when a step has ended or stalled.

usage: python -m gpumpi_lab.jobs.verdict_line failure|deadlock FOLDER

It writes the line for the job's output, or "proven" for a deadlock. If there is nothing to say, it writes nothing.
The answer goes to descriptor 3, since a site's Python may print to standard output as it starts.
"""

import os
import shlex
import sys
from pathlib import Path

from gpumpi_lab.diagnosis.phrases import listed
from gpumpi_lab.jobs.ending import is_deadlocked
from gpumpi_lab.jobs.folders import NODE_FILES
from gpumpi_lab.jobs.node_file import NodeFlag, read_node_file
from gpumpi_lab.jobs.reading import gather, read_job
from gpumpi_lab.model.findings import Finding
from gpumpi_lab.model.run import RunRecord

ANSWER_DESCRIPTOR = 3  # native/batch/verdict.c must agree
MAX_SUMMARY_CHARACTERS = 600
MAX_OTHER_ERRORS = 3


def failure_line(run: RunRecord) -> str:
    """Return the line for the job's output, which is empty if nothing is known to be wrong."""
    errors = [finding for finding in run.findings if finding.severity == "error"]
    # A node that has ended well may look before the others have, and then knows too little to call it a failure.
    if not errors and (run.outcome in ("ok", "running") or run.lab_failed):
        return ""
    where = None if run.first_failure is None else run.ranks[run.first_failure].where
    if errors:
        where = errors[0].where
    summary = errors[0].summary if run.outcome == "running" else run.summary
    place = f" See {where}." if where and str(where) not in summary else ""
    others = _on_other_errors([error for error in errors[1:] if error.summary not in summary])
    told = f"{summary[:MAX_SUMMARY_CHARACTERS]}{place}{others}"
    text = "".join(character if character.isprintable() else " " for character in told)
    return f"gpumpi-lab: {text} For more: gpumpi-lab show {shlex.quote(run.job_folder or '')}\n"


def _on_other_errors(errors: list[Finding]) -> str:
    """Name the errors that the summary leaves out, since its own may be an old and harmless one of the program's."""
    names = [f"{error.cause} at {error.where}" if error.where else error.cause for error in errors]
    if len(names) > MAX_OTHER_ERRORS:
        names[MAX_OTHER_ERRORS:] = [f"{len(names) - MAX_OTHER_ERRORS} more"]
    return f" Also found: {listed(names, 'and')}." if names else ""


def has_proven_deadlock(folder: Path) -> bool:
    nodes = (read_node_file(path, with_ranks=False) for path in folder.glob(NODE_FILES))
    if any(node.has(NodeFlag.BRIEF) for node in nodes):  # this is much quicker than reading them whole
        return False
    step, evidence, *_ = gather(folder)
    has_stalled = all(node.has(NodeFlag.STALLED) for node in step.unfinished_nodes)
    return has_stalled and is_deadlocked(step, evidence.ranks)


def main(question: str, folder: Path) -> None:
    if question == "deadlock":
        answer = "proven" if has_proven_deadlock(folder) else ""
    else:
        answer = failure_line(read_job(folder))
    os.write(ANSWER_DESCRIPTOR, answer.encode(errors="surrogateescape"))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
