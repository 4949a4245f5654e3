"""The variables for each MPI, checked against their documented forms. Open MPI, MPICH and Intel MPI are also run."""

import pytest

from gpumpi_lab.launch.dialects import switches_for, ucx_transports
from gpumpi_lab.model.machine import Machine
from gpumpi_lab.model.settings import Settings

CRAY = "MPI VERSION    : CRAY MPICH version 8.1.30.8 (ANL base 3.4a2)"
OPEN_MPI = "Open MPI v5.0.11, package: Open MPI"


def switches(version, inherited=None, has_cuda=True, **settings):
    return switches_for(Settings().updated(settings), Machine("cuda", version, has_cuda, inherited or {}))


def test_ucx_pauses_less_unless_it_is_older_or_the_user_has_chosen():
    name = "UCX_MEM_BISTRO_GRACE_DURATION"

    def pause(inherited=(), knows_it=True, kind="built-in", **settings):
        machine = Machine("cuda", OPEN_MPI, True, dict(inherited), ucx_pauses=knows_it)
        result = switches_for(Settings().updated(settings), machine, kind)
        assert not result.notes
        return result.variables.get(name)

    assert (pause(), pause(env={name: "9ms"})) == ("1ms", "9ms")
    assert pause({name: "9ms"}) is pause(knows_it=False) is pause(kind="native") is pause(kind="python") is None


def test_only_a_built_in_that_waits_for_its_stream_gets_one_gpu_queue():
    name = "CUDA_DEVICE_MAX_CONNECTIONS"

    def queues(inherited=(), backend="cuda", kind="built-in", **settings):
        result = switches_for(Settings().updated(settings), Machine(backend, CRAY, True, dict(inherited)), kind)
        assert not result.notes
        return result.variables.get(name)

    assert (queues(), queues(env={name: "32"})) == ("1", "32")
    assert queues({name: "32"}) is queues(sync=False) is queues(backend="emulated") is None
    assert queues(kind="plain script") is queues(kind="python") is queues(kind="native") is None


@pytest.mark.parametrize(
    ("version", "library", "switch", "on", "off", "ipc", "ipc_off"),
    [
        (CRAY, "Cray MPICH 8.1.30.8", "MPICH_GPU_SUPPORT_ENABLED", "1", "0", "MPICH_GPU_IPC_ENABLED", "0"),
        (OPEN_MPI, "Open MPI 5.0.11", "OMPI_MCA_opal_cuda_support", "true", "false", "UCX_TLS", "^cuda_ipc"),
        ("Open MPI v4.1.8, x", "Open MPI 4.1.8", "OMPI_MCA_opal_cuda_support", "true", "false",
         "OMPI_MCA_btl_smcuda_use_cuda_ipc", "0"),
        ("MPICH Version:\t4.3.0\nMPICH Device: ch4", "MPICH 4.3.0", "MPIR_CVAR_ENABLE_GPU", "1", "0",
         "MPIR_CVAR_CH4_IPC_MAP_REPEAT_ADDR", "0"),
        ("Intel(R) MPI Library 2021.12 for Linux", "Intel MPI 2021.12", "I_MPI_OFFLOAD", "1", "0",
         "I_MPI_OFFLOAD_IPC", "0"),
        ("MVAPICH2 Version      :\t2.3.7", "MVAPICH2 2.3.7", "MV2_USE_CUDA", "1", "0", "MV2_CUDA_IPC", "0"),
        ("MVAPICH Version: 4.0", "MVAPICH 4.0", "MVP_ENABLE_GPU", "1", "0",
         "MVP_CH4_IPC_MAP_REPEAT_ADDR", "0"),
    ],
)  # fmt: skip
def test_each_library_gets_its_own_variables(version, library, switch, on, off, ipc, ipc_off):
    assert switches(version).library == library
    assert switches(version, {switch: off}).variables[switch] == on
    assert switches(version, {switch: on}, gpu_support=False).variables[switch] == off
    assert switches(version, ipc=False).variables[ipc] == ipc_off
    assert f"{switch}={on}" in switches(version).how_to_enable


