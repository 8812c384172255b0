/* The path of an allocation, in the order of its steps:
 *
 *   admit   wait, if this block takes the thread's request past its reservation;
 *   reuse   take memory that is resident and charged already, if some fits;
 *   charge  otherwise open a credit, which says how much new memory the limit allows;
 *   place   have a heap choose the addresses, and
 *   back    put memory behind them. If the credit is too small, shortage.c makes room;
 *   spill   put the block on disk instead, if there is no room even after a wait;
 *   record  prepare the contents, and write the block to the profile.
 *
 * fast_path.c and reuse.c come first, and serve most calls from idle blocks of the same size. */
#include "pool/allocation.h"

#include "budget/watch.h"
#include "pool/cache.h"
#include "pool/debug.h"
#include "pool/libc_trim.h"
#include "pool/outside.h"
#include "pool/release_thread.h"
#include "pool/shortage.h"
#include "pool/stats.h"

#include <string.h>

#define MAX_ALIGNMENT ((size_t)1 << 30)
#define KNOWN_OPTIONS (INFERPOOL_ZEROED | INFERPOOL_OVERDRAW | INFERPOOL_PRIVATE_HUGE)

static inferpool_status admit(inferpool_pool *pool, Allocation *allocation);
static bool take_resident_hole(inferpool_pool *pool, Allocation *allocation);
static void check_untouched_memory(inferpool_pool *pool, Allocation *allocation);
static inferpool_status place_and_back(inferpool_pool *pool, Allocation *allocation);
static void offset_growth(inferpool_pool *pool, const Allocation *allocation);
static void record(const inferpool_pool *pool, Allocation *allocation);

inferpool_status pool_allocate(inferpool_pool *pool, size_t size, size_t alignment,
                               inferpool_tag tag, unsigned options, void **block,
                               size_t *capacity) {
    if (alignment & (alignment - 1) || alignment > MAX_ALIGNMENT)
        return fail(INFERPOOL_ERROR_ARGUMENT, "alignment %zu is not a power of two up to 1 GiB",
                    alignment);
    if (!tag_is_known(tag))
        return fail(INFERPOOL_ERROR_ARGUMENT, "tag %u is not from inferpool_tag_named", tag);
    Allocation allocation = {.spec = {.size = size, .alignment = alignment, .tag = tag}};
    TRY(allocation_begin(pool, &allocation, options));
    allocation.may_wait = allocation.policy == POLICY_REFUSE;
    inferpool_status status = allocation_make_block(pool, &allocation);
    if (status != INFERPOOL_OK)
        return allocation_report_failure(pool, &allocation, status);
    *block = (void *)allocation.made.start;
    if (capacity)
        *capacity = allocation.made.capacity;
    return INFERPOOL_OK;
}

inferpool_status allocation_make_block(inferpool_pool *pool, Allocation *allocation) {
    BlockSpec *spec = &allocation->spec;
    spec->alignment = larger(spec->alignment, MIN_ALIGNMENT);
    spec->guarded = atomic_load_explicit(&pool->debug, memory_order_acquire);
    allocation->shard = is_small(spec) ? &pool->small.shards[own_shard()] : NULL;
    allocation->resized = 0;
    TRY(admit(pool, allocation));
    if (!allocation->is_spilled && (allocation->shard || !take_resident_hole(pool, allocation)))
        TRY(allocation_place_or_wait(pool, allocation));
    record(pool, allocation);
    return INFERPOOL_OK;
}

static inferpool_status admit(inferpool_pool *pool, Allocation *allocation) {
    size_t size = allocation->spec.size;
    if (allocation->shard || !allocation->may_wait || !meter_is_on(&pool->budget) ||
        meter_covers(size))
        return INFERPOOL_OK;
    if (pool->spill.is_on && meter_prefers_disk(size) &&
        shortage_spill(pool, allocation, &(SpillFailure){""}) == INFERPOOL_OK)
        return INFERPOOL_OK;
    return meter_reserve(size) ? INFERPOOL_OK : shortage_spill_or_refuse(pool, allocation, true);
}

/* Whether a large block may go on a free list when it is freed. Call under one of the large heap's
 * locks, so that the limits cannot change. */
static bool is_reusable(const inferpool_pool *pool, const BlockSpec *spec) {
    return pool_may_keep_idle(pool) && !spec->guarded && spec->size >= LARGE_MIN &&
           !budget_checks_reuse(&pool->budget, spec->size);
}

