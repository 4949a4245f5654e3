#include "verdict.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_PHRASE = 128, ANSWER_DESCRIPTOR = 3 /* jobs/verdict_line.py must agree */ };

bool ask_python(const char *python, const char *question, const char *folder, int seconds, char *line)
{
    int ends[2], status = 1;
    if (!python || pipe2(ends, O_CLOEXEC) < 0) return false;
    pid_t child = fork();
    if (!child) {
        sigset_t none;
        sigemptyset(&none);
        /* The step is being signalled just now. The alarm outlasts exec, and is what limits the time. */
        (void)signal(SIGTERM, SIG_IGN);
        (void)signal(SIGALRM, SIG_DFL);
        sigprocmask(SIG_SETMASK, &none, NULL);
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        alarm((unsigned)seconds);
        dup2(ends[1], ANSWER_DESCRIPTOR); /* not standard output, where a site's Python may print as it starts */
        execl(python, python, "-P", "-m", "gpumpi_lab.jobs.verdict_line", question, folder, (char *)NULL);
        _exit(1);
    }
    close(ends[1]);
    if (child > 0) waitpid(child, &status, 0); /* the line fits in the pipe */
    ssize_t length = status == 0 ? read(ends[0], line, MAX_LINE_BYTES - 1) : -1;
    close(ends[0]);
    line[length > 0 ? length : 0] = 0;
    return length >= 0;
}

void describe_failure(const struct rank *rank, const char *folder, char *line)
{
    const struct header *record = &rank->record->header;
    int returncode = rank->header.returncode;
    char phrase[MAX_PHRASE] = "was killed";
    if (record->exception)
        (void)snprintf(phrase, sizeof phrase, "raised an exception");
    else if (record->mpi_error)
        (void)snprintf(phrase, sizeof phrase, "was aborted by MPI");
    else if (record->abort_time && !record->fault.signal)
        (void)snprintf(phrase, sizeof phrase, "called MPI_Abort with code %d", record->abort_code);
    else if (returncode < 0 || record->fault.signal)
        (void)snprintf(phrase, sizeof phrase, "was ended by a signal (%s)",
                       strsignal(returncode < 0 ? -returncode : record->fault.signal));
    else if (returncode)
        (void)snprintf(phrase, sizeof phrase, "exited with status %d", returncode);
    int length = snprintf(line, MAX_LINE_BYTES, "gpumpi-lab: Rank %d %s. For more: gpumpi-lab show '",
                          rank->header.rank, phrase);
    char *end = line + length;
    for (; *folder && end < line + MAX_LINE_BYTES - MAX_PHRASE; folder++)
        end = *folder == '\'' ? stpcpy(end, "'\\''") : mempcpy(end, folder, 1);
    stpcpy(end, "'\n");
}
