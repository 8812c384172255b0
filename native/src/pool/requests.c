/* The public calls for requests, which belong to the default pool. */
#include "admission/admission.h"
#include "base/os.h"
#include "inferpool_trace.h"
#include "ledger/ledger.h"
#include "trace/trace.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A death, a deadline and the end of an overdraft announce nothing. */
#define SPELL (10 * MILLISECOND)

typedef struct Visit {
    inferpool_request request;
    uint64_t recorded_wait_ns;
    uint64_t mark;
} Visit;

bool inferpool_private_takes_turns(void) {
    return admission_is_on();
}

bool inferpool_private_thread_has_request(void) {
    return admission_thread_is_inside();
}

inferpool_request *inferpool_private_request_open(const inferpool_private_order *order) {
    Visit *visit = calloc(1, sizeof *visit);
    if (!visit)
        return NULL;
    visit->request.order = *order;
    admission_enter(&visit->request);
    return &visit->request;
}

void inferpool_private_request_close(inferpool_request *request) {
    admission_forget(request);
    free(request);
}

Stage inferpool_private_request_stage(const inferpool_request *request) {
    return request->stage;
}

Stage inferpool_private_request_take_up(inferpool_request *request) {
    Stage stage = request->stage;
    if (stage == INFERPOOL_PRIVATE_WAITING)
        return stage;
    Visit *visit = (Visit *)request;
    if (request->waited_ns != visit->recorded_wait_ns) {
        trace_wait(request->order.name, request->waited_ns - visit->recorded_wait_ns);
        visit->recorded_wait_ns = request->waited_ns;
        admission_take_up(request);
    }
    if (stage == INFERPOOL_PRIVATE_TOO_LARGE && traced_pool)
        trace_event(TRACE_REFUSE, NULL, request->grounds.needed, INFERPOOL_UNTAGGED);
    return stage;
}

Stage inferpool_private_request_leave(inferpool_request *request, RequestEnding ending) {
    return admission_leave(request, ending);
}

void inferpool_private_request_set_contents(inferpool_request *request, uint64_t contents) {
    admission_set_contents(request, contents);
}

void inferpool_private_request_set_awaited(inferpool_request *request, bool awaited) {
    admission_set_awaited(request, awaited);
}

bool inferpool_private_request_begin_part(inferpool_request *request) {
    return admission_begin_part(request);
}

void inferpool_private_request_end_part(inferpool_request *request) {
    admission_end_part(request);
}

uint32_t inferpool_private_review_turns(void) {
    return admission_review();
}

void inferpool_private_await_turns(uint32_t seen) {
    ledger_await_change(seen, SPELL);
}

void inferpool_private_request_wait(const inferpool_request *request) {
    for (uint64_t end = os_now_ns() + SPELL;;) {
        uint32_t seen = admission_review();
        uint64_t now = os_now_ns();
        if (request->stage != INFERPOOL_PRIVATE_WAITING || now >= end)
            return;
        ledger_await_change(seen, end - now);
    }
}

void inferpool_private_request_explain(const inferpool_request *request) {
    const Grounds *grounds = &request->grounds;
    char need[64] = "Its need is not known", wait[80] = "the limit was met";
    if (grounds->needed)
        (void)snprintf(need, sizeof need, "It needs %s %s", grounds->busy ? "about" : "at least",
                       format_size(grounds->needed).text);
    if (!grounds->had_started)
        (void)snprintf(wait, sizeof wait, "it waited %" PRIu64 " ms, all of INFERPOOL_WAIT",
                       request->waited_ns / MILLISECOND);
    char siblings[80] = "", others[160] = "";
    if (grounds->baseline_elsewhere)
        (void)snprintf(siblings, sizeof siblings, " and the group's others %s",
                       format_size(grounds->baseline_elsewhere).text);
    if (grounds->busy)
        (void)snprintf(others, sizeof others,
                       "; other requests under way: %zu here and %zu in other processes, "
                       "expected to need %s",
                       grounds->running_here, grounds->running_elsewhere,
                       format_size(grounds->promised).text);
    fail(INFERPOOL_ERROR_LIMIT,
         "refused the request '%s' (%s: %s). %s. The limit leaves requests %s; outside them this "
         "process holds %s%s%s%s",
         request->order.name, grounds->busy ? "busy" : "too large",
         grounds->busy ? wait : "it does not fit even alone", need,
         grounds->room == NO_CEILING ? "any amount" : format_size(grounds->room).text,
         format_size(grounds->baseline).text, siblings, others,
         grounds->overdrawn ? "; the pool is overdrawn" : "");
}

