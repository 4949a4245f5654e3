"""Chooses the line that says most in the report of a failure, whatever the form of that report.

The forms of messages and their order tell well where a job failed. Which line there gives the reason is less sure,
since every program lays out its report in its own way. So the lines around that place compete for points.
"""

import itertools
from collections.abc import Collection, Iterator

from gpumpi_lab.diagnosis.logs import reasons
from gpumpi_lab.diagnosis.logs.lines import Line
from gpumpi_lab.diagnosis.logs.scanning import LINES_BEFORE

SLIGHT, CLEAR, STRONG = 1, 2, 3

_FORMS_OF_A_REASON = frozenset(("exception", "what", "loader", "assertion", "stack-reason", "called-a-reason"))
_NEVER_A_REASON = frozenset(("frame", "notice", "relay", "stack-relay", "launcher", "set-up", "coping", "echo"))


def _points_for_words(line: Line, names_a_cause: bool) -> int:
    """Rate what the line says, wherever it stands."""
    points = 0
    if reasons.is_telling(line) or names_a_cause or "usage" in line.shapes:
        points += CLEAR
        if "refusal" in line.shapes:  # "cannot continue" refuses too, but tells nothing
            points += STRONG
        if "misgiving" in line.shapes:
            points += SLIGHT if "refusal" in line.shapes else CLEAR
    if "sentence" in line.shapes:
        points += CLEAR
    if names_a_cause or (line.shapes & _FORMS_OF_A_REASON and _could_be_a_reason(line)):
        points += CLEAR
    return points


def _points_against(line: Line) -> int:
    """Rate the signs that the line only leads up to a reason, follows from one, or belongs to ordinary output."""
    is_ordinary = reasons.is_routine(line) and not _shows_an_error(line)
    return CLEAR * sum((reasons.is_heading(line), "advice" in line.shapes, "warning" in line.shapes, is_ordinary))


def _points_for_place(above: list[Line], first_error: int) -> int:
    """Rate where a line stands, given the report's lines above it and the position of its first error."""
    points = 0
    if len(above) == first_error:
        points += SLIGHT  # later errors tend to be results of the first
    if len(above) < first_error - 1:
        points -= CLEAR  # a program may give its reason just before it announces an error, but seldom earlier
    if above and reasons.is_heading(above[-1]):
        points += SLIGHT
    if any(line.is_ending and "notice" in line.shapes for line in above):
        points -= SLIGHT
    return points


def _head_start(found: Line) -> int:
    """Return the lead of the line that was found by its form, which it has unless it only says that all is over."""
    only_gives_up = "giving-up" in found.shapes and not reasons.is_telling(found)
    return CLEAR if _could_be_a_reason(found) and not only_gives_up else 0


def _shows_an_error(line: Line) -> bool:
    return (line.reports or "error-line" in line.marks or "transport" in line.shapes) and "set-up" not in line.marks


def _could_be_a_reason(line: Line) -> bool:
    return not line.is_excused and _NEVER_A_REASON.isdisjoint(line.marks | line.shapes)


def _up_to_a_rule(lines: Iterator[Line]) -> list[Line]:
    """Return the lines up to the edge of a help block, beyond which the text is another printer's."""
    return [line for line in itertools.takewhile(lambda line: "help-rule" not in line.marks, lines) if line.body]


def best_near(found: Line, naming_a_cause: Collection[Line], passed_over: Collection[Line]) -> Line:
    """Return the line that says most, of the one at which a failure was found and those around it.

    Of two that say as much, the nearer wins. The lines in `passed_over` do not compete.
    """
    before = _up_to_a_rule(found.preceding(LINES_BEFORE))
    report = [*reversed(before), found, *_up_to_a_rule(found.following(LINES_BEFORE))]
    first_error = next(at for at, line in enumerate(report) if line is found or _shows_an_error(line))
    # A line that only announces an error is a heading, whether or not it looks like one.
    is_bare = not (reasons.is_telling(found) or found in naming_a_cause or "usage" in found.shapes)
    announced = reasons.under(found)[-1:] if is_bare else []
    standing: dict[Line, tuple[int, int]] = {}
    for at, line in enumerate(report):
        is_a_rival = _could_be_a_reason(line) and line.wording != found.wording and line not in passed_over
        if line is found or is_a_rival:
            points = _points_for_words(line, line in naming_a_cause) - _points_against(line)
            points += _points_for_place(report[:at], first_error) + (_head_start(found) if line is found else 0)
            points += CLEAR if line in announced and not reasons.is_routine(line) else 0
            standing[line] = points, -abs(at - len(before))
    return max(standing, key=standing.__getitem__)
