// Rank 0 does the GPU work that its argument names, and exchanges `field` with rank 1.
#include <cstdio>
#include <cuda.h>
#include <map>
#include <mpi.h>
#include <string>
#include <vector>

constexpr int N = 1024;
constexpr size_t BYTES = N * sizeof(double);

static double *field, *other, *pinned;
static cudaStream_t ordinary, independent;
static cudaEvent_t event;
static MPI_Request request;

struct View {
    int count;
    double *data;
};

__global__ void fill(double *out, int first, int end)
{
    for (int i = first + threadIdx.x; i < end; i += blockDim.x) out[i] = i + 1;
}
__global__ void halve(View view)
{
    for (int i = threadIdx.x; i < view.count; i += blockDim.x) view.data[i] *= 0.5;
}
__global__ void copy(double *out, const double *in) { out[threadIdx.x] = in[threadIdx.x] + 1; }
__global__ void raise_flag(volatile double *flag) { *flag = 1; }
__global__ void nothing() {}
__global__ void overrun(double *out)
{
    out[(1L << 36) + threadIdx.x] = 1; // far outside
}

static void launch(cudaStream_t stream = 0) { fill<<<1, 64, 0, stream>>>(field, 0, N); }
static void send(const double *data = field, int count = N) { MPI_Send(data, count, MPI_DOUBLE, 1, 0, MPI_COMM_WORLD); }
static void post(int count = N) { MPI_Irecv(field, count, MPI_DOUBLE, 1, 0, MPI_COMM_WORLD, &request); }
static void finish()
{
    cudaDeviceSynchronize();
    send(other);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static double *mapped_memory()
{
    CUmemAllocationProp properties = {};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, 0};
    size_t bytes;
    CUmemGenericAllocationHandle handle;
    CUdeviceptr address;
    CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    cuMemGetAllocationGranularity(&bytes, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM);
    cuMemCreate(&handle, bytes, &properties, 0);
    cuMemAddressReserve(&address, bytes, 0, 0, 0);
    cuMemMap(address, bytes, 0, handle, 0);
    cuMemSetAccess(address, bytes, &access, 1);
    return (double *)address;
}

static cudaGraphExec_t captured_launch()
{
    cudaGraph_t graph;
    cudaGraphExec_t ready;
    cudaStreamBeginCapture(independent, cudaStreamCaptureModeGlobal);
    launch(independent);
    cudaStreamEndCapture(independent, &graph);
    cudaGraphInstantiate(&ready, graph, 0);
    return ready;
}

// The driver usually gives the new stream the old one's handle.
static void launch_on_a_successor(cudaStream_t stream, unsigned flags)
{
    launch(stream);
    cudaDeviceSynchronize();
    cudaStreamDestroy(stream);
    cudaStreamCreateWithFlags(&stream, flags);
    launch(stream);
    cudaStreamSynchronize(0);
}

