#include "streams.h"

#include "../writer.h"
#include "driver.h"
#include "settings.h"

enum { KNOWN_STREAMS = 16 };

static uint64_t endings; /* of streams and contexts */

void forget_known_streams(void) { __atomic_add_fetch(&endings, 1, __ATOMIC_RELAXED); }

/* The driver's answer is kept for later launches, but only while CUPTI would tell of the stream's end. */
static void describe_stream(struct stream *stream)
{
    static __thread struct known_stream {
        struct stream stream;
        uint64_t endings;
    } known[KNOWN_STREAMS];
    struct known_stream *slot = &known[mix(0, stream->handle) % KNOWN_STREAMS];
    uint64_t endings_so_far = __atomic_load_n(&endings, __ATOMIC_RELAXED);
    if (gpu_settings.watched && slot->stream.handle == stream->handle && slot->endings == endings_so_far)
        *stream = slot->stream;
    else if (ask_about_stream(stream))
        *slot = (struct known_stream){*stream, endings_so_far};
}

bool find_queue(struct gpu_call *call)
{
    static __thread char own_stream;
    bool real = !(call->flags & EMULATED);
    if (real && !find_driver()) return false;
    if (real && !call->gpu) call->gpu = current_context();
    call->queue = (struct stream){call->gpu, LEGACY_STREAM, true};
    bool may_be_captured = real && (!gpu_settings.watched || __atomic_load_n(&open_captures, __ATOMIC_RELAXED));
    if (call->stream == CU_STREAM_PER_THREAD || (!call->stream && call->flags & PER_THREAD_DEFAULT)) {
        call->queue.handle = (uintptr_t)&own_stream;
        return !(may_be_captured && is_being_captured(CU_STREAM_PER_THREAD));
    }
    if (call->stream <= CU_STREAM_LEGACY) return true;
    call->queue.handle = call->stream;
    if (!real || call->operation == DESTROY_STREAM) return true;
    if (may_be_captured && is_being_captured(call->stream)) return false;
    describe_stream(&call->queue);
    return true;
}
