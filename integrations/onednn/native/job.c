#include "job.h"

#include "bfloat16.h"
#include "calls.h"

#include <string.h>

/* These are mirrored in _job.py, which explains them. */
enum { MAX_ARGUMENTS = 11, MAX_SLOTS = 20, MAX_STEPS = 10 };

typedef struct slot {
    size_t bytes;
    float filler;
    bool filled;
} slot;

typedef struct argument {
    const void *descriptor;
    int role, slot;
} argument;

/* With no primitive, it converts bfloat16 between the slots of two arguments. */
typedef struct step {
    const void *primitive;
    size_t widened, narrowed;
    int count;
    argument arguments[MAX_ARGUMENTS];
} step;

struct job {
    const onednn_calls *calls;
    void *engine;
    inferpool_tag tag;
    int step_count;
    slot slots[MAX_SLOTS];
    step steps[MAX_STEPS];
};

static inferpool_status borrow(const job *work, const slot *missing, inferpool_pool *pool,
                               void **block) {
    inferpool_status status = inferpool_allocate(pool, missing->bytes, 0, work->tag, block);
    if (status == INFERPOOL_OK && missing->filled)
        for (size_t i = 0; i < missing->bytes / sizeof(float); i++)
            ((float *)*block)[i] = missing->filler;
    return status;
}

/* Memory objects and the stream belong to this call, so threads can share the primitive. */
static int execute(const job *work, const step *next, void *const *addresses, size_t repeats) {
    const onednn_calls *calls = work->calls;
    bound_argument bound[MAX_ARGUMENTS] = {0};
    void *stream = NULL;
    int status = calls->stream_create(&stream, work->engine, STREAM_IN_ORDER);
    for (int i = 0; i < next->count && !status; i++) {
        const argument *each = &next->arguments[i];
        bound[i].role = each->role;
        status = calls->memory_create(&bound[i].memory, each->descriptor, work->engine,
                                      addresses[each->slot]);
    }
    for (size_t i = 0; i < repeats && !status; i++) {
        status = calls->primitive_execute(next->primitive, stream, next->count, bound);
        if (!status)
            status = calls->stream_wait(stream);
    }
    for (int i = 0; i < next->count; i++)
        if (bound[i].memory)
            calls->memory_destroy(bound[i].memory);
    if (stream)
        calls->stream_destroy(stream);
    return status;
}

static void convert(const step *next, void *const *addresses) {
    const void *source = addresses[next->arguments[0].slot];
    void *target = addresses[next->arguments[1].slot];
    bfloat16_widen(source, target, next->widened);
    bfloat16_narrow(source, target, next->narrowed);
}

/* All blocks are taken before the first step, so that a refusal leaves the result untouched. */
int job_run(const job *work, inferpool_pool *pool, size_t repeats, void *const given[GIVEN_SLOTS]) {
    void *addresses[MAX_SLOTS] = {0}, *borrowed[MAX_SLOTS] = {0};
    memcpy((void *)addresses, (const void *)given, GIVEN_SLOTS * sizeof *addresses);
    int status = 0;
    for (int i = 0; i < MAX_SLOTS && !status; i++) {
        if (work->slots[i].bytes) {
            status = -(int)borrow(work, &work->slots[i], pool, &borrowed[i]);
            addresses[i] = borrowed[i];
        }
    }
    for (int i = 0; i < work->step_count && !status; i++) {
        if (work->steps[i].primitive)
            status = execute(work, &work->steps[i], addresses, repeats);
        else
            convert(&work->steps[i], addresses);
    }
    for (int i = 0; i < MAX_SLOTS; i++)
        if (borrowed[i])
            inferpool_free(pool, borrowed[i]);
    return status;
}
