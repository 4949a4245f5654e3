#include "step.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { MAX_ANCESTORS = 8, MAX_COMMAND_BYTES = 4096, MAX_VARIABLE_BYTES = 1024 };

#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

static const char *first_set(const char *const *names)
{
    for (; *names; names++)
        if (getenv(*names) && *getenv(*names)) return getenv(*names);
    return NULL;
}

static int32_t number_in(const char *text) { return text ? (int32_t)strtol(text, NULL, 10) : 0; }

static uint64_t hash_of(const char *text)
{
    uint64_t hash = 0xcbf29ce484222325; /* FNV-1a */
    while (*text) hash = (hash ^ (unsigned char)*text++) * 0x100000001b3;
    return hash;
}

/* Read a file of the process's folder in /proc. The text ends in two NULs. */
static size_t read_about(pid_t process, const char *name, char *text)
{
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "/proc/%d/%s", process, name);
    FILE *file = fopen(path, "re");
    size_t length = file ? fread(text, 1, MAX_COMMAND_BYTES - 2, file) : 0;
    text[length] = text[length + 1] = 0;
    if (file) (void)fclose(file);
    return length;
}

/* Hydra gives its ranks no name for the launch. Its proxies on all nodes are told where the one mpiexec listens. */
static const char *hydra_address(pid_t *proxy)
{
    static char text[MAX_COMMAND_BYTES];
    pid_t process = getppid();
    for (int depth = 0; depth < MAX_ANCESTORS && process > 1; depth++) {
        size_t length = read_about(process, "cmdline", text);
        for (const char *word = text; word < text + length; word += strlen(word) + 1)
            if (strcmp(word, "--control-port") == 0) {
                *proxy = process;
                return word + strlen(word) + 1;
            }
        read_about(process, "status", text);
        const char *parent = strstr(text, "\nPPid:");
        process = parent ? number_in(parent + strlen("\nPPid:")) : 0;
    }
    return NULL;
}

/* An MPI's own launcher comes first: below it, Slurm's variables describe its daemons or the batch script. */
static const char *name_of_launch(void)
{
    if (getenv("OMPI_COMM_WORLD_RANK")) return first_set(NAMES("PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"));
    const char *name = first_set(NAMES("I_MPI_HYDRA_UUID", "MPIRUN_ID", "FLUX_JOB_ID"));
    if (!name && getenv("MPI_LOCALRANKID")) name = hydra_address(&(pid_t){0});
    return name || getenv("SLURM_STEP_ID") ? name : first_set(NAMES("PALS_APID", "PMIX_NAMESPACE"));
}

/* A launch's name can come again: Open MPI's holds a process id, which in a container is always the same, and Hydra's
   a port. So on a single node, the one adds its server's port, and the other its proxy's process id. */
static uint32_t number_of_launch(const char *launch, int32_t size)
{
    uint64_t hash = hash_of(launch);
    const char *server = getenv("PMIX_SERVER_URI21");
    pid_t proxy = 0;
    if (size && server && number_in(getenv("OMPI_COMM_WORLD_LOCAL_SIZE")) == size) hash ^= hash_of(server);
    if (size && number_in(getenv("MPI_LOCALNRANKS")) == size) hydra_address(&proxy);
    return (uint32_t)(hash >> 32) ^ (uint32_t)proxy;
}

/* Every job counts its steps from 0, and several jobs may be given the same folder. */
static void name_slurm_step(const struct step *step, bool is_folder_shared, char *name, size_t room)
{
    int job = number_in(getenv("SLURM_JOB_ID")), restarts = number_in(getenv("SLURM_RESTART_COUNT"));
    int length = snprintf(name, room, "step-%d", number_in(getenv("SLURM_STEP_ID")));
    /* A single task may be a shell or a notebook, from which more will be recorded. */
    if (step->size == 1) length += snprintf(name + length, room - length, "-%d", getpid());
    if (is_folder_shared) length += snprintf(name + length, room - length, "-job-%d", job);
    if (restarts) (void)snprintf(name + length, room - length, "-restart-%d", restarts);
}

