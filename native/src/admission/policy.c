#include "admission/policy.h"

#include "base/bits.h"

/* An eighth of the room is kept for small requests, which need half of that part at most. */
#define KEPT_SHARE 8
/* A request that has shown its peak so far is expected to stay within this many times that. */
#define GROWTH 4
/* One operator can take several times as long as all before it, and allocates nothing meanwhile. */
#define IDLE_AFTER_AGES 3
#define LONGEST_PAUSE_NS (2 * SECOND)
#define LARGEST_FIRST_GUESS ((size_t)512 << 20)

/* Going only by what it has been seen to use. */
static size_t expected_from_use(const Claim *claim, uint64_t now) {
    if (claim->stage != CLAIM_RUNNING || now >= claim->idle_ns)
        return claim->used;
    return larger(claim->used, smaller(claim->reserved, GROWTH * claim->peak));
}

/* The part of its reservation that a claim is expected to use. The rest may be lent. */
static size_t expected_use(const Claim *claim, uint64_t now) {
    bool is_trusted = claim->stage == CLAIM_RUNNING && now < claim->trusted_until_ns;
    return is_trusted ? larger(claim->used, claim->reserved) : expected_from_use(claim, now);
}

size_t policy_allowance(const Claim *claim, uint64_t now) {
    size_t expected = expected_use(claim, now);
    /* Part of its reservation may have been lent, so a new peak has to be asked for. */
    return expected < claim->reserved ? smaller(expected, claim->peak) : expected;
}

Claim policy_granted(Claim claim, Decision decision, uint64_t started_ns, uint64_t now) {
    claim.stage = CLAIM_RUNNING;
    claim.reserved = decision.reserved;
    claim.peak = larger(claim.peak, claim.least);
    claim.idle_ns = policy_idle_from(started_ns, now);
    if (decision.is_trusted)
        claim.trusted_until_ns = now + TRUST_NS;
    return claim;
}

Claim policy_of_stopped_process(const Claim *claim) {
    return (Claim){claim->ticket, CLAIM_RUNNING, .used = claim->used};
}

uint64_t policy_idle_from(uint64_t started_ns, uint64_t now) {
    uint64_t pause = IDLE_AFTER_AGES * excess_over(now, started_ns);
    return now + smaller(larger(pause, TRUST_NS), LONGEST_PAUSE_NS);
}

size_t policy_first_guess(size_t room) {
    return smaller(room / 2, LARGEST_FIRST_GUESS);
}

size_t policy_next_reservation(const Claim *claim, size_t estimate, size_t least) {
    if (least <= claim->reserved)
        return claim->reserved;
    if (claim->flags & CLAIM_GUESSED)
        return larger(estimate, GROWTH * least);
    return least <= estimate ? estimate : least + least / 4;
}

/* The state of one decision. */
typedef struct Context {
    const QueueSnapshot *queue;
    const Claim *self;
    uint64_t now;
    size_t space, kept; /* the room that requests can have now, and the small ones' part */
    bool borrows;       /* whether `self` may have room that others reserve but do not use */
} Context;

#define FOR_EACH_OTHER(other, context)                                                             \
    for (const Claim *other = (context)->queue->claims, *end = other + (context)->queue->count;    \
         other < end; other++)                                                                     \
        if (other->ticket != (context)->self->ticket)

static bool is_large(const Context *context, size_t bytes) {
    return bytes > context->kept / 2;
}

/* The room that `self` must leave to another claim. */
static size_t taken_by(const Context *context, const Claim *other) {
    bool is_firm =
        other->stage == CLAIM_RUNNING && !(other->flags & CLAIM_GUESSED) && !context->borrows;
    return is_firm ? larger(other->used, other->reserved) : expected_use(other, context->now);
}

/* An estimate never turns a request away, so none counts for more than a large one can have. */
static size_t asked_by(const Context *context, const Claim *claim) {
    return larger(claim->least, smaller(claim->wanted, context->space - context->kept));
}

static bool is_in_line(const Claim *claim) {
    return claim->stage != CLAIM_RUNNING && !(claim->flags & CLAIM_OUTSIDE);
}

/* The oldest goes first, but for one that is blocked with much memory, which others need back. */
static bool goes_before(const Context *context, const Claim *a, const Claim *b) {
    bool a_holds = is_large(context, a->used), b_holds = is_large(context, b->used);
    return a_holds != b_holds ? a_holds : a->ticket < b->ticket;
}

static const Claim *head_of_line(const Context *context) {
    const Claim *head = context->self;
    FOR_EACH_OTHER (other, context)
        if (is_in_line(other) && goes_before(context, other, head))
            head = other;
    return head;
}

/* Bytes, split by whether a large or a small request has them. */
typedef struct BySize {
    size_t large, small;
} BySize;

static size_t both(BySize bytes) {
    return bytes.large + bytes.small;
}

static void add_by_size(const Context *context, BySize *sum, size_t bytes) {
    *(is_large(context, bytes) ? &sum->large : &sum->small) += bytes;
}

