/* Gaps between long-lived blocks. The tests tick in the reaper's place, so none depends on time. */
#include "harness.h"
#include "pool/pool.h"

#define WEIGHTS 12

typedef struct Model {
    inferpool_pool *pool;
    Stamped weights[WEIGHTS];
} Model;

static size_t eighths(size_t count) {
    return count * machine.frame / 8;
}

/* As a loader does that frees a temporary of 3/8 frame after each weight of 5/8. */
static Model load(inferpool_pool *pool) {
    Model model = {.pool = pool};
    char *temporaries[WEIGHTS];
    for (size_t i = 0; i < WEIGHTS; i++) {
        model.weights[i] = (Stamped){allocate_touched(pool, eighths(5)), eighths(5), (char)(i + 1)};
        stamp(&model.weights[i]);
        temporaries[i] = allocate_touched(pool, eighths(3));
    }
    for (size_t i = 0; i < WEIGHTS; i++)
        EXPECT_OK(inferpool_free(pool, temporaries[i]));
    return model;
}

static void unload(Model *model) {
    EXPECT_OK(inferpool_check(model->pool));
    for (size_t i = 0; i < WEIGHTS; i++) {
        EXPECT(stamp_holds(&model->weights[i], model->weights[i].size));
        EXPECT_OK(inferpool_free(model->pool, model->weights[i].block));
    }
    finish(model->pool);
}

/* Enough temporaries for every gap. Returns how many lay between the weights. */
static size_t serve(const Model *model) {
    char *temporaries[WEIGHTS];
    size_t between = 0;
    for (size_t i = 0; i < WEIGHTS; i++) {
        temporaries[i] = allocate_touched(model->pool, eighths(2));
        between += temporaries[i] < model->weights[WEIGHTS - 1].block;
    }
    for (size_t i = 0; i < WEIGHTS; i++)
        EXPECT_OK(inferpool_free(model->pool, temporaries[i]));
    return between;
}

static void idle_for_a_window(inferpool_pool *pool) {
    for (size_t tick = 0; tick < TICKS_PER_WINDOW; tick++)
        large_tick(&pool->large);
}

static void serve_for_a_window(const Model *model) {
    for (size_t tick = 0; tick < TICKS_PER_WINDOW; tick++) {
        serve(model);
        large_tick(&model->pool->large);
    }
}

static void gaps_are_released_under_traffic_and_stay_so(void) {
    Model model = load(PLAIN_POOL());
    EXPECT(serve(&model) == WEIGHTS - 1);
    serve_for_a_window(&model);
    EXPECT(stats_of(model.pool).resident_bytes == WEIGHTS * eighths(5));
    EXPECT(serve(&model) == 0);
    EXPECT(bytes_in_memory(model.weights[0].block, WEIGHTS * eighths(8)) == WEIGHTS * eighths(5));
    uint64_t released = stats_of(model.pool).released_bytes;
    serve_for_a_window(&model);
    EXPECT(stats_of(model.pool).released_bytes == released);
    unload(&model);
}

static void a_gap_opens_when_its_keeper_grows_or_goes(void) {
    Model model = load(PLAIN_POOL());
    serve_for_a_window(&model);
    void *grown = model.weights[1].block;
    EXPECT_OK(inferpool_reallocate(model.pool, eighths(8), &grown));
    EXPECT(grown == model.weights[1].block);

    char *freed = model.weights[3].block;
    EXPECT_OK(inferpool_free(model.pool, freed));
    EXPECT(allocate(model.pool, eighths(8)) == freed);
    stamp(&model.weights[3]);
    unload(&model);
}

static void gaps_stay_open_while_long_lived_blocks_come_and_go(void) {
    inferpool_pool *pool = PLAIN_POOL();
    char *results[3];
    for (size_t i = 0; i < 3; i++)
        results[i] = allocate(pool, eighths(8));
    idle_for_a_window(pool);
    Model model = load(pool);
    for (size_t i = 0; i < 3; i++) {
        EXPECT_OK(inferpool_free(pool, results[i]));
        for (size_t tick = 1; tick < TICKS_PER_WINDOW; tick++) {
            EXPECT(serve(&model) >= WEIGHTS - 1);
            large_tick(&pool->large);
        }
    }
    EXPECT(bytes_in_memory(model.weights[0].block, eighths(8)) == eighths(8));
    unload(&model);
}

static void preallocated_gaps_stay_in_use(void) {
    Model model = load(POOL("prealloc", "64MiB"));
    serve_for_a_window(&model);
    EXPECT(serve(&model) == WEIGHTS - 1);
    EXPECT(stats_of(model.pool).released_bytes == 0);
    unload(&model);
}

static size_t closed_gaps(inferpool_pool *pool) {
    size_t count = 0;
    FOR_EACH_REGION (region, &pool->large.frames)
        for (const Extent *each = region->lowest; each; each = each->above)
            count += each->state == EXTENT_GAP;
    return count;
}

static const Model *busy_model;

/* The reaper yields whenever it drops the lock, and on a busy machine a worker then runs. */
int __wrap_sched_yield(void);
int __wrap_sched_yield(void) {
    if (busy_model)
        serve(busy_model);
    return 0;
}

static void gaps_close_although_requests_run_between_the_steps(void) {
    Model model = load(PLAIN_POOL());
    busy_model = &model;
    serve_for_a_window(&model);
    busy_model = NULL;
    EXPECT(closed_gaps(model.pool) == WEIGHTS && serve(&model) == 0);
    unload(&model);
}

static void a_block_grows_into_the_gap_of_the_next(void) {
    inferpool_pool *pool = PLAIN_POOL();
    char *below = allocate(pool, eighths(11)), *keeper = allocate(pool, eighths(5));
    Model model = load(pool);
    EXPECT_OK(inferpool_free(pool, below));
    idle_for_a_window(pool);
    EXPECT(closed_gaps(pool) == WEIGHTS + 1);
    void *grown = allocate(pool, eighths(7));
    EXPECT(grown == below);
    EXPECT_OK(inferpool_reallocate(pool, eighths(11), &grown));
    EXPECT(grown == below);
    EXPECT_OK(inferpool_free(pool, grown));
    EXPECT_OK(inferpool_free(pool, keeper));
    unload(&model);
}

static void random_traffic_with_pauses(inferpool_pool *pool) {
    Workload workload = {.pool = pool, .random = 9, .largest = 6 * MIB, .may_fail = true};
    size_t closed = 0;
    for (int burst = 0; burst < 40; burst++) {
        for (int step = 0; step < 25; step++) {
            workload_step(&workload);
            workload_verify(&workload);
        }
        idle_for_a_window(pool);
        closed += closed_gaps(pool);
    }
    EXPECT(closed > 20);
    workload_free_all(&workload);
    EXPECT(closed_gaps(pool) == 0);
    finish(pool);
}

static void gaps_survive_random_traffic(void) {
    random_traffic_with_pauses(PLAIN_POOL());
    random_traffic_with_pauses(POOL("limit", "16MiB"));
    random_traffic_with_pauses(POOL("huge_pages", "off", "move_pages", "off"));
}

int main(void) {
    RUN(gaps_are_released_under_traffic_and_stay_so);
    RUN(a_gap_opens_when_its_keeper_grows_or_goes);
    RUN(gaps_stay_open_while_long_lived_blocks_come_and_go);
    RUN(preallocated_gaps_stay_in_use);
    RUN(gaps_close_although_requests_run_between_the_steps);
    RUN(a_block_grows_into_the_gap_of_the_next);
    RUN(gaps_survive_random_traffic);
    return 0;
}
