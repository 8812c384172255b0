#include "large/habits.h"

#define LOOK_EVERY_BYTES ((size_t)8 << 20)
/* An operator may allocate a few outputs before it writes any. Each mistake doubles this. */
#define FIRST_PATIENCE_BYTES ((size_t)16 << 20)
#define MOST_MISTAKES 16

static size_t slot_of(size_t size) {
    return size * UINT64_C(0x9e3779b97f4a7c15) >> (WORD_BITS - EXACT_SIZES_SHIFT);
}

/* Each lies in its own part of the block. */
static Spot nth_spot(uintptr_t start, size_t size, size_t nth) {
    size_t part = size / HABIT_SPOTS & ~(machine.page - 1);
    return part ? spot_within(start + nth * part, part) : spot_within(start, size);
}

/* One spot may miss, since a fresh one that is written with zeros looks unwritten. */
static bool is_written(const Habit *habit) {
    size_t misses = 0;
    for (size_t nth = 0; nth < HABIT_SPOTS && misses < 2; nth++)
        misses += !spot_is_written(habit->spots[nth]);
    return misses < 2;
}

static bool is_doubted(const Habit *habit) {
    return habit->unwritten_bytes >= FIRST_PATIENCE_BYTES << habit->mistakes;
}

static void acquit(Habit *habit, bool written) {
    habit->mistakes += written && is_doubted(habit) && habit->mistakes < MOST_MISTAKES;
    habit->unwritten_bytes = 0;
}

static bool look_and_doubt(Habit *habit) {
    if (habit->watched && habit->unwatched_bytes >= LOOK_EVERY_BYTES) {
        habit->was_written = is_written(habit);
        if (habit->was_written)
            acquit(habit, true);
        else
            habit->unwritten_bytes += habit->unwatched_bytes;
        habit->watched = 0;
    }
    return is_doubted(habit);
}

bool habits_expect_sparse(Habits *habits, size_t size) {
    size_t doubling = highest_bit(size), slot = slot_of(size);
    if (habits->exact_sizes[slot] != size) {
        habits->exact_sizes[slot] = size;
        habits->by_exact_size[slot] = (Habit){0};
    }
    bool doubted = look_and_doubt(&habits->by_doubling[doubling]);
    doubted |= look_and_doubt(&habits->by_exact_size[slot]);
    /* One block can take the whole cache, so the first of a great size has to prove itself. */
    return doubted || (size > 2 * ALWAYS_MAPPED_BYTES && !habits->frees[doubling]);
}

bool habits_expect_dense(const Habits *habits, size_t size) {
    return habits->by_doubling[highest_bit(size)].was_written;
}

bool habits_need_reset(const Habits *habits, size_t size) {
    return size >= ALWAYS_MAPPED_BYTES || habits->frees[highest_bit(size)] < FREES_WITH_RESET;
}

static void note_block(Habit *habit, const Extent *block, bool zeroed) {
    habit->unwatched_bytes += block->size;
    if (habit->watched || habit->unwatched_bytes < LOOK_EVERY_BYTES)
        return;
    habit->watched = block->start;
    habit->unwatched_bytes = block->size;
    for (size_t nth = 0; nth < HABIT_SPOTS; nth++) {
        Spot *spot = &habit->spots[nth];
        *spot = nth_spot(block->start, block->size, nth);
        size_t frame = span_frames((Span){block->region, spot->start, 1}).first;
        if (!zeroed && !bit_get(block->region->pristine, frame))
            spot_stain(spot);
    }
}

void habits_note_block(Habits *habits, const Extent *block, bool zeroed) {
    note_block(&habits->by_doubling[highest_bit(block->size)], block, zeroed);
    note_block(&habits->by_exact_size[slot_of(block->size)], block, zeroed);
}

static void note_end(Habit *habit, const Extent *block) {
    if (habit->watched != block->start)
        return;
    if (is_doubted(habit) || block->size >= ALWAYS_MAPPED_BYTES)
        habit->was_written = is_written(habit);
    acquit(habit, habit->was_written);
    habit->watched = 0;
    habit->unwatched_bytes = 0;
}

void habits_note_end(Habits *habits, const Extent *block) {
    size_t doubling = highest_bit(block->size);
    habits->frees[doubling] += habits->frees[doubling] < FREES_WITH_RESET;
    note_end(&habits->by_doubling[doubling], block);
    note_end(&habits->by_exact_size[slot_of(block->size)], block);
}
