/* Admission's five rules, checked on simulated schedules with a clock of the test's own.
 * Usage: [SEED [SCHEDULES]]. */
#include "admission/baseline.h"
#include "admission/policy.h"
#include "base/bits.h"
#include "harness.h"

#define ROOM (1024 * MIB)
#define PERCENT (ROOM / 100)
#define TICK (10 * MILLISECOND)
#define HOUR (3600 * SECOND)
#define NEVER UINT64_MAX
#define TIMEOUT (30 * SECOND)
#define MOST_JOBS 24
#define MOST_STEPS 12
#define WORKERS 3

static uint64_t first_seed = 1, schedules = 600, random_state, schedule;

#define CHECK(condition)                                                                           \
    do {                                                                                           \
        if (!(condition))                                                                          \
            (void)fprintf(stderr, "seed %d, job %d\n", (int)schedule, (int)(job - jobs));          \
        EXPECT(condition);                                                                         \
    } while (0)

static uint64_t between(uint64_t least, uint64_t most) {
    return least + next_random(&random_state) % (most - least + 1);
}

static bool one_in(uint64_t n) {
    return between(1, n) == 1;
}

typedef enum State { UNBORN, QUEUED, SERVED, BUSY, TOO_LARGE, KILLED } State;

/* A request: at each step it comes to use `uses[step]`, and then works for `pauses[step]`. */
typedef struct Job {
    uint64_t arrives_ns, flags;
    size_t estimate, need, steps, worker;
    size_t uses[MOST_STEPS];
    uint64_t pauses[MOST_STEPS];
    struct Job *parent;  /* it arrives when that one has taken its first step */
    struct Job *awaited; /* it cannot end before that one */

    State state;
    Claim claim;
    size_t step, reruns;
    uint64_t due_ns, started_ns, asked_ns, moved_ns, waited_ns, horizon, ahead;
    bool was_blocked, has_timed_out;
} Job;

static Job jobs[MOST_JOBS];
static size_t job_count;
static uint64_t now, tickets, killed_ns[WORKERS], stopped_ns[WORKERS];
static size_t rooms[WORKERS]; /* as each worker has measured it */

#define FOR_EACH_JOB(job) for (Job * (job) = jobs; (job) < jobs + job_count; (job)++)

static bool is_stopped(const Job *job) {
    return now >= stopped_ns[job->worker];
}

static size_t used_by_all(void) {
    size_t used = 0;
    FOR_EACH_JOB (job)
        used += job->state == QUEUED ? job->claim.used : 0;
    return used;
}

static void begin_wait(Job *job) {
    job->asked_ns = job->moved_ns = now;
    job->horizon = tickets + 1;
}

static void enqueue(Job *job, uint64_t ticket) {
    job->state = QUEUED;
    job->claim = (Claim){ticket, CLAIM_WAITING, job->flags, .wanted = job->estimate};
    job->step = 0;
    begin_wait(job);
}

static void grant(Job *job, Decision decision) {
    if (job->claim.stage == CLAIM_WAITING)
        job->started_ns = now;
    job->claim =
        claim_granted(job->claim, decision.reserved, decision.is_trusted, job->started_ns, now);
    job->due_ns = now;
}

static void give_way(Job *job) {
    job->state = BUSY;
    if (!(job->flags & CLAIM_RERUNNABLE))
        return;
    job->estimate = 4 * ROOM;
    job->flags &= ~(uint64_t)(CLAIM_GUESSED | (++job->reruns == 3 ? CLAIM_RERUNNABLE : 0));
    enqueue(job, job->claim.ticket);
}