static void name_step(const struct step *step, bool has_launcher, bool is_folder_shared, char *name, size_t room)
{
    const char *launch = name_of_launch();
    if (launch)
        (void)snprintf(name, room, "launch-%08x", number_of_launch(launch, step->size));
    else if (getenv("SLURM_STEP_ID"))
        name_slurm_step(step, is_folder_shared, name, room);
    else if (has_launcher)
        (void)snprintf(name, room, "launch-%d", getppid());
    else
        (void)snprintf(name, room, "process-%lld-%d", (long long)time(NULL), getpid());
}

bool identify_step(struct step *step, const char *job_folder)
{
    const char *rank = first_set(
        NAMES("OMPI_COMM_WORLD_RANK", "MV2_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "PALS_RANKID", "FLUX_TASK_RANK"));
    const char *size = first_set(NAMES("OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE", "PMI_SIZE", "FLUX_JOB_SIZE"));
    if (getenv("SLURM_STEP_ID") && !name_of_launch()) {
        rank = getenv("SLURM_PROCID");
        size = getenv("SLURM_STEP_NUM_TASKS");
    }
    step->rank = number_in(rank);
    step->size = rank ? number_in(size) : 1;

    char name[NAME_MAX], by_default[NAME_MAX], directory[PATH_MAX] = "";
    const char *job = first_set(NAMES("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID"));
    (void)snprintf(by_default, sizeof by_default, "gpumpi-lab-%s", job ? job : "local");
    if (!job_folder) job_folder = by_default;
    if (*job_folder != '/' && !getcwd(directory, sizeof directory)) return false;
    name_step(step, rank, job_folder != by_default, name, sizeof name);
    int length =
        snprintf(step->folder, sizeof step->folder, "%s%s%s/%s", directory, *directory ? "/" : "", job_folder, name);
    step->key = hash_of(step->folder) ^ hash_of(by_default);
    return length < (int)sizeof step->folder - NAME_MAX;
}

static bool starts_with_any(const char *text, const char *const *prefixes)
{
    for (; *prefixes; prefixes++)
        if (strncmp(text, *prefixes, strlen(*prefixes)) == 0) return true;
    return false;
}

/* launch/nested_launchers.py knows the same ones. Some have a suffix, as mpiexec.hydra does. */
bool is_a_launcher(const char *program)
{
    const char *const *launchers =
        NAMES("mpiexec", "mpirun", "mpirun_rsh", "srun", "ibrun", "aprun", "jsrun", "orterun", "prterun");
    const char *name = basename(program);
    for (; *launchers; launchers++)
        if (strcmp(name, *launchers) == 0) return true;
    return starts_with_any(name, NAMES("mpiexec.", "mpirun."));
}

static bool may_be_secret(const char *variable)
{
    for (const char *const *word = NAMES("key", "token", "secret", "pass", "cred", "auth", "transports=", "://"); *word;
         word++)
        if (strcasestr(variable, *word)) return true;
    return false;
}

void describe_surroundings(FILE *description)
{
    char host[HOST_NAME_MAX + 1] = "", directory[PATH_MAX];
    gethostname(host, sizeof host - 1);
    (void)fprintf(description, "host=%s%cdirectory=%s%c", host, 0, getcwd(directory, sizeof directory) ? directory : "",
                  0);
    /* Only variables that are known to matter are taken, since the rest may hold secrets. */
    const char *const *wanted =
        NAMES("OMPI_MCA_", "UCX_", "MPICH_", "MPIR_CVAR_", "I_MPI_", "MV2_", "MVP_", "FI_", "NCCL_", "CUDA_", "OMP_",
              "LD_LIBRARY_PATH=", "LOADEDMODULES=", "CRAY_ACCEL_TARGET=", "SLURM_GPU", "SLURM_JOB_ID=",
              "SLURM_JOB_NAME=", "SLURM_JOB_NUM_NODES=", "SLURM_JOB_PARTITION=", "NERSC_HOST=", "TACC_SYSTEM=");
    for (char **variable = environ; *variable; variable++)
        if (starts_with_any(*variable, wanted) && !may_be_secret(*variable) && strlen(*variable) < MAX_VARIABLE_BYTES)
            (void)fprintf(description, "variable=%s%c", *variable, 0);
}
