"""Which runs may be run again."""

import pytest
from support.synthetic import evidence_of, ranks_of, run_of

from gpumpi_lab import InputError
from gpumpi_lab.results.kept import load_own_run, load_run
from gpumpi_lab.results.run import Run


@pytest.mark.parametrize("name", ["theirs.json", "~/theirs.json", " theirs.json\n", "theirs.json/"])
def test_an_exported_file_is_refused_by_every_name_that_opens_it(name, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    Run.of(run_of(evidence_of(ranks_of(1), "completed"))).export("theirs.json")
    assert load_run(name).ok
    with pytest.raises(InputError, match="nothing in one is run"):
        load_own_run(name)