/* Sums over all claims but `self`. */
typedef struct Others {
    BySize used, taken;
    BySize after_head;  /* taken by those that came after the head */
    size_t running;     /* taken by those that are not blocked */
    size_t unused;      /* reserved, and not expected to be used */
    size_t beside_head; /* what blocked ones use, with `self` and without the head */
    bool older_runs;    /* one that came before the head is running */
    bool large_is_active;
} Others;

static Others add_up(const Context *context, const Claim *head) {
    Others sums = {.beside_head = head == context->self ? 0 : context->self->used};
    FOR_EACH_OTHER (other, context) {
        size_t taken = taken_by(context, other), expected = expected_use(other, context->now);
        add_by_size(context, &sums.used, other->used);
        add_by_size(context, &sums.taken, taken);
        add_by_size(context, &sums.after_head, other->ticket > head->ticket ? taken : 0);
        if (other->stage != CLAIM_RUNNING) {
            sums.beside_head += other == head ? 0 : other->used;
            continue;
        }
        sums.running += taken;
        sums.unused += excess_over(other->reserved, expected);
        sums.older_runs |= other->ticket < head->ticket;
        sums.large_is_active |= is_large(context, other->reserved) && context->now < other->idle_ns;
    }
    return sums;
}

/* Whether more than half of the room stays free, with `more` bytes on top of the others'. Later
 * arrivals' estimates are left out, or a stream of them would prolong the wait without end. */
static bool leaves_half_free(const Context *context, size_t more) {
    size_t expected = context->queue->held + more;
    FOR_EACH_OTHER (other, context)
        expected += other->ticket < context->self->ticket ? expected_use(other, context->now)
                                                          : expected_from_use(other, context->now);
    return expected < context->queue->room / 2;
}

/* Whether `bytes` fit beside the head once all that came before the head have ended. */
static bool spares_head(const Context *context, const Others *others, const Claim *head,
                        size_t bytes) {
    size_t gathered = asked_by(context, head);
    /* The head then waits for results to be freed, which may take small requests. */
    if (gathered > context->space)
        gathered = context->space - context->kept;
    size_t passing = others->after_head.small;
    if (is_large(context, bytes))
        passing = others->after_head.large + larger(passing, context->kept);
    return passing + bytes <= context->space - gathered;
}

static bool fits(const Context *context, const Others *others, size_t bytes) {
    size_t for_large = context->space - context->kept;
    if (is_large(context, bytes))
        return both(others->taken) + bytes <= context->space &&
               others->taken.large + bytes <= larger(for_large, context->self->least);
    /* Room that was lent is reserved twice, and that must not cost the small ones their part. */
    size_t taken = smaller(others->taken.large, for_large) + others->taken.small;
    return larger(taken, both(others->used)) + bytes <= context->space;
}

static size_t left_for_large(const Context *context, const Others *others) {
    return excess_over(context->space,
                       others->taken.large + larger(others->taken.small, context->kept));
}

/* Whether another large request that holds memory could get all that it needs, and so finish. */
static bool another_can_finish(const Context *context, const Others *others) {
    size_t free = excess_over(context->space, both(others->used) + context->self->used);
    FOR_EACH_OTHER (other, context) {
        size_t need = other->stage == CLAIM_RUNNING ? other->reserved : asked_by(context, other);
        if (other->used && is_large(context, need) && need <= other->used + free)
            return true;
    }
    return false;
}

/* Whether the head is to have what is left, since waiting would bring it little more.
 *
 * Requests that each get their whole need cannot deadlock, since the latest to get it can always
 * finish. So one whose need is measured settles for less only as a last resort. */
static bool has_gathered_all(const Context *context, const Others *others, Waits waits) {
    const Claim *self = context->self;
    bool is_guess = self->flags & CLAIM_GUESSED;
    bool is_impatient =
        is_guess ? waits.present_ns >= GRACE_NS
                 : waits.stalled_ns >= context->queue->timeout_ns / 2 && !others->large_is_active;
    bool takes_less = is_guess || is_impatient || !another_can_finish(context, others);
    if (both(others->taken) + (takes_less ? self->least : asked_by(context, self)) > context->space)
        return false;
    bool others_stopped_growing = both(others->taken) - both(others->used) <= context->kept;
    return others->running <= context->kept ||
           (self->stage == CLAIM_BLOCKED && is_impatient && others_stopped_growing);
}

/* A guess may be far too high. So the request starts with a little, and asks again if it needs
 * more. Such trials get half of the small requests' part. */
static size_t trial_reservation(const Context *context, const Others *others, bool has_waited) {
    const Claim *self = context->self;
    size_t trial = context->kept / 4;
    bool may_try = has_waited && self->stage == CLAIM_WAITING && self->flags & CLAIM_GUESSED &&
                   others->taken.small + trial <= context->kept / 2 && fits(context, others, trial);
    return may_try ? trial : 0;
}

/* Of the blocked ones that hold memory: one that can be rerun, and otherwise the youngest. */
static bool is_victim(const Context *context, const Claim *head) {
    const Claim *self = context->self;
    if (head->least > context->space)
        return self == head;
    FOR_EACH_OTHER (other, context) {
        uint64_t its = other->flags & CLAIM_RERUNNABLE, own = self->flags & CLAIM_RERUNNABLE;
        if (other->stage == CLAIM_BLOCKED && other->used &&
            (its != own ? its : other->ticket > self->ticket))
            return false;
    }
    return self->used > 0;
}

