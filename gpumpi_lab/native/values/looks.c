#include "looks.h"

#include <string.h>

#include "../gpu/memory.h"
#include "../mpi/communicators.h"
#include "log.h"

/* A NaN may have come that way, so the rank cannot be shown to have made one itself. */
static bool has_received_unseen;
/* The same for an infinity, from a reduction in which one is allowed. */
static bool has_received_infinity;

/* What has been seen of one buffer so far. */
struct look {
    uint64_t hash;
    struct finds finds;
    bool is_in_derived_type;
    enum obstacle obstacle;
};

static void take_data(void *state, const struct piece *piece, const char *data, size_t bytes, uint64_t first_index)
{
    struct look *look = state;
    if (value_mode == VALUES_CHECKSUM) {
        /* In chunks, so that a message has one checksum whichever datatypes its two ends use. */
        for (size_t done = 0; done < bytes; done += CHUNK_BYTES)
            look->hash =
                mix(look->hash, hash_bytes(data + done, bytes - done < CHUNK_BYTES ? bytes - done : CHUNK_BYTES));
    } else if (!look->finds.nan.is_found) {
        find_non_finite(piece->pattern, data, bytes, first_index, &look->finds);
        look->is_in_derived_type |= !is_plain(piece);
    }
}

/* Return what keeps the piece, or a part of it, from being looked at. */
static enum obstacle obstacle_in(const struct piece *piece)
{
    const struct pattern *pattern = piece->pattern;
    if (pattern && pattern->has_odd_precision) return ODD_PRECISION; /* a long double has padding, too */
    if (value_mode == VALUES_CHECKSUM) return NO_OBSTACLE;
    if (!pattern) return UNKNOWN_LAYOUT;
    return pattern->has_bytes && !pattern->has_numbers ? UNTYPED_DATA : NO_OBSTACLE;
}

static struct look read_contents(const struct contents *contents)
{
    struct look look = {.obstacle = contents->obstacle};
    uint64_t left = contents->obstacle ? 0 : contents->max_bytes;
    for (size_t i = 0; i < contents->count && left; i++) {
        const struct piece *piece = &contents->pieces[i];
        uint64_t bytes = (uint64_t)piece->count * piece->layout.size;
        if (!bytes) continue;
        if (bytes > left) bytes = left;
        left -= bytes;
        enum obstacle obstacle = obstacle_in(piece);
        bool is_wanted = value_mode == VALUES_CHECKSUM ? !obstacle : piece->pattern && piece->pattern->has_numbers;
        if (obstacle) look.obstacle = obstacle;
        if (is_wanted && (obstacle = read_piece(contents, piece, bytes, take_data, &look))) look.obstacle = obstacle;
    }
    return look;
}

static void log_look(const struct contents *contents, const struct look *look)
{
    note_obstacle(look->obstacle);
    if (value_mode == VALUES_CHECKSUM && !look->obstacle) log_checksum(contents, look->hash);
    uint16_t flags = (contents->direction == RECEIVING ? RECEIVED : 0) | (has_received_unseen ? AFTER_UNSEEN : 0) |
                     (look->is_in_derived_type ? IN_DERIVED_TYPE : 0);
    if (look->finds.nan.is_found) log_sighting(contents, &look->finds.nan, flags);
    if (look->finds.infinity.is_found && !contents->allows_infinity)
        log_sighting(contents, &look->finds.infinity, flags | INFINITE | (has_received_infinity ? AFTER_UNSEEN : 0));
    has_received_infinity |= look->finds.infinity.is_found && contents->allows_infinity && flags & RECEIVED;
    has_received_unseen |= look->obstacle && contents->direction == RECEIVING;
}

/* Looks are queued, since the lock must be let go to take one, and the caller may be in the middle of a change. */
static void add_look(struct call *call, struct contents *contents)
{
    contents->next = NULL;
    if (call->first_look)
        call->last_look->next = hold_contents(contents);
    else
        call->first_look = hold_contents(contents);
    call->last_look = contents;
}

static void take_looks(struct call *call)
{
    while (call->first_look) {
        struct contents *contents = call->first_look;
        call->first_look = contents->next;
        unlock_recorder();
        struct look look = read_contents(contents);
        lock_recorder();
        log_look(contents, &look);
        release_contents(contents);
    }
}

/* Return the part of a collective's receive buffer that is this rank's own. */
static struct piece own_piece(const struct call *call, const struct contents *all)
{
    unsigned rank = (unsigned)call->communicator->rank;
    if (has(call, RECV_COUNTS)) return rank < all->count ? all->pieces[rank] : (struct piece){0};
    struct piece piece = all->pieces[0];
    piece.count /= call->communicator->peer_count;
    piece.address += rank * piece.count * piece.layout.extent;
    return piece;
}

/* With MPI_IN_PLACE, the input is in the receive buffer. The rest of that buffer may hold anything. */
static void find_input_in_place(struct call *call)
{
    struct contents *all = call->sides[RECEIVING].contents, *input = NULL;
    enum kind kind = call->function->kind;
    if (kind == GATHERS || kind == GATHERS_TO_ALL)
        input = add_piece(NULL, own_piece(call, all));
    else
        for (size_t i = 0; i < all->count; i++) input = add_piece(input, all->pieces[i]);
    call->sides[SENDING].contents = input;
    if (kind != REDUCES_AND_SCATTERS) return;
    all->pieces[0] = own_piece(call, all);
    all->pieces[0].address = argument(call, RECV_BUF);
    all->count = 1;
}

