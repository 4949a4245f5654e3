"""Turns what the user asked to run into a script and its arguments."""

import difflib
import os
import secrets
import shlex
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from gpumpi_lab.launch.nested_launchers import refuse_launcher_in
from gpumpi_lab.launch.python_commands import PythonCommand, find_program, python_command
from gpumpi_lab.launch.shortages import working_folder
from gpumpi_lab.model.errors import InputError
from gpumpi_lab.model.experiments.reproducers import Card, cards
from gpumpi_lab.model.settings import HIDDEN, Settings, spell
from gpumpi_lab.model.source import remember_source
from gpumpi_lab.model.target import PythonStart, Target
from gpumpi_lab.model.typed_paths import expanded, is_file

PROGRAMS = Path(__file__).parents[1] / "programs"
CODE_NAME = "<command>"  # of what follows python -c
MAX_SCRIPT_BYTES = 16 << 20
_FLAGS = ("size", "placement", "staging", "sync")
BUILTIN_ONLY = ("pattern", "recv_placement", *_FLAGS)


@dataclass(frozen=True)
class Cell:
    """This is the text of a notebook's cell, to be run as a script."""

    name: str
    source: str


@dataclass(frozen=True)
class Program:
    """A program is a `Target` resolved to the file, arguments and directory that the ranks will run.

    `program_for` makes it on the client, and checks it. It has no settings: a `RunRequest` adds those.
    """

    target: Target
    path: str | None  # or a module's name; None for the engines of `%%px`
    args: tuple[str, ...]
    directory: str
    source: str | None = None
    start: PythonStart | None = None  # of a command that is a Python program
    name: str | None = None  # its sys.argv[0], where that is not the path
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if any(HIDDEN in word for word in self.args):
            raise InputError(f"args: {HIDDEN} stands for a secret that was not kept; give the value itself")

    @property
    def native(self) -> bool:
        return bool(self.target.command) and not self.start

    @property
    def as_run(self) -> Target:
        """Return the target as the rules of diagnosis take it, for which any command is a native one."""
        return Target(self.path, self.args) if self.start else self.target

    @property
    def builtin(self) -> bool:
        return self.target.builtin


def _card_of(target: object) -> Card | None:
    return cards().get(target) if isinstance(target, str) else None


def defaults_for(target: object, settings: Settings) -> Settings:
    """Return the settings, with those that a reproducer's failure needs. Those given for the run go on top later."""
    card = _card_of(target)
    return settings.updated(card.settings) if card else settings


def program_for(target: object, args: Iterable[object], settings: Settings, fixed: bool = False) -> Program:
    """Resolve what was given to `Lab.run` into a program, or raise `InputError` if it cannot be run."""
    if isinstance(args, str):
        raise InputError(f"args: {args!r} is one string; give a list, as in ['--steps', '3']")
    words = tuple(map(str, args))
    if card := _card_of(target):
        return _reproducer(card, words, settings, fixed)
    if fixed:
        raise InputError(f"fixed: only a reproducer has a fixed form; use one of {', '.join(cards())}")
    if target is None:
        if words:
            raise InputError(f"args: {words[0]!r} has no script to go to; the built-in exchange takes settings only")
        return _builtin(settings)
    if isinstance(target, Cell):
        _require_valid(target.source, target.name)
        remember_source(target.name, target.source)
        return Program(Target(target.name, words), target.name, words, str(working_folder()), target.source)
    if isinstance(target, list | tuple) and target:
        return command_program((*map(str, target), *words), settings, working_folder())
    if not isinstance(target, str | os.PathLike):
        raise InputError(f"target: {target!r} cannot be run; give a script's path, a command as a list, or nothing")
    return _script(os.fspath(target), words, working_folder())


def _script(name: str, args: tuple[str, ...], directory: Path) -> Program:
    path = expanded(name)
    _require_python(path if directory == working_folder() else directory / path)
    typed = str(path) if name.startswith("~") else name
    return Program(Target(name, args), str(directory / path), args, str(directory), name=typed)


def _as_flags(names: Iterable[str], settings: Settings) -> list[str]:
    return [f"--{name}={spell(name, getattr(settings, name))}" for name in names]


def _reproducer(card: Card, words: tuple[str, ...], settings: Settings, fixed: bool) -> Program:
    if set(words) - {"--fixed"}:
        raise InputError(f"args: {shlex.join(words)} cannot go to a reproducer, which takes settings and --fixed only")
    form = ("--fixed",) if fixed or words else ()
    return Program(
        Target(card.name, form), str(card.path), (*form, *_as_flags(card.takes, settings)), str(working_folder())
    )


def _builtin(settings: Settings) -> Program:
    flags = _as_flags(_FLAGS, settings)
    flags += [f"--recv-placement={settings.receiving_placement}", f"--seed={secrets.randbits(30)}"]
    return Program(Target(), str(PROGRAMS / f"{settings.pattern}.py"), tuple(flags), str(working_folder()))


def command_program(words: tuple[str, ...], settings: Settings, directory: Path) -> Program:
    """Resolve a command that is given in this directory. It may turn out to be a Python program."""
    if any("\0" in word for word in words):
        raise InputError("command: a word of it holds a NUL character; remove that")
    found = find_program(words[0], directory, settings.env.get("PATH"))
    refuse_launcher_in(words, found)
    python, notes = python_command(words, directory, settings.env.get("PATH"))
    if python:
        return replace(_python_program(words, python, directory), notes=tuple(notes))
    if found:
        return Program(Target(command=words), found, words[1:], str(directory), name=words[0], notes=tuple(notes))
    name = os.path.expanduser(words[0])  # noqa: PTH111 (a Path would drop a leading ./)
    if not is_file(Path(name)):
        raise InputError(f"command: {words[0]!r} was not found; give a program's path, or a name on PATH")
    remedy = f"is not executable; run: chmod +x {words[0]}" if os.sep in name else f"is not on PATH; write ./{name}"
    raise InputError(f"command: {words[0]!r} {remedy}")