static inferpool_status status_of(const inferpool_request *request, Stage stage) {
    if (stage <= INFERPOOL_PRIVATE_OVER)
        return INFERPOOL_OK;
    inferpool_private_request_explain(request);
    return stage == INFERPOOL_PRIVATE_BUSY ? INFERPOOL_ERROR_BUSY : INFERPOOL_ERROR_LIMIT;
}

static inferpool_status await_turn(inferpool_request *request) {
    while (request->stage == INFERPOOL_PRIVATE_WAITING)
        inferpool_private_request_wait(request);
    return status_of(request, inferpool_private_request_take_up(request));
}

static void finish(inferpool_request *request) {
    uint64_t mark = ((Visit *)request)->mark;
    if (mark)
        inferpool_private_trace_end_mark(mark);
    inferpool_private_request_close(request);
}

static inferpool_status begin(const char *name, uint64_t size, bool rerun,
                              inferpool_request **begun) {
    inferpool_pool *pool;
    *begun = NULL;
    if (!name)
        return fail(INFERPOOL_ERROR_ARGUMENT, "a request needs a name");
    TRY(inferpool_default(&pool));
    if (!admission_is_on() || admission_thread_is_inside())
        return INFERPOOL_OK;
    Order order = {.kind = hash_text(name, strlen(name), 0),
                   .shape.size = (double)size,
                   .contents = INFERPOOL_PRIVATE_CONTENTS_IRRELEVANT,
                   .rerun = rerun,
                   .blocks = true};
    (void)snprintf(order.name, sizeof order.name, "%s", name);
    inferpool_request *request = inferpool_private_request_open(&order);
    if (!request)
        return fail(INFERPOOL_ERROR_NO_MEMORY, "the system has no memory for a request");
    inferpool_status status = await_turn(request);
    if (status != INFERPOOL_OK) {
        finish(request);
        return status;
    }
    ((Visit *)request)->mark = inferpool_private_trace_begin_mark(name, strlen(name), 0);
    *begun = request;
    return INFERPOOL_OK;
}

static RequestEnding ending_of(inferpool_status outcome) {
    if (outcome == INFERPOOL_OK)
        return INFERPOOL_PRIVATE_SERVED;
    return outcome == INFERPOOL_ERROR_LIMIT ? INFERPOOL_PRIVATE_REFUSED : INFERPOOL_PRIVATE_DROPPED;
}

inferpool_status inferpool_request_begin(const char *name, uint64_t size,
                                         inferpool_request **request) {
    return begin(name, size, false, request);
}

inferpool_status inferpool_request_end(inferpool_request *request, inferpool_status outcome) {
    if (!request)
        return outcome;
    inferpool_status verdict = status_of(request, admission_leave(request, ending_of(outcome)));
    finish(request);
    return verdict == INFERPOOL_OK ? outcome : verdict;
}

inferpool_status inferpool_request_run(const char *name, uint64_t size,
                                       inferpool_status (*work)(void *context), void *context) {
    inferpool_request *request;
    TRY(begin(name, size, true, &request));
    inferpool_status outcome = work(context);
    if (!request || outcome != INFERPOOL_ERROR_LIMIT)
        return inferpool_request_end(request, outcome);
    Stage stage = admission_leave(request, INFERPOOL_PRIVATE_REFUSED);
    bool again = stage == INFERPOOL_PRIVATE_WAITING;
    inferpool_status verdict = again ? await_turn(request) : status_of(request, stage);
    if (again && verdict == INFERPOOL_OK)
        return inferpool_request_end(request, work(context));
    finish(request);
    return verdict == INFERPOOL_OK ? outcome : verdict;
}
