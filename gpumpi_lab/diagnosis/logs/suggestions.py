"""Says which causes each line of a job suggests: by its words, by the form of its message, or by its backtrace."""

from collections.abc import Iterable
from typing import NamedTuple, get_args

from msgspec.structs import replace

from gpumpi_lab.diagnosis.catalogue import Form, Signature
from gpumpi_lab.diagnosis.logs.backtraces import Trace
from gpumpi_lab.diagnosis.logs.lines import Line
from gpumpi_lab.diagnosis.logs.messages import Message, Weight
from gpumpi_lab.diagnosis.logs.patterns import Rule, compiled, form_rules, matcher
from gpumpi_lab.diagnosis.logs.reasons import says_why
from gpumpi_lab.diagnosis.logs.timeline import Timeline
from gpumpi_lab.model.findings import Confidence

# A cause is taken for a follow-on of any that stands higher. Within a tier below the first, the earlier one wins.
STANDS_ALONE, MAY_FOLLOW, FALLBACK, SURVIVABLE, LAST_RESORT = range(5)
_TIERS = {"secondary": MAY_FOLLOW, "fallback": FALLBACK, "survivable": SURVIVABLE, "last-resort": LAST_RESORT}
MAX_TRACES_READ = 16
_SIGNAL_HANDLING = r"sig(action|nal|handler)|restore_rt|backtrace|handle_error|ucs_(error|debug)|show_stackframe|killpg"


def tier_of(signature: Signature) -> int:
    return _TIERS.get(signature.role, MAY_FOLLOW if signature.confidence == "possible" else STANDS_ALONE)


def strength_of(signature: Signature) -> tuple[int, int]:
    return tier_of(signature), get_args(Confidence).index(signature.confidence)


class Suggestion(NamedTuple):
    cause: str
    signature: Signature

    @property
    def tier(self) -> int:
        return tier_of(self.signature)


def _allowed(rules: Iterable[Rule], marks: set[str]) -> list[Suggestion]:
    return [
        Suggestion(rule.name, signature)
        for rule in rules
        if (signature := rule.signature) and marks.issuperset(signature.needs) and marks.isdisjoint(signature.unless)
    ]


def _by_words(rules: Iterable[Rule], marks: set[str], is_coping: bool) -> list[Suggestion]:
    """Return the causes that the signatures among these rules suggest, strongest first."""
    matches = _allowed(rules, marks)
    claims = [match for match in matches if match.signature.role in ("noise", "exclusive")]
    ranked = sorted(claims or matches, key=lambda match: strength_of(match.signature))
    if is_coping and ranked and ranked[0].tier < SURVIVABLE and ranked[0].signature.role != "noise":
        return [Suggestion(ranked[0].cause, replace(ranked[0].signature, role="survivable"))]
    # A fallback is for a line that nothing else knows.
    known = [match for match in ranked if match.tier not in (FALLBACK, LAST_RESORT)]
    return known or ranked[:1]


def _by_form(form: Form, text: bytes, marks: set[str]) -> list[Suggestion]:
    rules = (rule for rule in form_rules(form) if compiled(rule.pattern).search(text))
    return _allowed(rules, marks)[:1]


def cause_of_own_words(text: bytes, marks: set[str]) -> list[Suggestion]:
    """Return the cause for a program's message that no signature and no form explains."""
    return _by_form("unknown", text, marks)


def _own_messages(messages: list[Message], timeline: Timeline) -> list[Message]:
    """Return those of the messages with no known cause that best account for the job's end."""
    current = [message for message in messages if not timeline.outlived(message.lines[-1])]
    if not current and timeline.has_ending and not timeline.was_struck_down:
        # A program that exits flushes its output, which then stands between its error and the launcher's notice.
        return [message for message in messages if message.weight < Weight.PASSING][-1:]
    # What is printed after a crash is the handlers' and the peers' doing.
    current = [message for message in current if not timeline.follows_a_death(message.lines[0])]
    if timeline.was_struck_down or not timeline.has_ending:
        current = [message for message in current if message.weight < Weight.PASSING or not timeline.has_ending]
    current = _unless_superseded([message for message in current if message.gives_a_reason] or current, timeline)
    weight = min((message.weight for message in current), default=None)
    return [message for message in current if message.weight == weight]


