"""Translates the lab's switches into each MPI library's own variables. docs/settings.md lists them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from gpumpi_lab.model.machine import ONE_GPU_QUEUE, UCX_HOOK_PAUSE, Machine, ProgramKind, Switches
from gpumpi_lab.model.settings import Settings

Variables = dict[str, str | None]

_FALSE = ("0", "false", "no", "off", "disable", "disabled", "f", "n")
_UCX_CUDA = ("cuda", "cuda_copy", "cuda_ipc", "gdr_copy")
_NO_ACCELERATOR = ("null", "^cuda")
_NO_MESSAGE_IS_THIS_LARGE = str(2**31 - 1)
# From these releases on, the IPC threshold is compared with the size of the buffer's whole allocation, which may be
# more than any int. That comparison is unsigned, so nothing reaches -1.
_THRESHOLD_OF_ALLOCATIONS = {"MPICH": (4, 3), "MVAPICH": (4,)}
_NO_ALLOCATION_IS_THIS_LARGE = "-1"
# Probing for networks costs a second in Open MPI's MPI_Init. A built-in exchange on one host needs none of them.
_NO_NETWORKS = "^tcp,ofi,uct,usnic,openib"
# That second is all libfabric's, which on one host carries only one-sided calls.
_NO_LIBFABRIC = "^ofi"
_SHARED_BYTES_PER_RANK = 64 << 20  # with less, shared memory may give out, and MPI then needs TCP
_NO_EFFECT = "gpu_support has no effect"
_EMULATION_STANDS_IN = "for Python programs the emulation plays the part of a GPU-aware MPI"
_ON_AMD = (
    "The GPUs here are AMD's, on which numba.cuda kernels cannot run, so Python programs get the emulated device. "
    "Native commands use the real GPUs."
)


@dataclass(frozen=True)
class Dialect:
    """This lists the variables by which one MPI library's GPU features are switched."""

    name: str
    banner: str  # matches the version text; its group is the release
    switch: str
    ipc: Mapping[str, tuple[str | None, str]]  # each variable's value for on, and for off
    positions: tuple[str, str] = ("1", "0")
    when_on: Mapping[str, str] = field(default_factory=dict)
    managed: Mapping[str, str] = field(default_factory=dict)
    aborts_without_cuda: bool = False  # if switched on in a build that has none


def _on_off(*names: str) -> dict[str, tuple[str | None, str]]:
    return dict.fromkeys(names, ("1", "0"))


# Cray and MVAPICH come before MPICH, from which they derive.
DIALECTS = (
    Dialect(
        "Cray MPICH",
        r"CRAY MPICH version ([\d.]+)",
        "MPICH_GPU_SUPPORT_ENABLED",
        _on_off("MPICH_GPU_IPC_ENABLED"),
        managed={"MPICH_GPU_MANAGED_MEMORY_SUPPORT_ENABLED": "1"},
        aborts_without_cuda=True,
    ),
    Dialect(
        "MVAPICH2",
        r"MVAPICH2\S*\s*(?:Version\s*:)?\s*([\d.]*)",
        "MV2_USE_CUDA",
        _on_off("MV2_CUDA_IPC"),
        managed={"MV2_CUDA_ENABLE_MANAGED": "1"},
        aborts_without_cuda=True,
    ),
    Dialect(
        "MVAPICH",
        r"MVAPICH\S*\s*(?:Version\s*:)?\s*([\d.]*)",
        "MVP_ENABLE_GPU",
        {
            "MVP_CH4_IPC_GPU_P2P_THRESHOLD": (None, _NO_MESSAGE_IS_THIS_LARGE),
            "MVP_CH4_IPC_MAP_REPEAT_ADDR": (None, "0"),
        },
    ),
    Dialect(
        "Open MPI",
        r"^Open MPI v([\d.]+)",
        "OMPI_MCA_opal_cuda_support",
        _on_off("OMPI_MCA_btl_smcuda_use_cuda_ipc"),
        positions=("true", "false"),
        aborts_without_cuda=True,
    ),
    Dialect(
        "Intel MPI",
        r"^Intel\(R\) MPI Library ([\d.]*)",
        "I_MPI_OFFLOAD",
        _on_off("I_MPI_OFFLOAD_IPC"),
        when_on={"I_MPI_OFFLOAD_MODE": "cuda"},
    ),
    Dialect(
        "MPICH",
        r"^MPICH Version\s*:\s*([\d.]+)",
        "MPIR_CVAR_ENABLE_GPU",
        {
            "MPIR_CVAR_CH4_IPC_GPU_P2P_THRESHOLD": (None, _NO_MESSAGE_IS_THIS_LARGE),
            "MPIR_CVAR_CH4_IPC_MAP_REPEAT_ADDR": (None, "0"),
        },
    ),
)


