#include "faults.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/syscall.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

#include "debugging.h"
#include "sites.h"
#include "writer.h"

/* The supervisor asks for a stack with this signal. The C library keeps it for cancelling threads, and lets no program
   catch, block or wait for it. */
#define STACK_SIGNAL __SIGRTMIN

enum { MAX_HANDLERS = 8, SIGNAL_STACK_BYTES = 1 << 17, HOLDER_STACK_BYTES = 1 << 14, HOLD_SECONDS = 3 };
enum { MAX_NOTING_MILLISECONDS = 2000 };

static const int fatal_signals[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGTRAP};

/* The handlers that ours has displaced, oldest first. One of them may pass the signal back to ours, which it
   displaced in its turn, and then the one before it is due. */
static struct {
    int count;
    struct sigaction actions[MAX_HANDLERS];
} displaced[NSIG];

/* This is struct sigaction as the system call takes it. */
struct kernel_action {
    void (*handler)(int, siginfo_t *, void *);
    unsigned long flags;
    void (*restorer)(void);
    uint64_t mask;
};

static struct kernel_action cancellation; /* the C library's own use of STACK_SIGNAL */

static pthread_mutex_t installing = PTHREAD_MUTEX_INITIALIZER;
static bool installed, fault_is_noted;
static int32_t first_to_fault; /* a thread */

static uintptr_t instruction_of(const ucontext_t *context)
{
#ifdef __x86_64__
    return (uintptr_t)context->uc_mcontext.gregs[REG_RIP];
#else
    return context->uc_mcontext.pc;
#endif
}

/* This shares the descriptors, so that other nodes do not notice the crash until the evidence is out. */
static int hold_connections(void *unused)
{
    (void)unused;
    return (int)sleep(HOLD_SECONDS);
}

static void note_fault(int number, const siginfo_t *info, const ucontext_t *context)
{
    static char holder_stack[HOLDER_STACK_BYTES] __attribute__((aligned(16)));
    struct fault *fault = &record->header.fault;
    *fault = (struct fault){.time = now(),
                            .address = (uintptr_t)info->si_addr,
                            .events_before = record->header.events,
                            .code = info->si_code,
                            .thread = (int32_t)syscall(SYS_gettid)};
    __atomic_store_n(&fault->signal, number, __ATOMIC_RELEASE); /* before unwinding, which a ruined stack can end */
    if (in_a_step) clone(hold_connections, holder_stack + sizeof holder_stack, CLONE_VM | CLONE_FILES, NULL);
    fault->site = interrupted_site(instruction_of(context));
}

/* Threads that run the same code often crash together, and the second must not end the process too soon. */
static void note_first_fault(int number, const siginfo_t *info, const ucontext_t *context)
{
    static const struct timespec millisecond = {.tv_nsec = 1000000};
    int32_t own = (int32_t)syscall(SYS_gettid), first = 0;
    if (__atomic_compare_exchange_n(&first_to_fault, &first, own, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)) {
        if (claim_record(IF_FREE)) note_fault(number, info, context);
        __atomic_store_n(&fault_is_noted, true, __ATOMIC_RELEASE);
    } else if (first != own) {
        for (int i = 0; i < MAX_NOTING_MILLISECONDS && !__atomic_load_n(&fault_is_noted, __ATOMIC_ACQUIRE); i++)
            nanosleep(&millisecond, NULL);
    }
}

static void restore_previous(int number)
{
    static const struct sigaction by_default = {.sa_handler = SIG_DFL};
    int *count = &displaced[number].count;
    sigaction(number, *count > 0 ? &displaced[number].actions[--*count] : &by_default, NULL);
}

static void on_fatal_signal(int number, siginfo_t *info, void *context)
{
    note_first_fault(number, info, context);
    hold_at_fault(number);
    restore_previous(number);
    /* Returning runs the faulting instruction again, so the next handler sees the real fault. A signal that was
       sent would not come again by itself, and neither would a breakpoint's on x86-64. */
    if (info->si_code <= 0 || number == SIGTRAP) (void)raise(number);
}

void note_stack(const void *context)
{
    record->header.stack = interrupted_site(instruction_of(context));
    __atomic_add_fetch(&record->header.stacks_given, 1, __ATOMIC_RELEASE);
}

/* The request comes only when the run is over. The thread stays here until it is ended, since the signal may have
   broken off a sleep or a poll, and what the program did about that would be the lab's doing. */
static void on_stack_request(int number, siginfo_t *info, void *context)
{
    if (info->si_code != SI_TKILL || info->si_pid == getpid()) {
        if (cancellation.flags & SA_SIGINFO) cancellation.handler(number, info, context);
        return;
    }
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    if (claim_record(IF_FREE)) note_stack(context);
    for (;;) pause();
}

static void kernel_sigaction(int number, const struct kernel_action *action, struct kernel_action *old)
{
    syscall(SYS_rt_sigaction, number, action, old, sizeof action->mask);
}

static void answer_stack_requests(void)
{
    struct kernel_action present = {0}, ours = {0};
    kernel_sigaction(STACK_SIGNAL, NULL, &present);
    if (present.handler == on_stack_request) return;
    cancellation = present;
    kernel_sigaction(SIGABRT, NULL, &ours); /* for the C library's way back from a handler, which unwinders know */
    ours.handler = on_stack_request;
    ours.flags = (ours.flags & ~(unsigned long)(SA_ONSTACK | SA_RESETHAND | SA_NODEFER)) | SA_SIGINFO | SA_RESTART;
    ours.mask = 0;
    kernel_sigaction(STACK_SIGNAL, &ours, NULL);
}

static void go_first(int number)
{
    struct sigaction present,
        ours = {.sa_sigaction = on_fatal_signal, .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART};
    sigaction(number, NULL, &present);
    if (present.sa_sigaction == on_fatal_signal) return;
    int *count = &displaced[number].count;
    if (*count == MAX_HANDLERS) --*count;
    displaced[number].actions[(*count)++] = present;
    sigaction(number, &ours, NULL);
}

void keep_fault_handler_first(void)
{
    /* A program that has outlived a fault handles them as a matter of course, as Java's and Julia's runtimes do. */
    if (!installed || first_to_fault || pthread_mutex_trylock(&installing)) return;
    for (size_t i = 0; i < LENGTH(fatal_signals); i++) go_first(fatal_signals[i]);
    answer_stack_requests();
    pthread_mutex_unlock(&installing);
}

void withdraw_fault_handler(void)
{
    for (size_t i = 0; i < LENGTH(fatal_signals); i++) {
        struct sigaction present;
        sigaction(fatal_signals[i], NULL, &present);
        if (present.sa_sigaction == on_fatal_signal) restore_previous(fatal_signals[i]);
    }
}

void install_fault_handler(void)
{
    static char signal_stack[SIGNAL_STACK_BYTES]; /* on which an overflow of the main thread's stack is handled */
    prepare_unwinder();
    sigaltstack(&(stack_t){.ss_sp = signal_stack, .ss_size = sizeof signal_stack}, NULL);
    installed = true;
    keep_fault_handler_first();
}

/* A gfortran program installs its handlers through this before its first statement, and may crash before MPI_Init. */
EXPORT void _gfortran_set_options(int count, int options[]) // NOLINT(bugprone-reserved-identifier,cert-dcl*)
{
    void (*real)(int, int[]) = dlsym(RTLD_NEXT, "_gfortran_set_options");
    if (real) real(count, options);
    keep_fault_handler_first();
}
