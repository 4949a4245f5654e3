/* The steps that every MPI call goes through: write it down, check it, make it, and mark it done. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../debugging.h"
#include "../gpu/marks.h"
#include "../gpu/memory.h"
#include "../sites.h"
#include "../values/looks.h"
#include "../values/settings.h"
#include "buffers.h"
#include "collectives.h"
#include "communicators.h"
#include "lifetime.h"
#include "messages.h"
#include "requests.h"
#include "waits.h"

enum { MAX_TEXT = 256 };

static const char prefix[] = "PMPI_";

/* What mpi4py's facade has said about the calls that this thread is about to make. */
static __thread struct {
    const char *method;
    uint16_t flags[2];
} described;

/* The outermost call that this thread is in, by which `forget_left_call` cleans up after it. */
static __thread struct {
    uintptr_t frame;
    struct event *event;
    uint64_t number;
    struct notice *misuse;
} outermost;

/* `method` names a call that pickles its object, or is NULL. The flags are of enum buffer_flag. */
EXPORT void gpumpi_describe_calls(const char *method, int send_flags, int recv_flags)
{
    described.method = method;
    described.flags[SENDING] = (uint16_t)send_flags;
    described.flags[RECEIVING] = (uint16_t)recv_flags;
}

void misuse(struct call *call, const char *format, ...)
{
    if (call->invalid) return; /* the first is enough, and the others may follow from it */
    call->invalid = true;
    char text[MAX_TEXT];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    name_t sentence = name_printf("%s was given %s", text_of(call->name), text);
    call->misuse = add_notice((struct notice){.kind = INVALID_ARGUMENT, .text = sentence, .site = call->site});
}

static void stop_recording(const char *reason)
{
    lock_recorder();
    note_unchecked(reason);
    record->header.mpi_state = MPI_UNRECORDED;
    unlock_recorder();
}

static unsigned arguments_with(const struct function *function, const enum role *roles, size_t count)
{
    unsigned arguments = 0;
    for (size_t i = 0; i < count; i++)
        if (function->position[roles[i]]) arguments |= 1U << (function->position[roles[i]] - 1);
    return arguments;
}

static void find_positions(struct function *function)
{
    static const enum role buffers[] = {SEND_BUF, RECV_BUF, BUF};
    static const enum role results[] = {NEW_REQUEST, PERSISTENT_REQUEST, FLAG,     DONE_COUNT, NEW_MESSAGE, OLD_MESSAGE,
                                        NEW_COMM,    OLD_COMM,           NEW_TYPE, OLD_TYPE,   RESULT};
    for (int i = 0; i < MAX_ARGUMENTS; i++) {
        enum role role = function->roles[i];
        function->position[role] = i + 1;
        if (role < BUF || role > TAG) continue;
        for (enum direction direction = SENDING; direction <= RECEIVING; direction++)
            if (!function->position[role_of(role, direction)]) function->position[role_of(role, direction)] = i + 1;
    }
    function->buffers = arguments_with(function, buffers, LENGTH(buffers));
    function->results = arguments_with(function, results, LENGTH(results));
}

static void prepare(struct function *function)
{
    const char *objection = recognise_mpi();
    mpi_function *profiled = next_function(function->symbol), *plain = next_function(function->symbol + 1);
    if (!profiled && !plain) {
        (void)fprintf(stderr, "gpumpi-lab: the program called %s, which its MPI does not have\n", function->symbol + 1);
        abort();
    }
    bool records = claim_record(IF_NO_MPI);
    if (records && objection) stop_recording(objection);
    lock_recorder();
    if (!function->ready) {
        function->next[0] = profiled ? profiled : plain;
        function->next[1] = plain ? plain : profiled;
        find_positions(function);
        const char *name = function->symbol + strlen(prefix);
        if (records) function->name = name_of_bytes(name, strlen(name) - (function->large_counts ? strlen("_c") : 0));
        __atomic_store_n(&function->ready, true, __ATOMIC_RELEASE);
    }
    unlock_recorder();
}

static bool polls(const struct call *call)
{
    return has(call, FLAG) || (has(call, DONE_COUNT) && call->function->symbol[strlen(prefix)] == 'T');
}

/* Such a call is in the record only while it is in progress, or if it has failed. */
static bool is_transient(const struct call *call)
{
    enum kind kind = call->function->kind;
    return (kind >= CANCELS && kind <= GIVES_ADDRESS) || (kind == TRANSFERS && has(call, PERSISTENT_REQUEST));
}