def recognise(version: str) -> tuple[Dialect | None, str]:
    """Return the dialect for a version text, and the library's name with its release."""
    for dialect in DIALECTS:
        if match := re.search(dialect.banner, version):
            return dialect, f"{dialect.name} {match[1]}".strip()
    return None, version.partition("\n")[0][:60]


def switches_for(settings: Settings, machine: Machine, kind: ProgramKind = "built-in") -> Switches:
    """Return the variables and notes for these settings on this machine.

    An inherited variable is kept unless it goes against a switch, and `env` overrides the switches.
    """
    dialect, library = recognise(machine.mpi_version)
    if not dialect:
        note = f"gpu_support and ipc have no effect on {library}, whose variables the lab does not know; use env."
        return Switches(library, dict(settings.env), settings.gpu_support, "this MPI's own switch", (note,))
    native = kind == "native"
    variables = _variables(dialect, library, settings, machine) | _speed_ups(dialect, settings, machine, kind)
    notes, support = [], settings.gpu_support
    # Cray's GPU support is a library that each program links, so mpi4py's lack of it says nothing of a native one.
    if support and machine.mpi_has_cuda is False and not (native and dialect.name == "Cray MPICH"):
        if dialect.aborts_without_cuda:
            variables[dialect.switch] = None if dialect.name == "Open MPI" else dialect.positions[1]
        notes.append(_without_cuda(dialect, library, emulated=machine.backend == "emulated" and not native))
    elif support and _intel_cannot_offload(dialect, machine):
        notes.append(_without_a_gpu(dialect, library, native))
    if machine.amd_gpu and not native:
        notes.append(_ON_AMD)
    for name, theirs in machine.inherited.items():
        if name in variables and name not in settings.env and (ours := variables[name]) != theirs:
            change = "removed" if ours is None else f"changed to {ours}"
            notes.append(f"Your {name}={theirs} was {change}, to match the settings; give it in env to keep it.")
    overridden = [name for name, value in settings.env.items() if variables.get(name, value) != value]
    notes += [f"env sets {name}, which overrides the lab's own value." for name in overridden]
    if dialect.switch in settings.env:
        support = settings.env[dialect.switch].lower() not in _FALSE
    if dialect.name == "Open MPI":
        support = support and not _open_mpi_kept_from_gpu({**machine.inherited, **variables, **settings.env})
    to_set = {name: value for name, value in variables.items() if value is not None or name in machine.inherited}
    return Switches(library, to_set | dict(settings.env), support, _how_to_enable(dialect), tuple(notes))


def switches_in(variables: Mapping[str, str], version: str, says_aware: bool | None) -> Switches:
    """Return the switches as a recorded job's own variables, and its MPI's defaults, have left them."""
    dialect, library = recognise(version)
    if not dialect:
        return Switches(library or "its MPI", {}, True, "this MPI's own switch")
    if dialect.switch in variables:
        support = variables[dialect.switch].lower() not in _FALSE
    else:
        support = dialect.name in ("Open MPI", "MPICH") if says_aware is None else says_aware
    if dialect.name == "Open MPI":
        support = support and not _open_mpi_kept_from_gpu(variables)
    return Switches(library, {}, support, _how_to_enable(dialect))


def _variables(dialect: Dialect, library: str, settings: Settings, machine: Machine) -> Variables:
    support, inherited = settings.gpu_support, machine.inherited
    if _intel_cannot_offload(dialect, machine):
        # Off is its default, so only an inherited switch can need changing.
        must_change = not support and dialect.switch in inherited
        return _switched(inherited, dialect.switch, *dialect.positions, False) if must_change else {}
    variables = _switched(inherited, dialect.switch, *dialect.positions, support)
    if support:
        variables |= {name: inherited.get(name, value) for name, value in dialect.when_on.items()}
        for name, (on, off) in dialect.ipc.items():
            variables |= _switched(inherited, name, on, _for_release(off, library), settings.ipc)
        if settings.unified_memory or "managed" in (settings.placement, settings.recv_placement):
            variables |= dialect.managed
    if dialect.name == "Open MPI":
        # Whether ob1 or UCX will carry the messages is decided in MPI_Init, so both are told.
        variables["OMPI_MCA_mpi_cuda_support"] = None  # a synonym, which would fight the switch
        variables["UCX_TLS"] = ucx_transports(inherited.get("UCX_TLS"), support, settings.ipc)
        if not library.startswith("Open MPI 4"):
            accelerator = inherited.get("OMPI_MCA_accelerator")
            for_gpus = None if accelerator in _NO_ACCELERATOR else accelerator
            variables["OMPI_MCA_accelerator"] = for_gpus if support else "null"
    return variables


def _intel_cannot_offload(dialect: Dialect, machine: Machine) -> bool:
    """Return whether this is Intel MPI without CUDA or a GPU. Told to use them, it warns or crashes in MPI_Init."""
    return dialect.name == "Intel MPI" and (machine.mpi_has_cuda is False or machine.backend != "cuda")