/* Resident memory needs no credit, so this never waits for a thread that is in a system call. */
static bool take_resident_hole(inferpool_pool *pool, Allocation *allocation) {
    KEEP_ERRNO();
    const BlockSpec *spec = &allocation->spec;
    large_lock_blocks(&pool->large);
    bool served =
        !budget_excess(&pool->budget) && !peek(&pool->making_room) &&
        !budget_checks_reuse(&pool->budget, spec->size) &&
        large_allocate_warm(&pool->large, spec, is_reusable(pool, spec), &allocation->made);
    if (served)
        pool_note_large_live(pool);
    large_unlock_blocks(&pool->large);
    if (served)
        release_thread_watch(pool);
    return served;
}

static inferpool_status charge_and_place(inferpool_pool *pool, Allocation *allocation) {
    watch_before_growth(&pool->budget, allocation->spec.size);
    allocation->credit = budget_open(&pool->budget);
    allocation->failed_offers = 0;
    inferpool_status status = INFERPOOL_ERROR_LIMIT;
    if (!shortage_is_past_limit(pool, allocation)) {
        check_untouched_memory(pool, allocation);
        status = place_and_back(pool, allocation);
    }
    if (status == INFERPOOL_ERROR_LIMIT) {
        pool->making_room++;
        while (status == INFERPOOL_ERROR_LIMIT && shortage_make_room(pool, allocation))
            status = place_and_back(pool, allocation);
        pool->making_room--;
    }
    /* Empty the free lists: their blocks are handed out with no look at the limit. */
    if (allocation->credit.overdrawn)
        pool_evict_unlocked(pool, 0, true);
    budget_close(&pool->budget, &allocation->credit);
    if (status == INFERPOOL_OK && allocation->made.grown)
        offset_growth(pool, allocation);
    else if (!allocation->shard)
        release_thread_watch(pool);
    return status;
}

/* For a caller that cannot be refused, the disk comes before an overdraft. */
static inferpool_status place_spill_or_overdraw(inferpool_pool *pool, Allocation *allocation) {
    allocation->policy = POLICY_REFUSE;
    inferpool_status status = charge_and_place(pool, allocation);
    allocation->policy = POLICY_OVERDRAW;
    if (status == INFERPOOL_ERROR_LIMIT)
        status = shortage_spill(pool, allocation, &(SpillFailure){""});
    return status == INFERPOOL_ERROR_LIMIT ? charge_and_place(pool, allocation) : status;
}

/* Waiting for other requests comes after all other ways to make room, and holds no lock. */
inferpool_status allocation_place_or_wait(inferpool_pool *pool, Allocation *allocation) {
    KEEP_ERRNO();
    if (allocation->policy == POLICY_OVERDRAW && pool->spill.is_on)
        return place_spill_or_overdraw(pool, allocation);
    Attempts attempts = {0};
    inferpool_status status;
    while ((status = charge_and_place(pool, allocation)) == INFERPOOL_ERROR_LIMIT)
        if (!meter_await_room(&pool->budget, allocation->spec.size, allocation->may_wait,
                              &attempts))
            return shortage_spill_or_refuse(pool, allocation, attempts.is_busy);
    return status;
}

/* The kernel charges a page when it is first written, so other processes may since have taken the
 * room for cached pages that never were, or for a pre-allocation that a fork has dropped. */
static void check_untouched_memory(inferpool_pool *pool, Allocation *allocation) {
    Budget *budget = &pool->budget;
    if (!allocation->credit.locked || allocation->shard)
        return;
    if (budget_checks_reuse(budget, allocation->spec.size) && budget_is_overcommitted(budget))
        pool_evict_unlocked(pool, SIZE_MAX, true);
    if (budget->is_member && pool->large.prealloc_due)
        budget_offer(budget, &allocation->credit, pool->prealloc);
}

static inferpool_status place_small(inferpool_pool *pool, Allocation *allocation) {
    Shard *shard = allocation->shard;
    brief_lock(&shard->lock, LOCK_SHARD);
    inferpool_status status = small_allocate(&pool->small, shard, &allocation->spec,
                                             &allocation->credit, &allocation->made);
    if (status == INFERPOOL_OK)
        pool_note_small_live(pool, shard);
    brief_unlock(&shard->lock, LOCK_SHARD);
    return status;
}

static inferpool_status place_large(inferpool_pool *pool, Allocation *allocation) {
    LargeHeap *heap = &pool->large;
    const BlockSpec *spec = &allocation->spec;
    /* On a last offer the heap counts on its spare pages, so no other thread may take them. */
    allocation->credit.last_offer ? large_lock(heap) : large_lock_yielding(heap);
    /* Under a cache cap of less than a frame, a whole frame would be split again at once. */
    BackingStyle style = {.credit = &allocation->credit,
                          .by_page = peek(&pool->cache_cap) < machine.frame,
                          .huge = spec->huge};
    inferpool_status status =
        allocation->resized
            ? large_resize(heap, allocation->resized, spec->size, style, &allocation->made)
            : large_allocate(heap, spec, style, is_reusable(pool, spec), &allocation->made);
    if (status == INFERPOOL_OK) {
        pool_note_large_live(pool);
        pool_cap_large_cache(pool, (Span){0});
    }
    large_unlock(heap);
    return status;
}

