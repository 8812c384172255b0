/* `policy_decide`, at the end, reads as the rules do. */
#include "admission/policy.h"

#include "base/bits.h"

/* Bytes, split by whether a large or a small request has them. */
typedef struct BySize {
    size_t large, small;
} BySize;

/* What one decision goes by. */
typedef struct View {
    const QueueSnapshot *queue;
    const Claim *self, *head; /* the one to decide on, and the first in line */
    Waits waits;
    uint64_t now;
    size_t space, kept; /* the room that requests can have now, and the small ones' part of it */
    size_t asked;       /* by `self` */
    bool has_waited;    /* for TRUST_NS */
    bool is_overdue;    /* half of its timeout is over: another request may be waiting for it */
    bool borrows;       /* it may have room that others reserve but do not use */

    /* Sums over all claims but `self`. */
    BySize used, taken;
    BySize after_head;  /* taken by those that came after the head */
    size_t running;     /* taken by those that are not blocked */
    size_t unused;      /* reserved, and not expected to be used */
    size_t beside_head; /* used by blocked ones, with `self` and without the head */
    bool older_runs;    /* one that came before the head is running */
    bool large_is_active;
} View;

#define FOR_EACH_OTHER(other, view)                                                                \
    for (const Claim *(other) = (view)->queue->claims, *end = (other) + (view)->queue->count;      \
         (other) < end; (other)++)                                                                 \
        if ((other)->ticket != (view)->self->ticket)

static size_t both(BySize bytes) {
    return bytes.large + bytes.small;
}

static bool is_large(const View *view, size_t bytes) {
    return bytes > view->kept / 2;
}

static void add_by_size(const View *view, BySize *sum, size_t bytes) {
    *(is_large(view, bytes) ? &sum->large : &sum->small) += bytes;
}

/* An estimate never turns a request away, so none counts for more than a large one can have. */
static size_t asked_by(const View *view, const Claim *claim) {
    return larger(claim->least, smaller(claim->wanted, view->space - view->kept));
}

static View view_of(const QueueSnapshot *queue) {
    size_t space = excess_over(queue->room, queue->held);
    return (View){.queue = queue, .space = space, .kept = space / KEPT_SHARE};
}

/* Each process measures a container's room for itself, and their figures differ. So the owner alone
 * says whether a claim holds much, or two could each take the other for the head, and both wait. */
Claim policy_block(const QueueSnapshot *queue, Claim claim, size_t wanted, size_t least) {
    View view = view_of(queue);
    claim.flags &= ~(uint64_t)CLAIM_HOLDS_MUCH;
    claim.flags |= is_large(&view, claim.used) ? CLAIM_HOLDS_MUCH : 0;
    claim.stage = CLAIM_BLOCKED;
    claim.wanted = wanted;
    claim.least = least;
    return claim;
}

/* The oldest goes first, but for one that is blocked with much memory, which others need back. */
static const Claim *head_of_line(const View *view) {
    const Claim *head = view->self;
    FOR_EACH_OTHER (other, view) {
        bool holds = other->flags & CLAIM_HOLDS_MUCH, head_holds = head->flags & CLAIM_HOLDS_MUCH;
        if (other->stage != CLAIM_RUNNING && !(other->flags & CLAIM_OUTSIDE) &&
            (holds != head_holds ? holds : other->ticket < head->ticket))
            head = other;
    }
    return head;
}

static void add_up(View *view) {
    view->beside_head = view->head == view->self ? 0 : view->self->used;
    FOR_EACH_OTHER (other, view) {
        bool runs = other->stage == CLAIM_RUNNING;
        bool is_firm = runs && !(other->flags & CLAIM_GUESSED) && !view->borrows;
        size_t expected = claim_expected(other, view->now);
        size_t taken = is_firm ? larger(expected, other->reserved) : expected;
        /* Nobody may take the room for an allocation between its grant and its success. */
        add_by_size(view, &view->used, larger(other->used, runs ? other->least : 0));
        add_by_size(view, &view->taken, taken);
        add_by_size(view, &view->after_head, other->ticket > view->head->ticket ? taken : 0);
        if (!runs) {
            view->beside_head += other == view->head ? 0 : other->used;
            continue;
        }
        view->running += taken;
        view->unused += excess_over(other->reserved, expected);
        view->older_runs |= other->ticket < view->head->ticket;
        view->large_is_active |= is_large(view, other->reserved) && view->now < other->idle_ns;
    }
}

/* Questions about the room. */

