"""Defines the settings of a run. Each has one name, which serves as keyword, JSON key, widget label and flag."""

import difflib
import math
import os
import re
import reprlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Self

from gpumpi_lab.model.errors import InputError
from gpumpi_lab.model.ignoring import parse_ignore
from gpumpi_lab.model.secrets.names import is_secret_variable
from gpumpi_lab.model.sizes import parse_size, spell_size
from gpumpi_lab.model.typed_paths import expanded, names_a_file

PLACEMENTS = ("device", "host", "pinned", "managed", "pool")
PATTERNS = ("ring", "pingpong", "halo", "bcast", "allreduce", "iallreduce", "alltoall")
SANITIZERS = ("off", "memcheck", "racecheck", "initcheck", "synccheck")
MAX_RANKS = 1024
MAX_RECORDED_RANKS = 1 << 17  # of a batch job, whose ranks the lab does not start

_SECRET_NAME = re.compile(r"TOKEN|SECRET|PASSW|CREDENTIAL|AUTH|(^|_)KEY($|_)|APIKEY|CONNECTION_INFO", re.I)
_PASSWORD_IN_URL = re.compile(r"://[^/\s]+@")
HIDDEN = "<hidden>"
_AS_PLACEMENT = "as placement"  # how to type that recv_placement is not set


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return " (did you mean ...?)" with the nearest known word, or nothing if none is near."""
    near = difflib.get_close_matches(word, known, n=1)
    return f" (did you mean {near[0]}?)" if near else ""


def parse_switch(value: object) -> bool:
    word = str(value).strip().lower()
    if word in ("on", "true", "yes", "1"):
        return True
    if word in ("off", "false", "no", "0"):
        return False
    raise ValueError("is not a switch position; use on or off")


def whole_number(minimum: int, maximum: int) -> Callable[[object], int]:
    """Return a parser that accepts whole numbers in the range, both ends included."""

    def parse(value: object) -> int:
        text = str(value).strip()
        if not (text.isdecimal() and len(text) < 20 and minimum <= int(text) <= maximum):
            raise ValueError(f"is out of range; use a whole number from {minimum} to {maximum}")
        return int(text)

    return parse


class _NotGiven(float):
    """This is the value of `timeout` when the user gave none. It equals a given 60, but is not always a deadline."""


_DEFAULT_TIMEOUT = _NotGiven(60)


def _parse_timeout(value: object) -> float | None:
    text = str(value).strip().lower()
    if text == "auto" or isinstance(value, _NotGiven):
        return _DEFAULT_TIMEOUT
    if text == "none":
        return None
    try:
        seconds = float(text.removesuffix("s"))
    except ValueError:
        seconds = math.nan
    if not 0 < seconds < math.inf:
        raise ValueError("is not a time limit; use seconds above 0, or none")
    return seconds


def stdin_path(stdin: str) -> Path | None:
    """Return the file that a parsed value of `stdin` names, or None if the value is the input itself."""
    return Path(stdin) if stdin.startswith("/") and "\n" not in stdin else None


def _parse_stdin(value: object) -> str | None:
    """Return the text, or a file's absolute path. Text is taken for a path if it is one line that names a file."""
    if value is None or value == "":
        return None
    if not isinstance(value, str | bytes | os.PathLike):
        raise ValueError("is not input; give text, or a file's path")
    text = os.fsdecode(value)
    try:
        os.fsencode(text)
    except UnicodeError:
        raise ValueError("cannot be encoded; give plain text, or a file's path") from None
    if "\n" not in text and (names_a_file(text) or text == os.devnull):
        return str(expanded(text).absolute())
    if isinstance(value, os.PathLike) or stdin_path(text):
        raise InputError(f"stdin: {text!r} is not a regular file; give one, or give text that ends in a newline")
    return text


def _parse_variables(value: object) -> dict[str, str]:
    pairs = []
    if isinstance(value, Mapping):
        pairs = list(value.items())
    elif isinstance(value, str | list | tuple):
        for line in filter(str.strip, value.splitlines() if isinstance(value, str) else map(str, value)):
            name, equals, text = line.partition("=")
            if not equals:
                raise InputError(f"env: {name!r} has no value; write NAME=VALUE")
            pairs.append((name.strip(), text))
    elif value is not None:
        raise ValueError("is not a set of variables; give a dict, or NAME=VALUE")
    for name, text in pairs:
        # Only the name is quoted: the value may be a secret.
        if not re.fullmatch(r"[A-Za-z_]\w*", str(name), re.ASCII):
            raise InputError(f"env: {name!r} is not a variable name; use letters, digits and _")
        if text is None or "\0" in str(text):
            raise InputError(f"env: the value of {name} cannot be put in an environment; give plain text")
    return {name: str(text) for name, text in pairs}


def _setting(default: Any, meaning: str, parse: Callable[[object], Any], choices: tuple[str, ...] = ()) -> Any:
    return field(default=default, metadata={"meaning": meaning, "parse": parse, "choices": choices})


def _switch(default: bool, meaning: str) -> Any:
    return _setting(default, meaning, parse_switch, ("on", "off"))


def _choice(default: str | None, meaning: str, choices: tuple[str, ...]) -> Any:
    def parse(value: object) -> str | None:
        if default is None and value in (None, _AS_PLACEMENT):
            return None
        word = "off" if value is False else str(value).strip().lower().replace("_", "-")
        if word not in choices:
            raise ValueError(f"is unknown; use one of {', '.join(choices)}{suggestion(word, choices)}")
        return word

    return _setting(default, meaning, parse, choices)


