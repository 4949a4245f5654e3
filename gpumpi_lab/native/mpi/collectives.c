#include "collectives.h"

#include <string.h>

#include "buffers.h"
#include "communicators.h"

enum ranks { NOBODY, EVERYBODY, THE_ROOT, THE_OTHERS, ALL_BUT_THE_FIRST };
enum blocks { ONE_BLOCK, BLOCK_FOR_EACH_RANK, BLOCK_FOR_EACH_NEIGHBOUR };

/* For the sending and the receiving side of each kind of collective: on which ranks it counts, and what it holds. */
static const struct shape {
    enum ranks ranks;
    enum blocks blocks;
} shapes[][2] = {
    [BROADCASTS] = {{THE_ROOT, ONE_BLOCK}, {THE_OTHERS, ONE_BLOCK}},
    [GATHERS] = {{EVERYBODY, ONE_BLOCK}, {THE_ROOT, BLOCK_FOR_EACH_RANK}},
    [SCATTERS] = {{THE_ROOT, BLOCK_FOR_EACH_RANK}, {EVERYBODY, ONE_BLOCK}},
    [GATHERS_TO_ALL] = {{EVERYBODY, ONE_BLOCK}, {EVERYBODY, BLOCK_FOR_EACH_RANK}},
    [EXCHANGES] = {{EVERYBODY, BLOCK_FOR_EACH_RANK}, {EVERYBODY, BLOCK_FOR_EACH_RANK}},
    [REDUCES] = {{EVERYBODY, ONE_BLOCK}, {THE_ROOT, ONE_BLOCK}},
    [REDUCES_TO_ALL] = {{EVERYBODY, ONE_BLOCK}, {EVERYBODY, ONE_BLOCK}},
    [SCANS_EXCLUSIVELY] = {{EVERYBODY, ONE_BLOCK}, {ALL_BUT_THE_FIRST, ONE_BLOCK}},
    [REDUCES_AND_SCATTERS] = {{EVERYBODY, BLOCK_FOR_EACH_RANK}, {EVERYBODY, ONE_BLOCK}},
    [GATHERS_NEIGHBOURS] = {{EVERYBODY, ONE_BLOCK}, {EVERYBODY, BLOCK_FOR_EACH_NEIGHBOUR}},
    [EXCHANGES_WITH_NEIGHBOURS] = {{EVERYBODY, BLOCK_FOR_EACH_NEIGHBOUR}, {EVERYBODY, BLOCK_FOR_EACH_NEIGHBOUR}},
};

/* What one rank sends to or receives from another goes into the digest with a weight that only this pair has. */
static void add_to_digest(struct call *call, enum direction direction, int peer, uint64_t amount)
{
    uint64_t own = (uint64_t)call->communicator->rank, other = (uint32_t)peer;
    uint64_t weight = mix(1, direction == SENDING ? own << 32 | other : other << 32 | own) | 1;
    call->digest += direction == SENDING ? weight * amount : -(weight * amount);
}

static void learn_neighbours(struct communicator *communicator, handle_t handle)
{
    int topology = UNDEFINED, weighted, dimensions = 0, *count = communicator->neighbours;
    unlock_recorder();
    ASK(Topo_test, handle, (word)&topology);
    if (topology == mpi.cartesian) {
        ASK(Cartdim_get, handle, (word)&dimensions);
        count[SENDING] = count[RECEIVING] = 2 * dimensions;
    } else if (topology == mpi.graph) {
        ASK(Graph_neighbors_count, handle, (word)communicator->rank, (word)&count[SENDING]);
        count[RECEIVING] = count[SENDING];
    } else if (topology == mpi.distributed_graph) {
        ASK(Dist_graph_neighbors_count, handle, (word)&count[RECEIVING], (word)&count[SENDING], (word)&weighted);
    }
    for (int dimension = 0; dimension < dimensions; dimension++) {
        int below, above;
        ASK(Cart_shift, handle, (word)dimension, 1, (word)&below, (word)&above);
        communicator->has_null_neighbours |= below == mpi.proc_null || above == mpi.proc_null;
    }
    lock_recorder();
    communicator->knows_neighbours = true;
}