def test_open_mpi_tells_both_ob1_and_ucx():
    off = switches(OPEN_MPI, gpu_support=False).variables
    assert (off["OMPI_MCA_accelerator"], off["UCX_TLS"]) == ("null", "^cuda")
    on = switches(OPEN_MPI, {"OMPI_MCA_accelerator": "null", "UCX_TLS": "^cuda", "OMPI_MCA_btl": "self,tcp"}).variables
    assert (on["OMPI_MCA_accelerator"], on["UCX_TLS"]) == (None, None)
    assert "OMPI_MCA_btl" not in on
    assert "OMPI_MCA_accelerator" not in switches("Open MPI v4.1.8", gpu_support=False).variables


@pytest.mark.parametrize(
    ("inherited", "support", "ipc", "expected"),
    [
        (None, True, True, None),
        ("all", False, True, "^cuda"),
        ("rc,sm", True, True, "rc,sm,cuda_copy,cuda_ipc"),
        ("^gdr_copy", True, True, "^gdr_copy"),
        ("^gdr_copy", True, False, "^gdr_copy,cuda_ipc"),
        ("rc,sm,cuda_copy,cuda_ipc", True, True, "rc,sm,cuda_copy,cuda_ipc"),
        ("rc,gdr_copy,cuda_copy,cuda_ipc", True, False, "rc,gdr_copy,cuda_copy"),
        ("all", True, True, "all"),
        ("rc,sm,cuda_copy,cuda_ipc", False, True, "rc,sm"),
        ("rc,cuda", True, False, "rc,cuda_copy"),
        ("^tcp", False, True, "^tcp,cuda"),
        ("^tcp,cuda", True, True, "^tcp"),
        ("cuda", False, True, "^cuda"),
    ],
)
def test_a_sites_other_ucx_transports_are_kept(inherited, support, ipc, expected):
    assert ucx_transports(inherited, support, ipc) == expected


def test_an_inherited_variable_stays_unless_it_goes_against_a_switch():
    theirs = {
        "UCX_TLS": "^gdr_copy",
        "OMPI_MCA_opal_cuda_support": "1",
        "OMPI_MCA_accelerator": "cuda",
        "OMPI_MCA_btl_smcuda_use_cuda_ipc": "true",
    }
    on, off = switches(OPEN_MPI, theirs), switches(OPEN_MPI, theirs, gpu_support=False)
    assert on.variables.items() >= theirs.items() and not on.notes
    assert [note.partition(",")[0] for note in off.notes] == [
        "Your UCX_TLS=^gdr_copy was changed to ^gdr_copy",
        "Your OMPI_MCA_opal_cuda_support=1 was changed to false",
        "Your OMPI_MCA_accelerator=cuda was changed to null",
    ]
    threshold = {"MPIR_CVAR_CH4_IPC_GPU_P2P_THRESHOLD": "4096"}
    assert switches("MPICH Version: 4.3.0", threshold).variables.items() >= threshold.items()
    assert "was removed" in switches(OPEN_MPI, {"UCX_TLS": "^cuda"}).notes[0]


@pytest.mark.parametrize(
    ("kind", "facts", "expected"),
    [
        ("built-in", {}, "^tcp,ofi,uct,usnic,openib"),
        ("built-in", {"shared_memory_bytes": 1 << 20}, "^ofi"),
        ("built-in", {"shared_memory_only": False}, None),
        ("plain script", {}, "^ofi"),
        ("plain script", {"transports_configured": True}, None),
        ("python", {}, None),
        ("native", {}, None),
    ],
)
def test_only_transports_that_the_program_cannot_use_are_left_out(kind, facts, expected):
    machine = Machine("cuda", OPEN_MPI, True, {}, **facts)
    assert switches_for(Settings(), machine, kind).variables.get("OMPI_MCA_btl") == expected


