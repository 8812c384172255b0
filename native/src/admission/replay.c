/* Puts recorded requests through the policy in simulated time, for `inferpool report`.
 * Each request's need is known beforehand, and it uses all of that for as long as it runs. */
#include "admission/policy.h"
#include "base/bits.h"
#include "base/error.h"
#include "inferpool_private.h"

#include <stdlib.h>

typedef inferpool_private_replayed Request;

/* One of the program's threads, with the request that it is at. */
typedef struct Thread {
    Request *request;
    Claim claim;     /* its ticket is 0 until the request arrives */
    uint64_t due_ns; /* when the request arrives or, once it runs, ends */
    uint64_t arrived_ns;
} Thread;

typedef struct Replay {
    QueueSnapshot queue;
    Claim *claims;
    Thread *threads;
    size_t count, used;
    uint64_t now, tickets, latest_end_ns;
} Replay;

static void take_snapshot(Replay *replay) {
    const Claim *oldest = NULL;
    size_t count = 0;
    for (const Thread *each = replay->threads; each < replay->threads + replay->count; each++) {
        if (each->claim.stage != CLAIM_WAITING)
            replay->claims[count++] = each->claim;
        else if (each->claim.ticket && (!oldest || each->claim.ticket < oldest->ticket))
            oldest = &each->claim;
    }
    if (oldest)
        replay->claims[count++] = *oldest;
    replay->queue.count = count;
}

static void arrive(Replay *replay, Thread *thread) {
    const Request *request = thread->request;
    uint64_t flags = CLAIM_ON_THREAD | (request->is_automatic ? CLAIM_AUTOMATIC : 0);
    thread->claim = (Claim){++replay->tickets, CLAIM_WAITING, flags,
                            .wanted = request->need + request->need / 20};
    thread->arrived_ns = replay->now;
}

/* Returns false if the request fails. */
static bool ask(Replay *replay, Thread *thread) {
    Request *request = thread->request;
    Claim *claim = &thread->claim;
    uint64_t now = replay->now, waited = request->waited_ns = now - thread->arrived_ns;
    uint64_t stalled =
        request->is_automatic ? smaller(waited, now - replay->latest_end_ns) : waited;
    Decision decision = policy_decide(&replay->queue, claim, (Waits){waited, stalled, waited}, now);
    if (decision.action != ACTION_GRANT)
        return decision.action == ACTION_WAIT;
    *claim = claim_granted(*claim, decision.reserved, decision.is_trusted, now, now);
    if (request->need > claim->reserved || replay->used + request->need > replay->queue.room) {
        *claim = policy_block(&replay->queue, *claim, claim->wanted, request->need);
    } else {
        replay->used += claim->used = claim->peak = request->need;
        claim->idle_ns = thread->due_ns = now + request->duration_ns;
    }
    take_snapshot(replay);
    return true;
}

static void end_requests(Replay *replay, const Request *end) {
    for (size_t i = replay->count; i--;) {
        Thread *thread = &replay->threads[i];
        if (thread->claim.stage != CLAIM_RUNNING || thread->due_ns > replay->now)
            continue;
        replay->used -= thread->claim.used;
        replay->latest_end_ns = replay->now;
        Request *next = thread->request + 1;
        if (next < end && next->follows)
            *thread = (Thread){next, .due_ns = larger(next->arrival_ns, replay->now)};
        else
            *thread = replay->threads[--replay->count];
    }
}

/* Returns false if a request fails. Otherwise lowers `next_ns` to the time of the next event. */
static bool admit_requests(Replay *replay, uint64_t longest_wait_ns, uint64_t *next_ns) {
    Thread *end = replay->threads + replay->count;
    for (Thread *each = replay->threads; each < end; each++)
        if (!each->claim.ticket && each->due_ns <= replay->now)
            arrive(replay, each);
    take_snapshot(replay);
    for (Thread *each = replay->threads; each < end; each++) {
        bool asks = each->claim.ticket && each->claim.stage != CLAIM_RUNNING;
        if (asks && (!ask(replay, each) || each->request->waited_ns > longest_wait_ns))
            return false;
        bool waits = asks && each->claim.stage != CLAIM_RUNNING;
        *next_ns = smaller(*next_ns, waits ? replay->now + POLL_NS : each->due_ns);
    }
    return true;
}

inferpool_status inferpool_private_replay_requests(inferpool_private_replay *given) {
    Replay replay = {.claims = calloc(given->count + 1, sizeof(Claim)),
                     .threads = calloc(given->count + 1, sizeof(Thread))};
    replay.queue = (QueueSnapshot){given->room, 0, given->timeout_ns, replay.claims, 0};
    Request *unstarted = given->requests, *end = unstarted + given->count;
    bool has_memory = replay.claims && replay.threads;
    given->is_served = has_memory;
    while (given->is_served && (replay.count || unstarted < end)) {
        end_requests(&replay, end);
        for (; unstarted < end && (unstarted->follows || unstarted->arrival_ns <= replay.now);
             unstarted++)
            if (!unstarted->follows)
                replay.threads[replay.count++] = (Thread){.request = unstarted};
        uint64_t next_ns = unstarted < end ? unstarted->arrival_ns : NEVER;
        given->is_served = admit_requests(&replay, given->longest_wait_ns, &next_ns);
        given->peak_bytes = larger(given->peak_bytes, replay.used);
        replay.now = next_ns;
    }
    free(replay.claims);
    free(replay.threads);
    return has_memory ? INFERPOOL_OK : fail(INFERPOOL_ERROR_NO_MEMORY, "no memory for the replay");
}
