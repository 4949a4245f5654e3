/* One MPI call as the recorder sees it: the function's entry in calls.def, and the arguments. */
#ifndef GPUMPI_CALL_H
#define GPUMPI_CALL_H

#include "../gpu/races.h"
#include "../writer.h"
#include "abi.h"

// clang-format off: each line of these two is a group
/* What an argument is for. The roles of a sending and of a receiving side are in the same order. */
enum role {
    OTHER,
    SEND_BUF, SEND_COUNT, SEND_COUNTS, SEND_OFFSETS, SEND_TYPE, SEND_TYPES, DEST, SEND_TAG,
    RECV_BUF, RECV_COUNT, RECV_COUNTS, RECV_OFFSETS, RECV_TYPE, RECV_TYPES, SOURCE, RECV_TAG,
    BUF, COUNT, COUNTS, OFFSETS, TYPE, TYPES, PEER, TAG, /* in calls.def, these stand for both sides */
    COMM, ROOT, OP, STATUS, CODE,
    NEW_REQUEST, PERSISTENT_REQUEST, REQUESTS, REQUEST_COUNT, REQUEST, FLAG, INDEX, DONE_COUNT,
    NEW_MESSAGE, OLD_MESSAGE, NEW_COMM, OLD_COMM, NEW_TYPE, OLD_TYPE, BASE_TYPE, BLOCK_COUNT, BLOCK_LENGTH,
    RESULT, /* where any other answer is written */
    ROLES
};

enum direction { SENDING, RECEIVING };

/* What a function does. The collectives come last. */
enum kind {
    INITIALISES, FINALISES, ABORTS, STARTS_SESSION,
    TRANSFERS, PROBES, STARTS, COMPLETES, CANCELS, FREES_REQUEST,
    STAYS_LOCAL, /* it needs no peer, so it is kept in the record only if it fails */
    COMMITS_TYPE, FREES_TYPE, COPIES_TYPE, LENDS_TYPE, GIVES_ADDRESS,
    MAY_WAIT, /* for peers that the lab does not know: one-sided, file and partitioned calls */
    SYNCHRONISES, COPIES_COMM, JOINS_GRAPH, BROADCASTS, GATHERS, SCATTERS, GATHERS_TO_ALL, EXCHANGES, REDUCES,
    REDUCES_TO_ALL, SCANS_EXCLUSIVELY, REDUCES_AND_SCATTERS, GATHERS_NEIGHBOURS, EXCHANGES_WITH_NEIGHBOURS,
};
// clang-format on

/* MPI_X and PMPI_X share one of these. It is completed at the function's first call. */
struct function {
    const char *symbol; /* the one with PMPI_ */
    enum kind kind;
    bool large_counts;
    uint8_t roles[MAX_ARGUMENTS];
    mpi_function *next[2]; /* for PMPI_X and for MPI_X */
    bool ready;
    uint8_t position[ROLES]; /* from 1, or 0 if no argument has the role */
    unsigned buffers;        /* a bit for each argument that is one */
    unsigned results;        /* the same for the pointers through which MPI answers */
    name_t name;
};

/* Where one use of a buffer stands among the rank's calls. */
struct data_call {
    uint64_t calls_before, occurrence; /* the latter is at its data site, from 1 */
    uint64_t position;                 /* among the checksums */
    uint16_t data_site;
};

/* The sending or the receiving side of a call. */
struct side {
    struct buffer buffer;
    struct access access;      /* its bounds are equal if it is not to be checked for races */
    struct contents *contents; /* NULL unless its values are to be looked at */
};

struct call {
    const struct function *function;
    word *arguments;
    name_t name, site;
    uint16_t flags[2]; /* what Python knows of each side's buffer */
    struct event *event;
    double returned;                   /* the time at which MPI did */
    enum event_state state;            /* that the event is left in if the call succeeds */
    struct communicator *communicator; /* NULL if there is none, or it is not known */
    struct communicator *freed;
    struct side sides[2];
    uint64_t digest;
    bool has_digest, invalid;
    struct notice *misuse;
    struct awaited *awaited; /* for a wait or a test */
    uint64_t spare_status[3];
    /* These are for the setting `values`. */
    struct data_call ticket;
    struct contents *first_look, *last_look;
};

/* exports.c passes every call through this. `caller` is NULL for a call of PMPI_X. */
int intercept(struct function *function, word *arguments, const void *caller);

static inline enum role role_of(enum role shared, enum direction direction)
{
    return shared - BUF + (direction == SENDING ? SEND_BUF : RECV_BUF);
}

static inline bool has(const struct call *call, enum role role) { return call->function->position[role]; }

static inline word *place_of(const struct call *call, enum role role)
{
    return &call->arguments[call->function->position[role] - 1];
}

static inline word argument(const struct call *call, enum role role)
{
    return has(call, role) ? *place_of(call, role) : 0;
}

static inline int integer(const struct call *call, enum role role) { return (int)argument(call, role); }
static inline handle_t handle(const struct call *call, enum role role) { return as_handle(argument(call, role)); }

static inline int64_t count_of(const struct call *call, enum role role)
{
    return call->function->large_counts ? (int64_t)argument(call, role) : integer(call, role);
}

/* Report an argument that the standard forbids. The text goes on from "Send was given ". */
__attribute__((format(printf, 2, 3))) void misuse(struct call *call, const char *format, ...);

#endif