static bool changes_datatypes(const struct call *call)
{
    return has(call, NEW_TYPE) || has(call, OLD_TYPE) || call->function->kind == LENDS_TYPE;
}

static struct event *event_for(const struct call *call)
{
    enum kind kind = call->function->kind;
    if (is_transient(call)) return begin_transient(call->name, call->site);
    if (polls(call)) {
        uint64_t envelope = (uint64_t)(uint32_t)integer(call, SOURCE) << 32 | (uint32_t)integer(call, RECV_TAG);
        return begin_poll(mix(mix(call->site, envelope), (uint64_t)thread_id()), call->name, call->site);
    }
    enum category category = kind == TRANSFERS      ? MESSAGE
                             : kind == PROBES       ? PROBE
                             : kind == COMPLETES    ? WAIT
                             : kind >= SYNCHRONISES ? COLLECTIVE
                                                    : OPAQUE;
    return begin_event(category, call->name, call->site);
}

static void check_result_pointers(struct call *call)
{
    for (unsigned left = call->function->results; left; left &= left - 1)
        if (!call->arguments[__builtin_ctz(left)]) misuse(call, "a null pointer for its result");
    if (has(call, REQUESTS) && !argument(call, REQUESTS) && count_requests(call) > 0)
        misuse(call, "a null pointer for its request");
    if (has(call, STATUS) && !argument(call, STATUS) && mpi.status_ignore && count_requests(call) > 0)
        misuse(call, "a null pointer for its status, which is not MPI_STATUS_IGNORE in this MPI");
}

static bool posts_a_receive(const struct call *call)
{
    return call->function->kind == TRANSFERS && has(call, NEW_REQUEST) && !has(call, SEND_BUF) && !call->invalid;
}

static void before(struct call *call)
{
    enum kind kind = call->function->kind;
    check_result_pointers(call);
    if (has(call, COMM) && (call->communicator = hold_communicator(communicator_of(call))))
        call->event->communicator = call->communicator->name;
    if (has(call, NEW_COMM) || has(call, OLD_COMM)) before_communicator_change(call);
    if (changes_datatypes(call)) before_datatype_change(call);

    if (kind == TRANSFERS || kind == PROBES) {
        before_message(call);
    } else if (kind == COMPLETES) {
        before_wait(call);
    } else if (kind >= SYNCHRONISES) {
        before_collective(call);
    } else if (kind == STARTS) {
        start_requests(call);
    } else if (kind == CANCELS || kind == FREES_REQUEST) {
        give_up_request(call);
    } else if (kind == MAY_WAIT) {
        describe_side(call, SENDING);
        describe_side(call, RECEIVING);
        record_sides(call);
    }
    if (!call->invalid && !has(call, PERSISTENT_REQUEST)) check_sides_for_races(call->sides);
    if (posts_a_receive(call)) mark_receive(&call->sides[RECEIVING].access);
}

static void after(struct call *call, int result)
{
    enum kind kind = call->function->kind;
    if (kind == TRANSFERS || kind == PROBES) after_message(call, result);
    if (kind == COMPLETES) after_wait(call, result);
    if (kind >= SYNCHRONISES) after_collective(call, result);
    if (has(call, NEW_COMM) || has(call, OLD_COMM)) after_communicator_change(call, result);
    if (changes_datatypes(call)) after_datatype_change(call, result);
    if (result == SUCCESS && (has(call, NEW_REQUEST) || has(call, PERSISTENT_REQUEST))) add_request(call);
    if (result != SUCCESS && posts_a_receive(call)) unmark_receive(&call->sides[RECEIVING].access, 0);
    if (result != SUCCESS && call->misuse) call->misuse->flags |= REFUSED;
    release_communicator(call->communicator);
}

static void reach_buffers(const struct call *call)
{
    for (unsigned left = call->function->buffers; left; left &= left - 1) {
        word *buffer = &call->arguments[__builtin_ctz(left)];
        *buffer = reachable_address(*buffer);
    }
}

