#include "communicators.h"

#include <stdlib.h>
#include <string.h>

#include "channels.h"

static struct table communicators;
static struct table copies; /* for each group, how many communicators have had it */
static int being_made;
static bool made_concurrently;

/* Name a list of world ranks, which has room before it for the rest of the struct. */
static name_t name_group(struct group *group)
{
    group->first = group->members[0];
    group->step = group->size > 1 ? group->members[1] - group->first : 1;
    bool even = true;
    for (int i = 0; i < group->size; i++) {
        if (group->members[i] < 0) return 0;
        even = even && group->members[i] == group->first + (int64_t)i * group->step;
    }
    if (!even) group->step = 0;
    return name_of_bytes(group, sizeof *group + (even ? 0 : group->size * sizeof *group->members));
}

static struct group *new_group(int size)
{
    struct group *group = calloc(1, sizeof *group + (size_t)size * sizeof *group->members);
    if (group) group->size = size;
    return group;
}

static int32_t member(name_t name, int rank)
{
    const struct group *group = (const struct group *)text_of(name);
    return group->step ? group->first + rank * group->step : group->members[rank];
}

/* Name one of MPI's groups, and free it. */
static name_t translate(handle_t members, int *size)
{
    handle_t world = 0;
    name_t name = 0;
    ASK(Group_size, members, (word)size);
    struct group *own = new_group(*size), *in_world = new_group(*size);
    if (own && in_world && *size > 0 && ASK(Comm_group, mpi.world, (word)&world) == SUCCESS) {
        for (int i = 0; i < *size; i++) own->members[i] = i;
        ASK(Group_translate_ranks, members, (word)*size, (word)own->members, world, (word)in_world->members);
        ASK(Group_free, (word)&world);
        name = name_group(in_world);
    }
    ASK(Group_free, (word)&members);
    free(own);
    free(in_world);
    return name;
}

/* Both sides of an intercommunicator name it by its two groups, the one with the lower first member first. */
static name_t name_union(name_t one, int one_size, name_t other, int other_size)
{
    struct group *group = one && other ? new_group(one_size + other_size) : NULL;
    if (!group) return 0;
    bool in_order = member(one, 0) < member(other, 0);
    for (int i = 0; i < one_size; i++) group->members[(in_order ? 0 : other_size) + i] = member(one, i);
    for (int i = 0; i < other_size; i++) group->members[(in_order ? one_size : 0) + i] = member(other, i);
    name_t name = name_group(group);
    free(group);
    return name;
}

static struct communicator ask_about(handle_t communicator)
{
    struct communicator found = {0};
    handle_t members = 0;
    int inter = 0;
    unlock_recorder();
    ASK(Comm_test_inter, communicator, (word)&inter);
    ASK(Comm_rank, communicator, (word)&found.rank);
    ASK(Comm_group, communicator, (word)&members);
    found.name.group = found.peers = translate(members, &found.peer_count);
    if (inter) {
        int own_size = found.peer_count;
        members = 0;
        ASK(Comm_remote_group, communicator, (word)&members);
        found.is_inter = true;
        found.peers = translate(members, &found.peer_count);
        found.name.group = name_union(found.name.group, own_size, found.peers, found.peer_count);
    }
    lock_recorder();
    return found;
}

/* The ranks that share a group make its communicators in the same order, since those calls block. */
static struct communicator_name next_name(name_t group)
{
    if (!group || made_concurrently) return (struct communicator_name){0};
    uintptr_t earlier = (uintptr_t)table_get(&copies, group);
    table_put(&copies, group, (void *)(earlier + 1));
    return (struct communicator_name){group, (uint32_t)earlier};
}

/* MPI_Comm_idup is in order only with the other calls on its own communicator, so its number is derived from that. */
static struct communicator_name name_of_nonblocking_copy(struct communicator *original)
{
    const uint32_t beyond_any_count = UINT32_C(1) << 31;
    uint64_t lineage = (uint64_t)original->name.copy << 32 | ++original->nonblocking_copies;
    return (struct communicator_name){original->name.group, (uint32_t)mix(0, lineage) | beyond_any_count};
}

static void add(handle_t handle, const struct communicator *like, struct communicator_name name, name_t site)
{
    release_communicator(table_remove(&communicators, handle));
    struct communicator *added = malloc(sizeof *added);
    if (!added) return;
    *added = (struct communicator){.lifetime = {.made_at = site},
                                   .references = 1,
                                   .name = name,
                                   .peers = like->peers,
                                   .rank = like->rank,
                                   .peer_count = like->peer_count,
                                   .is_inter = like->is_inter};
    if (!table_put(&communicators, handle, added)) free(added);
}

