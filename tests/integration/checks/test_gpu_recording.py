"""CUDA C++, CuPy, PyTorch and numba on a real GPU, seen through CUPTI."""

import importlib.util
import os
import shutil
import subprocess

import pytest
from support import DATA, orders
from support.native import COMPILERS

from gpumpi_lab import Lab

pytestmark = pytest.mark.gpu

TWO_KERNELS = """
    @cuda.jit
    def gather(out, indices):
        for _ in range(200000):
            cuda.nanosleep(100)
        out[indices[0]] = 1  # far outside

    @cuda.jit
    def scale(out):
        out[0] *= 2

    out, near, far = (cuda.to_device(np.array([value])) for value in (1, 0, 1 << 36))
    gather[1, 1](out, near)
    scale[1, 1](out)
    cuda.synchronize()
    if rank == 0:
        gather[1, 1](out, far)
        scale[1, 1](out)
        cuda.synchronize()
"""


@pytest.fixture(scope="module")
def lab():
    with Lab(spares=0) as lab:
        yield lab


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    if not shutil.which("nvcc"):
        pytest.skip("no nvcc")
    path = tmp_path_factory.mktemp("cuda") / "orders"
    command = ["nvcc", "-ccbin", "mpicxx", "-arch=native", "-lineinfo", "-g", "-w", DATA / "gpu" / "orders.cu"]
    subprocess.run([*command, "-lcuda", "-o", path], check=True, env=os.environ | COMPILERS)
    return str(path)


def alarms(run):
    return [(finding.cause, finding.severity) for finding in run.findings if finding.severity != "note"]


def offers(finding):
    return [advice.settings for advice in finding.advice if advice.settings]


@pytest.mark.parametrize(("scenario", "expected"), orders.SETTLED.items())
def test_what_order_alone_settles(lab, program, scenario, expected):
    run = lab.run([program, scenario], gpu_support=True, races="prove" if scenario == "short_message" else "order")
    assert (run.outcome, alarms(run)) == ("ok", [expected] if expected else [])
    assert bool(run.unchecked) == (scenario in ("host_function", "graph"))


@pytest.mark.parametrize("scenario", orders.SUSPECTED)
def test_watching_settles_a_suspicion(lab, program, scenario):
    suspicion, proof = orders.SUSPECTED[scenario]
    run = lab.run([program, scenario], gpu_support=True)
    assert alarms(run) == [suspicion] and offers(run.findings[0]) == [{"races": "prove"}]
    run = lab.run([program, scenario], gpu_support=True, races="prove")
    assert (run.outcome, alarms(run)) == ("ok", [proof] if proof else [])


def test_a_fault_that_the_program_never_asks_about(lab, program):
    run = lab.run([program, "unchecked_fault"], gpu_support=True)
    finding = run.findings[0]
    assert (finding.cause, finding.confidence, finding.ranks) == ("illegal-device-access", "certain", [0])
    assert "overrun<<<" in finding.where.text and offers(finding) == [{"gpu_core": True}]


def test_a_core_dump_names_the_line_of_a_native_kernel(lab, program):
    finding = lab.run([program, "unchecked_fault"], gpu_support=True, gpu_core=True).findings[0]
    assert finding.cause == "illegal-device-access" and "Kernel overrun" in finding.summary
    assert "far outside" in finding.where.text and "block (0,0,0)" in finding.summary


def test_a_native_host_access(lab, program):
    finding = lab.run([program, "host_access"], gpu_support=True).findings[0]
    assert finding.cause == "host-access-to-device" and "field[0]" in finding.where.text


def test_a_sanitizer_has_cupti_to_itself(lab, program):
    run = lab.run([program, "memset"], gpu_support=True, sanitizer="memcheck")
    assert run.outcome == "ok" and any("another tool" in sentence for sentence in run.unchecked)


def test_the_first_of_two_unfinished_kernels_is_not_blamed_for_certain(lab, script):
    finding = lab.run(script(TWO_KERNELS)).findings[0]
    assert (finding.cause, finding.confidence) == ("illegal-device-access", "likely")
    assert finding.where.text == "gather[1, 1](out, far)" and "gather or scale" in finding.summary


def test_a_core_dump_names_the_line_of_a_numba_kernel(lab, script):
    finding = lab.run(script(TWO_KERNELS), gpu_core=True).findings[0]
    assert finding.confidence == "certain" and "Kernel gather" in finding.summary
    assert "far outside" in finding.where.text


@pytest.mark.parametrize(
    ("wait", "expected"), [("stream.sync()", None), ("cuda.default_stream().synchronize()", "error")]
)
def test_a_cuda_core_stream_given_to_numba(lab, script, wait, expected):
    body = f"""
        from cuda.core import Device

        @cuda.jit
        def fill(out):
            out[cuda.grid(1)] = 1

        out, total = cuda.device_array(8), np.zeros(8)
        Device().set_current()
        stream = Device().create_stream()
        fill[1, 8, stream](out)
        {wait}
        comm.Sendrecv(out, 1 - rank, recvbuf=total, source=1 - rank)
    """
    run = lab.run(script(body), gpu_support=True)
    assert (run.outcome, alarms(run)) == ("ok", [("stream-race", expected)] if expected else [])


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("cupy_damping_before_wait", "ghost *= 0.5"),
        ("cupy_density_summed_after_sync", None),
        ("torch_forces_sent_too_early", "comm.Send(forces, 1)"),
        ("torch_halo_staged_through_host", None),
    ],
)
def test_array_libraries(lab, name, line):
    if not importlib.util.find_spec(library := name.partition("_")[0]):
        pytest.skip(f"no {library}")
    run = lab.run(DATA / "gpu" / f"{name}.py", gpu_support=True, races="prove" if line else "order")
    found = [(finding.severity, finding.where.text) for finding in run.findings]
    assert (run.outcome, found) == ("ok", [("error", line)] if line else [])


def test_torchs_profiler_still_gets_its_events(lab, script):
    if not importlib.util.find_spec("torch"):
        pytest.skip("no torch")
    body = """
        import torch
        ones = torch.ones(8, device="cuda")
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            (ones + 1).cpu()
        assert any("elementwise" in event.name for event in profile.events())
    """
    run = lab.run(script(body))
    assert run.outcome == "ok" and any("another tool" in sentence for sentence in run.unchecked)


def test_a_new_stream_is_not_taken_for_the_one_that_it_replaces(lab, program):
    assert alarms(lab.run([program, "ordinary_successor"], gpu_support=True)) == []
    assert alarms(lab.run([program, "independent_successor"], gpu_support=True)) == [orders.STREAM_WARNING]
