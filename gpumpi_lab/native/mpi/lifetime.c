#include "lifetime.h"

#include <dirent.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../faults.h"
#include "../job_mode.h"
#include "communicators.h"
#include "datatypes.h"
#include "fatal_errors.h"
#include "messages.h"

enum { MAX_THREADS = 1024, MAX_MAPPING_TEXT = 1 << 16, MAX_VERSION_TEXT = 160, ABORT_DELAY_SECONDS = 10 };

struct threads {
    size_t count;
    int32_t ids[MAX_THREADS];
};

static void list_threads(struct threads *threads)
{
    DIR *folder = opendir("/proc/self/task");
    threads->count = 0;
    for (const struct dirent *entry; folder && threads->count < MAX_THREADS && (entry = readdir(folder));)
        if (entry->d_name[0] != '.') threads->ids[threads->count++] = (int32_t)strtol(entry->d_name, NULL, 10);
    if (folder) closedir(folder);
}

/* The threads that began during MPI_Init are MPI's own, and will send nothing for the program. */
static void note_library_threads(const struct threads *before)
{
    static struct threads after;
    struct header *header = &record->header;
    list_threads(&after);
    for (size_t i = 0; i < after.count && header->library_thread_count < MAX_LIBRARY_THREADS; i++) {
        size_t j = 0;
        while (j < before->count && before->ids[j] != after.ids[i]) j++;
        if (j == before->count) header->library_threads[header->library_thread_count++] = after.ids[i];
    }
}

/* MPI leaves these files behind if the rank crashes, and by then the supervisor could no longer find them out. */
static void note_shared_mappings(void)
{
    static char text[MAX_MAPPING_TEXT];
    char line[PATH_MAX];
    size_t length = 0;
    FILE *maps = fopen("/proc/self/maps", "re");
    while (maps && fgets(line, sizeof line, maps)) {
        const char *path = strstr(line, " /dev/shm/");
        if (path && length + strlen(path) < sizeof text) length = stpcpy(text + length, path) - text;
    }
    if (maps) (void)fclose(maps);
    record->header.shared_mappings = name_of_bytes(text, length);
}

static void learn_about_mpi(void)
{
    const int *tag_limit = NULL;
    int found = 0;
    record->header.initialised = now();
    record->header.mpi_version = name_of_bytes(mpi_version(), strnlen(mpi_version(), MAX_VERSION_TEXT));
    ASK(Comm_rank, mpi.world, (word)&record->header.world_rank);
    ASK(Query_thread, (word)&record->header.thread_level);
    ASK(Comm_get_attr, mpi.world, (word)mpi.tag_limit_key, (word)&tag_limit, (word)&found);
    if (found) max_tag = *tag_limit;
    note_shared_mappings();
    lock_recorder();
    add_predefined_communicators();
    record->header.mpi_state = MPI_RUNNING;
    unlock_recorder();
}

/* A live run knows how the lab has set the switch, and reads the ranks' output for MPI's errors. */
static void prepare_for_a_job(void)
{
    /* In the MPICH family this query can abort. */
    int (*is_aware)(void) =
        mpi.handle_bytes == sizeof(void *) ? (void *)next_function("MPIX_Query_cuda_support") : NULL;
    if (is_aware) record->header.gpu_awareness = is_aware() ? 2 : 1;
    catch_fatal_errors();
    share_pmix_connection();
}

static void begin(struct call *call, bool needs_peers)
{
    lock_recorder();
    call->event = begin_event(LIFETIME, call->name, call->site);
    if (needs_peers) record->header.open_call = call->event->number;
    unlock_recorder();
}

static int make(const struct call *call, mpi_function *real)
{
    mpi_depth++;
    int result = invoke(real, call->arguments);
    mpi_depth--;
    return result;
}

static int end(struct call *call, int result)
{
    lock_recorder();
    end_event(call->event, result == SUCCESS ? DONE : FAILED, now());
    record->header.open_call = 0;
    unlock_recorder();
    return result;
}

int initialise_mpi(struct call *call, mpi_function *real)
{
    static struct threads before;
    begin(call, false); /* however long it takes, the rank is not blocked */
    if (record->header.mpi_state != MPI_UNSEEN) return end(call, make(call, real));
    record->header.mpi_state = MPI_STARTING;
    list_threads(&before);
    withdraw_fault_handler();
    int result = make(call, real);
    keep_fault_handler_first();
    if (result == SUCCESS) {
        note_library_threads(&before);
        learn_about_mpi();
        if (in_a_recorded_job) prepare_for_a_job();
    }
    return end(call, result);
}

int finalise_mpi(struct call *call, mpi_function *real)
{
    begin(call, true);
    int result = make(call, real);
    keep_fault_handler_first(); /* MPI has taken its own handler away, and ours with it */
    lock_recorder();
    if (result == SUCCESS && record->header.mpi_state == MPI_RUNNING) {
        record->header.mpi_state = MPI_FINALIZED;
        /* Only now, since libraries free their handles from callbacks inside the call. */
        report_leaked_communicators();
        report_leaked_datatypes();
    }
    unlock_recorder();
    return end(call, result);
}

int abort_mpi(struct call *call, mpi_function *real)
{
    struct header *header = &record->header;
    begin(call, true);
    if (!header->abort_time) {
        header->abort_code = integer(call, CODE);
        __atomic_thread_fence(__ATOMIC_RELEASE);
        header->abort_time = now();
    }
    if (in_a_recorded_job) {
        wait_for_release();
        return make(call, real);
    }
    /* Slurm would kill the supervisors too. In this time the client takes every rank's evidence, and ends them. */
    for (unsigned left = in_a_step ? ABORT_DELAY_SECONDS : 0; left;) left = sleep(left);
    make(call, real);
    _exit(integer(call, CODE)); /* MPICH's returns, counting on a launcher's kill that the supervisor's stub takes */
}
