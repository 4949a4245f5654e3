/* Follows requests from the call that makes them to the call that completes them. These functions need the lock. */
#ifndef GPUMPI_REQUESTS_H
#define GPUMPI_REQUESTS_H

#include "call.h"

/* It lives from the call that made it until it completes or, if it is persistent, until it is freed. */
struct request {
    struct request *next; /* both families give one handle to all the sends that complete at once */
    handle_t handle;
    word variable;       /* where the handle was written */
    struct event *event; /* NULL while a persistent request is inactive */
    struct communicator *communicator;
    struct side sides[2];
    name_t maker; /* for a persistent request, the name of the call that made it */
    bool is_message;
    bool claimed; /* by a wait or a test that is in progress */
    bool holds_buffers;
    bool has_fingerprint;
    uint64_t fingerprint; /* of what is being sent */
};

/* Take over the event and the buffers of a call that has returned a request. */
void add_request(struct call *call);

/* Return the first request with this handle, or NULL. */
struct request *requests_with(handle_t handle);

/* Report a send buffer whose contents have changed since its request began. */
void check_unchanged(struct request *request, name_t site);

/* Stop comparing other accesses with the request's buffers. */
void release_buffers(struct request *request);

/* End the request's event in this state and at this time. One that is not persistent is gone afterwards. */
void settle_request(struct request *request, enum event_state state, double time);

/* These are for MPI_Start and MPI_Startall, MPI_Cancel and MPI_Request_free, before the call is made. */
void start_requests(struct call *call);
void give_up_request(struct call *call);

static inline int count_requests(const struct call *call)
{
    return has(call, REQUEST_COUNT) ? integer(call, REQUEST_COUNT) : 1;
}

#endif
