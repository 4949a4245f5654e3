#include "calls.h"

#include <stdlib.h>
#include <string.h>

#include "../sites.h"
#include "../table.h"
#include "../writer.h"
#include "blocks.h"
#include "changes.h"
#include "contexts.h"
#include "driver.h"
#include "races.h"
#include "settings.h"
#include "streams.h"

enum { MAX_USES = 2 * MAX_KERNEL_BUFFERS };

static const char *const kind_names[] = {
    [PINNED_MEMORY] = "pinned", [MANAGED_MEMORY] = "managed", [DEVICE_MEMORY] = "device", [POOL_MEMORY] = "pool"};

static bool is_gpu_only(enum memory_kind kind) { return kind == DEVICE_MEMORY || kind == POOL_MEMORY; }

static const char *label_of(const struct gpu_call *call)
{
    return call->queue.handle == LEGACY_STREAM ? "the default stream" : "a stream";
}

/* Return words such as "kernel pack on a stream". */
static name_t describe(const struct gpu_call *call)
{
    static struct table known;
    uint64_t key = (uint64_t)call->short_name << 2 | (call->operation == LAUNCH) << 1 | !call->queue.handle;
    name_t what = (name_t)(uintptr_t)table_get(&known, key);
    if (what) return what;
    const char *lead = call->operation == LAUNCH ? "kernel" : "a";
    what = name_printf("%s %s on %s", lead, text_of(call->short_name), label_of(call));
    if (what) table_put(&known, key, (void *)(uintptr_t)what);
    return what;
}

static enum memory_kind kind_of(const struct layout *layout)
{
    return layout->low ? allocation_at(layout->low).kind : NO_MEMORY;
}

static void set_buffer(struct buffer *buffer, const struct layout *layout, enum memory_kind kind)
{
    uint64_t bytes = layout->run;
    for (size_t i = 0; i < layout->axis_count; i++) bytes *= layout->axes[i].count;
    buffer->address = layout->low;
    buffer->span = end_of(layout) - layout->low;
    buffer->bytes = bytes;
    buffer->count = (int64_t)bytes;
    buffer->kind = kind;
}

static void open_event(struct gpu_call *call, enum category category, const char *name, const char *detail)
{
    static struct event unlisted;
    if (!call->short_name) call->short_name = name_of(name);
    call->recorded = call->flags & HAS_NO_EVENT ? &unlisted : begin_event(category, call->short_name, call->site);
    if (detail) call->recorded->detail = name_of(detail);
}

static const char *name_of_transfer(const struct gpu_call *call)
{
    bool from_gpu = call->source_kind != HOST_MEMORY && call->source_kind != PINNED_MEMORY;
    bool to_gpu = call->target_kind != HOST_MEMORY && call->target_kind != PINNED_MEMORY;
    if (from_gpu) return to_gpu ? "device-to-device copy" : "copy to the host";
    return to_gpu ? "copy to the device" : "host-to-host copy";
}

static void begin_transfer(struct gpu_call *call)
{
    call->source_kind = kind_of(&call->source);
    call->target_kind = kind_of(&call->target);
    open_event(call, COPY, call->operation == FILL ? "memset" : name_of_transfer(call), label_of(call));
    if (call->source.low) set_buffer(&call->recorded->send, &call->source, call->source_kind);
    if (call->target.low) set_buffer(&call->recorded->recv, &call->target, call->target_kind);
}

/* The fields are set one by one, since clearing and copying the unused axes would show in a launch's cost. */
static void set_use(struct use *use, const struct gpu_call *call, const struct layout *layout, enum memory_kind kind,
                    enum certainty certainty, bool writes)
{
    use->layout.low = layout->low;
    use->layout.run = layout->run;
    use->layout.axis_count = layout->axis_count;
    for (size_t i = 0; i < layout->axis_count; i++) use->layout.axes[i] = layout->axes[i];
    use->high = layout->axis_count ? end_of(layout) : layout->low + layout->run;
    use->changes = NULL;
    use->what = call->what;
    use->site = call->site;
    use->kind = kind;
    use->certainty = certainty;
    use->doubt = NO_DOUBT;
    use->writes = writes;
}

