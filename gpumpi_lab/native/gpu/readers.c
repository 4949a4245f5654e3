#include "readers.h"

#include <string.h>

#include "../writer.h"
#include "blocks.h"
#include "contexts.h"
#include "cupti.h"
#include "driver.h"
#include "kernels.h"
#include "streams.h"

enum { CU_MEMORYTYPE_HOST = 1, CU_MEMORYTYPE_ARRAY = 3, MAX_DEVICES = 64 };

/* Each side of CUDA_MEMCPY2D. */
struct side_2d {
    size_t x, y;
    int type;
    uintptr_t host, device, array;
    size_t pitch;
};

/* Each side of CUDA_MEMCPY3D and of CUDA_MEMCPY3D_PEER. */
struct side_3d {
    size_t x, y, z, level;
    int type;
    uintptr_t host, device, array, context;
    size_t pitch, height;
};

/* The start of CUlaunchConfig. */
struct launch_shape {
    unsigned grid[3], block[3], shared_bytes;
    uintptr_t stream;
};

static uintptr_t primary_contexts[MAX_DEVICES];

/* Return a parameter that is a pointer, a handle or a size. No parameter before it may share a word with another. */
static uintptr_t word(const struct reading *reading, size_t index)
{
    uintptr_t value;
    memcpy(&value, (const char *)reading->data->parameters + index * sizeof value, sizeof value);
    return value;
}

static int integer(const struct reading *reading, size_t index)
{
    int value;
    memcpy(&value, (const char *)reading->data->parameters + index * sizeof(uintptr_t), sizeof value);
    return value;
}

static bool succeeded(const struct reading *reading) { return *reading->data->result == CUDA_SUCCESS; }
static uintptr_t output(const struct reading *reading, size_t index) { return *(uintptr_t *)word(reading, index); }
static struct layout bytes_at(uintptr_t low, size_t bytes) { return (struct layout){.low = low, .run = bytes}; }

static void read_stream(struct reading *reading, size_t index)
{
    if (reading->call.flags & ASYNCHRONOUS) reading->call.stream = word(reading, index);
}

/* Memory */

static void finish_allocation(struct reading *reading)
{
    if (succeeded(reading)) reading->call.target.low = output(reading, 0);
}

static void read_allocation(struct reading *reading, enum memory_kind kind, size_t bytes)
{
    reading->call.operation = ALLOCATE;
    reading->call.kind = kind;
    reading->call.target.run = bytes;
    reading->finish = finish_allocation;
}

void read_device_allocation(struct reading *reading) { read_allocation(reading, DEVICE_MEMORY, word(reading, 1)); }
void read_managed_allocation(struct reading *reading) { read_allocation(reading, MANAGED_MEMORY, word(reading, 1)); }
void read_pinned_allocation(struct reading *reading) { read_allocation(reading, PINNED_MEMORY, word(reading, 1)); }

void read_pool_allocation(struct reading *reading)
{
    read_allocation(reading, POOL_MEMORY, word(reading, 1));
    read_stream(reading, 2);
}

void read_chosen_pool_allocation(struct reading *reading)
{
    read_allocation(reading, POOL_MEMORY, word(reading, 1));
    read_stream(reading, 3);
}

static void finish_pitched_allocation(struct reading *reading)
{
    if (succeeded(reading)) reading->call.target = bytes_at(output(reading, 0), output(reading, 1) * word(reading, 3));
}

void read_pitched_allocation(struct reading *reading)
{
    read_allocation(reading, DEVICE_MEMORY, word(reading, 2) * word(reading, 3));
    reading->finish = finish_pitched_allocation;
}

static void read_range(struct reading *reading, enum operation operation, enum memory_kind kind)
{
    reading->call.operation = operation;
    reading->call.kind = kind;
    reading->call.target = bytes_at(word(reading, 0), word(reading, 1));
}

