/* Works out from the launcher's variables which rank of which launch this process is. Slurm calls a launch a step. */
#ifndef GPUMPI_STEP_H
#define GPUMPI_STEP_H

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

struct step {
    int32_t rank, size; /* the size is 0 if the launcher does not tell */
    char folder[PATH_MAX];
    uint64_t key; /* equal on all its ranks, and different for any other step */
};

/* `job_folder` is NULL for the default. Return false if the folder's path cannot be had. */
bool identify_step(struct step *step, const char *job_folder);

/* Return whether the program starts ranks, as mpiexec does. */
bool is_a_launcher(const char *program);

/* Write the entries of a node file's description that come from this process's surroundings. */
void describe_surroundings(FILE *description);

#endif