static bool is_declared(const struct gpu_call *call, uintptr_t pointer)
{
    for (size_t i = 0; i < call->argument_count; i++)
        if (call->arguments[i].pointer == pointer) return true;
    return false;
}

static size_t list_kernel_uses(const struct gpu_call *call, struct use *uses)
{
    size_t count = 0;
    for (size_t i = 0; i < call->argument_count && i < MAX_KERNEL_BUFFERS; i++) {
        const struct argument *argument = &call->arguments[i];
        if (!argument->flags || !argument->layout.run) continue;
        enum memory_kind kind = kind_of(&argument->layout);
        if (kind == HOST_MEMORY && argument->flags & (IS_READ | IS_WRITTEN))
            set_buffer(&call->recorded->send, &argument->layout, kind);
        bool known = argument->flags & IS_WRITTEN || !(argument->flags & MAY_BE_USED);
        bool writes = argument->flags & (IS_WRITTEN | MAY_BE_USED);
        set_use(&uses[count++], call, &argument->layout, kind, known ? SOME_BYTES : ONLY_HELD, writes);
    }
    struct layout rest = {0};
    for (size_t i = 0; i < call->pointer_count; i++) {
        uintptr_t pointer = call->pointers[i];
        const struct block *block = block_at(pointer);
        if (!block || is_declared(call, pointer)) continue;
        rest.low = pointer;
        rest.run = end_of_parts(block) - pointer;
        set_use(&uses[count++], call, &rest, block->kind, ONLY_HELD, true);
    }
    return count;
}

static void begin_launch(struct gpu_call *call)
{
    static name_t labels[2];
    name_t *label = &labels[call->queue.handle == LEGACY_STREAM];
    if (!*label) *label = name_of(label_of(call));
    open_event(call, KERNEL, call->name, NULL);
    call->recorded->detail = *label;
    call->what = describe(call);
    if (gpu_settings.races == RACES_PROVE && (call->uses = malloc(MAX_USES * sizeof *call->uses)))
        call->use_count = list_kernel_uses(call, call->uses);
}

static void open_event_of(struct gpu_call *call)
{
    switch (call->operation) {
    case ALLOCATE:
        open_event(call, ALLOCATION, kind_names[call->kind], NULL);
        set_buffer(&call->recorded->recv, &call->target, call->kind);
        break;
    case LAUNCH: begin_launch(call); break;
    case TRANSFER:
    case FILL: begin_transfer(call); break;
    case WAIT_FOR_DEVICE: open_event(call, SYNC, "cuda.synchronize", NULL); break;
    case WAIT_FOR_STREAM: open_event(call, SYNC, "stream.synchronize", label_of(call)); break;
    case WAIT_FOR_EVENT: open_event(call, SYNC, "event.synchronize", NULL); break;
    case DESTROY_CONTEXT: open_event(call, CONTEXT, "cuda.close", NULL); break;
    case REFUSAL:
        open_event(call, DRIVER, call->name, call->detail);
        set_buffer(&call->recorded->recv, &call->target, call->target.low ? kind_of(&call->target) : HOST_MEMORY);
        break;
    default: break;
    }
}

void begin_gpu_call(struct gpu_call *call)
{
    if (!has_record() || !find_queue(call)) {
        call->operation = NO_OPERATION;
        return;
    }
    if (!call->site) call->site = current_site();
    if (call->operation == DESTROY_CONTEXT) look_for_kernel_fault();
    lock_recorder();
    bool is_work = call->operation == LAUNCH || call->operation == TRANSFER || call->operation == UNSEEN_WORK;
    if (is_work && !(call->flags & EMULATED)) note_context(call->queue.gpu);
    open_event_of(call);
    unlock_recorder();
    if (call->uses) call->watch = begin_watch(call->uses, call->use_count);
}