void add_predefined_communicators(void)
{
    struct communicator world = ask_about(mpi.world), self = ask_about(mpi.self);
    add(mpi.world, &world, next_name(world.name.group), 0);
    add(mpi.self, &self, next_name(self.name.group), 0);
    record->header.world_size = world.peer_count;
}

/* An extension such as MPIX_Comm_shrink makes a communicator unseen, and Open MPI may put it where a freed one was.
   Its table of Fortran's handles shows that, without a look at memory that may not be a communicator's. */
static bool lives_again(handle_t handle)
{
    enum { SPARE_INDICES = 1024 };
    handle_t (*from_fortran)(int) = mpi.handle_bytes == 4 ? NULL : (void *)next_function("PMPI_Comm_f2c");
    int indices = (int)communicators.count + SPARE_INDICES;
    bool found = false;
    unlock_recorder();
    for (int index = 0; from_fortran && !found && index < indices; index++) found = from_fortran(index) == handle;
    lock_recorder();
    return found;
}

static struct communicator *checked(struct call *call, handle_t handle)
{
    struct communicator *found = table_get(&communicators, handle);
    if (found && found->lifetime.freed) {
        if (lives_again(handle)) release_communicator(table_remove(&communicators, handle));
        found = table_get(&communicators, handle); /* the lock was let go */
    }
    bool is_null = !handle || handle == mpi.null_communicator;
    return check_handle(call, "communicator", is_null, found ? &found->lifetime : NULL) ? found : NULL;
}

struct communicator *communicator_of(struct call *call) { return checked(call, handle(call, COMM)); }

void before_communicator_change(struct call *call)
{
    if (has(call, NEW_COMM) && being_made++ && !made_concurrently) {
        made_concurrently = true; /* the ranks may finish them in different orders, and so number them differently */
        note_unchecked("Threads made communicators at the same time, so calls on later ones were not compared.");
    }
    if (!argument(call, OLD_COMM)) return;
    /* It is looked up now, since another thread may be given its handle before the call returns. */
    handle_t old = handle_at(argument(call, OLD_COMM), 0);
    struct communicator *freed = checked(call, old);
    if (old == mpi.world || old == mpi.self)
        misuse(call, "a predefined communicator");
    else if (freed && communicators.count > MAX_HANDLES)
        release_communicator(table_remove(&communicators, old));
    else if (freed)
        call->freed = hold_communicator(freed);
}

void after_communicator_change(struct call *call, int result)
{
    if (call->freed) call->freed->lifetime.freed = result == SUCCESS;
    release_communicator(call->freed);
    if (!has(call, NEW_COMM)) return;
    being_made--;
    handle_t made = result == SUCCESS ? handle_at(argument(call, NEW_COMM), 0) : mpi.null_communicator;
    if (made == mpi.null_communicator) return;
    name_t site = call->flags[SENDING] & PICKLED ? 0 : call->site; /* mpi4py keeps a copy for its own reductions */
    if (call->function->kind != COPIES_COMM) {
        struct communicator found = ask_about(made);
        add(made, &found, next_name(found.name.group), site);
    } else if (call->communicator) { /* a non-blocking copy may not be asked anything yet */
        struct communicator *original = call->communicator;
        add(made, original,
            has(call, NEW_REQUEST) ? name_of_nonblocking_copy(original) : next_name(original->name.group), site);
    } else {
        release_communicator(table_remove(&communicators, made));
    }
}

struct communicator *hold_communicator(struct communicator *communicator)
{
    if (communicator) communicator->references++;
    return communicator;
}

void release_communicator(struct communicator *communicator)
{
    if (!communicator || --communicator->references) return;
    drop_receipts(communicator);
    free(communicator);
}

int32_t world_rank(const struct communicator *communicator, int rank)
{
    if (rank == mpi.proc_null) return PEER_NULL;
    if (!communicator || !communicator->peers) return PEER_NOBODY;
    if (rank == mpi.any_source) return PEER_ANY;
    return rank >= 0 && rank < communicator->peer_count ? member(communicator->peers, rank) : PEER_NOBODY;
}

void report_leaked_communicators(void) { report_leaks(&communicators, "communicator"); }
