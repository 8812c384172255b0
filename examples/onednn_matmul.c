/* One oversized pool block takes the results of oneDNN matmuls of several shapes.
 * docs/onednn.md says how to build it. */
#include <stdio.h>
#include <stdlib.h>

#include <inferpool.h>
#include <inferpool_dnnl.h>

enum { DEPTH = 64, COLUMNS = 32, OUTPUT_BYTES = 65536 };

/* Both libraries return 0 for success. */
#define CHECK(call)                                                                                \
    do {                                                                                           \
        if (call) {                                                                                \
            fprintf(stderr, "%s failed. %s\n", #call, inferpool_last_error());                     \
            exit(1);                                                                               \
        }                                                                                          \
    } while (0)

static inferpool_pool *pool;
static dnnl_engine_t engine;
static dnnl_stream_t stream;

static dnnl_memory_desc_t matrix(dnnl_dim_t rows, dnnl_dim_t columns) {
    dnnl_memory_desc_t descriptor;
    dnnl_dims_t dims = {rows, columns};
    CHECK(dnnl_memory_desc_create_with_tag(&descriptor, 2, dims, dnnl_f32, dnnl_ab));
    return descriptor;
}

static dnnl_memory_t filled(const_dnnl_memory_desc_t descriptor, float value) {
    dnnl_memory_t memory;
    void *data;
    CHECK(inferpool_dnnl_memory_create(pool, descriptor, engine, &memory));
    CHECK(dnnl_memory_get_data_handle(memory, &data));
    for (size_t i = 0; i < dnnl_memory_desc_get_size(descriptor) / sizeof(float); i++)
        ((float *)data)[i] = value;
    return memory;
}

static void multiply(dnnl_memory_desc_t a, dnnl_memory_desc_t b, dnnl_memory_desc_t c,
                     dnnl_memory_t result) {
    dnnl_primitive_attr_t attributes;
    dnnl_primitive_desc_t description;
    dnnl_primitive_t primitive;
    dnnl_memory_t scratchpad;
    CHECK(dnnl_primitive_attr_create(&attributes));
    CHECK(dnnl_primitive_attr_set_scratchpad_mode(attributes, dnnl_scratchpad_mode_user));
    CHECK(dnnl_matmul_primitive_desc_create(&description, engine, a, b, NULL, c, attributes));
    CHECK(dnnl_primitive_create(&primitive, description));
    CHECK(inferpool_dnnl_scratchpad_create(pool, description, &scratchpad));

    dnnl_exec_arg_t arguments[] = {{DNNL_ARG_SRC, filled(a, 2)},
                                   {DNNL_ARG_WEIGHTS, filled(b, 3)},
                                   {DNNL_ARG_SCRATCHPAD, scratchpad},
                                   {DNNL_ARG_DST, result}};
    CHECK(dnnl_primitive_execute(primitive, stream, 4, arguments));
    CHECK(dnnl_stream_wait(stream));

    for (int i = 0; i < 3; i++)
        CHECK(inferpool_dnnl_memory_destroy(pool, arguments[i].memory));
    dnnl_primitive_destroy(primitive);
    dnnl_primitive_desc_destroy(description);
    dnnl_primitive_attr_destroy(attributes);
}

static void serve(int rows, float *output) {
    dnnl_memory_desc_t a = matrix(rows, DEPTH);
    dnnl_memory_desc_t b = matrix(DEPTH, COLUMNS);
    dnnl_memory_desc_t c = matrix(rows, COLUMNS);
    dnnl_memory_t result;
    if (inferpool_dnnl_memory_wrap(pool, output, c, engine, &result) == dnnl_success) {
        multiply(a, b, c, result);
        printf("%d rows: the last value is %g\n", rows, output[rows * COLUMNS - 1]);
        dnnl_memory_destroy(result);
    } else {
        printf("%d rows: too large for the block\n", rows);
    }
    dnnl_memory_desc_destroy(a);
    dnnl_memory_desc_destroy(b);
    dnnl_memory_desc_destroy(c);
}

int main(void) {
    const char *settings[] = {"limit", "64MiB", NULL};
    void *output;
    CHECK(inferpool_create(settings, &pool));
    CHECK(inferpool_allocate(pool, OUTPUT_BYTES, 0, INFERPOOL_UNTAGGED, &output));
    CHECK(dnnl_engine_create(&engine, dnnl_cpu, 0));
    CHECK(dnnl_stream_create(&stream, engine, dnnl_stream_default_flags));

    for (int rows = 1; rows <= 4096; rows *= 16)
        serve(rows, output);

    dnnl_stream_destroy(stream);
    dnnl_engine_destroy(engine);
    CHECK(inferpool_free(pool, output));
    inferpool_stats stats = {.struct_size = sizeof stats};
    CHECK(inferpool_get_stats(pool, &stats, NULL, 0));
    printf("%llu bytes are still live\n", (unsigned long long)stats.live_bytes);
    inferpool_release(pool);
    return 0;
}
