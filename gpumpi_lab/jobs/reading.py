"""Gives a step of a recorded job as a run, by the same analysis as a live one."""

import contextlib
import gc
import json
import re
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import msgspec

from gpumpi_lab.diagnosis.live.blind_spots import unchecked
from gpumpi_lab.diagnosis.live.traces import traces_of
from gpumpi_lab.diagnosis.live.verdict import judge
from gpumpi_lab.diagnosis.phrases import listed
from gpumpi_lab.jobs import ending
from gpumpi_lab.jobs.failures import own_failures
from gpumpi_lab.jobs.folders import StepFolder, step_to_show, steps_in
from gpumpi_lab.jobs.node_file import NodeFile, NodeFlag
from gpumpi_lab.jobs.ranks import evidence_of, mpi_version
from gpumpi_lab.jobs.resolved import StepSymbols
from gpumpi_lab.jobs.step import Step
from gpumpi_lab.launch.dialects import recognise, switches_in
from gpumpi_lab.model.errors import InputError
from gpumpi_lab.model.events import GPU_ONLY_KINDS
from gpumpi_lab.model.evidence import Evidence, RankEvidence
from gpumpi_lab.model.machine import Machine
from gpumpi_lab.model.run import RunRecord, Snapshot
from gpumpi_lab.model.secrets.records import hider_for, without_secrets
from gpumpi_lab.model.settings import Settings
from gpumpi_lab.model.target import Target
from gpumpi_lab.rank import gpu_cores
from gpumpi_lab.rank.supervisor.sites import Sites

MAX_NAMED = 8  # steps, or damaged parts
MAX_GPU_CORES = 2


class StepEvidence(NamedTuple):
    """This is what a step's folder tells, before it is judged."""

    step: Step
    evidence: Evidence
    unchecked: list[str]
    is_alive: bool


def read_job(folder: Path) -> RunRecord:
    """Return the step of a job's folder that matters most, or the one step whose folder this is."""
    if not (steps := steps_in(folder)):
        raise InputError(f"{folder} is a folder, but holds no recorded job; give one that `gpumpi-lab record` wrote")
    shown = step_to_show(steps)
    with _without_collections():
        step, evidence, sentences, is_alive = gather(shown.path)
        verdict = judge(evidence)
    first, began = step.first, datetime.fromtimestamp(step.first.header.began).astimezone()
    run = RunRecord(
        id=f"{began:%Y%m%d-%H%M%S}-{re.sub(r'[^A-Za-z0-9_-]', '-', shown.path.absolute().name)}"[:64],
        backend="cuda" if evidence.machine.backend == "cuda" else None,
        seconds=round(evidence.seconds, 2),
        settings=evidence.settings,
        target=evidence.target,
        mpi=recognise(evidence.machine.mpi_version)[1] or None,
        began=began.isoformat(timespec="milliseconds"),
        environment=first.variables,
        notes=[*(_on_ending_it(step, evidence) if is_alive else ()), *_on_other_steps(steps, shown)],
        unchecked=[*sentences, *unchecked(evidence)],
        job_folder=str(shown.path.absolute()),
        snapshot=Snapshot(evidence.target.command[0], evidence.target.command[1:], first.entry("directory")),
        traces=traces_of(evidence.ranks, verdict.first_failure),
        checksums=[rank.checksums for rank in evidence.ranks if rank.checksums],
        **vars(verdict),
    )
    hider = hider_for(run)  # as in a live run, it is the verdict that gets pasted elsewhere
    return replace(run, summary=hider.hide(run.summary), findings=[without_secrets(f, hider) for f in run.findings])


@contextlib.contextmanager
def _without_collections() -> Iterator[None]:
    """Pause the garbage collector, whose passes over millions of new events would take as long as reading them."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def gather(folder: Path) -> StepEvidence:
    """Read a step's evidence, and keep in its folder what had to be looked up."""
    step = Step(folder)
    symbols = StepSymbols(folder, step.nodes, step.first.entry("directory"))
    sites, failures, silent = Sites(symbols), own_failures(step), set(step.silent_nodes())
    ranks = tuple(evidence_of(step, number, failures.get(number), silent, sites) for number in range(step.size))
    ranks = _with_kernel_faults(step, ranks, symbols)
    symbols.keep_source_around({frame for rank in ranks if rank.raised for frame in rank.raised.stack})
    has_completed = all(rank.returncode == 0 for rank in ranks)
    job = symbols.resolved.job or (None if has_completed else ending.ask_slurm(step))
    if job and (job.ended or not step.unfinished_nodes):  # how the job ends later says nothing of this step
        symbols.resolved.job = job
    symbols.save()
    alive = ending.is_alive(step, job)
    machine = Machine("cuda" if any(map(_has_used_a_gpu, ranks)) else "none", mpi_version(step), None, {})
    switches = switches_in(step.first.variables, machine.mpi_version, ranks[min(step.ranks)].mpi_says_aware)
    settings, refused = _settings_of(step)
    evidence = Evidence(
        ending.stop_reason(step, ranks, alive),
        step.last_heard - step.began,
        replace(settings, ranks=step.size, gpu_support=switches.gpu_support, timeout=None),
        Target(command=_command_of(step)),
        machine,
        switches,
        ranks,
        sources=symbols.sources(),
        step_ending=ending.ending_of(step, failures, job, alive),
    )
    damage = step.damage if len(step.damage) <= MAX_NAMED else [*step.damage[: MAX_NAMED - 1], step.damage[-1]]
    sentences = [*damage, symbols.damage, refused, *sites.unchecked()[:MAX_NAMED], *_on_missing_evidence(step, silent)]
    return StepEvidence(step, evidence, list(filter(None, sentences)), alive)


