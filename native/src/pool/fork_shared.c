#include "pool/fork_shared.h"

#include "budget/membership.h"
#include "pool/stats.h"

#include <string.h>

/* What these runtimes hold at a fork is their models' weights, which inference only reads. */
static bool holds_weights(inferpool_tag tag) {
    static const char *const runtimes[] = {"onednn", "onnxruntime", "tensorflow", "torch", NULL};
    const char *name = inferpool_tag_name(tag);
    for (const char *const *runtime = runtimes; name && *runtime; runtime++)
        if (strcmp(name, *runtime) == 0)
            return true;
    return false;
}

static size_t live_under(const inferpool_pool *pool, inferpool_tag tag) {
    size_t live = pool->large.usage.live_by_tag[tag];
    for (size_t shard_index = 0; shard_index < SHARD_COUNT; shard_index++)
        live += pool->small.shards[shard_index].usage.live_by_tag[tag];
    return live;
}

void fork_shared_before_fork(inferpool_pool *pool) {
    pool->large.forks++;
    if (!pool->budget.is_member)
        return;
    const Frames *frames = &pool->large.frames;
    size_t wiped = frames_cached_count(frames) << machine.frame_shift;
    size_t dropped = wiped + peek(&pool->small.depot.warm_bytes);
    SharedBlocks blocks = {.bytes = excess_over(pool->budget.charged, dropped)};
    for (inferpool_tag tag = 0; tag_is_known(tag); tag++)
        blocks.writable += holds_weights(tag) ? 0 : live_under(pool, tag);
    membership_share_with_child(&pool->budget, blocks);
}

void fork_shared_after_fork_in_child(inferpool_pool *pool) {
    pool->forks_at_start = pool->large.forks;
    budget_enter_child(&pool->budget);
}

void fork_shared_free(inferpool_pool *pool, Extent *block) {
    Frames *frames = &pool->large.frames;
    Span span = span_of(block);
    bool inherited = (uint16_t)(pool->large.forks - block->forks) >
                     (uint16_t)(pool->large.forks - pool->forks_at_start);
    SharedBlocks freed = {span.size, holds_weights(block->tag) ? 0 : block->asked_size};
    large_free(&pool->large, block);
    BitRun unused = span_frames(span);
    unused.first += bit_get(span.region->occupied, unused.first);
    unused.end -= unused.end > unused.first && bit_get(span.region->occupied, unused.end - 1);
    size_t emptied = 0;
    for (size_t index = unused.first; index < unused.end; index++)
        emptied += frame_charge(span.region, index);
    membership_note_shared_free(&pool->budget, freed, emptied, inherited);
    if (emptied && frames->resident >= frames->prealloc + emptied)
        frames_release(frames, span.region, unused.first, unused.end);
}