/* Work behind a gate may be ordered with MPI in any way, so nothing is concluded about it. */
static struct ticket queue_work(const struct gpu_call *call, struct use *uses, size_t count)
{
    struct ticket ticket = enqueue(call->queue);
    if (gpu_settings.races == RACES_OFF || is_gated(ticket.lane)) return ticket;
    for (size_t i = 0; i < count; i++) {
        if (!uses[i].layout.low || !uses[i].layout.run) continue;
        uses[i].ticket = ticket;
        check_gpu_use(&uses[i]);
        /* Pageable memory has been read, into the driver's own buffer, when the call returns. */
        if (uses[i].kind == HOST_MEMORY && uses[i].certainty == EVERY_BYTE && !uses[i].writes) continue;
        queue_use(&uses[i]);
        uses[i].changes = NULL;
    }
    /* Without CUPTI, a non-blocking stream is another library's, and so are the waits for it. */
    if (call->flags & WAITS_UNSEEN || !(gpu_settings.watched || call->queue.blocking))
        cast_doubt(call->queue, MAYBE_WAITED_UNSEEN);
    return ticket;
}

static void end_launch(struct gpu_call *call)
{
    struct use listed[MAX_USES], *uses = call->uses ? call->uses : listed;
    size_t count = call->uses ? call->use_count : list_kernel_uses(call, listed);
    note_launch(call->short_name, call->site, queue_work(call, uses, count));
}

/* Return whether the host has waited for something. The rules are those of CUDA's "API synchronization behavior". */
static bool end_transfer(struct gpu_call *call)
{
    enum memory_kind from = call->source_kind, to = call->target_kind;
    bool synchronous = !(call->flags & ASYNCHRONOUS), waited = false;
    /* A side that has no address is on the GPU. */
    bool within_gpu = (from == NO_MEMORY || is_gpu_only(from)) && (to == NO_MEMORY || is_gpu_only(to));
    bool within_host = (from == HOST_MEMORY || from == PINNED_MEMORY) && (to == HOST_MEMORY || to == PINNED_MEMORY);
    bool staged = synchronous && from == HOST_MEMORY && (to == NO_MEMORY || is_gpu_only(to));
    if (staged) { /* it waits for earlier work, but may return with the last of its own data under way */
        enqueue(call->queue);
        waited = host_waits_for_stream(call->queue);
    }
    struct use uses[2];
    call->what = describe(call);
    set_use(&uses[0], call, &call->source, from, EVERY_BYTE, false);
    set_use(&uses[1], call, &call->target, to, EVERY_BYTE, true);
    queue_work(call, uses, LENGTH(uses));
    if (within_host || (synchronous && !within_gpu && !staged)) return host_waits_for_stream(call->queue);
    if (staged || to == HOST_MEMORY) cast_doubt(call->queue, USUALLY_WAITED);
    return waited;
}

static void end_allocation(struct gpu_call *call)
{
    uintptr_t low = call->target.low, high = end_of(&call->target);
    bool is_part = call->flags & PART_OF_BUFFER;
    set_buffer(&call->recorded->recv, &call->target, call->kind);
    if (!(is_part && call->kind == PINNED_MEMORY)) forget_uses_within(low, high);
    /* Unless CUPTI watches, nothing would tell when the block is freed. */
    if (gpu_settings.watched && !(call->flags & EMULATED)) {
        bool outlives_context = call->kind == POOL_MEMORY || (is_part && call->kind == DEVICE_MEMORY);
        insert_block(
            (struct block){low, high, outlives_context ? 0 : call->gpu, .kind = call->kind, .is_part = is_part});
    }
    if (call->flags & ASYNCHRONOUS) { /* the memory is the program's only once the stream has come this far */
        call->short_name = name_of("stream-ordered allocation");
        call->what = describe(call);
        struct use use;
        set_use(&use, call, &call->target, call->kind, EVERY_BYTE, true);
        use.doubt = USUALLY_WAITED;
        queue_work(call, &use, 1);
    }
}

