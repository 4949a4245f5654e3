"""Tells a line that says why from one that only announces a failure, and finds the reason near such a line."""

import functools
import itertools
import re
from collections.abc import Iterable

from gpumpi_lab.diagnosis.catalogue import marks
from gpumpi_lab.diagnosis.logs.lines import Line
from gpumpi_lab.diagnosis.logs.patterns import any_of, compiled, shapes_of
from gpumpi_lab.diagnosis.logs.scanning import LINES_BEFORE

NEAR_LINES = 4  # that say something, among which a reason is looked for
MIN_TELLING_WORDS = 2  # one alone is most often the name of the program or of its routine
SAME_START_BYTES = 12  # which two lines of one kind of report have in common

# A word stands between spaces or punctuation. What a digit, a dot, a slash or a capital is part of is a name.
_WORD = re.compile(rb"(?<![\w./-])[A-Za-z][a-z]+(?:['-][a-z]+)*(?![\w/(]|\.\w)")
_SHOUTED = re.compile(rb"(?:\b[A-Z]{2,}[ ,]+){2,}[A-Z]{2,}\b|\bNaNs?\b")


@functools.lru_cache(maxsize=4096)
def _telling_words(body: bytes) -> tuple[bytes, ...]:
    """Return the plain words that are left without those that any failure is announced with."""
    spoken = _SHOUTED.sub(lambda match: match[0].lower(), body)
    words = _WORD.findall(compiled(any_of(marks().announcing)).sub(b" ", spoken))
    return tuple(word for word in words if len(set(word)) > 1)  # a banner's large letters are runs of one


def is_telling(line: Line) -> bool:
    words = _telling_words(line.body)
    return len(set(words)) >= MIN_TELLING_WORDS or "complaint" in shapes_of(b" ".join(words))


def is_heading(line: Line) -> bool:
    """Return whether the line only leads up to those under it."""
    return ("heading" in line.shapes or line.body.endswith(b":")) and not (
        "refusal" in line.shapes and is_telling(line)
    )


def says_why(line: Line) -> bool:
    """Return whether the line says more than that something failed, and who or where."""
    return _is_prose(line) and (is_telling(line) or line.has_signature)


def has_own_reason(heading: Line) -> bool:
    """Return whether the line has the form of a heading, but needs no line under it."""
    return heading.shapes >= {"heading", "refusal"} and is_telling(heading)


def says_something(line: Line) -> bool:
    """Return whether the line says why, or at least what failed."""
    return says_why(line) or (_has_words_of_error(line) and _is_prose(line) and "giving-up" not in line.shapes)


def _has_words_of_error(line: Line) -> bool:
    return _refuses(line) or "complaint" in line.shapes


def _is_prose(line: Line) -> bool:
    is_a_frame = "frame" in line.marks or not line.shapes.isdisjoint(("notice", "heading", "place"))
    is_a_field = line.shapes & {"help-field", "field"} and line.shapes.isdisjoint(("complaint", "refusal"))
    return "words" in line.shapes and not (is_a_frame or is_a_field)


def is_routine(line: Line) -> bool:
    """Return whether the line looks like a job's ordinary output."""
    is_ordinary = line.shapes & {"progress", "trailer", "measurement"} or line.marks & {"healthy", "ended-well"}
    return "good-news" in line.shapes or (bool(is_ordinary) and line.shapes.isdisjoint(("complaint", "decoration")))


def complains(line: Line) -> bool:
    is_harmless = "warning" in line.shapes or "measurement" in line.shapes or "coping" in line.marks
    return _has_words_of_error(line) and says_something(line) and not is_harmless and not line.is_excused


def has_misgivings(line: Line) -> bool:
    """Return whether the line would be a reason to give up, if it were the program's last."""
    is_harmless = line.shapes & {"warning", "decoration"} or line.marks & {"coping", "healthy", "ended-well"}
    has_its_words = "not-a-number" in line.shapes or ("misgiving" in line.shapes and "setting" not in line.shapes)
    return has_its_words and says_something(line) and not is_harmless and not line.is_excused


def nearest(lines: Iterable[Line]) -> list[Line]:
    """Return the first few of the lines that say something."""
    return list(itertools.islice(filter(says_something, lines), NEAR_LINES))


def firmest(lines: Iterable[Line]) -> Line | None:
    """Return the first of the lines that refuses something, or else the first that complains at all."""
    return min(filter(complains, lines), key=lambda line: not _refuses(line), default=None)


def _refuses(line: Line) -> bool:
    return "refusal" in line.shapes or "error-line" in line.marks


def under(heading: Line) -> list[Line]:
    """Return the lines under a heading, up to the first that says why or else what failed, or none."""
    lines = []
    for line in heading.following(LINES_BEFORE):
        is_notice = "notice" in line.shapes and "heading" not in line.shapes and line.is_ending
        is_alike = line.wording[:SAME_START_BYTES] == heading.wording[:SAME_START_BYTES]
        if is_notice or (is_alike and says_something(line) and not says_why(line)):
            break  # the report is over, or has begun again
        if "warning" not in line.shapes:  # which would be another thread's chatter
            lines.append(line)
    for is_enough in (says_why, says_something):
        if reason := next(filter(is_enough, lines), None):
            return lines[: lines.index(reason) + 1]
    return []


def last_words(ending: Line, is_abort: bool) -> Line | None:
    """Return the sentence just before a program ended itself, if it may be the reason. It need not complain."""
    last = next(filter(says_something, ending.preceding(LINES_BEFORE)), None)
    if not last or "sentence" not in last.shapes:
        return None
    if not is_abort:  # a plain exit is less often preceded by a reason
        return last if has_misgivings(last) else None
    if "refusal" in last.shapes and "coping" not in last.marks:
        return last  # some programs call it a warning, and abort all the same
    return last if last.shapes.isdisjoint(("warning", "decoration", "setting")) and not is_routine(last) else None
