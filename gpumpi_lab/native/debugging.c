/* rank/debugger/ calls the exported functions: through ctypes in a Python rank, and through gdb in a native one. */
#include "debugging.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

#include "gpu/driver.h"
#include "writer.h"

enum {
    REFUSED_CALL = 16, /* an error class in every MPI */
    COPY_BYTES = 1 << 24,
    POLL_NANOSECONDS = 10000000,
    POLLS_FOR_AN_ANSWER = 1000,
    THREAD_NAME_BYTES = 16,
};

enum hold {
    NOT_WANTED, /* a fault takes its course */
    WANTED,     /* the next fault is to be held */
    ANNOUNCED,  /* a thread has faulted, and waits for the debugger to answer */
    TAKEN_UP,   /* the debugger has answered, and will say when the thread may go on */
};

__thread bool is_evaluating;
static __thread const char *refused;

static struct {
    enum hold state;
    pid_t process;
    sem_t announcement;
    int signal;
    pthread_t thread;
    int (*has_gil)(void);
    void *(*release_gil)(void);
} hold;

/* Until the end, this thread's GPU calls are not the program's, and so its waits order nothing. */
EXPORT void gpumpi_begin_evaluation(void)
{
    if (!is_evaluating) own_call_depth++;
    is_evaluating = true;
    refused = NULL;
}

/* Return the MPI function that was refused meanwhile, or NULL. */
EXPORT const char *gpumpi_end_evaluation(void)
{
    if (is_evaluating) own_call_depth--;
    is_evaluating = false;
    return refused;
}

EXPORT int gpumpi_is_evaluating(void) { return is_evaluating; }

int refuse_call(const char *symbol)
{
    if (!refused) refused = symbol + 1; /* without the P */
    return REFUSED_CALL;
}

/* Return the enum memory_kind of an address, as far as the CUDA driver knows it. */
EXPORT int gpumpi_kind_of_memory(uintptr_t address)
{
    return find_driver() ? (int)ask_about_pointer(address).kind : HOST_MEMORY;
}

/* Return a copy of some device memory, which lasts until the next call, or NULL. */
EXPORT const void *gpumpi_copy_from_device(uintptr_t address, size_t bytes)
{
    static char copy[COPY_BYTES]; /* not from malloc, in which the thread may have been stopped */
    return bytes <= sizeof copy && find_driver() && copy_aside((uintptr_t)copy, address, bytes, address) ? copy : NULL;
}

EXPORT void gpumpi_hold_faults(void)
{
    hold.has_gil = dlsym(RTLD_DEFAULT, "PyGILState_Check");
    hold.release_gil = dlsym(RTLD_DEFAULT, "PyEval_SaveThread");
    hold.process = getpid();
    sem_init(&hold.announcement, 0, 0);
    __atomic_store_n(&hold.state, WANTED, __ATOMIC_RELEASE);
}

/* Wait for a fault. Return its signal, and write the thread that has it. */
EXPORT int gpumpi_await_fault(pthread_t *thread)
{
    while (sem_wait(&hold.announcement) && errno == EINTR) continue;
    *thread = hold.thread;
    return hold.signal;
}

static bool move_hold(enum hold from, enum hold to)
{
    return __atomic_compare_exchange_n(&hold.state, &from, to, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
}

EXPORT int gpumpi_take_up_fault(void) { return move_hold(ANNOUNCED, TAKEN_UP); }
EXPORT void gpumpi_release_faults(void) { __atomic_store_n(&hold.state, NOT_WANTED, __ATOMIC_RELEASE); }

static bool is_holding(void) { return __atomic_load_n(&hold.state, __ATOMIC_ACQUIRE) != NOT_WANTED; }

/* rank/debugger/python/evaluation.py gives its threads this name. */
static bool is_debuggers_thread(void)
{
    char name[THREAD_NAME_BYTES] = "";
    return prctl(PR_GET_NAME, name) == 0 && strcmp(name, "gpumpi-debug") == 0;
}

void hold_at_fault(int number)
{
    if (hold.process != getpid()) return;
    bool is_first = move_hold(WANTED, ANNOUNCED);
    /* The threads of a parallel loop fault together, and any that went on would end the rank. */
    if (!is_first && (!is_holding() || is_debuggers_thread())) return;
    /* The debugger's threads need the GIL, and this one will run no more Python. */
    if (hold.has_gil && hold.release_gil && hold.has_gil()) hold.release_gil();
    if (is_first) {
        hold.signal = number;
        hold.thread = pthread_self();
        sem_post(&hold.announcement);
    }
    for (long polls = 0; is_holding(); polls++) {
        /* The crash may have left a lock taken, and then the debugger never answers. */
        if (polls == POLLS_FOR_AN_ANSWER) move_hold(ANNOUNCED, NOT_WANTED);
        nanosleep(&(struct timespec){.tv_nsec = POLL_NANOSECONDS}, NULL);
    }
}
