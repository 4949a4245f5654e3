/* Names communicators alike on all their ranks. These functions need the lock, and may let go of it to ask MPI. */
#ifndef GPUMPI_COMMUNICATORS_H
#define GPUMPI_COMMUNICATORS_H

#include "handles.h"

/* It lives from the call that makes it until MPI uses its handle again and no request refers to it. */
struct communicator {
    struct lifetime lifetime;
    unsigned references;
    struct communicator_name name; /* its group is 0 if the other ranks might name it otherwise */
    name_t peers;                  /* the group that ranks in its calls refer to; 0 if it reaches outside the world */
    int rank, peer_count;
    bool is_inter;
    int64_t collectives;         /* begun so far, or UNORDERED */
    uint32_t nonblocking_copies; /* begun so far */
    /* channels.c keeps these. */
    bool lost_count;
    int32_t thread;
    struct receipt *unresolved;
    /* collectives.c asks for these at the first neighbourhood collective. */
    bool knows_neighbours, has_null_neighbours;
    int neighbours[2];
};

void add_predefined_communicators(void);

/* Return the communicator of the call's COMM argument, after checking it. NULL if it is invalid or was not seen. */
struct communicator *communicator_of(struct call *call);

/* These bracket every call with a NEW_COMM or OLD_COMM argument. */
void before_communicator_change(struct call *call);
void after_communicator_change(struct call *call, int result);

struct communicator *hold_communicator(struct communicator *communicator);
void release_communicator(struct communicator *communicator);

/* Return the rank in MPI_COMM_WORLD, or one of the PEER_ values. */
int32_t world_rank(const struct communicator *communicator, int rank);

void report_leaked_communicators(void);

#endif