static bool fits(const View *view, size_t bytes) {
    size_t for_large = view->space - view->kept;
    if (is_large(view, bytes))
        return both(view->taken) + bytes <= view->space &&
               view->taken.large + bytes <= larger(for_large, view->self->least);
    /* Room that was lent is reserved twice, and that must not cost the small ones their part. */
    size_t taken = smaller(view->taken.large, for_large) + view->taken.small;
    return larger(taken, both(view->used)) + bytes <= view->space;
}

/* Whether more than half of the room stays free, with `more` bytes on top of the others'. Later
 * arrivals' estimates are left out, or a stream of them would prolong the wait without end. */
static bool leaves_half_free(const View *view, size_t more) {
    size_t expected = view->queue->held + more;
    FOR_EACH_OTHER (other, view)
        expected += other->ticket < view->self->ticket ? claim_expected(other, view->now)
                                                       : claim_expected_from_use(other, view->now);
    return expected < view->queue->room / 2;
}

/* Whether `self` is blocked, and no large request runs whose end would bring room. */
static bool all_are_blocked(const View *view) {
    return view->self->stage == CLAIM_BLOCKED && view->running <= view->kept;
}

/* Whether another large request that holds memory could get all that it needs, and so finish. */
static bool another_can_finish(const View *view) {
    size_t free = excess_over(view->space, both(view->used) + view->self->used);
    FOR_EACH_OTHER (other, view) {
        size_t need = other->stage == CLAIM_RUNNING ? other->reserved : asked_by(view, other);
        if (other->used && is_large(view, need) && need <= other->used + free)
            return true;
    }
    return false;
}

/* Whether `self` may take `bytes` before the head has its room. */
static bool may_pass(const View *view, size_t bytes) {
    size_t gathered = asked_by(view, view->head);
    /* Where the head cannot go anyway, holding others back would gain it nothing. */
    if (view->self == view->head || (view->borrows && view->older_runs) ||
        (all_are_blocked(view) && gathered + view->beside_head > view->space))
        return true;
    /* A head that waits for results to be freed may depend on small requests for that. */
    if (gathered > view->space)
        gathered = view->space - view->kept;
    size_t passing = view->after_head.small;
    if (is_large(view, bytes))
        passing = view->after_head.large + larger(passing, view->kept);
    return passing + bytes <= view->space - gathered;
}

/* The ways to go on. Requests that each get their whole need cannot deadlock, since the latest to
 * get it can always finish. So one whose need is measured settles for less only if that is
 * harmless, or as a last resort. */

static bool can_have_all(const View *view) {
    bool fits_with_kept_part = both(view->taken) + view->asked <= view->space;
    return may_pass(view, view->asked) &&
           (fits(view, view->asked) || (all_are_blocked(view) && fits_with_kept_part));
}

/* For the head, when waiting would bring it little more. */
static bool can_have_the_rest(const View *view) {
    const Claim *self = view->self;
    bool is_guess = self->flags & CLAIM_GUESSED;
    bool is_impatient =
        is_guess ? view->waits.present_ns >= GRACE_NS : view->is_overdue && !view->large_is_active;
    bool takes_less = is_guess || is_impatient || !another_can_finish(view);
    bool others_stopped_growing = both(view->taken) <= both(view->used) + view->kept;
    return self == view->head &&
           both(view->taken) + (takes_less ? self->least : view->asked) <= view->space &&
           (view->running <= view->kept ||
            (self->stage == CLAIM_BLOCKED && is_impatient && others_stopped_growing));
}

static size_t the_rest(const View *view) {
    size_t taken = view->taken.large + larger(view->taken.small, view->kept);
    return smaller(view->asked, larger(view->self->least, excess_over(view->space, taken)));
}

/* With no reservation, to ask again when it allocates. */
static bool can_start_empty(const View *view) {
    return !view->self->least && view->has_waited && may_pass(view, view->asked) &&
           leaves_half_free(view, 0);
}

/* A step is twice what a blocked request needs this moment. Small ones cannot hurt anyone. */
static bool step_is_small(const View *view) {
    return view->self->least && view->used.small + 2 * view->self->least <= view->kept / 2;
}

static bool can_take_a_step(const View *view) {
    size_t step = 2 * view->self->least;
    if (step_is_small(view))
        return may_pass(view, step) && fits(view, step);
    /* A model's need follows from its inputs' shapes, but a program's own size is only a hint. */
    uint64_t flags = view->self->flags;
    bool is_doubtful =
        flags & CLAIM_GUESSED || (!(flags & CLAIM_AUTOMATIC) && view->waits.present_ns >= GRACE_NS);
    return step && is_doubtful && view->self == view->head && view->has_waited &&
           leaves_half_free(view, step);
}

