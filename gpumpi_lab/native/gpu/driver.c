#include "driver.h"

#include <dlfcn.h>
#include <link.h>
#include <string.h>
#include <unistd.h>

#include "../writer.h"

enum {
    CU_MEMORYTYPE_HOST = 1,
    CU_MEMORYTYPE_DEVICE = 2,
    CU_POINTER_ATTRIBUTE_CONTEXT = 1,
    CU_POINTER_ATTRIBUTE_MEMORY_TYPE = 2,
    CU_POINTER_ATTRIBUTE_IS_MANAGED = 8,
    CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE = 10,
    CU_POINTER_ATTRIBUTE_RANGE_START_ADDR = 11,
    CU_POINTER_ATTRIBUTE_RANGE_SIZE = 12,
    CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE = 17,
    CU_STREAM_NON_BLOCKING = 1,
    CU_STREAM_CAPTURE_MODE_RELAXED = 2,
    CU_EVENT_DISABLE_TIMING = 2,
    CUDA_ERROR_INVALID_VALUE = 1,
};

enum { QUICK_POLLS = 1000, POLL_MICROSECONDS = 200 };

typedef int parameter_query(uintptr_t kernel, size_t index, size_t *offset, size_t *size);

__thread int own_call_depth;
int open_captures;

static struct {
    int (*cuDriverGetVersion)(int *);
    int (*cuGetErrorName)(int, const char **);
    int (*cuPointerGetAttributes)(unsigned, const int *, void **, uintptr_t);
    int (*cuDevicePrimaryCtxGetState)(int, unsigned *, int *);
    int (*cuCtxGetCurrent)(uintptr_t *);
    int (*cuCtxPushCurrent_v2)(uintptr_t);
    int (*cuCtxPopCurrent_v2)(uintptr_t *);
    int (*cuStreamCreate)(uintptr_t *, unsigned);
    int (*cuStreamDestroy_v2)(uintptr_t);
    int (*cuStreamGetCtx)(uintptr_t, uintptr_t *);
    int (*cuStreamGetFlags)(uintptr_t, unsigned *);
    int (*cuStreamIsCapturing)(uintptr_t, int *);
    int (*cuStreamSynchronize)(uintptr_t);
    int (*cuThreadExchangeStreamCaptureMode)(int *);
    int (*cuMemcpyAsync)(uintptr_t, uintptr_t, size_t, uintptr_t);
    int (*cuEventCreate)(uintptr_t *, unsigned);
    int (*cuEventRecord)(uintptr_t, uintptr_t);
    int (*cuEventQuery)(uintptr_t);
    int (*cuEventDestroy_v2)(uintptr_t);
    /* Drivers before CUDA 12.5 may lack these. */
    int (*cuCtxRecordEvent)(uintptr_t, uintptr_t);
    parameter_query *cuFuncGetParamInfo, *cuKernelGetParamInfo;
} cuda;

static bool bind_all(void *library)
{
#define BIND(name) (cuda.name = (__typeof__(cuda.name))dlsym(library, #name))
    BIND(cuCtxRecordEvent);
    BIND(cuFuncGetParamInfo);
    BIND(cuKernelGetParamInfo);
    return BIND(cuDriverGetVersion) && BIND(cuGetErrorName) && BIND(cuPointerGetAttributes) &&
           BIND(cuDevicePrimaryCtxGetState) && BIND(cuCtxGetCurrent) && BIND(cuCtxPushCurrent_v2) &&
           BIND(cuCtxPopCurrent_v2) && BIND(cuStreamCreate) && BIND(cuStreamDestroy_v2) && BIND(cuStreamGetCtx) &&
           BIND(cuStreamGetFlags) && BIND(cuStreamIsCapturing) && BIND(cuStreamSynchronize) &&
           BIND(cuThreadExchangeStreamCaptureMode) && BIND(cuMemcpyAsync) && BIND(cuEventCreate) &&
           BIND(cuEventRecord) && BIND(cuEventQuery) && BIND(cuEventDestroy_v2);
#undef BIND
}

static int count_loads(struct dl_phdr_info *info, size_t size, void *loads)
{
    (void)size;
    *(unsigned long long *)loads = info->dlpi_adds;
    return 1;
}

static int is_the_driver(struct dl_phdr_info *info, size_t size, void *unused)
{
    (void)size, (void)unused;
    return strstr(info->dlpi_name, "libcuda.so") != NULL;
}

bool find_driver(void)
{
    static bool found;
    static unsigned long long loads_at_last_miss;
    if (__atomic_load_n(&found, __ATOMIC_ACQUIRE)) return true;
    /* A search is slow, so it is repeated only after another library has been loaded. */
    unsigned long long loads = 0;
    dl_iterate_phdr(count_loads, &loads);
    if (loads == __atomic_load_n(&loads_at_last_miss, __ATOMIC_RELAXED)) return false;
    void *library = dl_iterate_phdr(is_the_driver, NULL) ? dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD) : NULL;
    if (!library || !bind_all(library)) {
        __atomic_store_n(&loads_at_last_miss, loads, __ATOMIC_RELAXED);
        return false;
    }
    __atomic_store_n(&found, true, __ATOMIC_RELEASE);
    return true;
}

int driver_version(void)
{
    int version = 0;
    cuda.cuDriverGetVersion(&version);
    return version;
}

const char *error_name(int result)
{
    const char *name = NULL;
    return cuda.cuGetErrorName(result, &name) || !name ? "CUDA_ERROR_UNKNOWN" : name;
}

