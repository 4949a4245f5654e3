"""Sets aside the findings that the user has called deliberate."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from gpumpi_lab.diagnosis.catalogue import causes
from gpumpi_lab.model.errors import InputError
from gpumpi_lab.model.findings import Advice, Finding
from gpumpi_lab.model.ignoring import IgnoreRule
from gpumpi_lab.model.settings import suggestion


def require_known_causes(ignore: Sequence[str]) -> None:
    for cause in (IgnoreRule.parse(text).cause for text in ignore):
        if cause not in causes():
            raise InputError(f"ignore: {cause!r} is not a cause{suggestion(cause, causes())}; give a finding's own")


def set_aside(
    findings: list[Finding],
    ignore: Sequence[str],
    run_failed: bool,
    explains_the_end: Callable[[Finding], bool] = lambda finding: True,
) -> list[Finding]:
    """Turn the findings that `ignore` names into notes, and put them last. A run that failed keeps its reason."""
    rules = [IgnoreRule.parse(text) for text in ignore]
    named = [finding for finding in findings if any(rule.covers(finding.cause, finding.where) for rule in rules)]
    errors = [finding for finding in findings if finding.severity == "error"]
    reasons = list(filter(explains_the_end, errors)) or errors
    if run_failed and reasons and all(reason in named for reason in reasons):
        named.remove(reasons[0])
    reminder = Advice("The setting ignore has set this aside.")
    notes = [replace(finding, severity="note", advice=[reminder]) for finding in named]
    return [finding for finding in findings if finding not in named] + notes


def idle_rules(findings: list[Finding], ignore: Sequence[str]) -> list[str]:
    """Return a sentence for each rule that set nothing aside, since an edit may have moved its line."""
    sentences = []
    for rule in map(IgnoreRule.parse, ignore):
        covered = [finding for finding in findings if rule.covers(finding.cause, finding.where)]
        if not covered:
            sentences.append(f"ignore: {rule} matched no finding.")
        elif any(finding.severity == "error" for finding in covered):
            sentences.append(f"ignore: {rule} was not applied to the finding that explains why the run failed.")
    return sentences
