#include "requests.h"

#include <stdlib.h>
#include <sys/uio.h>

#include "../gpu/marks.h"
#include "../values/contents.h"
#include "../values/looks.h"
#include "buffers.h"
#include "channels.h"
#include "messages.h"

enum {
    FINGERPRINT_BYTES = 2048, /* at each end of a buffer */
    ALWAYS_CHECKED = 64,      /* sends from each site; after these, one in SAMPLE_PERIOD */
    SAMPLE_PERIOD = 61,       /* a prime, so that it does not keep step with a loop over neighbours */
    SITE_COUNTERS = 4096,
    MAX_SHARING = 1024, /* requests with one handle */
};

static struct table requests;

struct request *requests_with(handle_t handle) { return table_get(&requests, handle); }

/* The kernel does the reading, since the memory may be an unknown GPU's, or may have been unmapped. */
static bool take_fingerprint(const struct access *access, uint64_t *fingerprint)
{
    char bytes[2 * FINGERPRINT_BYTES];
    size_t length = access->high - access->low < FINGERPRINT_BYTES ? access->high - access->low : FINGERPRINT_BYTES;
    struct iovec copy = {bytes, 2 * length};
    struct iovec ends[] = {{(void *)access->low, length}, {(void *)(access->high - length), length}};
    if (process_vm_readv(own_pid, &copy, 1, ends, LENGTH(ends), 0) != (ssize_t)copy.iov_len) return false;
    *fingerprint = hash_bytes(bytes, copy.iov_len);
    return true;
}

/* A fingerprint costs a system call, so a site that has been checked often is only sampled. */
static bool is_due_for_a_fingerprint(const struct access *access)
{
    static uint32_t uses[SITE_COUNTERS];
    if (!access->exact || access->kind != HOST_MEMORY) return false;
    uint32_t use = uses[mix(0, access->site) % SITE_COUNTERS]++;
    return use < ALWAYS_CHECKED || use % SAMPLE_PERIOD == 0;
}

static void activate(struct request *request, struct event *event)
{
    const struct side *send = &request->sides[SENDING];
    request->event = event;
    event->send.flags |= HAS_REQUEST;
    request->holds_buffers = true;
    for (const struct side *side = send; side <= &request->sides[RECEIVING]; side++)
        if (touches_memory(side)) hold_access(&side->access);
    /* The program's own writes cannot be intercepted, but they show in the contents. */
    request->has_fingerprint = touches_memory(send) && is_due_for_a_fingerprint(&send->access) &&
                               take_fingerprint(&send->access, &request->fingerprint);
}

void check_unchanged(struct request *request, name_t site)
{
    const struct access *sent = &request->sides[SENDING].access;
    uint64_t fingerprint;
    if (!request->has_fingerprint || !take_fingerprint(sent, &fingerprint)) return;
    if (fingerprint != request->fingerprint) report_changed_by_host(sent, site);
}

void release_buffers(struct request *request)
{
    for (const struct side *side = request->sides; side <= &request->sides[RECEIVING]; side++)
        if (request->holds_buffers && touches_memory(side)) release_access(&side->access);
    request->holds_buffers = request->has_fingerprint = false;
}

static void remove_request(struct request *request)
{
    struct request *first = requests_with(request->handle), **link = &first;
    while (*link != request) link = &(*link)->next;
    *link = request->next;
    if (first)
        table_put(&requests, request->handle, first);
    else
        table_remove(&requests, request->handle);
    release_communicator(request->communicator);
    if (value_mode)
        for (enum direction direction = SENDING; direction <= RECEIVING; direction++)
            release_contents(request->sides[direction].contents);
    free(request);
}

void settle_request(struct request *request, enum event_state state, double time)
{
    release_buffers(request);
    abandon_mark(&request->sides[RECEIVING].access);
    if (request->event) end_event(request->event, state, time);
    request->event = NULL;
    request->claimed = false;
    if (!request->maker) remove_request(request);
}

