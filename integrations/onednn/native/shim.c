/* Runs a primitive in one call from Python, and holds the Graph API's callbacks. */
#define INFERPOOL_PRIVATE_WITHOUT_DNNL
#include "inferpool_dnnl.h"

#include "calls.h"

#define EXPORT __attribute__((visibility("default")))

/* The result, three inputs and the scratchpad. */
enum { MAX_OPERANDS = 5 };

/* These two are mirrored in _primitive.py. */
typedef struct operand {
    const void *descriptor;
    size_t bytes;
    int role;
    bool filled; /* whether a block that stands in for the operand is set to `filler` */
    float filler;
} operand;

typedef struct job {
    const onednn_calls *calls;
    void *engine;
    const void *primitive;
    inferpool_tag tag;
    int count;
    operand operands[MAX_OPERANDS];
} job;

static inferpool_status stand_in(const job *work, const operand *missing, inferpool_pool *pool,
                                 void **block) {
    inferpool_status status = inferpool_allocate(pool, missing->bytes, 0, work->tag, block);
    if (status == INFERPOOL_OK && missing->filled)
        for (size_t i = 0; i < missing->bytes / sizeof(float); i++)
            ((float *)*block)[i] = missing->filler;
    return status;
}

/* Memory objects and the stream belong to this call, so threads can share the primitive. */
static int execute(const job *work, void *const *addresses, size_t repeats) {
    const onednn_calls *calls = work->calls;
    bound_argument arguments[MAX_OPERANDS] = {0};
    void *stream = NULL;
    int status = calls->stream_create(&stream, work->engine, STREAM_IN_ORDER);
    for (int i = 0; i < work->count && !status; i++) {
        arguments[i].role = work->operands[i].role;
        status = calls->memory_create(&arguments[i].memory, work->operands[i].descriptor,
                                      work->engine, addresses[i]);
    }
    for (size_t i = 0; i < repeats && !status; i++) {
        status = calls->primitive_execute(work->primitive, stream, work->count, arguments);
        if (!status)
            status = calls->stream_wait(stream);
    }
    for (int i = 0; i < work->count; i++)
        if (arguments[i].memory)
            calls->memory_destroy(arguments[i].memory);
    if (stream)
        calls->stream_destroy(stream);
    return status;
}

/* An operand without an address gets a block of the pool for the length of the call.
 * Returns oneDNN's status, or the pool's negated. */
EXPORT int inferpool_onednn_run(const job *work, inferpool_pool *pool, size_t repeats, void *result,
                                void *first, void *second, void *third) {
    void *addresses[MAX_OPERANDS] = {result, first, second, third};
    void *borrowed[MAX_OPERANDS] = {0};
    int status = 0;
    for (int i = 0; i < work->count && !status; i++) {
        if (!addresses[i]) {
            status = -(int)stand_in(work, &work->operands[i], pool, &borrowed[i]);
            addresses[i] = borrowed[i];
        }
    }
    if (!status)
        status = execute(work, addresses, repeats);
    for (int i = 0; i < work->count; i++)
        if (borrowed[i])
            inferpool_free(pool, borrowed[i]);
    return status;
}

EXPORT void *inferpool_onednn_graph_allocate(size_t size, size_t alignment) {
    return inferpool_private_dnnl_allocate(size, alignment);
}

EXPORT void inferpool_onednn_graph_free(void *block) {
    inferpool_private_dnnl_free(block);
}
