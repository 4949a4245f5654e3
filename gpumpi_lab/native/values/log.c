#include "log.h"

#include <string.h>

enum {
    RANKS_KEPT_IN_FULL = 8, /* in a larger world, each rank keeps fewer checksums one by one */
    MIN_CHECKSUMS = 2048,
    FIRST_STRETCH = MAX_CHECKSUMS / STRETCHES_A_LEVEL, /* how many buffers each stretch of the first level covers */
};

static struct table data_sites;
static uint64_t calls_at[MAX_DATA_SITES + 1], data_calls;

static uint16_t data_site_of(name_t site, name_t name)
{
    uint64_t key = (uint64_t)site << 32 | name;
    uint32_t used = record->header.data_sites_used;
    struct data_site *found = table_get(&data_sites, key);
    if (found) return (uint16_t)(found - record->data_sites);
    if (used >= MAX_DATA_SITES || !table_put(&data_sites, key, &record->data_sites[used])) {
        if (!calls_at[MAX_DATA_SITES])
            note_unchecked("A rank moved data from more than 8,192 places, so values at later ones have no line.");
        return MAX_DATA_SITES;
    }
    record->data_sites[used] = (struct data_site){site, name};
    __atomic_store_n(&record->header.data_sites_used, used + 1, __ATOMIC_RELEASE);
    return (uint16_t)used;
}

struct data_call count_data_call(name_t site, name_t name)
{
    uint16_t data_site = data_site_of(site, name);
    return (struct data_call){
        .calls_before = data_calls++, .occurrence = ++calls_at[data_site], .data_site = data_site};
}

static bool is_kept_singly(uint64_t position)
{
    if (position >= MAX_CHECKSUMS) return false;
    int32_t ranks = record->header.world_size;
    uint64_t share = ranks <= RANKS_KEPT_IN_FULL ? MAX_CHECKSUMS : MAX_CHECKSUMS * RANKS_KEPT_IN_FULL / ranks;
    return position < share || position < MIN_CHECKSUMS;
}

/* protocol/values.py works out the same from the other end. */
static uint64_t stretch_of(uint64_t position)
{
    if (position < MAX_CHECKSUMS) return position / FIRST_STRETCH;
    uint64_t level = 1, start = MAX_CHECKSUMS;
    for (; position - start >= start; start *= 2) level++;
    return level * STRETCHES_A_LEVEL + (position - start) / (start / STRETCHES_A_LEVEL);
}

uint64_t reserve_checksum(uint16_t data_site, int32_t peer, uint8_t flags)
{
    struct header *header = &record->header;
    uint64_t position = header->buffers_summed++, stretch = stretch_of(position);
    if (is_kept_singly(position)) {
        record->checksums[position] = (struct checksum){.peer = peer, .data_site = data_site, .flags = flags};
        __atomic_store_n(&header->checksums_used, position + 1, __ATOMIC_RELEASE);
    }
    if (stretch < MAX_STRETCHES && stretch >= header->stretches_used) {
        record->stretches[stretch] = (struct stretch){0};
        __atomic_store_n(&header->stretches_used, stretch + 1, __ATOMIC_RELEASE);
    }
    return position;
}

void log_checksum(const struct contents *contents, uint64_t hash)
{
    uint64_t position = contents->ticket.position, stretch = stretch_of(position);
    uint64_t delay = record->header.buffers_summed - position - 1;
    if (is_kept_singly(position)) {
        struct checksum *checksum = &record->checksums[position];
        checksum->value = (uint32_t)hash;
        checksum->peer = contents->peer;
        checksum->delay = delay < UINT8_MAX ? (uint8_t)delay : UINT8_MAX;
        __atomic_or_fetch(&checksum->flags, TAKEN, __ATOMIC_RELEASE);
    }
    /* A sum does not depend on the order in which receives complete. */
    if (stretch < MAX_STRETCHES) {
        record->stretches[stretch].sum += (uint32_t)mix(hash, position);
        record->stretches[stretch].taken++;
    }
}

/* Several sites may share a line, which only the reader can tell. So it gets the counts of all that might. */
static name_t tallies_for(const struct data_call *ticket)
{
    static struct tally tallies[MAX_DATA_SITES];
    size_t count = 0;
    if (ticket->data_site == MAX_DATA_SITES) return 0;
    for (uint32_t i = 0; i < record->header.data_sites_used && i < MAX_DATA_SITES; i++)
        if (record->data_sites[i].name == record->data_sites[ticket->data_site].name)
            tallies[count++] = (struct tally){i, i == ticket->data_site ? ticket->occurrence : calls_at[i]};
    return name_of_bytes(tallies, count * sizeof *tallies);
}

void log_sighting(const struct contents *contents, const struct find *find, uint16_t flags)
{
    uint32_t used = record->header.sightings_used, of_its_sort = 0;
    for (uint32_t i = 0; i < used && i < MAX_SIGHTINGS; i++) {
        const struct sighting *earlier = &record->sightings[i];
        if ((earlier->flags ^ flags) & INFINITE) continue;
        if (earlier->data_site == contents->ticket.data_site && !((earlier->flags ^ flags) & RECEIVED)) return;
        of_its_sort++;
    }
    /* Infinities, which may be meant, must not crowd out the first NaN. */
    if (of_its_sort >= MAX_SIGHTINGS / 2 || used >= MAX_SIGHTINGS) return;
    record->sightings[used] = (struct sighting){.calls_before = contents->ticket.calls_before,
                                                .index = find->index,
                                                .tallies = tallies_for(&contents->ticket),
                                                .element = find->element,
                                                .operation = contents->operation,
                                                .peer = contents->peer,
                                                .data_site = contents->ticket.data_site,
                                                .flags = flags | (find->is_negative ? NEGATIVE : 0),
                                                .memory_kind = contents->kind};
    __atomic_store_n(&record->header.sightings_used, used + 1, __ATOMIC_RELEASE);
}

/* Forget the last run of an engine that is used again. This takes the lock itself. */
EXPORT void gpumpi_restart_values(void)
{
    lock_recorder();
    struct header *header = &record->header;
    header->buffers_summed = data_calls = 0;
    header->sightings_used = header->checksums_used = header->stretches_used = 0;
    memset(calls_at, 0, sizeof calls_at);
    unlock_recorder();
}