/* A guess may be far too high, so the request can start small. Such trials get half of the small
 * requests' part. A coroutine's is put off, since it could not wait again if it proved large. */
static bool can_start_on_trial(const View *view, size_t trial) {
    const Claim *self = view->self;
    return self->stage == CLAIM_WAITING && self->flags & CLAIM_GUESSED &&
           (self->flags & CLAIM_ON_THREAD ? view->has_waited : view->is_overdue) &&
           view->taken.small + trial <= view->kept / 2 && may_pass(view, trial) &&
           fits(view, trial);
}

/* Failing. */

/* Of the blocked ones that hold memory: one that can be rerun, and otherwise the youngest. */
static bool is_victim(const View *view) {
    uint64_t own = view->self->flags & CLAIM_RERUNNABLE;
    FOR_EACH_OTHER (other, view) {
        uint64_t its = other->flags & CLAIM_RERUNNABLE;
        if (other->stage == CLAIM_BLOCKED && other->used &&
            (its != own ? its : other->ticket > view->self->ticket))
            return false;
    }
    return view->self->used && (view->self == view->head || !another_can_finish(view));
}

/* Results may yet be freed and end a deadlock, which is worth GRACE_NS unless a rerun or a
 * split will do. */
static bool must_give_way(const View *view) {
    const Claim *head = view->head;
    if (!all_are_blocked(view) || head->least + view->beside_head <= view->space)
        return false;
    bool grace_is_over = view->waits.present_ns >= GRACE_NS || view->self->flags & CLAIM_SPLITTABLE;
    if (head->least > view->space)
        return view->self == head && grace_is_over;
    return head->stage == CLAIM_BLOCKED && is_victim(view) &&
           (grace_is_over || view->self->flags & CLAIM_RERUNNABLE);
}

/* A thread outside requests waits while some request is sure to be working. */
static bool outsider_waits_in_vain(const View *view) {
    size_t started = 0, stuck = view->self->flags & CLAIM_MAYBE_HELPER ? 1 : 0;
    FOR_EACH_OTHER (other, view) {
        bool is_outside = other->flags & CLAIM_OUTSIDE;
        started += other->stage != CLAIM_WAITING && !is_outside;
        stuck +=
            is_outside ? (other->flags & CLAIM_MAYBE_HELPER) != 0 : other->stage == CLAIM_BLOCKED;
    }
    return stuck >= started && view->waits.present_ns >= GRACE_NS;
}

static Decision grant(size_t reserved, bool is_trusted) {
    return (Decision){ACTION_GRANT, reserved, is_trusted};
}

static Decision deny(const View *view, bool gives_way) {
    bool has_time = view->waits.stalled_ns < view->queue->timeout_ns;
    return (Decision){.action = gives_way  ? ACTION_GIVE_WAY
                                : has_time ? ACTION_WAIT
                                           : ACTION_TIME_OUT};
}

Decision policy_decide(const QueueSnapshot *queue, const Claim *self, Waits waits, uint64_t now) {
    View state = view_of(queue), *view = &state;
    view->self = self;
    view->waits = waits;
    view->now = now;
    view->asked = asked_by(view, self);
    view->has_waited = waits.total_ns >= TRUST_NS;
    view->is_overdue = waits.stalled_ns >= queue->timeout_ns / 2;
    view->borrows = (view->has_waited && leaves_half_free(view, 0)) ||
                    (view->is_overdue && self->flags & CLAIM_AUTOMATIC);
    view->head = head_of_line(view);
    add_up(view);

    if (self->flags & CLAIM_OUTSIDE)
        return both(view->used) + self->least <= view->space
                   ? grant(0, false)
                   : deny(view, outsider_waits_in_vain(view));

    /* The estimates of those that run have proved too high. To trust this one's would hold up the
     * next in line for as long again. */
    if (view->unused > view->kept && can_start_empty(view))
        return grant(0, false);
    bool is_trusted = view->asked > self->reserved && !step_is_small(view);
    if (can_have_all(view))
        return grant(view->asked, is_trusted);
    if (can_have_the_rest(view))
        return grant(the_rest(view), is_trusted);
    if (can_start_empty(view) || can_take_a_step(view))
        return grant(2 * self->least, false);
    if (can_start_on_trial(view, view->kept / 4))
        return grant(view->kept / 4, true);
    return deny(view, must_give_way(view));
}
