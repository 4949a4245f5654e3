#include "writer.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "faults.h"
#include "job_mode.h"

enum {
    INDEX_SIZE = 1 << 17,
    MAX_PROBES = 64,
    SPARE_NAME_BYTES = 1 << 16, /* kept back, so that a crash or a note can still be named */
    RESERVED_NOTICES = 32,      /* for what went unchecked */
    MAX_TEXT = 512,
    MAX_SPINS = 1000,
    TRANSIENT_SLOTS = 4, /* the first few of POLL_SLOTS */
};

struct record *record;
int32_t own_pid;
bool in_a_step;

static char record_path[PATH_MAX];
static bool had_record;
static bool locked;
static name_t name_index[INDEX_SIZE];
static bool names_ran_out;
static uint32_t ring_position;

double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

int32_t thread_id(void)
{
    static __thread int32_t id;
    if (!id) id = (int32_t)syscall(SYS_gettid);
    return id;
}

uint64_t hash_bytes(const void *bytes, size_t length)
{
    uint64_t hash = length, word;
    const char *next = bytes;
    for (; length >= sizeof word; length -= sizeof word, next += sizeof word) {
        memcpy(&word, next, sizeof word);
        hash = mix(hash, word);
    }
    word = 0;
    memcpy(&word, next, length);
    return mix(hash, word);
}

/* Every call takes the lock twice, and nearly always finds it free. A mutex then costs several times as much. */
void lock_recorder(void)
{
    static const struct timespec nap = {.tv_nsec = 1000};
    for (unsigned tries = 0; __atomic_exchange_n(&locked, true, __ATOMIC_ACQUIRE);)
        while (__atomic_load_n(&locked, __ATOMIC_RELAXED))
            if (++tries > MAX_SPINS) syscall(SYS_nanosleep, &nap, NULL); /* glibc's own is a cancellation point */
}

void unlock_recorder(void) { __atomic_store_n(&locked, false, __ATOMIC_RELEASE); }