struct allocation ask_about_pointer(uintptr_t address)
{
    /* The plural form succeeds on memory that CUDA does not know, so it alarms no sanitizer. */
    static const int attributes[] = {
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE,      CU_POINTER_ATTRIBUTE_IS_MANAGED,
        CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE,   CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
        CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE};
    uint64_t type = 0, managed = 0, pool = 0, plain = 0, low = 0, bytes = 0;
    void *answers[] = {&type, &managed, &pool, &plain, &low, &bytes};
    struct allocation found = {.kind = HOST_MEMORY};
    /* It fails if CUDA is not initialised, and then CUDA has allocated nothing. */
    if (cuda.cuPointerGetAttributes(LENGTH(attributes), attributes, answers, address)) return found;
    if (managed)
        found.kind = MANAGED_MEMORY;
    else if (type == CU_MEMORYTYPE_HOST)
        found.kind = PINNED_MEMORY;
    else if (type == CU_MEMORYTYPE_DEVICE)
        found.kind = pool ? POOL_MEMORY : DEVICE_MEMORY;
    /* Any other range may be one of several that lie side by side and make one buffer. */
    if (found.kind == DEVICE_MEMORY && plain) found.low = low, found.high = low + bytes;
    return found;
}

uintptr_t current_context(void)
{
    uintptr_t context = 0;
    cuda.cuCtxGetCurrent(&context);
    return context;
}

bool primary_context_is_active(int device)
{
    unsigned flags;
    int active = 0;
    cuda.cuDevicePrimaryCtxGetState(device, &flags, &active);
    return active;
}

bool is_being_captured(uintptr_t stream)
{
    int status = 0;
    return !cuda.cuStreamIsCapturing(stream, &status) && status;
}

bool ask_about_stream(struct stream *stream)
{
    unsigned flags = 0;
    if (cuda.cuStreamGetCtx(stream->handle, &stream->gpu) || cuda.cuStreamGetFlags(stream->handle, &flags))
        return false;
    stream->blocking = !(flags & CU_STREAM_NON_BLOCKING);
    return true;
}

/* The list ends where the driver calls an index invalid. */
static int list_parameters(parameter_query *query, uintptr_t kernel, uint16_t *sizes, int limit)
{
    for (int count = 0; query && count < limit; count++) {
        size_t offset, size;
        int result = query(kernel, (size_t)count, &offset, &size);
        if (result) return result == CUDA_ERROR_INVALID_VALUE ? count : -1;
        sizes[count] = (uint16_t)size;
    }
    return query ? limit : -1;
}

int ask_about_parameters(uintptr_t kernel, uint16_t *sizes, int limit)
{
    /* A launch takes the handle of a function or of a kernel, and each sort has its own query. */
    int count = list_parameters(cuda.cuFuncGetParamInfo, kernel, sizes, limit);
    if (count > 0) return count;
    int other_count = list_parameters(cuda.cuKernelGetParamInfo, kernel, sizes, limit);
    return other_count > count ? other_count : count;
}

/* The relaxed mode keeps these calls from ruining a capture in another stream. */
static int enter_context(uintptr_t context, int *capture_mode)
{
    int result = cuda.cuCtxPushCurrent_v2(context);
    if (result) return result;
    own_call_depth++;
    *capture_mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    cuda.cuThreadExchangeStreamCaptureMode(capture_mode);
    return CUDA_SUCCESS;
}

static void leave_context(int capture_mode)
{
    uintptr_t context;
    cuda.cuThreadExchangeStreamCaptureMode(&capture_mode);
    cuda.cuCtxPopCurrent_v2(&context);
    own_call_depth--;
}

bool copy_aside(uintptr_t target, uintptr_t source, size_t bytes, uintptr_t gpu_address)
{
    uintptr_t context = 0, stream;
    cuda.cuPointerGetAttributes(1, (int[]){CU_POINTER_ATTRIBUTE_CONTEXT}, (void *[]){&context}, gpu_address);
    if (!context) context = current_context(); /* memory from a pool or a mapping belongs to no context */
    int capture_mode;
    if (!context || enter_context(context, &capture_mode)) return false;
    bool copied = !cuda.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING);
    if (copied) {
        copied = !cuda.cuMemcpyAsync(target, source, bytes, stream) && !cuda.cuStreamSynchronize(stream);
        cuda.cuStreamDestroy_v2(stream);
    }
    leave_context(capture_mode);
    return copied;
}

static int poll_event(uintptr_t event, double seconds)
{
    double deadline = now() + seconds;
    int result;
    for (int polls = 0; (result = cuda.cuEventQuery(event)) == CUDA_ERROR_NOT_READY && now() < deadline; polls++)
        if (polls > QUICK_POLLS) usleep(POLL_MICROSECONDS);
    return result;
}

int finish_context(uintptr_t context, double seconds)
{
    if (__atomic_load_n(&open_captures, __ATOMIC_RELAXED)) return CUDA_ERROR_NOT_READY;
    /* A plain wait would never end if a kernel waits for something that the host has yet to do. */
    uintptr_t event;
    int capture_mode, result = enter_context(context, &capture_mode);
    if (result) return result;
    if (!(result = cuda.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING))) {
        bool covers_all = cuda.cuCtxRecordEvent;
        result = covers_all ? cuda.cuCtxRecordEvent(context, event) : cuda.cuEventRecord(event, LEGACY_STREAM);
        if (!result) result = poll_event(event, seconds);
        if (!result && !covers_all) result = CUDA_ERROR_NOT_READY;
        cuda.cuEventDestroy_v2(event);
    }
    leave_context(capture_mode);
    return result;
}
