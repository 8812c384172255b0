#include "large/habits.h"

#define LOOK_EVERY_BYTES ((size_t)8 << 20)
/* An operator may allocate a few outputs before it writes any. Each mistake doubles this. */
#define FIRST_PATIENCE_BYTES ((size_t)16 << 20)
#define MOST_MISTAKES 16

static bool is_doubted(const Habit *habit) {
    return habit->unwritten_bytes >= FIRST_PATIENCE_BYTES << habit->mistakes;
}

static void acquit(Habit *habit, bool written) {
    habit->mistakes += written && is_doubted(habit) && habit->mistakes < MOST_MISTAKES;
    habit->unwritten_bytes = 0;
}

bool habits_expect_sparse(Habits *habits, size_t size) {
    Habit *habit = &habits->by_doubling[highest_bit(size)];
    if (habit->watched && habit->unwatched_bytes >= LOOK_EVERY_BYTES) {
        if (spot_is_written(habit->spot))
            acquit(habit, true);
        else
            habit->unwritten_bytes += habit->unwatched_bytes;
        habit->watched = 0;
    }
    /* One block can take the whole cache, so the first of a great size has to prove itself. */
    return is_doubted(habit) || (size > 2 * ALWAYS_MAPPED_BYTES && !habit->frees);
}

bool habits_need_reset(const Habits *habits, size_t size) {
    return size >= ALWAYS_MAPPED_BYTES ||
           habits->by_doubling[highest_bit(size)].frees < FREES_WITH_RESET;
}

void habits_note_block(Habits *habits, const Extent *block, bool zeroed) {
    Habit *habit = &habits->by_doubling[highest_bit(block->size)];
    habit->unwatched_bytes += block->size;
    if (habit->watched || habit->unwatched_bytes < LOOK_EVERY_BYTES)
        return;
    habit->watched = block->start;
    habit->unwatched_bytes = block->size;
    habit->spot = spot_within(block->start, block->size);
    size_t frame = span_frames((Span){block->region, habit->spot.start, 1}).first;
    if (!zeroed && !bit_get(block->region->pristine, frame))
        spot_stain(&habit->spot);
}

void habits_note_end(Habits *habits, const Extent *block) {
    Habit *habit = &habits->by_doubling[highest_bit(block->size)];
    habit->frees += habit->frees < FREES_WITH_RESET;
    if (habit->watched != block->start)
        return;
    acquit(habit, is_doubted(habit) && spot_is_written(habit->spot));
    habit->watched = 0;
    habit->unwatched_bytes = 0;
}
