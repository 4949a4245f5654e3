#include "node_file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "excerpt.h"

enum {
    RANKS_KEPT_IN_FULL = 32,
    SMALLEST_SHARE = 128, /* a rank keeps at least one in so many of its record's calls */
    CALLS_IN_BRIEF = 8,
    THREAD_NAME_BYTES = 16,
    ADLER_MODULUS = 65521,
    ADLER_RUN = 5552, /* the most bytes that can be added up without an overflow */
};

static uint32_t adler32(uint32_t checksum, const void *bytes, size_t length)
{
    uint32_t low = checksum & 0xffff, high = checksum >> 16;
    for (size_t i = 0; i < length; i++) {
        low += ((const unsigned char *)bytes)[i];
        high += low;
        if (i % ADLER_RUN == ADLER_RUN - 1) low %= ADLER_MODULUS, high %= ADLER_MODULUS;
    }
    return high % ADLER_MODULUS << 16 | low % ADLER_MODULUS;
}

/* Return false if the thread has ended. */
static bool read_thread_name(int32_t process, int32_t thread, char name[THREAD_NAME_BYTES])
{
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "/proc/%d/task/%d/comm", process, thread);
    FILE *file = fopen(path, "re");
    bool is_read = file && fgets(name, THREAD_NAME_BYTES, file);
    if (file) (void)fclose(file);
    return is_read;
}

/* Return whether the thread will make no MPI call for the program. */
static bool is_silent(const struct header *header, int32_t thread)
{
    for (uint32_t i = 0; i < header->library_thread_count && i < MAX_LIBRARY_THREADS; i++)
        if (header->library_threads[i] == thread) return true;
    char name[THREAD_NAME_BYTES], program[THREAD_NAME_BYTES];
    if (!read_thread_name(header->pid, thread, name)) return true;
    /* CUDA names its threads so. The program's own inherit its name, which may begin in the same way. */
    return strncmp(name, "cuda", strlen("cuda")) == 0 && read_thread_name(header->pid, header->pid, program) &&
           strcmp(name, program) != 0;
}

/* A rank that has ended keeps the list that was last made. */
static void list_threads(struct rank *rank)
{
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "/proc/%d/task", rank->record->header.pid);
    DIR *folder = rank->header.state == ALIVE ? opendir(path) : NULL;
    if (!folder) return;
    int32_t threads[MAX_LISTED_THREADS] = {0};
    size_t count = 0;
    for (const struct dirent *entry; count < MAX_LISTED_THREADS && (entry = readdir(folder));) {
        int32_t thread = (int32_t)strtol(entry->d_name, NULL, 10);
        if (thread && !is_silent(&rank->record->header, thread)) threads[count++] = thread;
    }
    closedir(folder);
    if (count) memcpy(rank->header.threads, threads, sizeof threads);
}

/* A larger job keeps fewer calls of each rank. protocol/decoding.py's `calls_read` has the same figures. */
static uint32_t share_of(uint32_t slots, uint32_t ranks)
{
    uint32_t share = ranks <= RANKS_KEPT_IN_FULL ? slots : slots * RANKS_KEPT_IN_FULL / ranks;
    return share > slots / SMALLEST_SHARE ? share : slots / SMALLEST_SHARE;
}

static void write_rank(FILE *file, struct rank *rank, const struct node_header *node)
{
    uint32_t ranks = node->world_size ? node->world_size : (uint32_t)rank->record->header.world_size;
    struct selection wanted = {share_of(HEAD_SLOTS, ranks), share_of(RING_SLOTS, ranks), true};
    if (node->flags & BRIEF) wanted = (struct selection){0, CALLS_IN_BRIEF, false};
    list_threads(rank);
    struct excerpt excerpt = excerpt_of(rank->record, wanted);
    struct rank_header *header = &rank->header;
    if (header->state == ALIVE) header->seen = node->heard;
    header->excerpt_bytes = (uint32_t)excerpt.length;
    header->early_calls = excerpt.early_calls;
    header->is_whole = excerpt.is_whole;
    uint32_t of_header = adler32(1, &header->excerpt_bytes, sizeof *header - sizeof header->checksum);
    header->checksum = adler32(of_header, excerpt.bytes, excerpt.length);
    (void)fwrite(header, sizeof *header, 1, file);
    (void)fwrite(excerpt.bytes, 1, excerpt.length, file);
}

static bool write_parts(const char *path, struct node *node, const char *ranks, size_t rank_bytes)
{
    FILE *file = fopen(path, "we");
    if (!file) return false;
    size_t version_bytes = 0;
    const char *versions = file_versions(&version_bytes);
    struct node_header *header = &node->header;
    header->description_bytes = (uint32_t)(node->description_bytes + version_bytes);
    header->description_checksum =
        adler32(adler32(1, node->description, node->description_bytes), versions, version_bytes);
    (void)fwrite(header, sizeof *header, 1, file);
    (void)fwrite(node->description, 1, node->description_bytes, file);
    (void)fwrite(versions, 1, version_bytes, file);
    (void)fwrite(ranks, 1, rank_bytes, file);
    /* A network file system may say only on closing that the quota is spent. */
    bool was_written = !ferror(file);
    return fclose(file) == 0 && was_written;
}

bool write_node_file(const char *path, struct node *node)
{
    char draft[PATH_MAX + sizeof ".part"], *ranks = NULL;
    size_t rank_bytes = 0;
    /* The ranks come first, since the description names the files that their stacks pass through. */
    FILE *memory = open_memstream(&ranks, &rank_bytes);
    if (!memory) return false;
    for (uint32_t i = 0; i < node->header.ranks; i++) write_rank(memory, &node->ranks[i], &node->header);
    (void)snprintf(draft, sizeof draft, "%s.part", path);
    bool is_done = fclose(memory) == 0 && write_parts(draft, node, ranks, rank_bytes) && rename(draft, path) == 0;
    int problem = errno;
    if (!is_done) unlink(draft);
    free(ranks);
    errno = problem;
    return is_done;
}

bool touch_node_file(const char *path, double now)
{
    int file = open(path, O_WRONLY | O_CLOEXEC);
    if (file < 0) return false;
    bool was_written = pwrite(file, &now, sizeof now, offsetof(struct node_header, heard)) == sizeof now;
    return close(file) == 0 && was_written;
}
