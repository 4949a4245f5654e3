/* The driver loads the library that CUDA_INJECTION64_PATH names, and calls its InitializeInjection. That is this
   library, so a program that never uses CUDA never pays for CUPTI. */
#include "cupti.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../writer.h"
#include "blocks.h"
#include "callbacks.h"
#include "contexts.h"
#include "driver.h"
#include "settings.h"
#include "uses.h"

#define INJECTION_VARIABLE "CUDA_INJECTION64_PATH"

enum {
    CUPTI_ERROR_NOT_INITIALIZED = 15,
    CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED = 39,
    OLDEST_CUDA = 12,
    VERSIONS_PER_MAJOR = 1000,
    MAX_FOLDERS_TEXT = 4 * PATH_MAX,
};

static const char taken[] = "another tool, such as a profiler or a sanitizer, was using CUPTI";

static bool wanted;
static char extra_folders[MAX_FOLDERS_TEXT];
static void *cupti, *subscriber;

static void *open_in(const char *folder, size_t length, const char *file)
{
    /* Beside CUDA's other libraries, in the wheels of CUDA 12, and in a toolkit. */
    static const char *const places[] = {".",
                                         "../../cuda_cupti/lib",
                                         "lib64",
                                         "lib",
                                         "extras/CUPTI/lib64",
                                         "../extras/CUPTI/lib64",
                                         "../../../extras/CUPTI/lib64"};
    void *library = NULL;
    for (size_t i = 0; length && i < LENGTH(places) && !library; i++) {
        char path[PATH_MAX];
        if (snprintf(path, sizeof path, "%.*s/%s/%s", (int)length, folder, places[i], file) < (int)sizeof path)
            library = dlopen(path, RTLD_LAZY);
    }
    return library;
}

static void *open_in_any(const char *folders, const char *file)
{
    void *library = NULL;
    while (folders && *folders && !library) {
        size_t length = strcspn(folders, ":");
        library = open_in(folders, length, file);
        folders += length + (folders[length] == ':');
    }
    return library;
}

static int list_runtime_folder(struct dl_phdr_info *info, size_t size, void *folders)
{
    (void)size;
    const char *file = strstr(info->dlpi_name, "/libcudart.so");
    size_t used = strlen(folders);
    if (file)
        (void)snprintf((char *)folders + used, MAX_FOLDERS_TEXT - used, "%.*s:", (int)(file - info->dlpi_name),
                       info->dlpi_name);
    return 0;
}

static int find_loaded(struct dl_phdr_info *info, size_t size, void *path)
{
    (void)size;
    if (!strstr(info->dlpi_name, "/libcupti")) return 0;
    (void)snprintf(path, PATH_MAX, "%s", info->dlpi_name);
    return 1;
}

static void *open_loaded(void)
{
    char path[PATH_MAX];
    return dl_iterate_phdr(find_loaded, path) ? dlopen(path, RTLD_LAZY | RTLD_NOLOAD) : NULL;
}

static void *open_beside_runtime(const char *file)
{
    char folders[MAX_FOLDERS_TEXT] = "";
    dl_iterate_phdr(list_runtime_folder, folders);
    return open_in_any(folders, file);
}

static void *open_elsewhere(const char *file)
{
    const char *lists[] = {extra_folders, getenv("CUDA_HOME"), getenv("CUDA_PATH"), getenv("CONDA_PREFIX")};
    void *library = NULL;
    for (size_t i = 0; i < LENGTH(lists) && !library; i++) library = open_in_any(lists[i], file);
    if (!library) library = dlopen(file, RTLD_LAZY);
    return library ? library : open_in_any("/usr/local/cuda", file);
}

/* CUPTI works with the drivers of its own and of later major versions. */
static void *open_newest(void *(*open_file)(const char *), int driver_major)
{
    void *library = NULL;
    for (int major = driver_major; major >= OLDEST_CUDA && !library; major--) {
        char file[NAME_MAX];
        (void)snprintf(file, sizeof file, "libcupti.so.%d", major);
        library = open_file(file);
    }
    return library;
}

/* One that the program has, or may load later, is preferred, since two versions in one process clash. */
static void *open_cupti(void)
{
    int driver_major = driver_version() / VERSIONS_PER_MAJOR;
    void *library = open_loaded();
    if (!library) library = open_newest(open_beside_runtime, driver_major);
    return library ? library : open_newest(open_elsewhere, driver_major);
}

