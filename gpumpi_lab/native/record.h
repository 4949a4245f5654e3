/* The layout of the flight record: memory that a rank writes and its supervisor reads, even after the rank's death.
   protocol/record.py reads the same layout. Any change to it needs a new RECORD_VERSION, and recorded jobs keep
   excerpts of it (batch/node_file.h). */
#ifndef GPUMPI_RECORD_H
#define GPUMPI_RECORD_H

#include <stdint.h>

#define RECORD_MAGIC "GPUMPIFR"

enum {
    RECORD_VERSION = 1,
    POLL_SLOTS = 32,   /* a loop of tests or probes reuses one of these, and pushes nothing else out */
    HEAD_SLOTS = 1024, /* the first events, which are never overwritten */
    RING_SLOTS = 4096, /* the latest events, and all that are in flight */
    SLOTS = POLL_SLOTS + HEAD_SLOTS + RING_SLOTS,
    MAX_CHANNELS = 20000,
    MAX_NOTICES = 256,
    MAX_DATA_SITES = 8192,
    MAX_SIGHTINGS = 64,
    MAX_CHECKSUMS = 1 << 18,
    STRETCHES_A_LEVEL = 4096,
    MAX_STRETCHES = 24 * STRETCHES_A_LEVEL,
    MAX_LIBRARY_THREADS = 64,
    NAME_BYTES = 8 << 20,
    MAX_HOLD_SECONDS = 25, /* a failed rank of a recorded job waits no longer for `released` */
};

/* A name is the offset of an entry in `names`: a 32-bit length, and then that many bytes. 0 names nothing.
   The bytes are text, a site (an array of struct frame), a group (struct group) or an array of struct tally. */
typedef uint32_t name_t;

/* Peers and roots are ranks of MPI_COMM_WORLD, or one of these. PEER_ANY also serves as a tag. */
enum { PEER_ANY = -1, PEER_NULL = -2, PEER_NOBODY = -3 };

/* These stand in for the position of a message or a collective in its sequence. */
enum {
    UNORDERED = -1,  /* something may have gone uncounted */
    UNRESOLVED = -2, /* this receive, or an earlier one that could take its message, is a pending wildcard */
};

enum memory_kind { NO_BUFFER, NO_MEMORY, HOST_MEMORY, PINNED_MEMORY, MANAGED_MEMORY, DEVICE_MEMORY, POOL_MEMORY };

enum event_state { UNUSED, IN_CALL, PENDING, DONE, FAILED, ABANDONED };

enum category {
    MESSAGE,
    PROBE,
    COLLECTIVE,
    WAIT,
    POLL,
    OPAQUE, /* a place to wait whose peers are not known */
    LIFETIME,
    KERNEL,
    COPY,
    SYNC,
    ALLOCATION,
    CONTEXT,
    DRIVER, /* a CUDA call that was refused */
};

enum buffer_flag {
    PICKLED = 1,
    FORTRAN_ORDER = 2, /* a Python array of several dimensions, whose first index runs fastest */
    C_ORDER = 4,       /* a Python array of several dimensions, whose last index runs fastest */
    UNEVEN = 8,        /* each peer has a count of its own */
    HAS_DIGEST = 16,
    FROM_ANY_SOURCE = 32, /* it stays set once the peer is known */
    HAS_REQUEST = 64,     /* on the sending side, but of the whole call: it returned before it had completed */
};

/* One call on a stack. A site holds the Python frames and then the native ones, each from the innermost outwards. */
struct frame {
    uint64_t position; /* a Python line, or an address as the module's own ELF file counts it */
    name_t file;       /* the source file or the module */
    name_t function;   /* 0 for a native frame */
};

/* The members of a communicator, as ranks of MPI_COMM_WORLD. Evenly spaced ones are not listed. */
struct group {
    int32_t size, first, step;
    int32_t members[];
};

/* A communicator, named alike on all its ranks: `copy` tells it from the others that have the same members. */
struct communicator_name {
    name_t group;
    uint32_t copy;
};

/* One direction of a call: a buffer and, for a message, its envelope. */
struct buffer {
    uint64_t address; /* of the first byte that the call touches */
    uint64_t span;    /* from there to just past the last */
    uint64_t bytes;   /* of data, which is less than the span if there are gaps */
    int64_t count;    /* of the datatype, and in a collective for each peer; -1 if the amount is not known */
    /* For a message, how many went before it on its channel. With HAS_DIGEST, a weighted sum of the amounts that a
       rank sends less those that it expects. Over all the ranks of a sound collective, these add up to 0. */
    int64_t order;
    name_t datatype; /* a signature, as mpi/datatypes.c writes it */
    int32_t peer, tag;
    uint16_t kind, flags;
};

struct event {
    uint16_t state, category;
    int32_t thread;
    uint64_t number;   /* from 1, in the order in which the events began */
    uint64_t waiter;   /* the number of the last call that waited or polled for this one's request, if that is known */
    double start, end; /* a poll starts when its loop did */
    int64_t order;     /* how many collectives went before it on the communicator */
    struct communicator_name communicator;
    name_t name, detail, site;
    int32_t root;
    struct buffer send, recv;
};

/* How many messages went to and came from one peer with one tag, however long ago. */
struct channel {
    uint64_t sent, received; /* a receive counts from when it is posted, or a wildcard from when it is resolved */
    struct communicator_name communicator;
    int32_t peer, tag;
    name_t last_send;    /* a site */
    uint32_t lost_count; /* the figures above cannot be trusted */
};