void read_registration(struct reading *reading) { read_range(reading, ALLOCATE, PINNED_MEMORY); }
void read_mapping(struct reading *reading) { read_range(reading, ALLOCATE, DEVICE_MEMORY); }
void read_unmapping(struct reading *reading) { read_range(reading, FREE, NO_MEMORY); }

/* The program's own code may free memory within an MPI call, as an attribute's destructor does. */
static void finish_free_within_mpi(struct reading *reading)
{
    lock_recorder();
    if (succeeded(reading)) remove_blocks(word(reading, 0), word(reading, 0) + 1);
    unlock_recorder();
}

void read_free(struct reading *reading)
{
    reading->call.operation = FREE;
    reading->call.target.low = word(reading, 0);
    if (!reading->is_the_programs) reading->finish = finish_free_within_mpi;
}

void read_export(struct reading *reading) { reading->call.target.low = word(reading, 1); }
void read_pointer_query(struct reading *reading) { reading->call.target.low = word(reading, 2); }

/* Kernels */

static void read_kernel(struct reading *reading, uintptr_t stream, struct launch launch)
{
    struct gpu_call *call = &reading->call;
    if (!reading->is_the_programs || !launch.kernel) return;
    call->operation = LAUNCH;
    call->stream = stream;
    if (declared_launch) {
        call->name = declared_launch->name;
        call->arguments = declared_launch->arguments;
        call->argument_count = declared_launch->argument_count;
    }
    launch.symbol = reading->data->symbol;
    describe_launch(call, &launch, reading->pointers);
}

struct launch_parameters {
    uintptr_t kernel;
    struct launch_shape shape;
    void **parameters;
    void **extra; /* a cooperative launch lacks this */
};

void read_launch(struct reading *reading)
{
    const struct launch_parameters *given = reading->data->parameters;
    read_kernel(reading, given->shape.stream, (struct launch){given->kernel, NULL, given->parameters, given->extra});
}

void read_cooperative_launch(struct reading *reading)
{
    const struct launch_parameters *given = reading->data->parameters;
    read_kernel(reading, given->shape.stream, (struct launch){given->kernel, NULL, given->parameters, NULL});
}

void read_configured_launch(struct reading *reading)
{
    const struct launch_shape *shape = (const struct launch_shape *)word(reading, 0);
    struct launch launch = {word(reading, 1), NULL, (void **)word(reading, 2), (void **)word(reading, 3)};
    if (shape) read_kernel(reading, shape->stream, launch);
}

static void finish_unloading(struct reading *reading)
{
    (void)reading;
    forget_kernels();
}

void read_unloading(struct reading *reading) { reading->finish = finish_unloading; }

/* Copies and memsets */

static void read_transfer(struct reading *reading, uintptr_t target, uintptr_t source, size_t bytes)
{
    reading->call.operation = TRANSFER;
    reading->call.target = bytes_at(target, bytes);
    reading->call.source = bytes_at(source, bytes);
}

void read_copy(struct reading *reading)
{
    read_transfer(reading, word(reading, 0), word(reading, 1), word(reading, 2));
    read_stream(reading, 3);
}

void read_peer_copy(struct reading *reading)
{
    read_transfer(reading, word(reading, 0), word(reading, 2), word(reading, 4));
    read_stream(reading, 5);
}

/* A CUDA array has no address. */
static struct layout rows_of(const struct side_3d *side, size_t width, size_t height, size_t depth)
{
    if (side->type == CU_MEMORYTYPE_ARRAY) return bytes_at(0, 0);
    uintptr_t start = side->type == CU_MEMORYTYPE_HOST ? side->host : side->device;
    struct layout layout = bytes_at(start + (side->z * side->height + side->y) * side->pitch + side->x, width);
    add_axis(&layout, height, side->pitch);
    add_axis(&layout, depth, side->height * side->pitch);
    return layout;
}

static struct side_3d deepen(const struct side_2d *side)
{
    return (struct side_3d){.x = side->x,
                            .y = side->y,
                            .type = side->type,
                            .host = side->host,
                            .device = side->device,
                            .pitch = side->pitch};
}

