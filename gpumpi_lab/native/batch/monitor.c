#include "monitor.h"

#include <errno.h>
#include <math.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "../link.h"
#include "alarms.h"
#include "node_file.h"
#include "verdict.h"

enum {
    MAX_NODE_RANKS = 4096,
    TICK_MILLISECONDS = 200,
    HURRIED_TICK_MILLISECONDS = 20,
    MAX_PERIOD_SECONDS = 30,
    LARGE_JOB = 2048, /* ranks; its nodes look for alarms less often, and its verdict is left to `show` */
    SMALL_JOB = 256,  /* it gets a verdict even if it passes */
    VERDICT_SECONDS = 10,
    PRINT_SECONDS = 4,
    PROOF_SECONDS = 120,
    MAX_PROOF_PAUSE_SECONDS = 600,
    KILL_AFTER_SECONDS = 5,
};
static const double settle_seconds = 0.1; /* ranks that end together are written together */

static const struct step *step;
static const struct options *options;
static struct rank ranks[MAX_NODE_RANKS];
static struct node node = {.ranks = ranks};
static char path[PATH_MAX + NAME_MAX];
static struct alarms alarms;
static const struct rank *first_failure;
/* This rank's wrapper has a line to print. The launcher would kill it as soon as a failed rank exited. */
static const struct rank *printer;
static bool has_folder;          /* the step's folder could be written at the last try */
static bool has_changed;         /* the node's file is out of date */
static bool was_signalled;       /* a rank has had a signal that is meant to end it */
static double max_quiet_seconds; /* after so long without progress, the evidence is written */

/* When each of these is next due. */
static double next_summary = INFINITY, next_evidence = INFINITY, next_alarm_check, next_report = INFINITY,
              next_proof = INFINITY, next_kill = INFINITY;
/* Failed ranks are released at this time, whether or not the failure has been reported. */
static double holds_until = INFINITY;

