"""The built-in exchanges, through real MPI."""

import pytest
from support import errors

from gpumpi_lab import InputError, Lab
from gpumpi_lab.model.settings import PATTERNS

UCX = {"OMPI_MCA_pml": "ucx", "OMPI_MCA_pml_ucx_tls": "any", "OMPI_MCA_pml_ucx_devices": "any"}


@pytest.mark.parametrize("pattern", PATTERNS)
def test_support_on_passes_in_every_placement(either_lab, pattern):
    for placement in ("host", "pinned", "device", "pool"):
        run = either_lab.run(pattern=pattern, placement=placement)
        if (run.backend, pattern) == ("cuda", "iallreduce") and not run.ok:  # Open MPI sums these on the host
            assert errors(run) == ["mpi-not-gpu-aware"] and placement in ("device", "pool")
            assert "GPU support is on, but Iallreduce" in run.summary
            run = either_lab.run(pattern=pattern, placement=placement, **run.findings[0].advice[0].settings)
        assert run.ok and not run.findings, str(run)


@pytest.mark.parametrize("size", [1, 13, 9528])
def test_odd_sizes(either_lab, size):
    for pattern in ("ring", "halo", "allreduce", "alltoall"):
        assert either_lab.run(pattern=pattern, size=size).ok


def test_managed_and_unified_memory_need_no_support(either_lab, managed_allowed):
    for settings in ({"placement": "managed"}, {"unified_memory": True}, {"unified_memory": True, "placement": "pool"}):
        run = either_lab.run(backend="emulated", gpu_support=False, **settings)
        assert run.ok
        assert run.data_path[0].detail == "1 MiB managed"  # from the pointer: the settings may say device


def test_host_memory_and_staging_need_no_support(either_lab):
    for settings in ({"placement": "host"}, {"placement": "pinned"}, {"staging": True, "pattern": "halo"}):
        assert either_lab.run(gpu_support=False, **settings).ok


@pytest.mark.parametrize(
    ("settings", "call", "kind"),
    [
        ({}, "Sendrecv", "device"),
        ({"size": 64, "placement": "pool"}, "Sendrecv", "pool"),
        ({"pattern": "halo"}, "comm.I", "device"),
        ({"pattern": "allreduce"}, "Allreduce", "device"),
    ],
)
def test_support_off_fails_and_its_fix_works(either_lab, settings, call, kind):
    run = either_lab.run(gpu_support=False, **settings)
    assert run.outcome in ("crash", "error")
    (finding,) = run.findings
    assert finding.cause == "mpi-not-gpu-aware"
    # MPICH's Waitall says only that something failed.
    assert finding.confidence == ("likely" if "ERR_IN_STATUS" in run.summary else "certain")
    assert call in finding.where.text
    assert f"{kind} buffer" in run.summary
    assert [hop.state for hop in run.data_path] == ["passed", "bypassed", "broken", "unreached", "unreached"]
    switch = "OMPI_MCA_opal_cuda_support" if run.mpi.startswith("Open MPI") else "MPIR_CVAR_ENABLE_GPU"
    assert run.variables[switch] in ("false", "0")
    assert switch in finding.advice[0].text
    assert either_lab.run(**settings, **finding.advice[0].settings).ok


@pytest.mark.parametrize(("placement", "recv_placement", "culprit"), [("device", "host", 0), ("host", "device", 1)])
def test_the_side_with_the_device_buffer_is_blamed(either_lab, placement, recv_placement, culprit):
    run = either_lab.run(pattern="pingpong", gpu_support=False, placement=placement, recv_placement=recv_placement)
    assert errors(run) == ["mpi-not-gpu-aware"]
    assert run.findings[0].ranks == [culprit]
    assert ("comm.Send", "comm.Recv")[culprit] in run.findings[0].where.text


@pytest.mark.parametrize("settings", [{}, {"pattern": "halo"}, {"staging": True}])
def test_sync_off_delivers_stale_data(either_lab, settings):
    assert either_lab.run(**settings).ok  # so the right bytes of an earlier run may be lying there
    run = either_lab.run(sync=False, **settings)
    assert run.outcome == "wrong-data"
    assert set(errors(run)) == {"stream-race"}
    assert run.findings[0].advice[0].settings == {"sync": True}


def test_under_ucx(lab):
    assert lab.run(env=UCX).ok
    for settings in ({"size": 64}, {}, {"pattern": "pingpong"}):
        assert errors(lab.run(env=UCX, gpu_support=False, **settings)) == ["mpi-not-gpu-aware"]


@pytest.mark.parametrize("ranks", [1, 3])
def test_other_numbers_of_ranks(ranks):
    with Lab(ranks=ranks, spares=0, placement="pinned", size="8k") as lab:
        for pattern in PATTERNS:
            run = lab.run(pattern=pattern)
            assert run.ok and len(run.ranks) == ranks


def test_a_size_beyond_free_memory(lab):
    with pytest.raises(InputError, match=r"size: 10 TiB needs 40 TiB of \w+ memory, but .* is free; use a size below"):
        lab.run(size="10TiB")
    assert lab.run().ok


@pytest.mark.gpu
def test_ipc_off_on_a_gpu(lab):
    run = lab.run(ipc=False)
    assert run.ok and run.variables["OMPI_MCA_btl_smcuda_use_cuda_ipc"] == "0"


@pytest.mark.gpu
def test_support_on_with_an_mpi_that_has_none(mpich_library, monkeypatch):
    monkeypatch.setenv("MPI4PY_LIBMPI", mpich_library)
    with Lab(backend="cuda") as lab:
        run = lab.run()
        assert errors(run) == ["gpu-support-missing"]
        assert run.findings[0].advice[0].settings == {"staging": True}
        assert lab.run(staging=True).ok
