"""Compiles the catalogue's patterns. RE2 takes time in proportion to the text, whatever a pattern or a line holds."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

import re2

from gpumpi_lab.diagnosis.catalogue import Form, Signature, causes, marks, patterns_of
from gpumpi_lab.model.errors import LabError

AUTOMATON_BYTES = 48 << 20


@dataclass(frozen=True, eq=False)
class Rule:
    kind: Literal["signature", "mark", "platform", "not-report", "shape"]
    name: str  # of the cause, the mark or the software
    pattern: str
    signature: Signature | None = None


def _options(memory: int = 2 << 20) -> Any:
    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1  # so that stray bytes are characters too
    options.case_sensitive = options.log_errors = False
    options.never_nl = True
    options.max_mem = memory
    return options


def any_of(patterns: Iterable[str]) -> str:
    return "|".join(f"(?:{pattern})" for pattern in patterns)


@functools.cache
def compiled(pattern: str) -> Any:
    return re2.compile(pattern.encode(), _options())


@functools.cache
def rules() -> list[Rule]:
    table = marks()
    return [
        *(
            Rule("signature", name, any_of(patterns_of(signature)), signature)
            for name, cause in causes().items()
            for signature in cause.signatures
            if not signature.form
        ),
        *(Rule("mark", name, any_of(table.patterns_for(name))) for name in table.marks),
        Rule("mark", "frame", any_of(table.frames.forms)),
        *(Rule("platform", name, pattern) for kinds in table.platform.values() for name, pattern in kinds.items()),
        Rule("not-report", "", any_of(table.not_reports)),
    ]


@functools.cache
def form_rules(form: Form) -> list[Rule]:
    """Return the signatures for a form of message in the order to try them: those for any such message last."""
    found = [
        Rule("signature", name, any_of(patterns_of(signature)), signature)
        for name, cause in causes().items()
        for signature in cause.signatures
        if signature.form == form
    ]
    return sorted(found, key=lambda rule: not rule.pattern)


class Matcher:
    """This tries many rules in one pass."""

    def __init__(self, wanted: list[Rule]) -> None:
        self._rules, self._set = wanted, re2.Set.SearchSet(_options(AUTOMATON_BYTES))
        for rule in wanted:
            try:
                self._set.Add(f"(?m){rule.pattern}".encode())
            except re2.error:
                raise LabError(f"The catalogue has a pattern for {rule.name} that RE2 does not take") from None
        self._set.Compile()

    def __call__(self, text: bytes) -> list[Rule]:
        return [self._rules[index] for index in sorted(self._set.Match(text) or ())]


@functools.cache
def matcher() -> Matcher:
    return Matcher(rules())


@functools.cache
def _shape_matcher() -> Matcher:
    return Matcher([Rule("shape", name, any_of(marks().patterns_for(name))) for name in marks().shapes])


def shapes_of(body: bytes) -> frozenset[str]:
    return _names_of(tuple(_shape_matcher()(body)))


@functools.lru_cache(maxsize=256)
def _names_of(found: tuple[Rule, ...]) -> frozenset[str]:
    return frozenset(rule.name for rule in found)