static int make_recorded(struct call *call, mpi_function *real)
{
    struct header *header = &record->header;
    lock_recorder();
    call->event = event_for(call);
    /* Before MPI_Init and after MPI_Finalize, nothing may be asked of MPI. */
    bool is_timely = header->mpi_state == MPI_RUNNING;
    if (is_timely) before(call);
    if (is_timely && value_mode) look_before_call(call);
    reach_buffers(call);
    uint64_t number = call->event->number, outer_call = mpi_depth ? header->open_call : 0;
    if (call->event->category != POLL) header->open_call = number;
    unlock_recorder();

    int depth = mpi_depth++;
    if (!depth) outermost = (__typeof__(outermost)){(uintptr_t)call, call->event, number, call->misuse};
    int result = invoke(real, call->arguments);
    if (!depth) outermost.frame = 0;
    mpi_depth = depth;

    lock_recorder();
    /* An event that is left pending gets its real end from the wait. */
    call->returned = has(call, NEW_REQUEST) ? call->event->start : now();
    if (is_timely) after(call, result);
    if (header->open_call == number) header->open_call = outer_call;
    if (call->event->number == number) { /* polls and transient calls share their slots */
        if (result != SUCCESS && call->state != PENDING)
            end_event(call->event, FAILED, now());
        else if (is_transient(call))
            call->event->state = UNUSED;
        else
            end_event(call->event, call->state, call->returned);
    }
    if (is_timely && value_mode) look_after_call(call, result);
    unlock_recorder();
    return result;
}

/* An error handler may leave a call by an exception or longjmp. That shows when the next call does not lie
   wholly below it on the stack, as one from a callback would. */
static void forget_left_call(const struct call *next)
{
    if (!outermost.frame || (uintptr_t)(next + 1) <= outermost.frame) return;
    outermost.frame = 0;
    mpi_depth = 0;
    if (!has_record()) return;
    lock_recorder();
    if (outermost.misuse) outermost.misuse->flags |= REFUSED;
    if (outermost.event->number == outermost.number) end_event(outermost.event, FAILED, now());
    if (record->header.open_call == outermost.number) record->header.open_call = 0;
    unlock_recorder();
}

static int make_unrecorded(const struct call *call, mpi_function *real)
{
    if (!mpi_depth) {
        lock_recorder();
        reach_buffers(call);
        unlock_recorder();
    }
    return invoke(real, call->arguments);
}

static bool is_recorded(const struct function *function, const void *caller)
{
    if (!has_record() || record->header.mpi_state == MPI_UNRECORDED || function->kind == GIVES_ADDRESS) return false;
    if (function->kind == STARTS_SESSION) {
        if (record->header.mpi_state != MPI_RUNNING)
            stop_recording("The program uses MPI sessions, so it ran unrecorded: no deadlock, mismatch or race could "
                           "be found.");
        return false;
    }
    /* MPI makes calls of its own. Only those of the program's callbacks, such as an attribute's destructor, count. */
    return !mpi_depth || (caller && record->header.mpi_state == MPI_RUNNING && !is_within_mpi(caller) &&
                          function->kind != INITIALISES && function->kind != FINALISES);
}

/* A debugger's expression may make such a call, since no other rank can notice it. */
static bool stays_local(const struct function *function)
{
    return function->kind >= STAYS_LOCAL && function->kind <= GIVES_ADDRESS && !function->position[OLD_COMM];
}

int intercept(struct function *function, word *arguments, const void *caller)
{
    static const struct side no_side = {.buffer = {.order = UNORDERED, .peer = PEER_NOBODY}};
    if (!__atomic_load_n(&function->ready, __ATOMIC_ACQUIRE)) prepare(function);
    mpi_function *real = function->next[caller != NULL];
    if (is_evaluating) return stays_local(function) ? invoke(real, arguments) : refuse_call(function->symbol);
    struct call call = {.function = function,
                        .arguments = arguments,
                        .name = function->name,
                        .state = DONE,
                        .sides = {no_side, no_side}};
    if (mpi_depth && function->kind != ABORTS) forget_left_call(&call);
    if (!is_recorded(function, caller)) return make_unrecorded(&call, real);

    call.site = current_site();
    memcpy(call.flags, described.flags, sizeof call.flags);
    if (described.method && function->kind != ABORTS) call.name = name_of(described.method);
    switch (function->kind) {
    case INITIALISES: return initialise_mpi(&call, real);
    case FINALISES: return finalise_mpi(&call, real);
    case ABORTS: return abort_mpi(&call, real);
    default: return make_recorded(&call, real);
    }
}