def _unless_superseded(messages: list[Message], timeline: Timeline) -> list[Message]:
    """Leave out the errors that the program went on from, if it then gave up with other words just before its end."""
    last_words = next((each.reason for each in messages if timeline.gave_up_with(each.reason)), None)
    if not last_words:
        return messages
    return [
        each for each in messages if each.weight == Weight.FATAL or not timeline.went_on(each.lines[-1], last_words)
    ]


def _stack_text(trace: Trace) -> bytes:
    """Return a backtrace as one line, from where the process was outwards, without the frames of signal handlers."""
    frames = [f"{function} {place}".encode() for function, place in trace.innermost_first]
    handlers = [depth for depth, frame in enumerate(frames[:8]) if compiled(_SIGNAL_HANDLING).search(frame)]
    return b" < ".join(frames[handlers[-1] + 1 :] if handlers else frames)


def suggestions_in(
    lines: list[Line], messages: list[Message], traces: list[Trace], marks: set[str], timeline: Timeline
) -> dict[Line, list[Suggestion]]:
    """Return the causes that the job's lines suggest, in the order of the lines."""
    found = {line: each for line in lines if (each := _by_words(line.rules, marks, "coping" in line.marks))}
    if not timeline.has_ending and any(each[0].signature.role == "noise" for each in found.values()):
        # A program that probes may print the status that it got.
        found = {line: each for line, each in found.items() if each[0].tier != FALLBACK or "error-line" in line.marks}
    found = {line: each for line, each in found.items() if not timeline.got_past_set_up(line)}
    unknown = []
    for message in messages:
        if timeline.got_past_set_up(message.lines[0]):
            continue
        worded = [match for line in message.lines for match in found.get(line, [])]
        if any(match.tier not in (FALLBACK, LAST_RESORT) for match in worded):
            for line in message.lines:
                found[line] = [match for match in found.get(line, []) if match.tier not in (FALLBACK, LAST_RESORT)]
            continue
        # The form knows more than a fallback's words do, and those more than that the message is an error.
        is_coping = any("coping" in line.marks for line in message.lines)
        whole = _by_words(matcher()(message.text), marks, is_coping) if len(message.lines) > 1 else []
        whole = [match for match in whole if match.tier != LAST_RESORT]
        formed = _by_form(message.form, message.text, marks)
        if message.weight == Weight.PASSING and message.form == "help-block":
            formed = [match for match in formed if match.tier != FALLBACK]
        if formed and any(strength_of(match.signature) < strength_of(formed[0].signature) for match in worded):
            formed = []  # only a guess, beside words that are surer
        if formed and formed[0].signature.patterns and (formed[0].tier != FALLBACK or not whole):
            found[message.reason] = formed
        elif any(match.tier == FALLBACK for match in worded) and (not whole or whole[0].tier == FALLBACK):
            continue
        elif whole or formed:
            found[message.reason] = whole or formed
        elif message.form in ("own", "exception", "assertion"):
            unknown.append(message)
    if any(message.form == "loader" for message in messages):  # which says more than that a program did not run
        unknown = [message for message in unknown if says_why(message.reason)]
    for message in _own_messages(unknown, timeline):
        found[message.reason] = cause_of_own_words(message.text, marks)
    for trace in traces[:MAX_TRACES_READ]:
        if not found.get(trace.first):
            found[trace.first] = _by_form("backtrace", _stack_text(trace), marks)
    return {line: found[line] for line in sorted(found, key=lambda line: line.order) if found[line]}