static void read_rows(struct reading *reading, struct side_3d source, struct side_3d target, const size_t *extent,
                      size_t depth)
{
    reading->call.operation = TRANSFER;
    reading->call.source = rows_of(&source, extent[0], extent[1], depth);
    reading->call.target = rows_of(&target, extent[0], extent[1], depth);
    read_stream(reading, 1);
}

void read_copy_2d(struct reading *reading)
{
    const struct {
        struct side_2d source, target;
        size_t extent[2];
    } *copy = (const void *)word(reading, 0);
    if (copy) read_rows(reading, deepen(&copy->source), deepen(&copy->target), copy->extent, 1);
}

void read_copy_3d(struct reading *reading)
{
    const struct {
        struct side_3d source, target;
        size_t extent[3];
    } *copy = (const void *)word(reading, 0);
    if (copy) read_rows(reading, copy->source, copy->target, copy->extent, copy->extent[2]);
}

void read_waiting_array_copy(struct reading *reading) { reading->call.operation = WAIT_FOR_STREAM; }

static void read_unseen_work(struct reading *reading, size_t stream_index)
{
    reading->call.operation = UNSEEN_WORK;
    reading->call.stream = word(reading, stream_index);
}

void read_old_copy_batch(struct reading *reading) { read_unseen_work(reading, 8); }
void read_copy_batch(struct reading *reading) { read_unseen_work(reading, 7); }
void read_old_copy_batch_3d(struct reading *reading) { read_unseen_work(reading, 4); }
void read_copy_batch_3d(struct reading *reading) { read_unseen_work(reading, 3); }

static void read_fill(struct reading *reading, size_t item_bytes)
{
    reading->call.operation = FILL;
    reading->call.target = bytes_at(word(reading, 0), word(reading, 2) * item_bytes);
    read_stream(reading, 3);
}

static void read_fill_2d(struct reading *reading, size_t item_bytes)
{
    reading->call.operation = FILL;
    reading->call.target = bytes_at(word(reading, 0), word(reading, 3) * item_bytes);
    add_axis(&reading->call.target, word(reading, 4), word(reading, 1));
    read_stream(reading, 5);
}

void read_fill_8(struct reading *reading) { read_fill(reading, sizeof(uint8_t)); }
void read_fill_16(struct reading *reading) { read_fill(reading, sizeof(uint16_t)); }
void read_fill_32(struct reading *reading) { read_fill(reading, sizeof(uint32_t)); }
void read_fill_2d_8(struct reading *reading) { read_fill_2d(reading, sizeof(uint8_t)); }
void read_fill_2d_16(struct reading *reading) { read_fill_2d(reading, sizeof(uint16_t)); }
void read_fill_2d_32(struct reading *reading) { read_fill_2d(reading, sizeof(uint32_t)); }

/* Streams and events */

static void read_on_stream(struct reading *reading, enum operation operation, size_t index)
{
    reading->call.operation = operation;
    reading->call.stream = word(reading, index);
}

static void read_on_event(struct reading *reading, enum operation operation, size_t index)
{
    reading->call.operation = operation;
    reading->call.event = word(reading, index);
}

static void read_on_context(struct reading *reading, enum operation operation)
{
    reading->call.operation = operation;
    if (word(reading, 0)) reading->call.gpu = word(reading, 0);
}

void read_device_wait(struct reading *reading) { reading->call.operation = WAIT_FOR_DEVICE; }
void read_context_wait(struct reading *reading) { read_on_context(reading, WAIT_FOR_DEVICE); }
void read_stream_wait(struct reading *reading) { read_on_stream(reading, WAIT_FOR_STREAM, 0); }
void read_stream_query(struct reading *reading) { read_on_stream(reading, QUERY_STREAM, 0); }
void read_host_call(struct reading *reading) { read_on_stream(reading, CALL_HOST, 0); }
void read_semaphores(struct reading *reading) { read_on_stream(reading, CALL_HOST, 3); }
void read_event_wait(struct reading *reading) { read_on_event(reading, WAIT_FOR_EVENT, 0); }
void read_event_query(struct reading *reading) { read_on_event(reading, QUERY_EVENT, 0); }
void read_elapsed_time(struct reading *reading) { read_on_event(reading, QUERY_EVENT, 2); }
void read_event_end(struct reading *reading) { read_on_event(reading, DESTROY_EVENT, 0); }

