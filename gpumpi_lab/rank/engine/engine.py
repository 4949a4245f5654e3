"""Runs a rank's process: an ipyparallel engine that waits, with its imports done, before MPI_Init.

An assignment arrives through ipyparallel. A built-in exchange runs with the engine's event loop paused. For a program
of the user's the engine retires first, and so the program has the process to itself, as under mpiexec.
"""

import asyncio
import builtins
import contextlib
import functools
import gc
import importlib
import json
import os
import signal
import subprocess
import sys
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from gpumpi_lab.device.interface import Device, load_device
from gpumpi_lab.linux import process_tree
from gpumpi_lab.model.errors import LabError
from gpumpi_lab.model.machine import SWITCH_PREFIXES, Machine
from gpumpi_lab.native import library_path
from gpumpi_lab.protocol import messages
from gpumpi_lab.protocol.assignment import Assignment
from gpumpi_lab.rank.channel import Channel, in_a_step
from gpumpi_lab.rank.engine import connections
from gpumpi_lab.rank.engine.handover import hand_over

_ENGINE_MODULES = (
    "ipyparallel.engine.app",
    "ipykernel.debugger",
    "ipykernel.compiler",
    "IPython.extensions.storemagic",
)


@contextlib.contextmanager
def _leaving_no_trace() -> Iterator[None]:
    """Undo what IPython does to an interpreter, which a program could notice."""
    environment, path, hook, names = dict(os.environ), list(sys.path), sys.excepthook, set(vars(builtins))
    with warnings.catch_warnings():
        yield
    os.environ.clear()
    os.environ.update(environment)
    sys.path[:], sys.excepthook = path, hook
    for name in vars(builtins).keys() - names:
        delattr(builtins, name)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)


def load(backend: str) -> tuple[Machine, Device]:
    """Do an engine's imports while another process probes the host. Return the machine and its device."""
    gc.disable()  # starting makes many objects and little garbage
    probe = subprocess.Popen([sys.executable, "-P", "-m", "gpumpi_lab.probe.machine", backend], stdout=subprocess.PIPE)
    # Only now, so that the probe runs meanwhile.
    for module in ("gpumpi_lab.rank.engine.runner", "gpumpi_lab.rank.recording.cuda_facade", "numba"):
        importlib.import_module(module)
    _import_ipyparallel()
    output = probe.communicate()[0]
    if probe.returncode:
        sys.exit(f"Looking for the MPI library and the GPU ended with status {probe.returncode}")
    found = json.loads(output.splitlines()[-1])
    if "problem" in found:
        raise LabError(found["problem"])
    # The probe has built it. Finding it now keeps a later edit of a checkout from causing a build within a run.
    with contextlib.suppress(LabError):
        library_path(found["mpi_interface"])
    return Machine(**found, inherited={}), load_device(found["backend"])


def _import_ipyparallel() -> None:
    with _leaving_no_trace(), _without_debugger():
        for module in _ENGINE_MODULES:
            importlib.import_module(module)


@contextlib.contextmanager
def _without_debugger() -> Iterator[None]:
    """Keep debugpy from being imported. An engine needs no debugger, and it loads slowly."""
    sys.modules["debugpy"] = None  # type: ignore[assignment]
    yield
    del sys.modules["debugpy"]


@_without_debugger()
def _register(order: messages.Register, interactive: bool, names: dict[str, Any]) -> Any:
    from ipykernel.iostream import OutStream
    from ipyparallel.engine.app import IPEngine

    engine = IPEngine.instance(user_ns=names, connection_info_env=json.dumps(order.connection))
    engine.initialize([f"--profile-dir={order.profile}", "--log-level=ERROR"])
    engine.id = order.engine_id
    engine.timeout = 60
    engine.max_heartbeat_misses = 0  # the supervisor ends this process when the client goes
    # The nanny tells `%%px` of a death. For a run, the supervisor does that and says more.
    engine.enable_nanny = interactive
    if interactive:
        # ipykernel's capture of descriptors 1 and 2 would lose what C code writes just before a crash.
        uncaptured = {"__init__": functools.partialmethod(OutStream.__init__, watchfd=False)}
        engine.out_stream_factory = type("PythonOutStream", (OutStream,), uncaptured)
    else:
        engine.redirect_output = lambda iopub_socket: None
    engine.loop.run_sync(engine.register)
    return engine


def main(backend: str, role: str, machine: Machine | None = None) -> None:
    """Register with the controller, and run assignments. A fork server passes the `machine` that it has probed."""
    process_tree.rename("gpumpi-engine")
    channel = Channel()
    for name in ("IPP_CLUSTER_ID", "IPP_PROFILE_DIR"):  # ipyparallel's launchers add these, with no value
        if not os.environ.get(name):
            os.environ.pop(name, None)
    if in_a_step():
        connections.hold_open()
    try:
        machine, device = (machine, load_device()) if machine else load(backend)
    except LabError as error:
        channel.note(messages.Unfit(str(error)))
        return
    from IPython.core.interactiveshell import InteractiveShell

    from gpumpi_lab.rank.engine.retirement import retire
    from gpumpi_lab.rank.engine.runner import Runner

    inherited = {name: value for name, value in os.environ.items() if name.startswith(SWITCH_PREFIXES)}
    machine = replace(machine, inherited=inherited)
    assignments: asyncio.Queue[Assignment] = asyncio.Queue()
    interactive = role == "interactive"
    with contextlib.nullcontext() if interactive else _leaving_no_trace():
        engine = _register(channel.registration(), interactive, {"_accept_assignment": assignments.put_nowait})
    # This is slow, so it comes after registering, while the controller waits for two heartbeats anyway.
    runner = Runner(channel, machine.backend, device)
    gc.freeze()
    gc.enable()
    channel.note(messages.Ready(engine.id, machine))
    while True:
        assignment = engine.loop.run_sync(assignments.get)
        channel.settle_input(assignment.has_input)
        if interactive:
            runner.prepare_for_cells(assignment, engine.kernel.shell)
            continue
        if assignment.native and assignment.breakpoints is not None:
            retire(engine)  # the process stays, to drive gdb
        if assignment.native or assignment.sanitizer or assignment.start:
            hand_over(channel, assignment, machine.backend)
        InteractiveShell.clear_instance()  # or libraries would take the program for a notebook
        if not assignment.builtin:
            retire(engine)
            channel.give_up_descriptor()
        runner.run(assignment)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2])