/* An infinity is the usual neutral value of a minimum or a maximum, and the program's own operator may be one. */
static bool allows_infinity(const struct call *call)
{
    const char *name = has(call, OP) ? operator_name(handle(call, OP)) : "";
    return !name || strstr(name, "MIN") || strstr(name, "MAX");
}

/* Fill in what the side's pieces do not say. In place, the receiving side describes the sending side's buffer too. */
static void complete_description(struct call *call, enum direction direction, enum direction described_by)
{
    struct contents *contents = call->sides[direction].contents;
    const struct buffer *buffer = &call->sides[described_by].buffer;
    uintptr_t view = host_view(buffer->address, buffer->kind);
    contents->direction = direction;
    contents->kind = buffer->kind;
    contents->buffer = argument(call, role_of(BUF, described_by));
    contents->is_on_a_gpu = !view;
    contents->shift = view ? view - buffer->address : 0;
    contents->allows_infinity = allows_infinity(call);
    contents->operation = has(call, OP) ? call->event->detail : 0;
    if (buffer->count < 0) contents->obstacle = UNKNOWN_LAYOUT;
    if (value_mode == VALUES_FINITE && buffer->flags & PICKLED) contents->obstacle = PICKLED_DATA;
    if (direction == RECEIVING && has(call, DEST) && has(call, NEW_REQUEST)) contents->obstacle = UNKNOWN_LENGTH;
    if (contents->obstacle || !(has(call, PERSISTENT_REQUEST) || (direction == RECEIVING && has(call, NEW_REQUEST))))
        return;
    unlock_recorder();
    keep_datatypes(contents);
    lock_recorder();
}

static void drop_contents(struct call *call)
{
    for (struct side *side = call->sides; side <= &call->sides[RECEIVING]; side++) {
        release_contents(side->contents);
        side->contents = NULL;
    }
}

static enum obstacle obstacle_to(const struct call *call)
{
    enum kind kind = call->function->kind;
    bool opens_window = kind == SYNCHRONISES && strstr(call->function->symbol, "_Win_");
    if (opens_window || (kind == MAY_WAIT && call->function->buffers)) return ONE_SIDED_OR_FILE;
    bool is_described = call->sides[SENDING].buffer.kind || call->sides[RECEIVING].buffer.kind;
    return kind >= BROADCASTS && !is_described && !call->invalid ? UNKNOWN_COLLECTIVE : NO_OBSTACLE;
}

void start_looks(struct call *call, const struct side sides[2])
{
    /* A call counts once, however many requests it starts. */
    uint8_t flags = call->ticket.occurrence ? 0 : FIRST_OF_CALL;
    if (flags) call->ticket = count_data_call(call->site, call->name);
    for (enum direction direction = SENDING; direction <= RECEIVING; direction++) {
        struct contents *contents = sides[direction].contents;
        int32_t peer = sides[direction].buffer.peer;
        if (value_mode == VALUES_CHECKSUM && (contents || sides[direction].buffer.kind)) {
            flags |= direction == RECEIVING ? RECEIVED : 0;
            call->ticket.position = reserve_checksum(call->ticket.data_site, peer, flags);
            flags = 0;
        }
        if (!contents) continue;
        contents->ticket = call->ticket;
        contents->peer = peer;
        contents->max_bytes = UINT64_MAX;
        if (direction == SENDING) add_look(call, contents);
    }
}

void look_before_call(struct call *call)
{
    enum kind kind = call->function->kind;
    enum obstacle obstacle = obstacle_to(call);
    note_obstacle(obstacle);
    has_received_unseen |= obstacle != NO_OBSTACLE;
    if (obstacle || call->invalid || (kind != TRANSFERS && kind < BROADCASTS)) {
        drop_contents(call);
    } else {
        bool is_in_place =
            kind >= BROADCASTS && argument(call, SEND_BUF) == mpi.in_place && call->sides[RECEIVING].contents;
        if (is_in_place) find_input_in_place(call);
        if (call->sides[SENDING].contents) complete_description(call, SENDING, is_in_place ? RECEIVING : SENDING);
        if (call->sides[RECEIVING].contents) complete_description(call, RECEIVING, RECEIVING);
        if (!has(call, PERSISTENT_REQUEST)) start_looks(call, call->sides);
        /* A message may be shorter than its buffer, and only the status tells. */
        if (has(call, STATUS) && argument(call, STATUS) == mpi.status_ignore)
            *place_of(call, STATUS) = (word)call->spare_status;
    }
    take_looks(call);
}

void finish_receive(struct call *call, struct contents *contents, int32_t peer, const char *status)
{
    contents->peer = peer;
    contents->max_bytes = status ? bytes_received(status) : UINT64_MAX;
    add_look(call, contents);
}

void look_after_call(struct call *call, int result)
{
    struct contents *received = call->sides[RECEIVING].contents;
    if (received && result == SUCCESS && !has(call, NEW_REQUEST) && !has(call, PERSISTENT_REQUEST))
        finish_receive(call, received, call->event->recv.peer, (const char *)argument(call, STATUS));
    take_looks(call);
    drop_contents(call);
    unlock_recorder();
    free_released_contents();
    lock_recorder();
}