static void decide(Job *job) {
    Claim claims[MOST_JOBS];
    QueueSnapshot queue = {rooms[job->worker], 0, TIMEOUT, claims, 0};
    uint64_t ahead = 0;
    FOR_EACH_JOB (other) {
        if (other->state != QUEUED)
            continue;
        Claim claim = other->claim;
        if (claim.stage != CLAIM_RUNNING && is_stopped(other))
            claim = claim_of_stopped_process(&claim);
        claims[queue.count++] = claim;
        ahead += claim.ticket < job->horizon ? claim.ticket : 0;
    }
    job->moved_ns = ahead == job->ahead ? job->moved_ns : now;
    job->ahead = ahead;
    uint64_t present = now - job->asked_ns, total = job->waited_ns + present;
    Waits waits = {total, job->flags & CLAIM_AUTOMATIC ? now - job->moved_ns : total, present};
    Decision decision = policy_decide(&queue, &job->claim, waits, now);
    if (decision.action == ACTION_WAIT)
        return;
    job->waited_ns = total;
    job->has_timed_out = decision.action == ACTION_TIME_OUT;
    if (decision.action == ACTION_GRANT)
        grant(job, decision);
    else if (job->has_timed_out)
        job->state = BUSY;
    else
        give_way(job);
}

/* What the meter and the limit do for an allocation. Returns whether it is served. */
static bool allocate_up_to(Job *job, size_t least) {
    Claim *claim = &job->claim;
    if (least > ROOM) {
        job->state = TOO_LARGE;
        return false;
    }
    if (least <= claim_allowance(claim, now) && used_by_all() - claim->used + least <= ROOM)
        return true;
    *claim = policy_block(&(QueueSnapshot){.room = rooms[job->worker]}, *claim,
                          claim_next_reservation(claim, job->estimate, least), least);
    begin_wait(job);
    decide(job);
    bool is_served = job->state == QUEUED && claim->stage == CLAIM_RUNNING;
    job->was_blocked |= !is_served;
    return is_served;
}

static void work(Job *job) {
    Claim *claim = &job->claim;
    if (job->step == job->steps) {
        if (!job->awaited || job->awaited->state > QUEUED)
            job->state = SERVED;
        return;
    }
    size_t use = job->uses[job->step];
    if (use > claim->used) {
        if (!allocate_up_to(job, use))
            return;
        claim->idle_ns = claim_idle_from(job->started_ns, now);
    }
    claim->used = use;
    claim->least = 0;
    claim->peak = larger(claim->peak, use);
    CHECK(used_by_all() <= ROOM);
    uint64_t pause = job->pauses[job->step++];
    job->due_ns = pause == NEVER ? NEVER : now + pause;
}

/* Returns when the job next needs a look. */
static uint64_t advance(Job *job) {
    if (job->state <= QUEUED && now >= killed_ns[job->worker])
        job->state = KILLED;
    if (job->state > QUEUED || is_stopped(job))
        return NEVER;
    if (job->state == UNBORN) {
        if (job->parent ? !job->parent->step : now < job->arrives_ns)
            return job->parent ? NEVER : job->arrives_ns;
        enqueue(job, ++tickets);
    }
    if (job->claim.stage != CLAIM_RUNNING)
        decide(job);
    if (job->state == QUEUED && job->claim.stage == CLAIM_RUNNING && now >= job->due_ns)
        work(job);
    bool is_running = job->state == QUEUED && job->claim.stage == CLAIM_RUNNING;
    bool only_awaits = job->step == job->steps && job->awaited && job->awaited->state <= QUEUED;
    return !is_running ? now + TICK : only_awaits ? NEVER : larger(job->due_ns, now + TICK);
}

static void simulate(void) {
    tickets = 0;
    for (now = SECOND; now != NEVER;) {
        uint64_t next = NEVER;
        FOR_EACH_JOB (job)
            next = smaller(next, advance(job));
        EXPECT(next == NEVER || next < 100 * HOUR);
        now = next;
    }
    now = 100 * HOUR;
}

/* Making schedules. */

static void begin_schedule(void) {
    random_state = schedule * 2654435761U + 1;
    job_count = 0;
    for (size_t i = 0; i < WORKERS; i++) {
        killed_ns[i] = stopped_ns[i] = NEVER;
        rooms[i] = ROOM;
    }
}