def _python_program(words: tuple[str, ...], python: PythonCommand, directory: Path) -> Program:
    start, main, args = python
    target = Target(command=words)
    if start.kind == "module":
        return Program(target, main, args, str(directory), start=start, name="-m")
    if start.kind == "code":
        _require_valid(main, CODE_NAME)
        return Program(target, CODE_NAME, args, str(directory), main, start, name="-c")
    script = _script(main, args, directory)
    is_only_a_script = start == PythonStart() and main.endswith(".py")
    return script if is_only_a_script else replace(script, target=target, start=start)


def _require_python(path: Path) -> None:
    """Raise unless the file is a valid Python script. An engine set would take seconds to say the same."""
    if not is_file(path):
        near = difflib.get_close_matches(str(path), cards(), n=1) if not path.suffix else []
        remedy = f"did you mean the reproducer {near[0]}?" if near else "give the path of a Python script"
        raise InputError(f"script: {str(path)!r} is not a file; {remedy}")
    try:
        with path.open("rb") as file:
            source = file.read(MAX_SCRIPT_BYTES + 1)
    except OSError as error:
        raise InputError(f"script: {str(path)!r} cannot be read: {error.strerror}") from None
    if source.startswith(b"\x7fELF"):
        raise InputError(f"script: {str(path)!r} is a native program; put it after -- (in Python, in a list)")
    if len(source) > MAX_SCRIPT_BYTES:
        raise InputError(f"script: {str(path)!r} is over {MAX_SCRIPT_BYTES >> 20} MiB; give a Python script")
    _require_valid(source, str(path))


def _require_valid(source: str | bytes, name: str) -> None:
    try:
        compile(source, name, "exec", dont_inherit=True)
    except SyntaxError as error:
        line = f" at line {error.lineno}" if error.lineno else ""
        raise InputError(f"script: {name!r} is not valid Python{line}: {error.msg}") from None
    except ValueError as error:
        raise InputError(f"script: {name!r} is not valid Python: {error}") from None


def kinds_of_memory(settings: Settings, builtin: bool) -> set[str]:
    """Return the kinds of memory that the settings alone call for. A script's own are checked on its ranks."""
    kinds = {"managed"} if settings.unified_memory else set()
    if builtin:
        kinds |= {settings.placement, settings.receiving_placement}
        kinds |= {"pinned"} if settings.staging and kinds != {"host"} else set()
    return kinds - {"device", "pool"} if settings.unified_memory else kinds


def idle_reasons(settings: Settings, target: Target, backend: str) -> dict[str, str]:
    """Return the settings that were changed but cannot apply, each with the reason."""
    changed = settings.differences(Settings())
    builtin, card, reasons = target.builtin, target.reproducer, {}
    if backend == "emulated" and target.command:
        reasons["sanitizer"] = "without an NVIDIA GPU"
    elif backend == "emulated":
        reasons["sanitizer"] = "on the emulated device, which checks every index itself"
        reasons["gpu_core"] = "on the emulated device, which names a faulting kernel's thread and line itself"
    if not settings.checks:
        reasons["races"] = reasons["values"] = "while checks is off"
    if target.command:
        reasons |= dict.fromkeys(
            ("unified_memory", "gpu_binding"), "on a native command, which makes its own CUDA calls"
        )
    if not settings.gpu_support:
        reasons["ipc"] = "while GPU support is off"
    elif backend == "emulated" and not target.command:
        reasons["ipc"] = "on the emulated device, which has no IPC path"
    sides = {settings.placement, settings.receiving_placement}
    if not builtin:
        whose = "this reproducer" if card else "your own program"
        reasons |= dict.fromkeys(BUILTIN_ONLY, f"on {whose}; it steers the built-in exchanges")
    else:
        if sides <= {"host", "pinned"}:
            reasons["staging"] = "on buffers that are in host memory already"
        if sides <= {"pinned", "managed"}:
            reasons["unified_memory"] = "on buffers that are not device allocations"
        if settings.placement == "host":
            reasons["sync"] = "on host buffers: a copy to pageable memory always waits"
    idle = changed.keys() - (card.takes if card else ())
    return {name: reason for name, reason in reasons.items() if name in idle}


def idle_settings(settings: Settings, target: Target, backend: str) -> list[str]:
    """Return a sentence for each setting that was changed but cannot apply, or does not apply as it was given."""
    builtin, card = target.builtin, target.reproducer
    notes = [f"{name} has no effect {reason}." for name, reason in idle_reasons(settings, target, backend).items()]
    if card and card.modelled:
        notes.append(f"Modelled in this reproducer: {card.modelled}.")
    if builtin and settings.pattern.endswith("allreduce") and settings.size % 4:
        notes.append(f"size is rounded up to {-(-settings.size // 4) * 4} bytes: the sum is of 32-bit integers.")
    if builtin and settings.ranks == 1 and settings.pattern in ("pingpong", "bcast"):
        notes.append(f"{settings.pattern} moves no data with one rank.")
    return notes