/* For the doctor: return the path of the CUPTI that a program would get if it brought none of its own, or NULL. */
EXPORT const char *gpumpi_find_cupti(const char *folders, int driver_major)
{
    (void)snprintf(extra_folders, sizeof extra_folders, "%s", folders);
    void *library = open_newest(open_elsewhere, driver_major);
    struct link_map *map;
    return library && dlinfo(library, RTLD_DI_LINKMAP, (void *)&map) == 0 ? map->l_name : NULL;
}

/* Return why it could not be done, or NULL. */
static const char *subscribe(void)
{
    if (!find_driver()) return "the CUDA driver is too old";
    if (!(cupti = open_cupti()))
        return "CUPTI was not found; install gpumpi-lab's cu12 or cu13 extra, or set CUDA_HOME";
    int (*start)(void **, __typeof__(on_driver_call) *, void *) = dlsym(cupti, "cuptiSubscribe");
    int (*enable)(uint32_t, void *, int, uint32_t) = dlsym(cupti, "cuptiEnableCallback");
    int result = start && enable ? start(&subscriber, on_driver_call, NULL) : CUPTI_ERROR_NOT_INITIALIZED;
    if (result) {
        subscriber = NULL;
        return result == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED ? taken : "CUPTI did not start on this driver";
    }
    /* An older CUPTI refuses the ids of calls that it does not know. */
    for (uint32_t id = next_watched_id(0); id; id = next_watched_id(id))
        enable(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API, id);
    return NULL;
}

EXPORT int InitializeInjection(void)
{
    /* A child process inherits the variable, but is not the rank. */
    if (!wanted || !claim_record(IF_ABANDONED)) return 1;
    wanted = false;
    const char *problem = gpu_settings.why_unwatched ? gpu_settings.why_unwatched : subscribe();
    lock_recorder();
    if (problem) note_unwatched(problem);
    gpu_settings.watched = !problem;
    unlock_recorder();
    return 1;
}

void watch_when_cuda_starts(const char *folders)
{
    Dl_info own;
    if (!dladdr((void *)watch_when_cuda_starts, &own)) return;
    (void)snprintf(extra_folders, sizeof extra_folders, "%s", folders ? folders : "");
    const char *other = getenv(INJECTION_VARIABLE), *core = getenv("CUDA_ENABLE_COREDUMP_ON_EXCEPTION");
    if (other && *other && !strstr(other, "libgpumpi"))
        gpu_settings.why_unwatched = taken;
    else if (core && strcmp(core, "1") == 0)
        gpu_settings.why_unwatched = "watching it would have switched GPU core dumps off";
    else if (getenv("GPUMPI_LAB_CUDA_GDB"))
        gpu_settings.why_unwatched = "cuda-gdb had the GPU";
    else
        wanted = !setenv(INJECTION_VARIABLE, own.dli_fname, 1);
}

void stand_down(const char *because)
{
    lock_recorder();
    if (gpu_settings.watched && has_record()) {
        gpu_settings.watched = false;
        note_unwatched(because);
        end_all_contexts();
        forget_uses_within(0, UINTPTR_MAX);
        remove_blocks(0, UINTPTR_MAX);
    }
    unlock_recorder();
}

/* CUPTI has one subscriber. A program that wants to be it, as torch.profiler does, gets its way. */
static void *give_way(const char *function)
{
    gpu_settings.why_unwatched = taken;
    stand_down(taken);
    int (*unsubscribe)(void *) = subscriber ? dlsym(cupti, "cuptiUnsubscribe") : NULL;
    if (unsubscribe) unsubscribe(subscriber);
    subscriber = NULL;
    void *next = dlsym(RTLD_NEXT, function), *library = cupti ? cupti : open_loaded();
    return next || !library ? next : dlsym(library, function);
}

EXPORT int cuptiSubscribe(void *handle, void *callback, void *argument)
{
    int (*real)(void *, void *, void *) = give_way("cuptiSubscribe");
    return real ? real(handle, callback, argument) : CUPTI_ERROR_NOT_INITIALIZED;
}

EXPORT int cuptiSubscribe_v2(void *handle, void *callback, void *argument, void *options)
{
    int (*real)(void *, void *, void *, void *) = give_way("cuptiSubscribe_v2");
    return real ? real(handle, callback, argument, options) : CUPTI_ERROR_NOT_INITIALIZED;
}

__attribute__((constructor)) static void watch_if_preloaded(void)
{
    if (!getenv("GPUMPI_LAB_RECORD")) return;
    choose_race_mode(getenv("GPUMPI_LAB_RACES"));
    watch_when_cuda_starts(getenv("GPUMPI_LAB_CUPTI_FOLDERS"));
}