/* A model call: its use goes up and down with each layer, or grows steadily as a cache does. */
static Job *add_job(size_t need, uint64_t longest_pause_ms) {
    Job *job = &jobs[job_count++];
    *job = (Job){.arrives_ns = SECOND + between(0, 100) * TICK,
                 .flags = CLAIM_ON_THREAD | CLAIM_AUTOMATIC,
                 .estimate = need + need / 20,
                 .need = need,
                 .steps = between(1, MOST_STEPS),
                 .worker = between(0, WORKERS - 1)};
    bool grows = one_in(2);
    for (size_t i = 0; i < job->steps; i++) {
        job->uses[i] = grows ? need / job->steps * (i + 1) : need / (i % 2 ? 1 : between(3, 8));
        job->pauses[i] = between(1, longest_pause_ms) * MILLISECOND;
    }
    job->uses[job->steps - 1] = need;
    return job;
}

static void make_estimate_wrong(Job *job) {
    job->estimate = one_in(3) ? claim_first_guess(ROOM) : between(0, one_in(2) ? ROOM : job->need);
    job->flags |= one_in(2) ? CLAIM_GUESSED : 0;
}

static void fail_a_worker(void) {
    uint64_t *moments = one_in(2) ? killed_ns : stopped_ns;
    moments[0] = SECOND + between(0, 200) * TICK;
}

static bool is_in_sound_worker(const Job *job) {
    return killed_ns[job->worker] == NEVER && stopped_ns[job->worker] == NEVER;
}

#define FOR_EACH_SCHEDULE()                                                                        \
    for (schedule = first_seed; schedule < first_seed + schedules; schedule++)

/* Rule 1, whatever the estimates, the dependencies and the lengths. */
static void test_room_that_is_there_is_used(void) {
    FOR_EACH_SCHEDULE () {
        begin_schedule();
        for (size_t count = between(2, 12); job_count < count;) {
            Job *job = add_job(between(1, PERCENT / 4), 500);
            make_estimate_wrong(job);
            job->flags &= one_in(2) ? ~(uint64_t)(CLAIM_AUTOMATIC | CLAIM_ON_THREAD) : NEVER;
            if (one_in(6))
                job->pauses[job->steps - 1] = one_in(2) ? NEVER : 5 * HOUR;
            if (job > jobs && one_in(3)) {
                job->parent = job - 1;
                job->parent->awaited = job;
                job->worker = job->parent->worker;
            }
        }
        if (one_in(3))
            fail_a_worker();
        simulate();
        FOR_EACH_JOB (job) {
            if (!is_in_sound_worker(job))
                continue;
            CHECK(job->state == SERVED || (job->state == QUEUED && job->step == job->steps));
            /* One ahead of it may have been trusted for TRUST_NS just before its own were up. */
            CHECK(job->waited_ns <= 2 * TRUST_NS + 2 * TICK);
        }
    }
}

/* Rule 1, for a request that is not small, but far smaller than its guess. */
static void test_a_high_guess_costs_no_long_wait(void) {
    FOR_EACH_SCHEDULE () {
        begin_schedule();
        Job *other = add_job(between(15, 25) * PERCENT, 60);
        Job *job = add_job(between(4, 10) * PERCENT, 60);
        other->arrives_ns = 0;
        other->pauses[other->steps - 1] = HOUR;
        job->estimate = between(70, 400) * PERCENT;
        job->flags |= CLAIM_GUESSED;
        simulate();
        CHECK(job->state == SERVED && job->waited_ns <= TRUST_NS + TICK);
    }
}

/* Rule 2. */
static void test_small_requests_flow_and_large_ones_do_not_starve(void) {
    FOR_EACH_SCHEDULE () {
        begin_schedule();
        for (size_t count = between(2, 8); job_count < count;)
            add_job(between(20, 70) * PERCENT, 60);
        for (size_t i = 0; i < 12; i++)
            add_job(between(1, PERCENT / 2), 60)->arrives_ns += i * 200 * MILLISECOND;
        simulate();
        FOR_EACH_JOB (job)
            CHECK(job->state == SERVED && (job->need > PERCENT || !job->waited_ns));
    }
}