def _has_used_a_gpu(rank: RankEvidence) -> bool:
    """Judge by the first and the last few events, since a large job has millions."""
    return bool(rank.gpu_errors) or any(
        not event.is_mpi or any(argument.kind in GPU_ONLY_KINDS for _, argument in event.arguments)
        for event in (*rank.events[:16], *rank.events[-16:])
    )


def _with_kernel_faults(step: Step, ranks: tuple[RankEvidence, ...], symbols: StepSymbols) -> tuple[RankEvidence, ...]:
    """Add what the first failed ranks' GPU core dumps show."""
    faults = symbols.resolved.kernel_faults
    if step.first.entry("gpu_core") == "on" and not faults and (debugger := gpu_cores.find_debugger()):
        failed = sorted((rank for rank in ranks if rank.failed_at), key=lambda rank: rank.failed_at or 0)
        for rank in failed[:MAX_GPU_CORES]:
            core = step.folder / f"rank-{step.ranks[rank.rank].header.rank}.gpu.core"
            if fault := gpu_cores.read_core_file(debugger, core, sorted(symbols.resolved.context)):
                faults[rank.rank] = fault
    return tuple(replace(rank, kernel_fault=faults[rank.rank]) if rank.rank in faults else rank for rank in ranks)


def _settings_of(step: Step) -> tuple[Settings, str]:
    """Return the settings, and a sentence if one of them makes no sense. `gpumpi-record` cannot check them all."""
    description = step.first.description
    settings = Settings()
    try:
        settings = settings.updated({name: step.first.entry(name) for name in ("checks", "races", "gpu_core")})
        settings = settings.updated({"values": step.first.entry("values") or "off"})
        return settings.updated({"ignore": description.get("ignore", [])}), ""
    except InputError as error:
        return settings, f"A setting of the job was left out: {error}."


def _command_of(step: Step) -> tuple[str, ...]:
    with contextlib.suppress(ValueError, RecursionError, msgspec.ValidationError):
        if command := msgspec.convert(json.loads(step.first.entry("command")), tuple[str, ...]):
            return command
    return (step.first.entry("program") or "the program",)


def _on_missing_evidence(step: Step, silent: set[NodeFile]) -> Iterator[str]:
    """Yield sentences on what the nodes have not written."""
    if hosts := sorted({node.host for node in step.nodes if node in silent}):
        more = f" and {len(hosts) - MAX_NAMED} more" if len(hosts) > MAX_NAMED else ""
        yield f"The evidence from {', '.join(hosts[:MAX_NAMED])}{more} ends before that of the other nodes."
    if any(node.has(NodeFlag.BRIEF) for node in step.nodes):
        yield "Some ranks have left only a summary of their last calls, which cannot prove a deadlock."
    yield "A recorded job's output is not kept. To read it for causes, give it to `gpumpi-lab diagnose`."


def _on_ending_it(step: Step, evidence: Evidence) -> list[str]:
    """Say of a living job that its deadlock still holds the nodes. The verdict alone reads as if it were over."""
    assert evidence.step_ending
    if evidence.stop_reason != "standstill" or evidence.step_ending.signal or evidence.step_ending.ended_by_lab:
        return []
    job = step.first.variables.get("SLURM_JOB_ID", "")
    how = f"`scancel {job}` ends it" if job.isdecimal() else "Stop its launcher to end it"
    return [f"The job was still running at its last report. {how}; `record --end-on-deadlock` would have done so."]


def _on_other_steps(steps: list[StepFolder], shown: StepFolder) -> list[str]:
    others = [f"{step.path.name}{' (failed)' if step.has_failed else ''}" for step in steps if step is not shown]
    if not others:
        return []
    named = listed(
        others if len(others) <= MAX_NAMED else [f"{len(others) - MAX_NAMED} more", *others[-MAX_NAMED:]], "and"
    )
    return [f"This is {shown.path.name}. The job's folder also holds {named}; give one of those folders to see it."]