static int64_t count_at(const struct call *call, word counts, int index)
{
    return call->function->large_counts ? ((const int64_t *)counts)[index] : ((const int *)counts)[index];
}

static int64_t offset_at(const struct call *call, word offsets, int index)
{
    bool is_wide = call->function->kind == EXCHANGES_WITH_NEIGHBOURS && has(call, RECV_TYPES);
    return is_wide ? ((const int64_t *)offsets)[index] : count_at(call, offsets, index);
}

static bool is_in_place(const struct call *call, enum direction direction)
{
    return argument(call, role_of(BUF, direction)) == mpi.in_place;
}

/* Add the amount for one peer of a side whose peers each have a count of their own. */
static void digest_block(struct call *call, enum direction direction, int peer, uint64_t bytes)
{
    int own = call->communicator->rank;
    if (peer != own) add_to_digest(call, direction, peer, bytes);
    if (direction == SENDING || !is_in_place(call, SENDING)) return;
    /* In place, the receiving side's counts stand for the sending side's too. */
    if (call->function->kind == EXCHANGES && peer != own) add_to_digest(call, SENDING, peer, bytes);
    if (call->function->kind == GATHERS_TO_ALL && peer == own)
        for (int other = 0; other < call->communicator->peer_count; other++)
            if (other != own) add_to_digest(call, SENDING, other, bytes);
}

static void describe_uneven_blocks(struct call *call, enum direction direction, int blocks)
{
    word buffer = argument(call, role_of(BUF, direction)), counts = argument(call, role_of(COUNTS, direction));
    word offsets = argument(call, role_of(OFFSETS, direction)), types = argument(call, role_of(TYPES, direction));
    bool has_offsets = has(call, role_of(OFFSETS, direction)), has_types = has(call, role_of(TYPES, direction));
    if (blocks && (!counts || (has_offsets && !offsets) || (has_types && !types))) {
        misuse(call, "a null array of counts, displacements or datatypes");
        return;
    }
    struct extent extent = {0};
    struct layout layout = {0};
    int64_t next_offset = 0;
    for (int i = 0; i < blocks; i++) {
        int64_t count = count_at(call, counts, i), offset = has_offsets ? offset_at(call, offsets, i) : next_offset;
        handle_t type = has_types ? handle_at(types, i) : handle(call, role_of(TYPE, direction));
        if (count > 0 && !has_types && !layout.size && !find_layout(call, type, &layout)) extent.unknown = true;
        uint64_t before = extent.bytes;
        add_block(call, &extent, buffer + (has_types ? offset : offset * layout.extent), count, type);
        digest_block(call, direction, i, extent.bytes - before);
        next_offset = offset + count;
    }
    set_side(call, direction, &extent, 0);
}

static void describe_even_blocks(struct call *call, enum direction direction, int blocks)
{
    word own_count = argument(call, role_of(COUNTS, direction)); /* Reduce_scatter has it among the others' */
    int64_t count =
        own_count ? count_at(call, own_count, call->communicator->rank) : count_of(call, role_of(COUNT, direction));
    struct extent extent = {0};
    add_block(call, &extent, argument(call, role_of(BUF, direction)), count < 0 ? count : count * blocks,
              handle(call, role_of(TYPE, direction)));
    set_side(call, direction, &extent, count);
    if (!has(call, SEND_COUNTS) && !has(call, RECV_COUNTS)) return;
    for (int peer = 0; peer < call->communicator->peer_count; peer++)
        if (peer != call->communicator->rank && (!has(call, ROOT) || peer == integer(call, ROOT)))
            add_to_digest(call, direction, peer, extent.bytes);
}

static bool takes_part(const struct call *call, enum ranks ranks)
{
    int rank = call->communicator->rank;
    bool is_root = rank == integer(call, ROOT);
    return ranks == EVERYBODY || (ranks == THE_ROOT && is_root) || (ranks == THE_OTHERS && !is_root) ||
           (ranks == ALL_BUT_THE_FIRST && (rank || is_in_place(call, SENDING))); /* its input is then there */
}

