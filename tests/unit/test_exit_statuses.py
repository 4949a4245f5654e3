"""The exit statuses of commands that start no ranks."""

import os

import pytest
from support import command_line
from support.synthetic_jobs import Fate, Node, write_step

from gpumpi_lab import load
from gpumpi_lab.cli import main


def test_show_gives_1_for_a_run_that_the_lab_could_not_finish(tmp_path):
    folder = write_step(tmp_path / "step-0", [Fate(None)] * 2, {0: Node(0)})
    os.utime(folder / "node-0.evidence", (0, 0))
    assert load(folder).lab_failed and main(["show", str(folder)]) == 1


@pytest.mark.parametrize(("words", "status"), [(["diagnose", "-"], 2), (["runs"], 0)])
def test_a_command_works_with_its_standard_streams_closed(words, status):
    assert command_line(*words, preexec_fn=lambda: os.closerange(0, 3)).returncode == status
