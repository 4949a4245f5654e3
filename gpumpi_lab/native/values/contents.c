#include "contents.h"

#include <stdlib.h>
#include <sys/uio.h>

#include "../gpu/driver.h"

enum { MAX_PACKED_BYTES = 1 << 30, MAX_GPU_SPAN = 1 << 28 };

/* Freeing a datatype is a call of MPI, so these wait until the lock is let go. */
static struct contents *released;

struct contents *add_piece(struct contents *contents, struct piece piece)
{
    if (!contents || contents->count == contents->capacity) {
        size_t capacity = contents ? 2 * contents->capacity : 1;
        bool is_new = !contents;
        struct contents *larger = realloc(contents, sizeof *larger + capacity * sizeof piece);
        if (!larger) {
            if (contents) contents->obstacle = UNREADABLE;
            return contents;
        }
        contents = larger;
        if (is_new) *contents = (struct contents){.references = 1};
        contents->capacity = capacity;
    }
    piece.pattern = pattern_of(piece.layout.signature);
    contents->pieces[contents->count++] = piece;
    return contents;
}

struct contents *hold_contents(struct contents *contents)
{
    if (contents) contents->references++;
    return contents;
}

void release_contents(struct contents *contents)
{
    if (!contents || --contents->references) return;
    contents->next = released;
    released = contents;
}

void free_released_contents(void)
{
    lock_recorder();
    struct contents *next = released;
    released = NULL;
    unlock_recorder();
    while (next) {
        struct contents *contents = next;
        next = contents->next;
        for (size_t i = 0; i < contents->count; i++)
            if (contents->pieces[i].owns_datatype) ASK(Type_free, (word)&contents->pieces[i].datatype);
        free(contents);
    }
}

bool is_plain(const struct piece *piece)
{
    const struct layout *layout = &piece->layout;
    bool has_gaps = layout->size != layout->reach || (piece->count > 1 && layout->size != layout->extent);
    return !has_gaps && piece->pattern && piece->pattern->count == 1;
}

void keep_datatypes(struct contents *contents)
{
    for (struct piece *piece = contents->pieces; piece < contents->pieces + contents->count; piece++) {
        if (!piece->layout.size || is_plain(piece)) continue;
        /* MPI_Type_dup would run the program's callbacks for attributes. */
        handle_t copy = 0;
        piece->owns_datatype = ASK(Type_contiguous, 1, piece->datatype, (word)&copy) == SUCCESS;
        if (!piece->owns_datatype || ASK(Type_commit, (word)&copy) != SUCCESS) contents->obstacle = UNKNOWN_LAYOUT;
        piece->datatype = copy;
    }
}

/* The kernel or the driver does the reading, so a bad address is left for MPI itself to meet. */
static bool copy_out(const struct contents *contents, void *target, uintptr_t address, size_t bytes)
{
    struct iovec copy = {target, bytes}, source = {(void *)(address + contents->shift), bytes};
    if (!contents->is_on_a_gpu && process_vm_readv(own_pid, &copy, 1, &source, 1, 0) == (ssize_t)bytes) return true;
    bool is_cudas = contents->kind > HOST_MEMORY && !contents->shift;
    return is_cudas && find_driver() && copy_aside((uintptr_t)target, address, bytes, address);
}

static enum obstacle read_plain(const struct contents *contents, const struct piece *piece, uint64_t bytes,
                                data_reader *reader, void *state)
{
    uintptr_t start = piece->address + piece->layout.first;
    uint64_t size = piece->pattern->runs[0].size, chunk_bytes = CHUNK_BYTES / size * size;
    bool has_origin = contents->buffer && start > contents->buffer; /* MPI_BOTTOM is none */
    uint64_t first_index = has_origin ? (start - contents->buffer) / size : 0;
    char *chunk = malloc(bytes < chunk_bytes ? bytes : chunk_bytes);
    bool is_read = chunk;
    for (uint64_t done = 0; is_read && done < bytes; done += chunk_bytes) {
        size_t length = bytes - done < chunk_bytes ? bytes - done : chunk_bytes;
        is_read = copy_out(contents, chunk, start + done, length);
        if (is_read) reader(state, piece, chunk, length, first_index + done / size);
    }
    free(chunk);
    return is_read ? NO_OBSTACLE : UNREADABLE;
}

/* A peer's block may begin some items into the buffer, and an index counts the elements of those too. */
static uint64_t elements_before(const struct contents *contents, const struct piece *piece)
{
    const struct layout *layout = &piece->layout;
    if (!piece->pattern || !contents->buffer || piece->address < contents->buffer || layout->extent <= 0) return 0;
    return (piece->address - contents->buffer) / layout->extent * count_elements(piece->pattern, layout->size);
}

/* MPI knows its own datatypes best, so it does the gathering. It is never given a GPU's memory for that. */
static enum obstacle read_packed(const struct contents *contents, const struct piece *piece, uint64_t bytes,
                                 data_reader *reader, void *state)
{
    const struct layout *layout = &piece->layout;
    uint64_t count = (bytes + layout->size - 1) / layout->size, packed_bytes = count * layout->size;
    uintptr_t first = piece->address + layout->first, last = first + (count - 1) * layout->extent;
    uintptr_t low = layout->extent < 0 ? last : first, high = (layout->extent < 0 ? first : last) + layout->reach;
    bool needs_copy = contents->is_on_a_gpu || (contents->kind > HOST_MEMORY && !contents->shift);
    if (packed_bytes > MAX_PACKED_BYTES || (needs_copy && high - low > MAX_GPU_SPAN)) return TOO_SCATTERED;

    char *packed = malloc(packed_bytes), *copy = needs_copy ? malloc(high - low) : NULL, byte;
    bool is_read = needs_copy ? copy && copy_out(contents, copy, low, high - low)
                              : copy_out(contents, &byte, low, 1) && copy_out(contents, &byte, high - 1, 1);
    uintptr_t source = piece->address + (needs_copy ? (uintptr_t)copy - low : contents->shift);
    int position = 0;
    handle_t datatype = piece->datatype;
    is_read = is_read && packed &&
              ASK(Pack, source, count, datatype, (word)packed, packed_bytes, (word)&position, mpi.self) == SUCCESS &&
              (uint64_t)position == packed_bytes;
    if (is_read) reader(state, piece, packed, bytes, elements_before(contents, piece));
    free(packed);
    free(copy);
    return is_read ? NO_OBSTACLE : UNREADABLE;
}

enum obstacle read_piece(const struct contents *contents, const struct piece *piece, uint64_t bytes,
                         data_reader *reader, void *state)
{
    if (!is_plain(piece)) return read_packed(contents, piece, bytes, reader, state);
    /* A datatype without gaps may still take its elements in any order, so a part of an item could lie anywhere. */
    uint64_t partial_bytes = bytes % piece->layout.size, whole_bytes = bytes - partial_bytes;
    enum obstacle obstacle = whole_bytes ? read_plain(contents, piece, whole_bytes, reader, state) : NO_OBSTACLE;
    return !obstacle && partial_bytes ? UNKNOWN_LAYOUT : obstacle;
}