static Decision wait_or_time_out(const Context *context, Waits waits) {
    return (Decision){.action = waits.stalled_ns < context->queue->timeout_ns ? ACTION_WAIT
                                                                              : ACTION_TIME_OUT};
}

/* A thread outside requests reserves nothing. It waits while some request is sure to be working. */
static Decision decide_outside(const Context *context, Waits waits) {
    size_t used = 0, started = 0, stuck = context->self->flags & CLAIM_MAYBE_HELPER ? 1 : 0;
    FOR_EACH_OTHER (other, context) {
        used += other->used;
        started += other->stage != CLAIM_WAITING && !(other->flags & CLAIM_OUTSIDE);
        stuck += other->flags & CLAIM_OUTSIDE ? (other->flags & CLAIM_MAYBE_HELPER) != 0
                                              : other->stage == CLAIM_BLOCKED;
    }
    if (used + context->self->least <= context->space)
        return (Decision){.action = ACTION_GRANT};
    if (stuck >= started && waits.present_ns >= GRACE_NS)
        return (Decision){.action = ACTION_GIVE_WAY};
    return wait_or_time_out(context, waits);
}

Decision policy_decide(const QueueSnapshot *queue, const Claim *self, Waits waits, uint64_t now) {
    size_t space = excess_over(queue->room, queue->held);
    Context context = {queue, self, now, space, space / KEPT_SHARE, false};
    if (self->flags & CLAIM_OUTSIDE)
        return decide_outside(&context, waits);

    /* A wait that is half over may be for a request that in turn waits for this one. */
    bool is_overdue = waits.stalled_ns >= queue->timeout_ns / 2;
    bool has_waited = waits.total_ns >= TRUST_NS;
    context.borrows = (is_overdue && self->flags & CLAIM_AUTOMATIC) ||
                      (has_waited && leaves_half_free(&context, 0));

    const Claim *head = head_of_line(&context);
    Others others = add_up(&context, head);
    size_t asked = asked_by(&context, self);
    bool all_wait = others.running <= context.kept && self->stage == CLAIM_BLOCKED;
    /* Where the head cannot go anyway, holding others back would gain it nothing. */
    bool head_is_stuck = (context.borrows && others.older_runs) ||
                         (is_overdue && !others.large_is_active) ||
                         (all_wait && asked_by(&context, head) + others.beside_head > space);
    bool has_turn = self == head || head_is_stuck || spares_head(&context, &others, head, asked);

    /* Short of its whole reservation, a request can go on with twice what it needs this moment: if
     * that is little, or while half of the room is free. */
    size_t step = 2 * self->least;
    bool is_little = step && others.used.small + step <= context.kept / 2;
    /* A model's need follows from its inputs' shapes, but a program's own size is only a hint. */
    bool is_doubtful = self->flags & CLAIM_GUESSED ||
                       (!(self->flags & CLAIM_AUTOMATIC) && waits.present_ns >= GRACE_NS);
    bool may_step = is_little ? fits(&context, &others, step) &&
                                    (has_turn || spares_head(&context, &others, head, step))
                              : has_waited && (step ? self == head && is_doubtful : has_turn) &&
                                    leaves_half_free(&context, step);
    /* The estimates of those that run have proved too high. To trust this one's would hold up the
     * next in line for as long again. */
    if (may_step && !step && others.unused > context.kept)
        return (Decision){ACTION_GRANT, 0, false};
    bool is_trusted = !is_little && asked > self->reserved;
    if (has_turn &&
        (fits(&context, &others, asked) || (all_wait && both(others.taken) + asked <= space)))
        return (Decision){ACTION_GRANT, asked, is_trusted};
    if (self == head && has_gathered_all(&context, &others, waits))
        return (Decision){ACTION_GRANT,
                          smaller(asked, larger(self->least, left_for_large(&context, &others))),
                          is_trusted};
    if (may_step)
        return (Decision){ACTION_GRANT, step, false};
    bool can_be_blocked = self->flags & CLAIM_ON_THREAD;
    size_t trial = trial_reservation(&context, &others, can_be_blocked ? has_waited : is_overdue);
    if (trial && (has_turn || spares_head(&context, &others, head, trial)))
        return (Decision){ACTION_GRANT, trial, true};

    /* Results may yet be freed and end the deadlock. That is not worth a wait if a rerun will do.
     */
    bool reruns = self->flags & CLAIM_RERUNNABLE && head->least <= space;
    bool is_deadlock =
        all_wait && head->stage == CLAIM_BLOCKED && head->least + others.beside_head > space;
    if (is_deadlock && is_victim(&context, head) &&
        (self == head || !another_can_finish(&context, &others)) &&
        (reruns || waits.present_ns >= GRACE_NS))
        return (Decision){.action = ACTION_GIVE_WAY};
    return wait_or_time_out(&context, waits);
}
