"""Drives a gdb or cuda-gdb that runs a live program, through its machine interface."""

import contextlib
import marshal
import os
import select
import shlex
import signal
import subprocess
import sys
import time
from collections import deque
from pathlib import Path
from typing import Any

from pygdbmi.gdbmiparser import parse_response

from gpumpi_lab.linux.memory_file import memory_file
from gpumpi_lab.linux.process_tree import unreaped_status
from gpumpi_lab.model.errors import LabError

READ_BYTES = 1 << 16
EXIT_SECONDS = 2.0
LOOK_SECONDS = 0.25  # between looks for a death that gdb has missed
MAX_TEXT_CHARACTERS = 200

_SETTINGS = (
    "breakpoint pending off",
    "confirm off",
    "debuginfod enabled off",
    "disable-randomization off",  # as in an ordinary run
    "cuda api_failures hide",  # MPI asks CUDA about every pointer, and is refused for those of the host
    "fortran repack-array-slices on",
    "may-call-functions off",
    "pagination off",
    "print frame-arguments none",
    "print thread-events off",
    f"print elements {MAX_TEXT_CHARACTERS}",
    "startup-with-shell on",  # which an exec-wrapper needs
    "unwindonsignal on",
    "unwind-on-terminating-exception on",
    "width 0",
)
# The first is the supervisor's request for a stack.
_PASSED_SIGNALS = "SIG32 SIG33 SIG34 SIGHUP SIGPIPE SIGTERM SIGUSR1 SIGUSR2 SIGCONT"

Payload = dict[str, Any]


class GdbError(LabError):
    """gdb has refused a command. The message is its own."""


class GdbGone(LabError):
    """gdb has ended without being told to."""


def quoted(text: str) -> str:
    """Return the text as one argument of the machine interface, whatever it holds."""
    safe = (chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\{byte:03o}" for byte in os.fsencode(text))
    return f'"{"".join(safe)}"'


class Gdb:
    """This owns one gdb process, which is the parent of the program. It takes commands only while that is stopped."""

    def __init__(self, debugger: str, path: str, words: list[str]) -> None:
        """Start the debugger, and prepare it to run the program with this process's variables and streams."""
        self.pid = 0  # of the program, once it runs
        self.stops: deque[Payload] = deque()  # that nobody has dealt with yet
        self._received, self._console = b"", list[str]()
        self._result: Payload | None = None
        streams = [os.dup(number) for number in range(3)]
        orders = memory_file("command")
        os.write(orders, marshal.dumps((path, words, dict(os.environ), streams, os.getpgrp())))
        os.lseek(orders, 0, os.SEEK_SET)
        for descriptor in (*streams, orders):
            os.set_inheritable(descriptor, True)
        # gdb has a Python of its own, which must import neither from the user's folders nor from another Python's.
        dropped = ("PYTHON", "DEBUGINFOD", "LD_PRELOAD", "GPUMPI_LAB_")
        variables = {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
        self._process = subprocess.Popen(
            [debugger, "-nx", "-quiet", "--interpreter=mi"],
            env={**variables, "SHELL": "/bin/sh"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            close_fds=False,  # the launcher's PMI connection is an inherited descriptor
        )
        for descriptor in (*streams, orders):
            os.close(descriptor)
        assert self._process.stdin and self._process.stdout
        self._input, self._output = self._process.stdin.fileno(), self._process.stdout.fileno()
        self._name, self._last_words = Path(debugger).name, ""
        for setting in _SETTINGS:
            with contextlib.suppress(GdbError):  # no gdb has them all
                self.ask(f"-gdb-set {setting}")
        self.console(f"handle {_PASSED_SIGNALS} nostop noprint pass")
        starter = [sys.executable, "-I", "-S", str(Path(__file__).with_name("starter.py")), str(orders)]
        self.console(f"set exec-wrapper {shlex.join(starter)}")

    def ask(self, command: str, seconds: float | None = None) -> Payload:
        """Return a command's result. After so many seconds, interrupt the program, in which it has called something."""
        self._result, self._console = None, []
        with contextlib.suppress(BrokenPipeError):  # which the next read finds too
            os.write(self._input, f"{command}\n".encode())
        give_up, is_late = None if seconds is None else time.monotonic() + seconds, False
        while (result := self._take_result()) is None:
            left = None if give_up is None or is_late else max(give_up - time.monotonic(), 0)
            if select.select([self._output], [], [], left)[0]:
                self.read()
            else:
                is_late = True
                self.interrupt()
        payload = result["payload"] or {}
        if result["message"] == "error":
            raise TimeoutError if is_late else GdbError(payload.get("msg", "gdb gave no reason"))
        return dict(payload)

    def _take_result(self) -> Payload | None:
        return self._result

    def console(self, command: str) -> str:
        """Return what one of the commands that the machine interface lacks prints."""
        self.ask(f"-interpreter-exec console {quoted(command)}")
        return "".join(self._console)

    def evaluate(self, expression: str, seconds: float | None = None, language: str = "") -> str:
        option = f"--language {language} " if language else ""
        return str(self.ask(f"-data-evaluate-expression {option}{quoted(expression)}", seconds)["value"])

    def read(self) -> None:
        """Wait for gdb to write something, and take it in."""
        if not (data := os.read(self._output, READ_BYTES)):
            raise GdbGone(f"{self._name} ended unexpectedly{self._last_words}")
        *lines, self._received = (self._received + data).split(b"\n")
        for line in lines:
            self._take(line.decode(errors="replace").rstrip())

    def _take(self, line: str) -> None:
        if line.startswith(("=library-", "=breakpoint-", "(gdb)")) or not line:
            return  # there are many of these, and parsing is slow
        record = parse_response(line)
        match record["type"], record["message"]:
            case "result", _:
                self._result = record
            case "notify", "stopped":
                self.stops.append(record["payload"] or {})
            case "notify", "thread-group-started":
                self.pid = int(record["payload"]["pid"])
            case "console", _:
                self._console.append(record["payload"])
            case "output", _:
                self._last_words = f": {line[:MAX_TEXT_CHARACTERS]}"

    def listen(self, *others: int) -> list[int]:
        """Wait a moment for news of the program, and take it in. Without any, return the `others` that can be read.

        gdb notices the program's end only while it lets that run. A program can also be killed while it is held, or
        end in one thread while gdb resumes the rest. Such an end is added to `stops` here.
        """
        readable = select.select([self._output, *others], [], [], LOOK_SECONDS)[0]
        if self._output in readable:
            self.read()
            return []
        if (status := unreaped_status(self.pid)) is not None:
            self.stops.append({"reason": "died", "status": status})
            return []
        return readable

    def next_stop(self) -> Payload:
        while not self.stops:
            self.listen()
        return self.stops.popleft()

    def interrupt(self) -> None:
        """Stop the program. gdb keeps the signal from it."""
        if self.pid:
            with contextlib.suppress(ProcessLookupError):  # its end is about to be reported
                os.kill(self.pid, signal.SIGINT)

    def close(self) -> None:
        """End gdb, and with it the program."""
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            os.write(self._input, b"-gdb-exit\n")
            self._process.wait(EXIT_SECONDS)
        self._process.kill()
