#include "waits.h"

#include <stdlib.h>
#include <string.h>

#include "../gpu/marks.h"
#include "../values/looks.h"
#include "../values/settings.h"
#include "channels.h"
#include "requests.h"

/* The requests of one call, in the order of its handles. They are noted first, since MPI overwrites the handles. */
struct awaited {
    char *statuses; /* the recorder's own, if it needs those that the program ignores */
    int count;
    struct request *requests[]; /* NULL for one that is null, inactive or not known */
};

/* Of several requests with one handle, prefer the one whose handle was written to this very variable. */
static struct request *claim(handle_t handle, word variable)
{
    struct request *chosen = NULL;
    for (struct request *request = requests_with(handle); request; request = request->next)
        if (!request->claimed && (!chosen || (request->variable == variable && chosen->variable != variable)))
            chosen = request;
    if (chosen) chosen->claimed = true;
    return chosen;
}

static bool has_one_status(const struct call *call) { return has(call, INDEX) && !has(call, DONE_COUNT); }

void before_wait(struct call *call)
{
    word handles = has(call, REQUEST) ? (word)place_of(call, REQUEST) : argument(call, REQUESTS);
    int count = count_requests(call);
    if (count < 0) misuse(call, "the count %d", count);
    if (count <= 0 || !handles) return;
    struct awaited *awaited = call->awaited = malloc(sizeof *awaited + count * sizeof(struct request *));
    if (!awaited) return;
    *awaited = (struct awaited){.count = count};
    bool needs_status = false, polls = call->event->category == POLL;
    for (int i = 0; i < count; i++) {
        handle_t handle = handle_at(handles, i);
        struct request *request = awaited->requests[i] = claim(handle, handles + i * mpi.handle_bytes);
        if (!request && handle != mpi.null_request) {
            /* A request that was not seen beginning may be waiting for anything. */
            call->event->category = polls ? POLL : OPAQUE;
            call->event->detail = name_of("unknown request");
        }
        needs_status = needs_status || (request && is_marked(&request->sides[RECEIVING].access));
        if (!request || !request->event) continue;
        request->event->waiter = call->event->number;
        needs_status = needs_status || (request->is_message && is_wildcard(&request->event->recv));
        needs_status = needs_status || (request->is_message && request->sides[RECEIVING].contents);
        if (!polls) check_unchanged(request, call->site);
    }
    if (needs_status && argument(call, STATUS) == mpi.status_ignore) {
        awaited->statuses = calloc(has_one_status(call) ? 1 : count, mpi.status_bytes);
        if (awaited->statuses) *place_of(call, STATUS) = (word)awaited->statuses;
    }
}

/* Where others share the handle and are not part of this call, any of them may be the one that has completed. */
static void allow_for_shared_handle(struct request *request)
{
    bool is_ambiguous = false;
    for (struct request *other = requests_with(request->handle); other && !is_ambiguous; other = other->next)
        is_ambiguous = !other->claimed;
    if (!is_ambiguous) return;
    for (struct request *other = requests_with(request->handle); other; other = other->next) release_buffers(other);
    if (request->event) request->event->waiter = 0;
}

/* A request that was cancelled has no event. A message without a status has no known length. */
static void look_at_receive(struct call *call, const struct request *request, int status_index)
{
    word statuses = argument(call, STATUS);
    const char *status = request->is_message ? (const char *)statuses + status_index * mpi.status_bytes : NULL;
    if (!request->event) return;
    if (request->is_message && statuses == mpi.status_ignore)
        note_obstacle(UNKNOWN_LENGTH);
    else
        finish_receive(call, request->sides[RECEIVING].contents, request->event->recv.peer, status);
}

static void complete(struct call *call, int index, int status_index)
{
    struct awaited *awaited = call->awaited;
    struct request *request = index >= 0 && index < awaited->count ? awaited->requests[index] : NULL;
    if (!request) return;
    awaited->requests[index] = NULL;
    word statuses = argument(call, STATUS);
    if (request->event && request->is_message && is_wildcard(&request->event->recv)) {
        /* Some libraries leave the status of MPI_Isendrecv unset. */
        if (statuses == mpi.status_ignore || request->event->send.kind != NO_BUFFER)
            lose_count(request->communicator);
        else
            resolve_receive(request->communicator, request->event,
                            (const char *)statuses + status_index * mpi.status_bytes);
    }
    const struct access *received = &request->sides[RECEIVING].access;
    if (statuses != mpi.status_ignore && is_marked(received))
        unmark_receive(received, bytes_received((const char *)statuses + status_index * mpi.status_bytes));
    if (request->sides[RECEIVING].contents) look_at_receive(call, request, status_index);
    if (call->event->category == POLL) check_unchanged(request, call->site);
    allow_for_shared_handle(request);
    settle_request(request, DONE, call->returned);
}

static void complete_as_reported(struct call *call)
{
    const int *flag = (const int *)argument(call, FLAG), *indices = (const int *)argument(call, INDEX);
    if (flag && !*flag) return;
    if (has(call, DONE_COUNT))
        for (int i = 0; i < *(const int *)argument(call, DONE_COUNT); i++) complete(call, indices[i], i);
    else if (indices)
        complete(call, *indices, 0);
    else
        for (int i = 0; i < call->awaited->count; i++) complete(call, i, i);
}

/* After an error it is not known which requests have completed, so none of them is followed further. */
static void fail(struct request *request)
{
    if (request->event && request->is_message && is_wildcard(&request->event->recv)) lose_count(request->communicator);
    settle_request(request, FAILED, now());
}

void after_wait(struct call *call, int result)
{
    struct awaited *awaited = call->awaited;
    if (!awaited) return;
    if (result == SUCCESS) complete_as_reported(call);
    for (int i = 0; i < awaited->count; i++) {
        struct request *request = awaited->requests[i];
        if (request && result != SUCCESS)
            fail(request);
        else if (request)
            request->claimed = false;
    }
    free(awaited->statuses);
    free(awaited);
}