/* Return the last request with this handle. A program that never waits would otherwise make the list grow for ever. */
static struct request *last_with(handle_t handle)
{
    struct request *first = requests_with(handle), *last = first;
    int count = 1;
    for (; last && last->next; last = last->next) count++;
    if (count >= MAX_SHARING && !first->claimed) settle_request(first, ABANDONED, now());
    return last;
}

void add_request(struct call *call)
{
    bool is_persistent = has(call, PERSISTENT_REQUEST);
    word variable = argument(call, is_persistent ? PERSISTENT_REQUEST : NEW_REQUEST);
    struct request *request = malloc(sizeof *request), *last = last_with(handle_at(variable, 0));
    if (request && !last && !table_put(&requests, handle_at(variable, 0), request)) {
        free(request);
        request = NULL;
    }
    call->state = is_persistent ? DONE : request ? PENDING : ABANDONED;
    if (!request) return;
    *request = (struct request){.handle = handle_at(variable, 0),
                                .variable = variable,
                                .communicator = hold_communicator(call->communicator),
                                .sides = {call->sides[SENDING], call->sides[RECEIVING]},
                                .maker = is_persistent ? call->name : 0,
                                .is_message = call->function->kind == TRANSFERS && !call->invalid};
    if (last) last->next = request;
    if (value_mode)
        for (enum direction direction = SENDING; direction <= RECEIVING; direction++)
            hold_contents(request->sides[direction].contents);
    /* Only these calls promise that the buffers are untouched from the moment at which the request completes. */
    if (call->invalid || (call->function->kind == MAY_WAIT && !is_persistent))
        request->sides[SENDING].access = request->sides[RECEIVING].access = (struct access){0};
    if (!is_persistent) activate(request, call->event);
}

static void start(struct call *call, struct request *request)
{
    /* The call's own event serves the first request. Each of the others gets one, and it is the last that is open. */
    if (call->state == PENDING) {
        end_event(call->event, PENDING, call->event->start);
        call->event = begin_event(OPAQUE, call->name, call->site);
    }
    struct event *event = call->event;
    call->state = PENDING;
    for (struct side *side = request->sides; side <= &request->sides[RECEIVING]; side++) side->access.site = call->site;
    event->detail = request->maker;
    event->send = request->sides[SENDING].buffer;
    event->recv = request->sides[RECEIVING].buffer;
    if (request->is_message) {
        event->category = MESSAGE;
        if (request->communicator) event->communicator = request->communicator->name;
        count_message(request->communicator, event);
    }
    check_sides_for_races(request->sides);
    if (request->is_message) mark_receive(&request->sides[RECEIVING].access);
    activate(request, event);
    if (value_mode) start_looks(call, request->sides);
}

void start_requests(struct call *call)
{
    word handles = argument(call, REQUESTS);
    for (int i = 0; handles && i < count_requests(call); i++) {
        struct request *request = requests_with(handle_at(handles, i));
        if (handle_at(handles, i) == mpi.null_request)
            misuse(call, "a null request");
        else if (request && !request->maker)
            misuse(call, "a request that is not persistent");
        else if (request && request->event)
            misuse(call, "a request that has been started and has not completed");
        else if (request)
            start(call, request);
    }
}

void give_up_request(struct call *call)
{
    word variable = argument(call, REQUESTS);
    if (variable && handle_at(variable, 0) == mpi.null_request) misuse(call, "a null request");
    struct request *first = variable ? requests_with(handle_at(variable, 0)) : NULL, *request = first;
    for (struct request *other = first; other; other = other->next) {
        release_buffers(other); /* any of those with this handle may be the one that is meant */
        if (other->variable == variable) request = other;
    }
    if (!request) return;
    bool cancels = call->function->kind == CANCELS;
    /* A cancelled message was counted but may never meet its other half, and a freed wildcard is never resolved. */
    if (request->is_message && request->event && (cancels || is_wildcard(&request->event->recv)))
        lose_count(request->communicator);
    if (request->claimed) return; /* another thread is waiting for it, and will settle it */
    if (cancels) {
        if (request->event) end_event(request->event, ABANDONED, now());
        request->event = NULL; /* the request itself stays until it has been waited for */
    } else {
        request->maker = 0;
        settle_request(request, ABANDONED, now());
    }
}