def parsed(name: str, value: object, parse: Callable[[object], Any]) -> Any:
    """Apply a parser, turning its complaint into a line that names the setting and the value."""
    try:
        return parse(value)
    except InputError:
        raise
    except ValueError as problem:
        raise InputError(f"{name}: {reprlib.repr(value)} {problem}") from None


@dataclass(frozen=True)
class Settings:
    """This holds the settings of one run. Each field's metadata has its meaning, its parser and its choices."""

    gpu_support: bool = _switch(True, "the MPI library's own GPU-awareness switch")
    unified_memory: bool = _switch(False, "make every device allocation from managed memory")
    placement: str = _choice("device", "where built-in programs put their buffers", PLACEMENTS)
    recv_placement: str | None = _choice(None, "the receiving side, when it differs", PLACEMENTS)
    staging: bool = _switch(False, "copy through pinned host memory around MPI")
    sync: bool = _switch(True, "wait for the producing kernel before MPI")
    ipc: bool = _switch(True, "the MPI's CUDA IPC path")
    pattern: str = _choice("ring", "the built-in exchange", PATTERNS)
    size: int = _setting(1 << 20, "bytes a message: 9528, 64KiB, 1.5MB", parse_size)
    ranks: int = _setting(2, "number of MPI processes", whole_number(1, MAX_RANKS))
    timeout: float | None = _setting(
        _DEFAULT_TIMEOUT,
        "seconds, or none; auto is 60, which in a terminal or the panel counts from the last progress",
        _parse_timeout,
    )
    gpu_binding: str = _choice("auto", "which GPU a rank gets", ("auto", "none", "local-rank"))
    sanitizer: str = _choice("off", "compute-sanitizer around each rank", SANITIZERS)
    backend: str = _choice("auto", "a real GPU or the emulated device", ("auto", "cuda", "emulated"))
    env: Mapping[str, str] = field(
        default_factory=dict,
        metadata={"meaning": "more variables for the ranks", "parse": _parse_variables, "choices": ()},
    )
    checks: bool = _switch(True, "record and check the program's MPI and CUDA calls")
    races: str = _choice("order", "prove also watches what suspected kernels write", ("order", "prove", "off"))
    gpu_core: bool = _switch(False, "read a faulting kernel's thread and line from a GPU core dump")
    values: str = _choice(
        "off", "find the first NaN or infinity in MPI's buffers, or keep checksums", ("off", "finite", "checksum")
    )
    ignore: tuple[str, ...] = _setting((), "findings to set aside as notes: CAUSE or CAUSE@FILE[:LINE]", parse_ignore)
    stdin: str | None = _setting(None, "rank 0's standard input: text, or a file's path", _parse_stdin)

    def updated(self, values: Mapping[str, object]) -> Self:
        """Return a copy with `values`, which may be as typed (`"off"`, `"64k"`) or already Python values."""
        return replace(self, **{name: parse_setting(name, value) for name, value in values.items()})

    def differences(self, other: "Settings") -> dict[str, Any]:
        """Return this object's values for the settings in which it differs from `other`."""
        return {name: getattr(self, name) for name in FIELDS if getattr(self, name) != getattr(other, name)}

    def without_secrets(self) -> Self:
        return replace(self, env=hide_secrets(self.env))

    @property
    def timeout_was_given(self) -> bool:
        return not isinstance(self.timeout, _NotGiven)

    @property
    def receiving_placement(self) -> str:
        return self.recv_placement or self.placement


def binds_gpu(settings: Settings, builtin: bool) -> bool:
    """Return whether the lab chooses each rank's GPU by its local rank."""
    return settings.gpu_binding == "local-rank" or (settings.gpu_binding == "auto" and builtin)


FIELDS = {setting.name: setting for setting in fields(Settings)}


def parse_setting(name: str, value: object) -> Any:
    if name not in FIELDS:
        raise InputError(f"{name!r} is not a setting{suggestion(str(name), FIELDS)}; use one of {', '.join(FIELDS)}")
    return parsed(name, value, FIELDS[name].metadata["parse"])


def secrets_in(variables: Mapping[str, Any]) -> dict[str, str]:
    """Return the variables whose name or value suggests that they are secrets."""
    return {name: value for name, value in variables.items() if value is not None and _may_be_secret(name, value)}


def _may_be_secret(name: str, value: str) -> bool:
    """Suspect more variables than `is_secret_variable` does, whose values are also struck from all output."""
    return bool(_SECRET_NAME.search(name) or _PASSWORD_IN_URL.search(value)) or is_secret_variable(name, value)


def hide_secrets(variables: Mapping[str, Any]) -> dict[str, Any]:
    return {**variables, **dict.fromkeys(secrets_in(variables), HIDDEN)}


def hide_in_script(text: str) -> str:
    """Hide the secrets in shell code, from each one's assignment to the end of its line."""
    lines = []
    for line in text.split("\n"):
        assignments = re.finditer(r"(\w+)=(?=(\S*))", line)
        secret = next((match for match in assignments if secrets_in({match[1]: match[2]})), None)
        lines.append(line[: secret.end()] + HIDDEN if secret else line)
    return "\n".join(lines)


def spell(name: str, value: Any) -> str:
    """Return a setting's value as one would type it."""
    if isinstance(value, bool):
        return "on" if value else "off"
    if name == "size":
        return spell_size(value)
    if name == "ignore":
        return ", ".join(value) or "none"
    if name == "env":
        return "\n".join(f"{variable}={text}" for variable, text in value.items())
    if name == "stdin":
        return str(value or "")
    if isinstance(value, _NotGiven):
        return "auto"
    if value is None:
        return _AS_PLACEMENT if name == "recv_placement" else "none"
    return f"{value:.15g}" if isinstance(value, float) else str(value)