// clang-format off
static const std::map<std::string, void (*)()> scenarios = {
    {"no_wait", [] { launch(); send(); }},
    {"device_wait", [] { launch(independent); nothing<<<1, 1>>>(); cudaDeviceSynchronize(); send(); }},
    {"stream_wait", [] { launch(ordinary); cudaStreamSynchronize(ordinary); send(); }},
    {"default_covers_ordinary", [] { launch(ordinary); cudaStreamSynchronize(0); send(); }},
    {"default_misses_independent", [] { launch(independent); cudaStreamSynchronize(0); send(); }},
    {"ordinary_successor", [] { launch_on_a_successor(independent, cudaStreamDefault); send(); }},
    {"independent_successor", [] { launch_on_a_successor(ordinary, cudaStreamNonBlocking); send(); }},
    {"per_thread_wait", [] { launch(cudaStreamPerThread); cudaStreamSynchronize(cudaStreamPerThread); send(); }},
    {"per_thread_misses_ordinary", [] { launch(ordinary); cudaStreamSynchronize(cudaStreamPerThread); send(); }},
    {"event_polled", [] { launch(); cudaEventRecord(event); while (cudaEventQuery(event)) {} send(); }},
    {"event_too_early", [] { cudaEventRecord(event); launch(); cudaEventSynchronize(event); send(); }},
    {"streams_chained", [] {
        launch(independent); cudaEventRecord(event, independent); cudaStreamWaitEvent(ordinary, event);
        cudaStreamSynchronize(ordinary); send(); }},
    {"only_read", [] { copy<<<1, 64>>>(other, field); send(); }},
    {"in_a_structure", [] { launch(); cudaDeviceSynchronize(); halve<<<1, 64>>>(View{N, field}); send(); }},
    {"memset", [] { cudaMemset(field, 1, BYTES); send(); }},
    {"device_copy", [] { cudaMemcpy(field, other, BYTES, cudaMemcpyDeviceToDevice); send(); }},
    {"blocking_copy", [] { launch(); cudaMemcpy(pinned, other, 8, cudaMemcpyDeviceToHost); send(); }},
    {"pinned_copy", [] { cudaMemcpyAsync(pinned, field, BYTES, cudaMemcpyDeviceToHost, ordinary); send(pinned); }},
    {"pageable_copy", [] {
        static double host[N]; cudaMemcpyAsync(host, field, BYTES, cudaMemcpyDeviceToHost, ordinary); send(host); }},
    {"pageable_upload", [] { static double host[N]; cudaMemcpy(field, host, BYTES, cudaMemcpyHostToDevice); send(); }},
    {"rows_apart", [] { cudaMemcpy2DAsync(field, 256, other, 256, 64, 8, cudaMemcpyDefault); send(field + 8, 24); }},
    {"rows_met", [] { cudaMemcpy2DAsync(field, 256, other, 256, 64, 8, cudaMemcpyDefault); send(field + 8, 25); }},
    {"pitched", [] {
        size_t pitch; cudaMallocPitch(&field, &pitch, 800, 16); cudaMemset2D(field, pitch, 1, 800, 16); send(); }},
    {"pool", [] { cudaMallocAsync(&field, BYTES, ordinary); launch(ordinary); send(); }},
    {"mapped", [] { field = mapped_memory(); launch(); send(); }},
    {"free_waits", [] { launch(independent); cudaFree(other); send(); }},
    {"host_function", [] {
        static volatile bool done; launch(ordinary); cudaLaunchHostFunc(ordinary, [](void *) { done = true; }, nullptr);
        while (!done) {} send(); }},
    {"flag", [] { launch(); raise_flag<<<1, 1>>>(pinned); while (!*(volatile double *)pinned) {} send(); }},
    {"only_captured", [] { captured_launch(); send(); }},
    {"graph", [] { cudaGraphLaunch(captured_launch(), independent); cudaStreamSynchronize(independent); send(); }},
    {"halo", [] { post(8); fill<<<1, 64>>>(field, 8, N); finish(); }},
    {"halo_overwritten", [] { post(8); fill<<<1, 64>>>(field, 7, N); finish(); }},
    {"zeros_scaled", [] { post(); halve<<<1, 64>>>(View{N, field}); finish(); }},
    {"short_message", [] {
        post(); finish(); cudaMemcpy(pinned, field, BYTES, cudaMemcpyDeviceToHost);
        for (int i = 0; i < N; i++) if (pinned[i] != 0) MPI_Abort(MPI_COMM_WORLD, 3); }},
    {"unchecked_fault", [] { send(); overrun<<<1, 64>>>(other); }},
    {"host_access", [] { send(); printf("%g\n", field[0]); }},
};
// clang-format on

int main(int argc, char **argv)
{
    int rank;
    std::string name = argv[1];
    cudaSetDevice(0);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    cudaMalloc(&field, BYTES);
    cudaMalloc(&other, BYTES);
    cudaMallocHost(&pinned, BYTES);
    cudaMemset(field, 0, BYTES);
    cudaMemset(pinned, 0, BYTES);
    cudaStreamCreate(&ordinary);
    cudaStreamCreateWithFlags(&independent, cudaStreamNonBlocking);
    cudaEventCreate(&event);
    cudaDeviceSynchronize();
    if (rank == 0) {
        scenarios.at(name)();
    } else {
        std::vector<double> host(N), zeros(8);
        MPI_Recv(host.data(), N, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (name.rfind("halo", 0) == 0 || name == "zeros_scaled" || name == "short_message")
            MPI_Send(zeros.data(), 8, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD);
    }
    MPI_Finalize();
    return 0;
}