/* Durations must not follow a clock that is set while the job runs. */
static double now(void)
{
    static double offset;
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    double seconds = (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
    if (!offset && clock_gettime(CLOCK_REALTIME, &time) == 0)
        offset = (double)time.tv_sec + (double)time.tv_nsec * 1e-9 - seconds;
    return seconds + offset;
}

static double earlier(double one, double other) { return one < other ? one : other; }
static double later(double one, double other) { return one > other ? one : other; }

static struct rank *past_last_rank(void) { return ranks + node.header.ranks; }

static int32_t world_size(void) { return step->size ? step->size : ranks[0].record->header.world_size; }
static bool is_only_node(void) { return world_size() == (int32_t)node.header.ranks; }
static double alarm_period(void) { return world_size() > LARGE_JOB ? 2 : 0.5; }

static bool has_rank_zero(void)
{
    for (struct rank *rank = ranks; rank < past_last_rank(); rank++)
        if (!rank->header.rank) return true;
    return false;
}

static bool have_all_ended(void)
{
    for (struct rank *rank = ranks; rank < past_last_rank(); rank++)
        if (rank->header.state == ALIVE) return false;
    return true;
}

/* The monitor has no output of its own, so the first wrapper that is still there prints for it. */
static void print(const char *line)
{
    if (!*line) return;
    for (struct rank *rank = ranks; rank < past_last_rank(); rank++) {
        if (!send_message(rank->socket, PRINT, 0, line, strlen(line), -1)) continue;
        printer = rank;
        return;
    }
}

static void warn_once(void)
{
    static bool has_warned;
    char line[sizeof path + NAME_MAX];
    /* All nodes have the same trouble as a rule, and `show` names any that is missing. */
    if (has_warned || !has_rank_zero()) return;
    has_warned = true;
    (void)snprintf(line, sizeof line, "gpumpi-lab: evidence cannot be kept in %s: %s. The job goes on.\n", step->folder,
                   strerror(errno));
    print(line);
}

/* Write the evidence, or else a summary. Once the node has stalled, failed or been signalled, that holds as much. */
static void write_file(bool is_brief)
{
    double time = node.header.heard = now();
    bool keeps_all = was_signalled || node.header.flags & (ALARMED | STALLED);
    node.header.flags = is_brief && !keeps_all ? node.header.flags | BRIEF : node.header.flags & ~BRIEF;
    has_folder = has_folder || prepare_alarms(step->folder);
    bool is_done =
        has_folder && ((is_brief && !has_changed && touch_node_file(path, time)) || write_node_file(path, &node));
    if (!is_done) warn_once();
    has_changed = !is_done;
    has_folder = is_done;
    /* Many jobs fail early, so the first summaries come sooner. */
    next_summary = time + earlier(node.header.period, later(time - node.header.began, 1));
    if (!is_brief) next_evidence = INFINITY;
}

static void want_evidence(void) { next_evidence = earlier(next_evidence, now() + settle_seconds); }

static bool has_work_due(void) { return next_evidence < INFINITY || next_report < INFINITY; }

static void hear_of_failure(void)
{
    if (node.header.flags & ALARMED) return;
    node.header.flags |= ALARMED;
    holds_until = now() + MAX_HOLD_SECONDS - VERDICT_SECONDS / 2.0;
    want_evidence();
}

/* The node's first failure raises the alarm, and the step's first alarm decides which node reports. */
static void fail(struct rank *rank)
{
    if (rank->has_failed) return;
    rank->has_failed = true;
    want_evidence();
    if (first_failure) return;
    first_failure = rank;
    has_folder = has_folder || prepare_alarms(step->folder);
    if (is_only_node() || !read_alarms().failed) add_alarm("failed", ranks[0].header.rank);
    alarms = read_alarms();
    /* The other nodes need this long to notice, and to write. */
    if (is_only_node() || alarms.speaker == ranks[0].header.rank)
        next_report = now() + (is_only_node() ? 3 * settle_seconds : 2 * alarm_period() + 1);
    hear_of_failure();
    next_evidence = now(); /* the launcher may have noticed in a way that cannot be held up */
}

static void signal_ranks(int number)
{
    for (struct rank *rank = ranks; rank < past_last_rank(); rank++)
        if (rank->header.state == ALIVE) tell(rank->socket, SEND_SIGNAL, number);
}

static void end_deadlock(void)
{
    if (node.header.flags & DEADLOCKED) return;
    node.header.flags |= DEADLOCKED;
    write_file(false);
    for (struct rank *rank = ranks; rank < past_last_rank(); rank++) {
        rank->header.signal = SIGTERM;
        rank->header.signalled = now();
    }
    signal_ranks(SIGTERM);
    next_kill = now() + KILL_AFTER_SECONDS;
}

static void check_alarms(void)
{
    next_alarm_check = now() + alarm_period();
    alarms = read_alarms();
    if (alarms.failed) hear_of_failure();
    if (alarms.deadlocked && options->ends_on_deadlock && node.header.flags & STALLED) end_deadlock();
}

/* Print the job's line, and let all nodes know that their failed ranks may go. */
static void report(void)
{
    char line[MAX_LINE_BYTES];
    next_report = INFINITY;
    write_file(true); /* which shows how long the other nodes have had to answer */
    bool has_verdict =
        world_size() <= LARGE_JOB && ask_python(options->python, "failure", step->folder, VERDICT_SECONDS, line);
    if (!has_verdict) describe_failure(first_failure, step->folder, line);
    if (has_folder) print(line);
    add_alarm("reported", ranks[0].header.rank);
    alarms.reported = true;
    holds_until = now() + PRINT_SECONDS;
}

static void look_for_proof(void)
{
    char line[MAX_LINE_BYTES];
    bool is_proven = ask_python(options->python, "deadlock", step->folder, PROOF_SECONDS, line) && *line;
    /* Another node may stall only later. */
    next_proof =
        is_proven ? INFINITY : now() + earlier((now() - node.header.last_progress) / 2, MAX_PROOF_PAUSE_SECONDS);
    if (!is_proven) return;
    add_alarm("deadlocked", ranks[0].header.rank);
    end_deadlock();
}

static void look_at_records(void)
{
    for (struct rank *rank = ranks; rank < past_last_rank(); rank++) {
        const struct header *header = &rank->record->header;
        /* Polls do not count. The end of the latest call does. */
        uint64_t progress = 2 * header->last_progress + (header->open_call != header->last_progress);
        if (progress != rank->progress) {
            node.header.last_progress = now();
            node.header.flags &= ~STALLED;
            max_quiet_seconds = options->stall_seconds;
            next_proof = INFINITY;
            has_changed = true;
        }
        rank->progress = progress;
        /* It may have failed already: `python -m mpi4py` aborts some time after an exception. */
        if (header->abort_time && !rank->has_aborted) rank->is_held = rank->has_aborted = true;
        if (header->abort_time || header->exception) fail(rank);
    }
}

/* The evidence is renewed whenever the stall has doubled in length. It may prove later what it could not at first,
   when the waits were still short or a rank had another thread. */
static void look_for_stall(void)
{
    double quiet_seconds = now() - node.header.last_progress;
    if (quiet_seconds < max_quiet_seconds) return;
    max_quiet_seconds = 2 * quiet_seconds;
    node.header.flags |= STALLED;
    want_evidence();
    if (options->ends_on_deadlock && has_rank_zero()) next_proof = now() + 1;
}

/* A step whose ranks all exit with status 0 may still have had a bug, such as a race. */
static void judge_passed_step(void)
{
    static bool has_judged;
    char line[MAX_LINE_BYTES];
    if (has_judged || !has_folder || !has_rank_zero() || world_size() > SMALL_JOB) return;
    has_judged = true;
    if (ask_python(options->python, "failure", step->folder, VERDICT_SECONDS, line)) print(line);
}

/* The last rank of a node waits for the file, since Slurm kills the monitor once it has gone. */
static void release_ranks(void)
{
    if (has_work_due()) return;
    if (have_all_ended() && !(node.header.flags & ALARMED)) judge_passed_step();
    bool is_reported = (alarms.reported && !printer) || now() > holds_until || !has_folder;
    for (struct rank *rank = ranks; rank < past_last_rank(); rank++) {
        if (!rank->is_held || (rank->has_failed && !is_reported)) continue;
        rank->is_held = false;
        tell(rank->socket, RELEASE, rank->header.state != ALIVE); /* a living rank is only let go on with its abort */
    }
}

static void admit(int socket)
{
    const struct message *message = receive_message(socket);
    bool has_joined =
        message && message->kind == JOINED && message->descriptor >= 0 && node.header.ranks < MAX_NODE_RANKS;
    void *record =
        has_joined ? mmap(NULL, sizeof(struct record), PROT_READ, MAP_SHARED, message->descriptor, 0) : MAP_FAILED;
    if (message && message->descriptor >= 0) close(message->descriptor);
    if (record == MAP_FAILED) {
        close(socket);
        return;
    }
    if (!node.header.ranks) (void)snprintf(path, sizeof path, "%s/node-%d.evidence", step->folder, message->number);
    if (!node.header.ranks || !message->number) { /* only rank 0 brings the command */
        static char description[MAX_MESSAGE_TEXT];
        node.description = memcpy(description, message->text, message->text_bytes);
        node.description_bytes = message->text_bytes;
    }
    ranks[node.header.ranks++] = (struct rank){.header = {.rank = message->number}, .record = record, .socket = socket};
    has_changed = true;
    next_summary = earlier(next_summary, now() + 2 * settle_seconds);
    tell(socket, WELCOME, 0);
}

/* Return whether the kernel has killed a process for memory since this was last asked. */
static bool has_killed_for_memory(void)
{
    static long last_count;
    long count = 0, before = last_count;
    char line[NAME_MAX];
    FILE *statistics = fopen("/proc/vmstat", "re");
    while (statistics && fgets(line, sizeof line, statistics))
        if (strncmp(line, "oom_kill ", strlen("oom_kill ")) == 0) count = strtol(line + strlen("oom_kill "), NULL, 10);
    if (statistics) (void)fclose(statistics);
    last_count = count;
    return count > before;
}

static void hear_from(struct rank *rank)
{
    const struct message *message = receive_message(rank->socket);
    if (!message) {
        close(rank->socket);
        rank->socket = -1;
    }
    bool has_printed = message && message->kind == PRINTED;
    if (rank == printer && (has_printed || !message)) printer = NULL;
    if (has_printed || rank->header.state != ALIVE) return;
    if (message && message->kind == SIGNALLED) {
        rank->header.signal = message->number;
        rank->header.signalled = now();
        was_signalled = true;
        want_evidence();
        return;
    }
    rank->header.state = message ? EXITED : VANISHED;
    rank->header.returncode = message ? message->number : 0;
    rank->header.seen = now();
    rank->is_held = has_changed = true;
    if (rank->header.returncode == -SIGKILL && has_killed_for_memory()) node.header.flags |= OUT_OF_MEMORY;
    if (!message || message->number) fail(rank);
    if (rank->has_failed || have_all_ended()) want_evidence();
}

static void hear_from_wrappers(int listener)
{
    static struct pollfd sources[MAX_NODE_RANKS + 1];
    uint32_t count = node.header.ranks;
    for (uint32_t i = 0; i < count; i++) sources[i] = (struct pollfd){.fd = ranks[i].socket, .events = POLLIN};
    sources[count] = (struct pollfd){.fd = listener, .events = POLLIN};
    poll(sources, count + 1, has_work_due() ? HURRIED_TICK_MILLISECONDS : TICK_MILLISECONDS);
    for (uint32_t i = 0; i < count; i++)
        if (sources[i].revents) hear_from(&ranks[i]);
    int socket = sources[count].revents ? accept_wrapper(listener) : -1;
    if (socket >= 0) admit(socket);
}

static bool is_needed(void)
{
    for (struct rank *rank = ranks; rank < past_last_rank(); rank++)
        if (rank->socket >= 0) return true;
    return has_work_due() || (!node.header.ranks && now() < node.header.began + 1);
}

/* Give up what was inherited from the rank whose wrapper started the monitor. */
static void detach_from_rank(int listener)
{
    sigset_t all;
    cpu_set_t cores;
    struct rlimit files;
    close_all_but(listener);
    prctl(PR_SET_NAME, "gpumpi-monitor");
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    (void)signal(SIGCHLD, SIG_DFL);
    memset(&cores, 0xff, sizeof cores); /* or it would always take its time from the same rank */
    sched_setaffinity(0, sizeof cores, &cores);
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
}

void monitor(int listener, const struct step *own_step, const struct options *own_options)
{
    step = own_step;
    options = own_options;
    max_quiet_seconds = options->stall_seconds;
    detach_from_rank(listener);
    node.header = (struct node_header){.version = NODE_FILE_VERSION,
                                       .began = now(),
                                       .last_progress = now(),
                                       .period = later(earlier(options->stall_seconds / 2, MAX_PERIOD_SECONDS), 1),
                                       .world_size = (uint32_t)step->size};
    memcpy(node.header.magic, NODE_FILE_MAGIC, sizeof node.header.magic);
    has_killed_for_memory();
    while (is_needed()) {
        hear_from_wrappers(listener);
        if (!node.header.ranks) continue;
        look_at_records();
        look_for_stall();
        if (now() >= next_alarm_check && has_folder && !is_only_node()) check_alarms();
        if (now() >= next_summary) has_killed_for_memory(); /* so that an old kill is not taken for a rank's */
        if (now() >= next_evidence || now() >= next_summary) write_file(next_evidence == INFINITY);
        if (now() >= next_report && next_evidence == INFINITY) report();
        if (now() >= next_proof) look_for_proof();
        if (now() >= next_kill) signal_ranks(SIGKILL);
        release_ranks();
    }
    _exit(0);
}
