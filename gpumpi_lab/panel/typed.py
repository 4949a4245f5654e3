"""Reads what is typed into the panel's text fields, which no shell has seen."""

import re
import shlex

from gpumpi_lab.experiments.sweep_plan import typed_variables
from gpumpi_lab.model.errors import InputError
from gpumpi_lab.model.experiments.reproducers import cards
from gpumpi_lab.model.target import Target
from gpumpi_lab.model.typed_paths import names_a_file

_QUOTED = re.compile(r"""(["'])(.*)\1""")
_MASKED = re.compile(r"<hidden \d+>")


def target_of(text: str) -> Target:
    """Return the typed target. A first word that ends in .py or names a reproducer is a script, not a command."""
    typed = text.strip()
    try:
        words = (typed,) if typed.endswith(".py") and names_a_file(typed) else tuple(shlex.split(typed))
    except ValueError as error:
        raise InputError(f"program: {typed!r} cannot be split into words: {error}") from None
    is_script = words and (words[0].endswith(".py") or words[0] in cards())
    return Target(words[0], words[1:]) if is_script else Target(command=words)


def hint_on_spaces(target: Target) -> str:
    """Return advice to add to a complaint, if the target's first words are really one file's path."""
    words = (target.script, *target.args) if target.script else target.command
    paths = (" ".join(words[:count]) for count in range(2, len(words) + 1))
    path = next(filter(names_a_file, paths), None)
    return f". A path with a space needs quotes: {shlex.quote(path)}" if path else ""


def assignments(text: str) -> list[str]:
    """Return the lines as NAME=VALUE, without the spaces and quotes around each value."""
    tidied = []
    for line in filter(str.strip, text.splitlines()):
        name, equals, value = map(str.strip, line.partition("="))
        quoted = _QUOTED.fullmatch(value)
        tidied.append(name + equals + (quoted[2] if quoted else value))
    return tidied


def assignment_line(name: str, value: str) -> str:
    """Return the line from which `assignments` and `varied_variables` read just this value."""
    needs_quotes = value != value.strip() or "," in value or _QUOTED.fullmatch(value)
    return f'{name}="{value}"' if needs_quotes else f"{name}={value}"


def varied_variables(text: str) -> dict[str, list[str | None]]:
    """Return the values of each variable that a sweep varies. A line that could mean two things is refused."""
    varied = typed_variables(assignments(text))
    for line in filter(str.strip, text.splitlines()):
        name, _, value = map(str.strip, line.partition("="))
        if "," in value and len(varied[name]) == 1 and not _QUOTED.fullmatch(value):
            raise InputError(
                f"vary variables: {name} may be meant to have one value or several; "
                f'give each a line of its own, as {name}=VALUE, or write {name}="..." for one value with commas'
            )
        if _MASKED.fullmatch(value):
            raise InputError(f"vary variables: the values of {name} were not kept, since they look secret; type them")
    return varied