static void describe_blocks(struct call *call, enum direction direction)
{
    struct communicator *communicator = call->communicator;
    struct shape shape = shapes[call->function->kind][direction];
    if (!takes_part(call, shape.ranks) || is_in_place(call, direction)) return;
    /* In place, Reduce_scatter takes all of its input from the receive buffer. */
    bool holds_input = call->function->kind == REDUCES_AND_SCATTERS && is_in_place(call, SENDING);
    int blocks = shape.blocks == BLOCK_FOR_EACH_RANK || holds_input ? communicator->peer_count
                 : shape.blocks == BLOCK_FOR_EACH_NEIGHBOUR         ? communicator->neighbours[direction]
                                                                    : 1;
    if (has(call, role_of(COUNTS, direction)) && (shape.blocks != ONE_BLOCK || holds_input))
        describe_uneven_blocks(call, direction, blocks);
    else
        describe_even_blocks(call, direction, blocks);
}

static void describe_data(struct call *call)
{
    struct communicator *communicator = call->communicator;
    bool among_neighbours = call->function->kind >= GATHERS_NEIGHBOURS;
    if (among_neighbours && !communicator->knows_neighbours) learn_neighbours(communicator, handle(call, COMM));
    /* Blocks for a neighbour that is not there are never touched, and their counts may be anything. */
    if (among_neighbours && communicator->has_null_neighbours) {
        note_unchecked("The buffers of neighbourhood collectives were not checked on ranks at the edge of a grid.");
        return;
    }
    describe_blocks(call, SENDING);
    describe_blocks(call, RECEIVING);
    bool is_uneven = has(call, SEND_COUNTS) || has(call, RECV_COUNTS), is_known = true;
    for (struct side *side = call->sides; side <= &call->sides[RECEIVING]; side++) {
        if (is_uneven || among_neighbours) side->buffer.flags |= UNEVEN;
        is_known = is_known && side->buffer.count >= 0;
    }
    bool lacks_sends = call->function->kind == REDUCES_AND_SCATTERS && is_in_place(call, SENDING);
    call->has_digest = is_uneven && is_known && !among_neighbours && !lacks_sends;
}

/* Each edge of a graph must be named by both of its ends. */
static void digest_edges(struct call *call)
{
    for (enum direction direction = SENDING; direction <= RECEIVING; direction++) {
        const int *peers = (const int *)argument(call, role_of(OFFSETS, direction));
        for (int i = 0; peers && i < integer(call, role_of(COUNT, direction)); i++)
            if (peers[i] != mpi.proc_null) add_to_digest(call, direction, peers[i], 1);
    }
    call->has_digest = true;
}

static void describe_operator(struct call *call)
{
    handle_t op = handle(call, OP);
    const char *name = operator_name(op);
    if (!op || op == mpi.null_operator)
        misuse(call, "a null operator");
    else if (name && (!strcmp(name, "REPLACE") || !strcmp(name, "NO_OP")))
        misuse(call, "MPI_%s, which is only for one-sided calls", name);
    else if (name)
        call->event->detail = name_of(name);
}

void before_collective(struct call *call)
{
    struct communicator *communicator = call->communicator;
    struct event *event = call->event;
    if (has(call, OP)) describe_operator(call);
    if (!communicator || communicator->is_inter) {
        event->category = OPAQUE;
        if (communicator) note_unchecked("Collectives on intercommunicators were not compared.");
        return;
    }
    int root = integer(call, ROOT);
    if (root < 0 || root >= communicator->peer_count)
        misuse(call, "the root %d, but its communicator's ranks are 0 to %d", root, communicator->peer_count - 1);
    else if (has(call, ROOT))
        event->root = world_rank(communicator, root);
    if (call->function->kind == JOINS_GRAPH) digest_edges(call);
    if (call->function->kind >= BROADCASTS && !call->invalid) describe_data(call);
    record_sides(call);
    if (call->has_digest) {
        event->send.flags |= HAS_DIGEST;
        event->send.order = (int64_t)call->digest;
    }
    if (communicator->collectives != UNORDERED) event->order = communicator->collectives++;
}

void after_collective(struct call *call, int result)
{
    /* It was counted, but may never have met the other ranks' calls. */
    if (result != SUCCESS && call->communicator) call->communicator->collectives = UNORDERED;
}