def _for_release(value: str, library: str) -> str:
    """Return the value that switches IPC off in this release of the library, given the one for older releases."""
    name, _, release = library.rpartition(" ")
    first = _THRESHOLD_OF_ALLOCATIONS.get(name)
    if value == _NO_MESSAGE_IS_THIS_LARGE and first and tuple(map(int, re.findall(r"\d+", release))) >= first:
        return _NO_ALLOCATION_IS_THIS_LARGE
    return value


def _switched(inherited: Mapping[str, str], name: str, on: str | None, off: str, is_on: bool) -> Variables:
    """Return the variable with its value for this position. An inherited value that means the same stays."""
    if (theirs := inherited.get(name)) is not None:
        means_off = theirs.lower() in _FALSE if off in _FALSE else theirs == off
        if means_off != is_on:
            return {name: theirs}
    return {name: on if is_on else off}


def _speed_ups(dialect: Dialect, settings: Settings, machine: Machine, kind: ProgramKind) -> Variables:
    """Return the variables that shorten a rank's start in ways that this kind of program cannot notice."""
    if kind not in ("built-in", "plain script"):
        return {}
    variables: Variables = dict([UCX_HOOK_PAUSE]) if machine.ucx_pauses else {}
    # With `sync` on, a built-in exchange waits for its one stream before each MPI call, so nothing is there to overlap.
    if kind == "built-in" and settings.sync and machine.backend == "cuda":
        variables |= [ONE_GPU_QUEUE]
    if dialect.name == "Open MPI" and machine.shared_memory_only:
        has_room = machine.shared_memory_bytes >= settings.ranks * _SHARED_BYTES_PER_RANK
        if kind == "built-in":
            variables["OMPI_MCA_btl"] = _NO_NETWORKS if has_room else _NO_LIBFABRIC
        elif not machine.transports_configured:
            variables["OMPI_MCA_btl"] = _NO_LIBFABRIC
    return {name: value for name, value in variables.items() if name not in {**machine.inherited, **settings.env}}


def ucx_transports(inherited: str | None, support: bool, ipc: bool) -> str | None:
    """Return UCX_TLS with no more changed than it takes to put CUDA's transports in or leave them out."""
    names = [name for name in (inherited or "").removeprefix("^").split(",") if name]
    needed = ["cuda_copy", "cuda_ipc"] if support and ipc else ["cuda_copy"] if support else []
    if names and "all" not in names and not (inherited or "").startswith("^"):
        names = _listed_transports(names, needed)
        return ",".join(names) if names else "^cuda"
    if "all" in names:
        if support and ipc:
            return inherited
        names = []
    if support:
        names = [name for name in names if name not in ("cuda", *needed)]
    barred = "cuda" if not support else None if ipc else "cuda_ipc"
    names += [barred] if barred and barred not in names else []
    return "^" + ",".join(names) if names else None


def _listed_transports(names: list[str], needed: list[str]) -> list[str]:
    """Return a list of the transports to use, with those of CUDA's that are needed, and none that is switched off."""
    if not needed:
        return [name for name in names if name not in _UCX_CUDA]
    if "cuda_ipc" not in needed:
        names = ["cuda_copy" if name == "cuda" else name for name in names if name != "cuda_ipc"]
    return names if "cuda" in names else list(dict.fromkeys(names + needed))


def _open_mpi_kept_from_gpu(variables: Mapping[str, str | None]) -> bool:
    """Return whether these variables keep Open MPI from GPU memory, whatever its own switch says."""
    if variables.get("OMPI_MCA_pml") != "ucx":
        return variables.get("OMPI_MCA_accelerator") in _NO_ACCELERATOR
    transports = variables.get("UCX_TLS") or "all"
    names_cuda = not {"cuda", "cuda_copy", "all"}.isdisjoint(transports.removeprefix("^").split(","))
    return names_cuda == transports.startswith("^")


def _without_cuda(dialect: Dialect, library: str, emulated: bool) -> str:
    """Return the note for GPU support that is switched on in a library that has none."""
    lack = f"{library} has no CUDA support here"
    if dialect.aborts_without_cuda:
        lack += f" and would abort on {dialect.switch}={dialect.positions[0]}"
    return f"{lack}, so {_EMULATION_STANDS_IN if emulated else _NO_EFFECT}."


def _without_a_gpu(dialect: Dialect, library: str, native: bool) -> str:
    """Return the note for GPU support that is left off because the library might not start with it."""
    left_off = f"{dialect.switch} was not set, since {library} can crash on it without a GPU"
    return f"{left_off}, so {_NO_EFFECT if native else _EMULATION_STANDS_IN}."


def _how_to_enable(dialect: Dialect) -> str:
    assignments = {dialect.switch: dialect.positions[0], **dialect.when_on}
    text = " and ".join(f"{name}={value}" for name, value in assignments.items())
    return f"{text} (under UCX, keep cuda in UCX_TLS)" if dialect.name == "Open MPI" else text