/* Rule 2, for a small request that is not known to be one. */
static void test_an_unknown_small_request_does_not_wait_for_a_large_one(void) {
    FOR_EACH_SCHEDULE () {
        begin_schedule();
        Job *large = add_job(between(55, 80) * PERCENT, 60),
            *job = add_job(between(1, PERCENT), 60);
        large->arrives_ns = 0;
        large->pauses[large->steps - 1] = HOUR;
        job->estimate = claim_first_guess(ROOM);
        job->flags |= CLAIM_GUESSED;
        simulate();
        CHECK(job->state == SERVED && job->waited_ns <= TRUST_NS + TICK);
    }
}

/* Rule 2, for requests that are not small but could pass a larger one for ever. */
static void test_the_oldest_gathers_room(void) {
    FOR_EACH_SCHEDULE () {
        begin_schedule();
        while (job_count < MOST_JOBS - 1) {
            Job *passer = add_job(between(20, 40) * PERCENT, 1);
            passer->steps = 1;
            passer->uses[0] = passer->need;
            passer->pauses[0] = SECOND;
            passer->arrives_ns = job_count * 600 * MILLISECOND;
        }
        Job *job = add_job(between(70, 95) * PERCENT, 60);
        simulate();
        CHECK(job->state == SERVED && job->waited_ns <= 3 * SECOND);
    }
}

/* Rule 3, on a machine so slow that the last request waits many times the timeout. */
static void test_a_measured_call_that_fits_alone_is_served(void) {
    FOR_EACH_SCHEDULE () {
        begin_schedule();
        uint64_t longest_pause_ms = one_in(4) ? 800 : one_in(2) ? 300 : 80;
        for (size_t count = between(2, MOST_JOBS); job_count < count;)
            add_job(between(1, 85) * PERCENT, longest_pause_ms);
        killed_ns[0] = one_in(3) ? 2 * SECOND : NEVER;
        simulate();
        FOR_EACH_JOB (job)
            CHECK(job->state == SERVED || job->state == KILLED);
    }
}

/* Rule 3, for a call that a running request waits for, when that one holds most of the room. */
static void test_a_dependent_call_that_fits_is_served(void) {
    FOR_EACH_SCHEDULE () {
        begin_schedule();
        Job *outer = add_job(between(50, 65) * PERCENT, 1);
        outer->estimate = between(65, 87) * PERCENT;
        outer->steps = 1;
        outer->uses[0] = outer->need;
        Job *job = outer->awaited = add_job(between(1, 20) * PERCENT, 60);
        job->parent = outer;
        if (one_in(2))
            make_estimate_wrong(job);
        if (one_in(2))
            add_job(between(20, 85) * PERCENT, 60);
        job->estimate =
            job->flags & CLAIM_GUESSED ? job->estimate : smaller(job->estimate, job->need);
        simulate();
        CHECK(job->state == SERVED && outer->state == SERVED);
    }
}

/* Rules 3 and 4: with wrong estimates, a call that can be rerun fails only if it can never fit. */
static void test_wrong_estimates_cost_only_reruns(void) {
    FOR_EACH_SCHEDULE () {
        begin_schedule();
        for (size_t count = between(2, 12); job_count < count;) {
            Job *job = add_job(between(1, one_in(6) ? 300 : 99) * PERCENT, 80);
            job->flags |= CLAIM_RERUNNABLE;
            if (one_in(2))
                make_estimate_wrong(job);
        }
        simulate();
        FOR_EACH_JOB (job)
            CHECK(job->state == (job->need > ROOM ? TOO_LARGE : SERVED));
    }
}

/* Whatever happens, each wait ends, and the oldest of those that cannot be rerun never gives way.
 */
