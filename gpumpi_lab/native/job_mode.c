#include "job_mode.h"

#include <dirent.h>
#include <limits.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "link.h"
#include "termination.h"
#include "writer.h"

enum { NAPS_A_SECOND = 100, NANOSECONDS = 1000000000 };

bool in_a_recorded_job;

/* mpi4py's wheels find out through weak symbols which functions the MPI has, and this build of the library may have
   more. So an interpreter starts again without it, and rank/batch/site/sitecustomize.py loads the build that fits. */
static void restart_python(char **arguments)
{
    char program[PATH_MAX] = "", *others = NULL, *path = NULL;
    const char *preloaded = getenv("LD_PRELOAD"), *own = preloaded ? strstr(preloaded, "/libgpumpi-") : NULL;
    if (!own || readlink("/proc/self/exe", program, sizeof program - 1) <= 0) return;
    if (strncmp(strrchr(program, '/'), "/python", strlen("/python")) != 0) return;
    const char *start = own, *end = own + strcspn(own, " :");
    while (start > preloaded && !strchr(" :", start[-1])) start--;
    if (asprintf(&others, "%.*s%s", (int)(start - preloaded), preloaded, end) < 0) return;
    setenv("GPUMPI_LAB_PRELOAD", preloaded, 1);
    setenv("LD_PRELOAD", others, 1);
    const char *site = getenv("GPUMPI_LAB_JOB"), *present = getenv("PYTHONPATH");
    bool has_path = present && *present; /* an empty entry would stand for the working folder */
    if (site && *site && asprintf(&path, "%s%s%s", site, has_path ? ":" : "", has_path ? present : "") >= 0)
        setenv("PYTHONPATH", path, 1);
    execv(program, arguments); // NOLINT(clang-analyzer-optin.taint.GenericTaint): it is this very program
    free(others);
    free(path);
}

void enter_job_mode(char **arguments)
{
    if (!getenv("GPUMPI_LAB_JOB")) return; /* its value is the folder of sitecustomize.py, if there is one */
    in_a_recorded_job = true;
    restart_python(arguments);
    note_stack_on_termination();
}

static bool is_connected_to(int descriptor, long port)
{
    struct sockaddr_in peer = {0};
    return getpeername(descriptor, (void *)&peer, &(socklen_t){sizeof peer}) == 0 && peer.sin_family == AF_INET &&
           ntohs(peer.sin_port) == port && ntohl(peer.sin_addr.s_addr) == INADDR_LOOPBACK;
}

void share_pmix_connection(void)
{
    const char *server = getenv("PMIX_SERVER_URI21"), *own_record = getenv("GPUMPI_LAB_RECORD");
    const char *port = server ? strrchr(server, ':') : NULL;
    DIR *descriptors = port && own_record ? opendir("/proc/self/fd") : NULL;
    if (!descriptors) return;
    for (const struct dirent *entry; (entry = readdir(descriptors));) {
        int descriptor = (int)strtol(entry->d_name, NULL, 10);
        if (!is_connected_to(descriptor, strtol(port + 1, NULL, 10))) continue;
        int wrapper = connect_to_step(strtoull(own_record + strlen("/proc/"), NULL, 10));
        send_message(wrapper, KEEP_OPEN, 0, NULL, 0, descriptor);
        if (wrapper >= 0) close(wrapper);
    }
    closedir(descriptors);
}

void wait_for_release(void)
{
    for (int nap = 0; nap < MAX_HOLD_SECONDS * NAPS_A_SECOND; nap++) {
        if (__atomic_load_n(&record->header.released, __ATOMIC_ACQUIRE)) break;
        nanosleep(&(struct timespec){.tv_nsec = NANOSECONDS / NAPS_A_SECOND}, NULL);
    }
    own_pid = 0; /* MPICH's abort returns. What the program does until it is killed must not cover where it failed. */
}

/* The text is JSON, as rank/batch/python_rank.py writes it. Only the rank's own process counts, and no helper. */
EXPORT void gpumpi_note_exception(const char *text, bool is_the_command)
{
    if (!(is_the_command ? claim_record(IF_FREE) : has_record() && record->header.mpi_state != MPI_UNSEEN)) return;
    record->header.exception_time = now();
    __atomic_store_n(&record->header.exception, name_of(text), __ATOMIC_RELEASE);
}

/* The thread belongs to a library, such as a BLAS, and will send nothing for the program. */
EXPORT void gpumpi_note_silent_thread(int32_t thread)
{
    if (!has_record()) return;
    struct header *header = &record->header;
    for (uint32_t i = 0; i < header->library_thread_count; i++)
        if (header->library_threads[i] == thread) return;
    if (header->library_thread_count < MAX_LIBRARY_THREADS)
        header->library_threads[header->library_thread_count++] = thread;
}
