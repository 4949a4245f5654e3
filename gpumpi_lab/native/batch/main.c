/* gpumpi-record runs one rank of a batch job under the recorder. `gpumpi-lab record` turns into it.

   launcher ─ wrapper ─ program          the wrapper is this process (wrapper.h)
                 │
              monitor                    one for each node and step; the first wrapper starts it (monitor.h)

   Whatever goes wrong here, the program is run. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "../link.h"
#include "../record.h"
#include "monitor.h"
#include "wrapper.h"

enum {
    CLOSE_ON_EXEC = 1, /* MFD_CLOEXEC, which glibc 2.17 lacks */
    MAX_ATTEMPTS = 50,
    RETRY_NANOSECONDS = 10000000,
    WELCOME_MILLISECONDS = 10000,
};

static struct options options;
static struct step step;

_Noreturn static void run_unrecorded(const char *problem, const char *detail)
{
    /* What stops one rank stops them all, and thousands of like lines would bury the job's output. */
    if (!step.rank) (void)fprintf(stderr, "gpumpi-lab: the job runs unrecorded, because %s: %s\n", problem, detail);
    become(options.command);
}

/* A launcher may have closed a standard descriptor. One of ours must not take its number. */
static int above_standard(int descriptor)
{
    if (descriptor < 0 || descriptor > STDERR_FILENO) return descriptor;
    int moved = fcntl(descriptor, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    close(descriptor);
    return moved;
}

static const char *find_library(void)
{
    static char path[PATH_MAX + NAME_MAX];
    if (options.library) return options.library;
    char *slash = readlink("/proc/self/exe", path, PATH_MAX) > 0 ? strrchr(path, '/') : NULL;
    (void)snprintf(slash ? slash : path, NAME_MAX, "/libgpumpi-mpi4-large-count.so");
    return path;
}

static int make_record(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < sizeof(struct record))
        run_unrecorded("its record does not fit", "raise the limit on a file's size (ulimit -f)");
    int record = above_standard((int)syscall(SYS_memfd_create, "record", CLOSE_ON_EXEC));
    if (record < 0 || ftruncate(record, sizeof(struct record)) < 0)
        run_unrecorded("there is no memory for its record", strerror(errno));
    return record;
}

/* Return the entries of the node file's description that are known from the start. The caller frees them. */
static char *describe(size_t *length)
{
    char *text = NULL;
    FILE *description = open_memstream(&text, length);
    if (!description) run_unrecorded("there is no memory for its description", strerror(errno));
    describe_surroundings(description);
    /* Arguments may hold secrets, which only `gpumpi-lab record` knows how to hide. */
    (void)fprintf(description, "program=%s%cchecks=%s%craces=%s%cgpu_core=%s%c", options.command[0], 0,
                  options.checks ? "on" : "off", 0, options.races, 0, options.gpu_core ? "on" : "off", 0);
    (void)fprintf(description, "values=%s%c", options.values, 0);
    for (const char **rule = options.ignored; *rule; rule++) (void)fprintf(description, "ignore=%s%c", *rule, 0);
    if (options.shown_command && ftell(description) + strlen(options.shown_command) < MAX_MESSAGE_TEXT - NAME_MAX)
        (void)fprintf(description, "command=%s%c", options.shown_command, 0);
    (void)fclose(description);
    return text;
}

/* The monitor leaves the rank's session, so that a launcher that kills the ranks does not take their evidence too. */
static void start_monitor(int listener)
{
    pid_t child = fork();
    if (!child) {
        if (setsid() < 0 || fork()) _exit(0);
        monitor(listener, &step, &options);
    }
    if (child > 0) waitpid(child, NULL, 0);
}

static int join_monitor(int record)
{
    size_t length = 0;
    char *description = describe(&length);
    int link = -1;
    /* A monitor may be just about to listen, or may have seen its last rank end and be leaving. */
    for (int attempt = 0; link < 0 && attempt < MAX_ATTEMPTS; attempt++) {
        if (attempt) nanosleep(&(struct timespec){.tv_nsec = RETRY_NANOSECONDS}, NULL);
        int listener = above_standard(listen_for_step(step.key));
        link = above_standard(connect_to_step(step.key));
        if (listener >= 0) {
            start_monitor(listener);
            close(listener);
        }
        struct pollfd reply = {.fd = link, .events = POLLIN};
        /* One that is slow to answer, as when the file system is, will still find this message. */
        bool has_joined = send_message(link, JOINED, step.rank, description, length, record) &&
                          (poll(&reply, 1, WELCOME_MILLISECONDS) == 0 || receive_message(link));
        if (!has_joined && link >= 0) {
            close(link);
            link = -1;
        }
    }
    free(description);
    if (link < 0) run_unrecorded("the node's monitor did not start", strerror(errno));
    return link;
}

static void add_to_variable(const char *name, const char *before, const char *after)
{
    char *value = NULL;
    const char *present = getenv(name) ? getenv(name) : "";
    if (asprintf(&value, "%s%s%s", before, present, after) >= 0) setenv(name, value, 1);
    free(value);
}

static void preload(const char *library, int record)
{
    char path[PATH_MAX + 1];
    (void)snprintf(path, sizeof path, "%s%s", getenv("LD_PRELOAD") ? " " : "", library);
    add_to_variable("LD_PRELOAD", "", path);
    (void)snprintf(path, sizeof path, "/proc/%d/fd/%d", getpid(), record);
    setenv("GPUMPI_LAB_RECORD", path, 1);
    setenv("GPUMPI_LAB_RACES", options.races, 1);
    setenv("GPUMPI_LAB_VALUES", options.values, 1);
    setenv("GPUMPI_LAB_JOB", options.python_site ? options.python_site : "", 1);
    if (options.cupti_folders && *options.cupti_folders) setenv("GPUMPI_LAB_CUPTI_FOLDERS", options.cupti_folders, 1);
    /* A program built with AddressSanitizer would refuse to start behind any preloaded library. */
    add_to_variable("ASAN_OPTIONS", "verify_asan_link_order=0:", "");
}

/* rank/gpu_cores.py says why these parts are left out. */
static void dump_gpu_cores(void)
{
    char path[sizeof step.folder + NAME_MAX];
    (void)snprintf(path, sizeof path, "%s/rank-%d.gpu.core", step.folder, step.rank);
    setenv("CUDA_ENABLE_COREDUMP_ON_EXCEPTION", "1", 1);
    setenv("CUDA_COREDUMP_FILE", path, 1);
    setenv("CUDA_COREDUMP_GENERATION_FLAGS",
           "skip_nonrelocated_elf_images,skip_global_memory,skip_shared_memory,skip_local_memory,skip_constbank_memory",
           1);
}

int main(int count, char **words)
{
    options = parse_options(count, words);
    if (!identify_step(&step, options.folder))
        run_unrecorded("its folder has no usable path", options.folder ? options.folder : ".");
    if (getenv("GPUMPI_LAB_RECORD")) run_unrecorded("the lab watches it already", "leave out the inner `record`");
    if (is_a_launcher(options.command[0]))
        run_unrecorded("its command is a launcher", "put `record --` between the launcher and the program");
    const char *library = find_library();
    if (access(library, R_OK) < 0) run_unrecorded("the recorder is missing", library);
    if (strpbrk(library, " :$")) run_unrecorded("LD_PRELOAD cannot hold the recorder's path", library);
    int record = make_record(), link = join_monitor(record);
    if (options.checks) preload(library, record);
    if (options.gpu_core) dump_gpu_cores();
    wrap(options.command, link, record);
}