static void finish_stream_end(struct reading *reading)
{
    (void)reading;
    forget_known_streams();
}

void read_stream_end(struct reading *reading)
{
    read_on_stream(reading, DESTROY_STREAM, 0);
    reading->finish = finish_stream_end;
}

/* Streams that do not exist yet would have to wait too. Taking it that the host waits errs on the quiet side. */
void read_context_wait_event(struct reading *reading) { read_on_event(reading, WAIT_FOR_EVENT, 1); }

void read_event_record(struct reading *reading)
{
    read_on_event(reading, RECORD_EVENT, 0);
    reading->call.stream = word(reading, 1);
}

void read_context_event_record(struct reading *reading)
{
    read_on_context(reading, RECORD_DEVICE_EVENT);
    reading->call.event = word(reading, 1);
}

void read_stream_wait_event(struct reading *reading)
{
    read_on_stream(reading, MAKE_STREAM_WAIT, 0);
    reading->call.event = word(reading, 1);
}

/* Graphs */

static void finish_capture_start(struct reading *reading)
{
    if (succeeded(reading)) __atomic_add_fetch(&open_captures, 1, __ATOMIC_RELAXED);
}

/* A capture that has gone wrong ends with an error, but ends all the same. */
static void finish_capture_end(struct reading *reading)
{
    if (!is_being_captured(reading->call.stream)) __atomic_sub_fetch(&open_captures, 1, __ATOMIC_RELAXED);
}

void read_capture_start(struct reading *reading) { reading->finish = finish_capture_start; }

void read_capture_end(struct reading *reading)
{
    uintptr_t stream = word(reading, 0);
    reading->call.stream = !stream && reading->call.flags & PER_THREAD_DEFAULT ? CU_STREAM_PER_THREAD : stream;
    if (is_being_captured(reading->call.stream)) reading->finish = finish_capture_end;
}

void read_graph_launch(struct reading *reading)
{
    read_unseen_work(reading, 1);
    reading->call.name = "(in a graph)";
}

/* Contexts */

static uintptr_t *primary_context_of(int device)
{
    return &primary_contexts[device >= 0 && device < MAX_DEVICES ? device : MAX_DEVICES - 1];
}

static void finish_primary_context(struct reading *reading)
{
    if (succeeded(reading)) *primary_context_of(integer(reading, 1)) = output(reading, 0);
}

void read_primary_context(struct reading *reading) { reading->finish = finish_primary_context; }

/* The handles of a context's kernels and streams may come back as others'. */
static void finish_context_end(struct reading *reading)
{
    finish_unloading(reading);
    finish_stream_end(reading);
}

void read_context_end(struct reading *reading)
{
    read_on_context(reading, DESTROY_CONTEXT);
    reading->finish = finish_context_end;
}

void read_primary_context_reset(struct reading *reading)
{
    reading->call.gpu = *primary_context_of(integer(reading, 0));
    if (reading->call.gpu) reading->call.operation = DESTROY_CONTEXT;
    reading->finish = finish_context_end;
}

/* Only the last release ends the context, and that shows only afterwards. */
static void finish_primary_context_release(struct reading *reading)
{
    uintptr_t context = *primary_context_of(integer(reading, 0));
    if (!succeeded(reading) || !context || primary_context_is_active(integer(reading, 0))) return;
    finish_context_end(reading);
    lock_recorder();
    end_context(context);
    unlock_recorder();
}

void read_primary_context_release(struct reading *reading) { reading->finish = finish_primary_context_release; }

void read_green_context(struct reading *reading)
{
    (void)reading;
    stand_down("the program uses green contexts, whose order the lab does not know");
}
