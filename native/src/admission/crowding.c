#include "admission/crowding.h"

static _Atomic(const Budget *) default_budget;
static atomic_bool is_shared;
static atomic_size_t running;

/* Of the latest request to start. */
static atomic_bool began_alone;
static _Atomic uint64_t admissions_elsewhere;

static _Atomic uint64_t refusals, busy_refusals;
static atomic_size_t reach;

void crowding_init(const Budget *of_default_pool) {
    default_budget = of_default_pool;
}

void crowding_set_shared(bool shared) {
    atomic_store_explicit(&is_shared, shared, memory_order_relaxed);
}

Neighbours crowding_neighbours(void) {
    return is_shared ? board_neighbours() : (Neighbours){0};
}

void crowding_note_start(bool undisturbed) {
    Neighbours elsewhere = crowding_neighbours();
    admissions_elsewhere = elsewhere.admissions;
    began_alone = undisturbed && !elsewhere.running;
    bump(&running, 1);
}

void crowding_note_end(void) {
    bump(&running, (size_t)-1);
}

/* One that has come and gone counts too: it may have ended just after the block failed to fit. */
static bool is_crowded(void) {
    Neighbours elsewhere = crowding_neighbours();
    if (elsewhere.running || !running)
        return elsewhere.running;
    return !began_alone || elsewhere.admissions != admissions_elsewhere;
}

bool crowding_note_refusal(const Budget *budget, size_t live, size_t size) {
    if (budget != default_budget)
        return false;
    bool busy = size <= budget_limit(budget) && is_crowded();
    reach = live + smaller(size, SIZE_MAX / 2);
    busy_refusals += busy;
    refusals++;
    return busy;
}

Refusals crowding_refusals(void) {
    return (Refusals){refusals, busy_refusals, reach};
}