static void test_every_wait_ends(void) {
    FOR_EACH_SCHEDULE () {
        begin_schedule();
        for (size_t count = between(2, 8); job_count < count;) {
            Job *job = add_job(between(1, 99) * PERCENT, 300);
            make_estimate_wrong(job);
            if (one_in(12))
                job->pauses[job->steps - 1] = NEVER;
        }
        if (one_in(6))
            fail_a_worker();
        simulate();
        FOR_EACH_JOB (job) {
            bool is_abandoned = job->step == job->steps && job->due_ns == NEVER;
            CHECK(job->state > QUEUED || is_abandoned || is_stopped(job));
            CHECK(job->state != BUSY || job->has_timed_out || job->claim.ticket > 1);
        }
    }
}

/* All fit together, so none should wait for much longer than the others work. */
static void test_workers_that_disagree_on_the_room_do_not_wait_for_each_other(void) {
    FOR_EACH_SCHEDULE () {
        begin_schedule();
        for (size_t i = 0; i < WORKERS; i++)
            rooms[i] = between(75, 100) * PERCENT;
        while (job_count < 6) {
            Job *job = add_job(between(4, 12) * PERCENT, 80);
            job->estimate = between(50, 200) * PERCENT;
            job->flags |= CLAIM_GUESSED;
        }
        simulate();
        FOR_EACH_JOB (job)
            CHECK(job->state == SERVED && job->waited_ns <= 6 * SECOND);
    }
}

/* Rule 5: a request that holds half of the room for hours still finds the rest of its own free. */
static void test_a_long_request_keeps_its_room(void) {
    FOR_EACH_SCHEDULE () {
        begin_schedule();
        Job *job = add_job(between(65, 80) * PERCENT, 1);
        uint64_t length = between(1, 5) * HOUR;
        *job = (Job){.flags = CLAIM_ON_THREAD,
                     .estimate = job->estimate,
                     .steps = 2,
                     .uses = {between(52, 60) * PERCENT, job->need},
                     .pauses = {length, TICK}};
        while (job_count < 4) {
            Job *other = add_job(between(1, 45) * PERCENT, 60);
            other->flags = CLAIM_ON_THREAD;
            other->arrives_ns = length - between(0, 20) * SECOND;
            other->pauses[other->steps - 1] = 30 * SECOND;
        }
        simulate();
        CHECK(job->state == SERVED && !job->was_blocked);
    }
}

/* Rule 4: a model that the first request has loaded is weights to the next, an hour later. */
static void test_results_that_stay_become_weights(void) {
    Baseline baseline = {0};
    baseline_update(&baseline, 0, 0, 0, false, HOUR);
    baseline_update(&baseline, ROOM, ROOM, 0, true, HOUR + SECOND);
    baseline_update(&baseline, ROOM, ROOM, 0, false, HOUR + 2 * SECOND);
    EXPECT(baseline.bytes == 0 && baseline.held == ROOM);
    baseline_update(&baseline, ROOM, ROOM, 0, false, 2 * HOUR);
    EXPECT(baseline.bytes == ROOM && baseline.held == 0);
}

int main(int count, char **arguments) {
    if (count > 1)
        first_seed = strtoull(arguments[1], NULL, 10);
    if (count > 2)
        schedules = strtoull(arguments[2], NULL, 10);
    RUN(test_room_that_is_there_is_used);
    RUN(test_a_high_guess_costs_no_long_wait);
    RUN(test_small_requests_flow_and_large_ones_do_not_starve);
    RUN(test_an_unknown_small_request_does_not_wait_for_a_large_one);
    RUN(test_the_oldest_gathers_room);
    RUN(test_a_measured_call_that_fits_alone_is_served);
    RUN(test_a_dependent_call_that_fits_is_served);
    RUN(test_wrong_estimates_cost_only_reruns);
    RUN(test_every_wait_ends);
    RUN(test_workers_that_disagree_on_the_room_do_not_wait_for_each_other);
    RUN(test_a_long_request_keeps_its_room);
    RUN(test_results_that_stay_become_weights);
    return 0;
}
