/* Says where the data of one side of a call lies, and reads it. */
#ifndef GPUMPI_CONTENTS_H
#define GPUMPI_CONTENTS_H

#include "../mpi/datatypes.h"
#include "numbers.h"
#include "settings.h"

enum { CHUNK_BYTES = 1 << 20 }; /* a plain array is read in parts of this size */

/* So many items of a datatype. Where each peer has a count of its own, each has a piece. */
struct piece {
    uintptr_t address;
    int64_t count;
    handle_t datatype;
    struct layout layout;
    const struct pattern *pattern; /* NULL if it is not known */
    bool owns_datatype;
};

/* The data of one side of a call. It lives until the end of that call, or for as long as the call's request does. */
struct contents {
    struct contents *next; /* among those that a call is about to look at, or those that are to be freed */
    unsigned references;
    enum direction direction;
    enum obstacle obstacle;
    enum memory_kind kind;
    uintptr_t buffer; /* as the program gave it */
    uintptr_t shift;  /* from there to where the host can touch the emulated device's memory */
    bool is_on_a_gpu; /* only the driver can read it */
    bool allows_infinity;
    name_t operation;
    /* These change with each start of a persistent request. */
    struct data_call ticket;
    int32_t peer;
    uint64_t max_bytes;
    size_t count, capacity;
    struct piece pieces[];
};

/* Return the contents with one more piece. Start from NULL. This needs the lock. */
struct contents *add_piece(struct contents *contents, struct piece piece);

/* These need the lock, and take NULL. */
struct contents *hold_contents(struct contents *contents);
void release_contents(struct contents *contents);

/* The functions below call MPI or CUDA, so the lock may not be held. */

/* Free the contents that were released for the last time. */
void free_released_contents(void);

/* Make the contents independent of the program's datatypes, which it may free while a request is pending. */
void keep_datatypes(struct contents *contents);

/* A reader is given a piece's data in packed parts, each with the index of its first element. */
typedef void data_reader(void *state, const struct piece *piece, const char *data, size_t bytes, uint64_t first_index);

/* Pass on up to `bytes` of the piece. It waits for none of the program's GPU work. */
enum obstacle read_piece(const struct contents *contents, const struct piece *piece, uint64_t bytes,
                         data_reader *reader, void *state);

/* Return whether the piece is a plain array of one basic type. */
bool is_plain(const struct piece *piece);

#endif