/* INFERPOOL_ERROR_LIMIT means that the credit is too small, and its `need` says by how much. */
static inferpool_status place_and_back(inferpool_pool *pool, Allocation *allocation) {
    return allocation->shard ? place_small(pool, allocation) : place_large(pool, allocation);
}

/* The pool has grown, so memory that is unused elsewhere in the process is given back. */
static void offset_growth(inferpool_pool *pool, const Allocation *allocation) {
    size_t grown = allocation->made.grown;
    pool_exchange_cache(pool, grown, allocation->shard);
    libc_trim_on_growth(grown, peek(&pool->budget.charged));
    bool may_promote = !allocation->shard && pool->needs_release_thread &&
                       promotion_is_pending(&pool->large.promotion);
    outside_needs_polling(pool) || may_promote ? release_thread_wake_for(pool)
                                               : release_thread_watch(pool);
}

static void record(const inferpool_pool *pool, Allocation *allocation) {
    const BlockSpec *spec = &allocation->spec;
    NewBlock *made = &allocation->made;
    if (spec->zeroed) {
        memset((void *)made->start, 0, made->stale_head);
        memset((void *)(made->start + made->capacity - made->stale_tail), 0, made->stale_tail);
    }
    if (spec->guarded) {
        debug_write_guard(made->start, spec->size);
        made->capacity = spec->size;
    }
    if (!allocation->shard && !allocation->is_spilled)
        pool_meter(pool, (ptrdiff_t)spec->size);
    if (!pool_is_traced(pool))
        return;
    trace_event(TRACE_ALLOCATE, (void *)made->start, spec->size, spec->tag);
    if (allocation->is_spilled)
        trace_spill(pool->spill.bytes);
}

inferpool_status inferpool_allocate_zeroed(inferpool_pool *pool, size_t size, size_t alignment,
                                           inferpool_tag tag, void **block) {
    return pool_allocate(pool, size, alignment, tag, INFERPOOL_ZEROED, block, NULL);
}

void inferpool_private_refuse_nth(inferpool_pool *pool, uint64_t nth, bool persist) {
    pool_lock(pool);
    pool->refuse_persistently = persist;
    pool->refusal_countdown = nth;
    pool_choose_path(pool);
    pool_unlock(pool);
}

static bool is_refused_for_test(inferpool_pool *pool) {
    size_t left = pool->refusal_countdown;
    while (left > 1 || (left == 1 && !pool->refuse_persistently))
        if (atomic_compare_exchange_weak(&pool->refusal_countdown, &left, left - 1))
            break;
    return left == 1;
}

inferpool_status allocation_begin(inferpool_pool *pool, Allocation *allocation, unsigned options) {
    if (options & ~KNOWN_OPTIONS)
        return fail(INFERPOOL_ERROR_ARGUMENT, "%u is no sum of inferpool_option values", options);
    allocation->spec.zeroed = options & INFERPOOL_ZEROED;
    allocation->spec.huge = options & INFERPOOL_PRIVATE_HUGE;
    allocation->policy = options & INFERPOOL_OVERDRAW ? POLICY_OVERDRAW : POLICY_REFUSE;
    /* Past this, adding a few frames to a size cannot overflow. */
    bool impossible = allocation->spec.size > machine.largest_block;
    bool refused = allocation->policy == POLICY_REFUSE &&
                   (impossible ? pool->budget.limited : is_refused_for_test(pool));
    if (refused) {
        Attempts attempts = {.was_alone = true};
        meter_await_room(&pool->budget, allocation->spec.size, false, &attempts);
        return allocation_report_failure(
            pool, allocation, shortage_refuse(pool, &allocation->spec, attempts.is_busy));
    }
    return impossible ? allocation_report_failure(pool, allocation, INFERPOOL_ERROR_NO_MEMORY)
                      : INFERPOOL_OK;
}

inferpool_status allocation_report_failure(inferpool_pool *pool, const Allocation *allocation,
                                           inferpool_status status) {
    const BlockSpec *spec = &allocation->spec;
    if (status != INFERPOOL_ERROR_LIMIT)
        return fail(status, "the system has no memory for %s (%zu bytes) for %s",
                    format_size(spec->size).text, spec->size, inferpool_tag_name(spec->tag));
    pool->refusals++;
    if (pool->budget.stats_page)
        pool->budget.stats_page->refusals++;
    if (pool_is_traced(pool))
        trace_event(TRACE_REFUSE, NULL, spec->size, spec->tag);
    release_thread_watch(pool);
    return status;
}
