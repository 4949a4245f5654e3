#include "wrapper.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "../link.h"
#include "../record.h"

enum {
    NOT_FOUND = 127,
    NOT_RUNNABLE = 126,
    BROADCAST_NANOSECONDS = 50000000, /* a signal for several processes reaches them all within so long */
    WITNESS_MILLISECONDS = 1000,
    HOLD_MILLISECONDS = MAX_HOLD_SECONDS * 1000,
};

static pid_t rank, witness;
static int to_witness = -1, to_monitor, record_file;
static bool was_signalled, was_told_to_stop;

void become(char **command)
{
    execvp(command[0], command);
    int status = errno == ENOENT ? NOT_FOUND : NOT_RUNNABLE;
    (void)fprintf(stderr, "gpumpi-lab: %s cannot be run: %s\n", command[0], strerror(errno));
    _exit(status);
}

/* Fork a child that is killed when the wrapper goes. */
static pid_t fork_dependant(void)
{
    pid_t parent = getpid(), child = fork();
    if (!child && (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent)) _exit(1);
    return child;
}

/* mpiexec signals a rank's whole process group, but Slurm under cgroups only its own child. A signal must reach the
   program once either way. So the wrapper has a second child, and passes on only the signals that it did not get. */
static void start_witness(void)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0) return;
    if ((witness = fork_dependant())) {
        to_witness = ends[0];
        close(ends[1]);
        return;
    }
    close_all_but(ends[1]);
    prctl(PR_SET_NAME, "gpumpi-witness");
    for (const struct message *question; (question = receive_message(ends[1]));) {
        sigset_t asked;
        sigemptyset(&asked);
        sigaddset(&asked, question->number);
        int got = sigtimedwait(&asked, NULL, &(struct timespec){.tv_nsec = BROADCAST_NANOSECONDS});
        tell(ends[1], SIGNALLED, got == question->number);
    }
    _exit(0);
}

static bool has_reached_rank(int number)
{
    struct pollfd reply = {.fd = to_witness, .events = POLLIN};
    bool answers = tell(to_witness, SIGNALLED, number) && poll(&reply, 1, WITNESS_MILLISECONDS) > 0;
    const struct message *answer = answers ? receive_message(to_witness) : NULL;
    return answer && answer->number && getpgid(rank) == getpgid(0);
}

static bool is_meant_to_end(int number)
{
    return number == SIGTERM || number == SIGINT || number == SIGHUP || number == SIGXCPU;
}

static void pass_on(const struct signalfd_siginfo *signal)
{
    int number = (int)signal->ssi_signo;
    if (number == SIGCHLD || signal->ssi_pid == (uint32_t)getpid()) return; /* such as SIGPIPE, from printing */
    if (is_meant_to_end(number)) was_signalled = tell(to_monitor, SIGNALLED, number);
    if (number == SIGTSTP || number == SIGTTIN || number == SIGTTOU) was_told_to_stop = true;
    if (number == SIGCONT) was_told_to_stop = false;
    if (!has_reached_rank(number) && rank) kill(rank, number);
}

static void release(void)
{
    (void)!pwrite(record_file, &(uint32_t){1}, sizeof(uint32_t), offsetof(struct header, released));
}

/* Return whether the rank may now exit. */
static bool obey_monitor(void)
{
    const struct message *order = receive_message(to_monitor);
    if (!order) {
        close(to_monitor);
        to_monitor = -1;
    } else if (order->kind == PRINT) {
        (void)!write(STDERR_FILENO, order->text, order->text_bytes);
        tell(to_monitor, PRINTED, 0);
    } else if (order->kind == SEND_SIGNAL && rank) {
        kill(rank, order->number);
    }
    if (order && order->kind != RELEASE) return false;
    release();
    return !order || order->number;
}

static void take_signals(int signals)
{
    for (struct signalfd_siginfo signal; read(signals, &signal, sizeof signal) > 0;) pass_on(&signal);
}

/* Return the rank's wait status once it has ended. */
static int follow(int signals)
{
    struct pollfd sources[] = {{.fd = signals, .events = POLLIN}, {.events = POLLIN}};
    int status = 0;
    bool is_stopped = false;
    while (rank) {
        sources[1].fd = to_monitor;
        poll(sources, 2, -1);
        if (sources[1].revents) obey_monitor();
        take_signals(signals);
        while (rank && waitpid(rank, &status, WNOHANG | WUNTRACED | WCONTINUED) == rank) {
            is_stopped = WIFSTOPPED(status);
            if (WIFEXITED(status) || WIFSIGNALED(status)) rank = 0; /* its id may now be another process's */
        }
        /* A shell's Ctrl-Z waits for this. Whoever has stopped only the program would not continue the wrapper. */
        if (is_stopped && was_told_to_stop) {
            was_told_to_stop = false;
            (void)raise(SIGSTOP);
        }
    }
    /* A signal for the whole step may have reached the program first. Its death is then not its own failure. */
    if (WIFSIGNALED(status) && is_meant_to_end(WTERMSIG(status)) && !was_signalled) {
        nanosleep(&(struct timespec){.tv_nsec = BROADCAST_NANOSECONDS}, NULL);
        take_signals(signals);
    }
    return status;
}

_Noreturn static void end_with(int status)
{
    if (witness > 0 && kill(witness, SIGKILL) == 0) waitpid(witness, NULL, 0);
    if (WIFEXITED(status)) _exit(WEXITSTATUS(status));
    sigset_t own;
    sigemptyset(&own);
    sigaddset(&own, WTERMSIG(status));
    /* A core of this process would replace the program's. */
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    prctl(PR_SET_DUMPABLE, 0);
    (void)signal(WTERMSIG(status), SIG_DFL);
    sigprocmask(SIG_UNBLOCK, &own, NULL);
    (void)raise(WTERMSIG(status));
    _exit(128 + WTERMSIG(status));
}

void wrap(char **command, int monitor, int record)
{
    sigset_t all, inherited;
    struct sigaction on_child;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &inherited);
    sigaction(SIGCHLD, &(struct sigaction){.sa_handler = SIG_DFL}, &on_child);
    to_monitor = monitor;
    record_file = record;
    int signals = signalfd(-1, &all, SFD_NONBLOCK | SFD_CLOEXEC);
    /* Nothing is ever accepted. What the library sends here stays open until this process exits. */
    listen_for_step((uint64_t)getpid());
    /* Without a child, the job must still run. So this process becomes the program, as the child would have. */
    if (signals < 0 || (rank = fork_dependant()) <= 0) {
        sigaction(SIGCHLD, &on_child, NULL);
        sigprocmask(SIG_SETMASK, &inherited, NULL);
        become(command);
    }
    start_witness();
    int status = follow(signals);
    struct pollfd orders = {.fd = to_monitor, .events = POLLIN};
    if (tell(to_monitor, ENDED, WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status)))
        while (poll(&orders, 1, HOLD_MILLISECONDS) > 0 && !obey_monitor()) continue;
    end_with(status);
}