/* Return whether the host has waited for something: a free does so for the device, unless it is stream-ordered. */
static bool end_free(const struct gpu_call *call)
{
    const struct block *block = block_at(call->target.low);
    if (!block) return false;
    uintptr_t high = call->target.run ? end_of(&call->target) : block->high, gpu = block->gpu;
    bool waits = !(call->flags & ASYNCHRONOUS) && block->kind != POOL_MEMORY;
    forget_uses_within(call->target.low, high);
    remove_blocks(call->target.low, high);
    return waits && host_waits_for_device(gpu ? gpu : call->gpu);
}

static bool end_query(struct gpu_call *call)
{
    bool of_stream = call->operation == QUERY_STREAM;
    if (!(of_stream ? host_waits_for_stream(call->queue) : host_waits_for_event(call->event))) return false;
    open_event(call, SYNC, of_stream ? "stream.query" : "event.query", of_stream ? label_of(call) : NULL);
    return true;
}

static bool end_host_call(const struct gpu_call *call)
{
    if (gpu_settings.races != RACES_OFF)
        note_unchecked("A stream ran a host function, or signalled or awaited a value. That can order GPU work with "
                       "MPI, so races with the work around it were not looked for.");
    enqueue(call->queue);
    host_waits_for_stream(call->queue);
    add_gate(call->queue);
    return true;
}

static void end_unseen_work(const struct gpu_call *call)
{
    if (gpu_settings.races != RACES_OFF)
        note_unchecked("The buffers that CUDA graphs and batched copies use were not checked for races.");
    struct ticket ticket = enqueue(call->queue);
    if (call->name) note_launch(name_of(call->name), call->site, ticket);
    cast_doubt(call->queue, MAYBE_WAITED_UNSEEN); /* a graph may record an event, or call the host */
}

/* Return whether the host has waited for something. */
static bool apply(struct gpu_call *call)
{
    switch (call->operation) {
    case ALLOCATE: end_allocation(call); return false;
    case FREE: return end_free(call);
    case LAUNCH: end_launch(call); return false;
    case TRANSFER:
    case FILL: return end_transfer(call);
    case WAIT_FOR_DEVICE: return host_waits_for_device(call->gpu);
    case WAIT_FOR_STREAM: return host_waits_for_stream(call->queue);
    case WAIT_FOR_EVENT: return host_waits_for_event(call->event);
    case QUERY_STREAM:
    case QUERY_EVENT: return end_query(call);
    case RECORD_EVENT: record_event(call->event, call->queue); return false;
    case RECORD_DEVICE_EVENT: record_device_event(call->event, call->gpu); return false;
    case MAKE_STREAM_WAIT: make_stream_wait(call->queue, call->event); return false;
    case DESTROY_STREAM: forget_stream(call->stream); return false;
    case DESTROY_EVENT: forget_event(call->event); return false;
    case DESTROY_CONTEXT: end_context(call->gpu); return false;
    case CALL_HOST: return end_host_call(call);
    case UNSEEN_WORK: end_unseen_work(call); return false;
    default: return false;
    }
}

void end_gpu_call(struct gpu_call *call, bool succeeded)
{
    if (call->operation == NO_OPERATION || !has_record()) return;
    if (succeeded) end_watch(call->watch, call->uses);
    lock_recorder();
    if (succeeded && apply(call)) forget_completed_uses();
    if (call->recorded) { /* a launch only queues its work, so its own length tells nothing */
        double time = call->operation == LAUNCH ? call->recorded->start : now();
        end_event(call->recorded, succeeded ? DONE : FAILED, time);
    }
    unlock_recorder();
    for (size_t i = 0; i < call->use_count; i++) free(call->uses[i].changes);
    free(call->uses);
    free_watch(call->watch);
}