def test_env_outranks_a_switch_and_says_so():
    result = switches(CRAY, env={"MPICH_GPU_SUPPORT_ENABLED": "0"})
    assert (result.variables["MPICH_GPU_SUPPORT_ENABLED"], result.gpu_support) == ("0", False)
    assert "overrides" in result.notes[0]
    assert switches(OPEN_MPI, env={"UCX_TLS": "^cuda"}).gpu_support
    assert not switches(OPEN_MPI, env={"UCX_TLS": "^cuda", "OMPI_MCA_pml": "ucx"}).gpu_support


def test_a_build_without_cuda_is_not_made_to_abort():
    assert "OMPI_MCA_opal_cuda_support" not in switches(OPEN_MPI, has_cuda=False).variables
    result = switches(CRAY, {"MPICH_GPU_SUPPORT_ENABLED": "1"}, has_cuda=False)
    assert result.variables["MPICH_GPU_SUPPORT_ENABLED"] == "0"
    assert "gpu_support has no effect" in result.notes[0]


def test_mvapich2_without_cuda_is_not_made_to_abort():
    result = switches("MVAPICH2 Version      :\t2.3.7", has_cuda=False)
    assert result.variables["MV2_USE_CUDA"] == "0"
    assert "would abort on MV2_USE_CUDA=1" in result.notes[0]


@pytest.mark.parametrize(
    ("release", "backend", "has_cuda"), [("2019 Update 9", "cuda", False), ("2021.17", "emulated", None)]
)
@pytest.mark.parametrize("kind", ["built-in", "native"])
def test_intel_mpi_is_not_told_to_offload_without_cuda_or_a_gpu(release, backend, has_cuda, kind):
    def result(inherited=(), **settings):
        machine = Machine(backend, f"Intel(R) MPI Library {release}", has_cuda, dict(inherited))
        return switches_for(Settings(sync=False).updated(settings), machine, kind)  # and so with no variable of CUDA's

    assert result().variables == result(ipc=False).variables == result(gpu_support=False).variables == {}
    assert ("no effect" if kind == "native" or backend == "cuda" else "emulation") in result().notes[0]
    assert result({"I_MPI_OFFLOAD": "1"}).variables == {}
    assert result({"I_MPI_OFFLOAD": "1"}, gpu_support=False).variables == {"I_MPI_OFFLOAD": "0"}
    assert result(env={"I_MPI_OFFLOAD": "2"}).variables == {"I_MPI_OFFLOAD": "2"}


@pytest.mark.parametrize(
    ("version", "prefix", "threshold"),
    [
        ("MPICH Version: 4.2.3", "MPIR_CVAR", "2147483647"),
        ("MPICH Version: 4.3.0", "MPIR_CVAR", "-1"),
        ("MPICH Version: 5.0.1", "MPIR_CVAR", "-1"),
        ("MVAPICH Version: 3.0", "MVP", "2147483647"),
        ("MVAPICH Version: 4.0", "MVP", "-1"),
    ],
)
def test_ipc_off_also_holds_for_a_large_allocation_and_a_reused_address(version, prefix, threshold):
    variables = switches(version, ipc=False).variables
    assert variables[f"{prefix}_CH4_IPC_GPU_P2P_THRESHOLD"] == threshold
    assert variables[f"{prefix}_CH4_IPC_MAP_REPEAT_ADDR"] == "0"


def test_managed_memory_and_unknown_libraries():
    assert switches(CRAY, unified_memory=True).variables["MPICH_GPU_MANAGED_MEMORY_SUPPORT_ENABLED"] == "1"
    assert "no effect on Other MPI 1" in switches("Other MPI 1").notes[0]


def test_a_native_program_brings_its_own_gpu_support_under_cray_and_can_use_amd_gpus():
    frontier = Machine("emulated", CRAY, False, {}, amd_gpu=True)
    native, python = (switches_for(Settings(), frontier, kind) for kind in ("native", "python"))
    assert (native.variables["MPICH_GPU_SUPPORT_ENABLED"], native.notes) == ("1", ())
    assert "numba.cuda kernels cannot run" in python.notes[-1]