static bool map_record(void)
{
    /* The descriptor is closed at once, so the program cannot tell, and cannot reuse it. */
    int descriptor = open(record_path, O_RDWR | O_CLOEXEC);
    if (descriptor < 0) return false;
    void *memory = MAP_FAILED;
    if (lseek(descriptor, 0, SEEK_END) == sizeof *record)
        memory = mmap(NULL, sizeof *record, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    close(descriptor);
    if (memory != MAP_FAILED) record = memory;
    return record;
}

static bool may_take_from(int32_t owner, enum claim claim)
{
    if (!owner) return true;
    if (claim == IF_FREE || record->header.mpi_state != MPI_UNSEEN) return false;
    return claim == IF_NO_MPI || (kill(owner, 0) < 0 && errno == ESRCH);
}

bool claim_record(enum claim claim)
{
    if (has_record()) return true;
    /* The names that a process has cached mean nothing once another has had the record. */
    if (had_record || !(record || map_record())) return false;
    struct header *header = &record->header;
    int32_t owner = header->pid;
    if (!may_take_from(owner, claim)) return false;
    if (!__atomic_compare_exchange_n(&header->pid, &owner, -own_pid, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST))
        return false;
    *header = (struct header){
        .version = RECORD_VERSION, .pid = -own_pid, .slots_used = POLL_SLOTS, .name_bytes = sizeof(uint64_t)};
    memcpy(header->magic, RECORD_MAGIC, sizeof header->magic);
    memset(record->slots, 0, POLL_SLOTS * sizeof *record->slots);
    had_record = true;
    __atomic_store_n(&header->pid, own_pid, __ATOMIC_RELEASE);
    return true;
}

static uint32_t length_of(name_t name)
{
    uint32_t length;
    memcpy(&length, record->names + name, sizeof length);
    return length;
}

const char *text_of(name_t name) { return name ? record->names + name + sizeof(uint32_t) : ""; }

static name_t append_name(const void *bytes, size_t length, size_t limit)
{
    uint32_t *used = &record->header.name_bytes, start = *used;
    size_t size = (sizeof(uint32_t) + length + sizeof(uint32_t)) & ~(sizeof(uint32_t) - 1); /* with a closing NUL */
    do {
        if (start + size > limit) return 0;
    } while (!__atomic_compare_exchange_n(used, &start, start + size, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
    char *entry = record->names + start;
    memcpy(entry, &(uint32_t){(uint32_t)length}, sizeof(uint32_t));
    memcpy(entry + sizeof(uint32_t), bytes, length);
    entry[sizeof(uint32_t) + length] = 0;
    return start;
}

static name_t intern(const void *bytes, size_t length, size_t limit)
{
    uint64_t hash = hash_bytes(bytes, length);
    name_t fresh = 0;
    for (unsigned probe = 0; probe < MAX_PROBES; probe++) {
        name_t *place = &name_index[(hash + probe) % INDEX_SIZE], name = __atomic_load_n(place, __ATOMIC_ACQUIRE);
        if (!name) {
            fresh = fresh ? fresh : append_name(bytes, length, limit);
            if (!fresh) return 0;
            if (__atomic_compare_exchange_n(place, &name, fresh, false, __ATOMIC_RELEASE, __ATOMIC_ACQUIRE))
                return fresh;
        }
        if (length_of(name) == length && memcmp(text_of(name), bytes, length) == 0) return name;
    }
    return limit == NAME_BYTES ? append_name(bytes, length, limit) : 0;
}

name_t name_of_bytes(const void *bytes, size_t length)
{
    name_t name = intern(bytes, length, record->header.fault.time ? NAME_BYTES : NAME_BYTES - SPARE_NAME_BYTES);
    if (!name) __atomic_store_n(&names_ran_out, true, __ATOMIC_RELAXED);
    return name;
}

name_t name_of(const char *text) { return intern(text, strlen(text), NAME_BYTES); }

name_t name_printf(const char *format, ...)
{
    char text[MAX_TEXT];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    return name_of_bytes(text, strlen(text));
}

static struct event *fill(struct event *event, enum category category, name_t name, name_t site, double start)
{
    static const struct buffer none = {.order = UNORDERED, .peer = PEER_NOBODY};
    *event = (struct event){.category = category,
                            .thread = thread_id(),
                            .number = ++record->header.events,
                            .start = start,
                            .order = UNORDERED,
                            .name = name,
                            .site = site,
                            .root = PEER_NOBODY,
                            .send = none,
                            .recv = none};
    __atomic_store_n(&event->state, IN_CALL, __ATOMIC_RELEASE);
    return event;
}

/* With the ring full of pending requests, an event goes where the supervisor does not look. */
static struct event *unlisted_slot(void)
{
    static struct event unlisted;
    static bool noted;
    if (!noted) note_unchecked("More than 4,096 requests were pending at once, so some calls went unrecorded.");
    noted = true;
    return &unlisted;
}

static struct event *free_slot(void)
{
    static unsigned skips; /* a search of a full ring is slow, so it is seldom repeated */
    if (record->header.slots_used < SLOTS) return &record->slots[record->header.slots_used++];
    if (skips && --skips) return unlisted_slot();
    for (unsigned tried = 0; tried < RING_SLOTS; tried++) {
        struct event *event = &record->slots[SLOTS - RING_SLOTS + ring_position++ % RING_SLOTS];
        if (event->state > PENDING) return event;
    }
    skips = MAX_PROBES;
    return unlisted_slot();
}

struct event *begin_event(enum category category, name_t name, name_t site)
{
    if (__atomic_load_n(&names_ran_out, __ATOMIC_RELAXED)) {
        names_ran_out = false;
        note_unchecked("The record ran out of room for call sites, types and groups, so later calls lack those.");
    }
    struct event *event = fill(free_slot(), category, name, site, now());
    record->header.last_progress = event->number;
    return event;
}

struct event *begin_poll(uint64_t key, name_t name, name_t site)
{
    struct event *event = &record->slots[TRANSIENT_SLOTS + key % (POLL_SLOTS - TRANSIENT_SLOTS)];
    bool same_loop = event->state != UNUSED && event->number > record->header.last_progress;
    return fill(event, POLL, name, site, same_loop ? event->start : now());
}

struct event *begin_transient(name_t name, name_t site)
{
    return fill(&record->slots[thread_id() % TRANSIENT_SLOTS], OPAQUE, name, site, now());
}

static bool alike(const struct notice *one, const struct notice *other)
{
    /* The text of a misuse holds the values of one call, and a loop would give a notice for each. */
    bool same_text = one->text == other->text || (one->kind == INVALID_ARGUMENT && one->site);
    return one->kind == other->kind && one->site == other->site && one->earlier_site == other->earlier_site &&
           (one->flags & PROVEN) == (other->flags & PROVEN) && same_text;
}

struct notice *add_notice(struct notice notice)
{
    uint32_t used = record->header.notices_used;
    for (uint32_t i = 0; i < used; i++)
        if (alike(&record->notices[i], &notice)) return &record->notices[i];
    if (used >= (notice.kind == UNCHECKED ? MAX_NOTICES : MAX_NOTICES - RESERVED_NOTICES)) {
        if (notice.kind != UNCHECKED) note_unchecked("A rank found more faults than its record holds.");
        return NULL;
    }
    record->notices[used] = notice;
    __atomic_store_n(&record->header.notices_used, used + 1, __ATOMIC_RELEASE);
    return &record->notices[used];
}

void note_unchecked(const char *sentence) // NOLINT(misc-no-recursion): a note never leads to another
{
    add_notice((struct notice){.kind = UNCHECKED, .text = name_of(sentence)});
}

/* A forked child does not speak for the rank. One that goes on to exec loads this library afresh. */
static void after_fork(void)
{
    own_pid = getpid();
    locked = false;
}

static void set_up(const char *path)
{
    (void)snprintf(record_path, sizeof record_path, "%s", path);
    own_pid = getpid();
    in_a_step = getenv("SLURM_STEP_ID");
    pthread_atfork(NULL, NULL, after_fork);
    install_fault_handler();
}

/* Python calls this after loading the library, and before it loads MPI. */
EXPORT bool gpumpi_open(const char *path)
{
    set_up(path);
    return claim_record(IF_NO_MPI);
}

EXPORT void gpumpi_note_unchecked(const char *sentence)
{
    lock_recorder();
    note_unchecked(sentence);
    unlock_recorder();
}

/* Forget the last run of an engine that is used again. Names and counts go on, since MPI's handles do. */
EXPORT void gpumpi_restart(void)
{
    lock_recorder();
    struct header *header = &record->header;
    uint32_t kept = 0;
    for (uint32_t i = 0; i < header->notices_used; i++)
        if (record->notices[i].kind == UNCHECKED) record->notices[kept++] = record->notices[i];
    header->notices_used = kept;
    header->slots_used = POLL_SLOTS;
    memset(record->slots, 0, POLL_SLOTS * sizeof *record->slots);
    unlock_recorder();
}

__attribute__((constructor)) static void start_if_preloaded(int count, char **arguments)
{
    (void)count;
    const char *path = getenv("GPUMPI_LAB_RECORD");
    if (!path) return;
    enter_job_mode(arguments);
    /* Standard output is a terminal under mpiexec. In a pipe's buffer, a crash would lose it. */
    if (!in_a_recorded_job) (void)setvbuf(stdout, NULL, _IOLBF, 0);
    set_up(path);
}
