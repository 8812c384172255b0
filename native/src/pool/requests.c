/* The one loop of wait, run and rerun, and the public calls for requests. */
#include "admission/request.h"
#include "inferpool_trace.h"
#include "trace/trace.h"

#include <stdio.h>
#include <string.h>

bool inferpool_private_admission_is_on(void) {
    return admission_is_on();
}

static void record_wait(inferpool_request *request) {
    uint64_t waited_ns = traced_pool ? request_take_wait_ns(request) : 0;
    if (waited_ns)
        trace_wait(request->entry.spec.name, waited_ns);
}

inferpool_status inferpool_private_request_start(inferpool_request *request) {
    bool has_started = request_start(request);
    record_wait(request);
    return has_started ? INFERPOOL_OK : inferpool_private_request_verdict(request);
}

bool inferpool_private_request_finish(inferpool_request *request, inferpool_status outcome) {
    record_wait(request);
    return request_finish(request, outcome);
}

inferpool_status inferpool_private_request_run(inferpool_request *request,
                                               inferpool_status (*work)(void *context),
                                               void *context) {
    inferpool_status outcome;
    do {
        TRY(inferpool_private_request_start(request));
        outcome = work(context);
    } while (inferpool_private_request_finish(request, outcome));
    TRY(inferpool_private_request_verdict(request));
    return outcome;
}

/* `*request` is NULL if requests do not wait. */
static inferpool_status open_named(const char *name, uint64_t size, bool rerun,
                                   inferpool_request **request) {
    inferpool_pool *pool;
    *request = NULL;
    if (!name)
        return fail(INFERPOOL_ERROR_ARGUMENT, "a request needs a name");
    TRY(inferpool_default(&pool));
    if (!admission_is_on())
        return INFERPOOL_OK;
    RequestSpec spec = {.kind = hash_text(name, strlen(name), 0),
                        .shape.size = (double)size,
                        .rerun = rerun,
                        .on_thread = true};
    (void)snprintf(spec.name, sizeof spec.name, "%s", name);
    *request = inferpool_private_request_open(&spec, inferpool_private_request_of_thread());
    return *request ? INFERPOOL_OK
                    : fail(INFERPOOL_ERROR_NO_MEMORY, "the system has no memory for a request");
}

static void begin_mark(inferpool_request *request) {
    const char *name = request->entry.spec.name;
    request->mark = inferpool_private_trace_begin_mark(name, strlen(name), 0);
}

static void end_mark(const inferpool_request *request) {
    if (request->mark)
        inferpool_private_trace_end_mark(request->mark);
}

inferpool_status inferpool_request_begin(const char *name, uint64_t size,
                                         inferpool_request **request) {
    TRY(open_named(name, size, false, request));
    if (!*request)
        return INFERPOOL_OK;
    inferpool_status status = inferpool_private_request_start(*request);
    if (status == INFERPOOL_OK) {
        begin_mark(*request);
    } else {
        inferpool_private_request_close(*request);
        *request = NULL;
    }
    return status;
}

inferpool_status inferpool_request_end(inferpool_request *request, inferpool_status outcome) {
    if (!request)
        return outcome;
    end_mark(request);
    inferpool_private_request_finish(request, outcome);
    inferpool_status verdict = inferpool_private_request_verdict(request);
    inferpool_private_request_close(request);
    return verdict == INFERPOOL_OK ? outcome : verdict;
}

typedef struct MarkedWork {
    inferpool_request *request;
    inferpool_status (*work)(void *context);
    void *context;
} MarkedWork;

static inferpool_status work_in_mark(void *context) {
    const MarkedWork *marked = context;
    begin_mark(marked->request);
    inferpool_status outcome = marked->work(marked->context);
    end_mark(marked->request);
    return outcome;
}

inferpool_status inferpool_request_run(const char *name, uint64_t size,
                                       inferpool_status (*work)(void *context), void *context) {
    MarkedWork marked = {.work = work, .context = context};
    TRY(open_named(name, size, true, &marked.request));
    if (!marked.request)
        return work(context);
    inferpool_status status = inferpool_private_request_run(marked.request, work_in_mark, &marked);
    inferpool_private_request_close(marked.request);
    return status;
}