enum notice_kind { STREAM_RACE = 1, REQUEST_RACE, INVALID_ARGUMENT, LEAK, UNCHECKED, GPU_ERROR };

enum notice_flag {
    PROVEN = 1,
    EARLIER_WRITES = 2,
    LATER_WRITES = 4,
    REFUSED = 8, /* the call returned an error, which the program may have expected */
    /* These say why a race is not proven. */
    ONLY_A_POINTER = 16,   /* it is not known what the kernel does with the buffer */
    USUALLY_FINISHED = 32, /* CUDA does not promise that the earlier work has finished, but it usually has */
    ORDER_UNSEEN = 64,     /* the host may have waited in a way that cannot be seen */
    PROVABLE = 128,        /* races=prove would settle it */
};

/* Something that the rank found out by itself. Only a race has an earlier side. */
struct notice {
    uint16_t kind, flags;
    uint32_t memory_kind;
    uint64_t bytes; /* or how many handles have leaked */
    name_t earlier_text, earlier_site, text, site;
};

/* The next four are written only under the setting `values`. */

/* A place from which the program moves data. Others refer to it by its index, or by MAX_DATA_SITES if it has none. */
struct data_site {
    name_t site, name;
};

enum value_flag {
    RECEIVED = 1,
    /* Of a checksum. */
    FIRST_OF_CALL = 2, /* a call has one for each of its buffers */
    TAKEN = 4,         /* the buffer could be read, and a receive has completed */
    /* Of a sighting. */
    INFINITE = 8,
    NEGATIVE = 16,
    AFTER_UNSEEN = 32,    /* the rank had received data that could not be looked at */
    IN_DERIVED_TYPE = 64, /* the index counts the basic elements that the datatype selects */
};

/* How many calls one data site had made. */
struct tally {
    uint64_t data_site, calls;
};

/* The first NaN, or the first infinity, that was sent or received at one data site. They are kept in order. */
struct sighting {
    uint64_t calls_before;     /* of the rank, that moved data */
    uint64_t index;            /* in the buffer */
    name_t tallies;            /* an array, for the sites of this MPI function, up to and including this call */
    name_t element, operation; /* the basic type, and a reduction's operator */
    int32_t peer;
    uint16_t data_site, flags;
    uint32_t memory_kind;
};

/* One buffer of one call. A receive has its place from when it is posted, since that order is the same in each run. */
struct checksum {
    uint32_t value;
    int32_t peer;
    uint16_t data_site;
    uint8_t flags;
    uint8_t delay; /* how many more had their places by the time that it was taken, or 255 */
};

/* A sum of consecutive checksums, which reaches beyond those that are kept one by one. The first level of stretches
   covers MAX_CHECKSUMS buffers, and each further level as many as all before it. */
struct stretch {
    uint32_t sum, taken;
};

enum mpi_state { MPI_UNSEEN, MPI_STARTING, MPI_RUNNING, MPI_FINALIZED, MPI_UNRECORDED };

struct fault {
    double time;
    uint64_t address;
    uint64_t events_before;
    int32_t signal, code; /* the signal is written last */
    name_t site;
    int32_t thread;
};

struct header {
    char magic[8];
    uint32_t version;
    int32_t pid;        /* of the one process that writes, among those of the rank's command */
    uint64_t events;    /* begun so far */
    uint64_t open_call; /* the number of the MPI call that is in progress, or 0 */
    uint32_t slots_used, channels_used, notices_used, name_bytes;
    int32_t mpi_state, world_size, thread_level;
    name_t shared_mappings; /* the lines of the memory map that name /dev/shm, after MPI_Init */
    double abort_time;      /* 0 unless MPI_Abort was called */
    int32_t abort_code;
    uint32_t stacks_given; /* counts the answers to the supervisor's requests for a stack */
    name_t stack;
    uint32_t library_thread_count;
    struct fault fault;
    uint64_t last_progress; /* the number of the latest event that was not a poll */
    double initialised;     /* when MPI_Init returned, which is at about the same moment on all ranks */
    int32_t world_rank;
    name_t mpi_version;
    /* These are for recorded jobs. */
    name_t mpi_error, exception;
    double exception_time;
    uint32_t gpu_awareness; /* by the library's own word: 1 for no, 2 for yes, and 0 if it does not tell */
    uint32_t released;      /* the rank's wrapper sets this once the evidence is out */
    /* These are for the setting `values`. */
    uint64_t buffers_summed;
    uint32_t data_sites_used, sightings_used, checksums_used, stretches_used;
    int32_t library_threads[MAX_LIBRARY_THREADS]; /* they began during MPI_Init */
};

struct record {
    struct header header;
    struct event slots[SLOTS];
    struct channel channels[MAX_CHANNELS];
    struct notice notices[MAX_NOTICES];
    struct data_site data_sites[MAX_DATA_SITES];
    struct sighting sightings[MAX_SIGHTINGS];
    struct checksum checksums[MAX_CHECKSUMS];
    struct stretch stretches[MAX_STRETCHES];
    char names[NAME_BYTES];
};

_Static_assert(sizeof(struct header) == 456, "protocol/record.py must agree");
_Static_assert(sizeof(struct event) == 184, "protocol/record.py must agree");
_Static_assert(sizeof(struct channel) == 40, "protocol/record.py must agree");
_Static_assert(sizeof(struct notice) == 32, "protocol/record.py must agree");
_Static_assert(sizeof(struct sighting) == 40, "protocol/record.py must agree");
_Static_assert(sizeof(struct checksum) == 12, "protocol/record.py must agree");

#endif
