/* Writes the flight record. */
#ifndef GPUMPI_WRITER_H
#define GPUMPI_WRITER_H

#include <stdbool.h>
#include <stddef.h>

#include "record.h"

#define EXPORT __attribute__((visibility("default")))
#define LENGTH(array) (sizeof(array) / sizeof *(array))

extern struct record *record;
extern int32_t own_pid;

/* A command may start many processes, and all of them load this library. One of them has the record. */
enum claim {
    IF_FREE,      /* to note a crash or a stack */
    IF_ABANDONED, /* to record CUDA calls: also if the process that had it has exited */
    IF_NO_MPI,    /* to record MPI calls: also if the process that has it has made none */
};

/* Take the record for this process, and return whether it has it now. A signal handler may call this. */
bool claim_record(enum claim claim);

static inline bool has_record(void) { return record && record->header.pid == own_pid; }

/* True in a Slurm step, where an abort or a lost connection has the supervisors killed too. */
extern bool in_a_step;

double now(void);
int32_t thread_id(void);
uint64_t hash_bytes(const void *bytes, size_t length);

static inline uint64_t mix(uint64_t hash, uint64_t word)
{
    hash = (hash ^ word) * 0x9e3779b97f4a7c15;
    return hash ^ (hash >> 32);
}

/* Equal contents get the same name. These need no lock, and give 0 once the record has no room for more. */
name_t name_of_bytes(const void *bytes, size_t length);
name_t name_of(const char *text);
__attribute__((format(printf, 1, 2))) name_t name_printf(const char *format, ...);
const char *text_of(name_t name);

/* One lock guards the events, the notices and the tables of every part of the library. It is never held during a
   call that can block. The functions below need it. */
void lock_recorder(void);
void unlock_recorder(void);

/* Return a blank event in the state IN_CALL. Its slot stays its own until its state is past PENDING. */
struct event *begin_event(enum category category, name_t name, name_t site);
/* Return the event that all polls with this key share. */
struct event *begin_poll(uint64_t key, name_t name, name_t site);
/* Return the event for a call that needs no peer. It takes the place of this thread's last such call. */
struct event *begin_transient(name_t name, name_t site);

/* Reading the clock is the largest single cost of recording, so events that end together share one reading. */
static inline void end_event(struct event *event, enum event_state state, double time)
{
    event->end = time;
    __atomic_store_n(&event->state, state, __ATOMIC_RELEASE);
}

/* Add the notice unless there is one like it, and return the one that stands. Returns NULL if there is no room. */
struct notice *add_notice(struct notice notice);
/* Tell the user, in a sentence, of something that the lab cannot check in this run. */
void note_unchecked(const char *sentence);

#endif
