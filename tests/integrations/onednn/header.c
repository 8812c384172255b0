/* The memory functions of inferpool_dnnl.h. Built as C and as C++. */
#include <assert.h>
#include <stdio.h>
#include <string.h>

#include <inferpool_dnnl.h>

static inferpool_pool *pool;
static dnnl_engine_t engine;

static uint64_t tagged_bytes(void) {
    inferpool_tag tag;
    uint64_t by_tag[32];
    inferpool_stats stats;
    stats.struct_size = sizeof stats;
    assert(!inferpool_tag_named("onednn", &tag));
    assert(!inferpool_get_stats(pool, &stats, by_tag, 32));
    return by_tag[tag];
}

static dnnl_memory_desc_t image(dnnl_dim_t n, dnnl_dim_t c, dnnl_dim_t side,
                                dnnl_format_tag_t tag) {
    dnnl_memory_desc_t descriptor;
    dnnl_dims_t dims = {n, c, side, side};
    assert(!dnnl_memory_desc_create_with_tag(&descriptor, 4, dims, dnnl_f32, tag));
    return descriptor;
}

static dnnl_status_t wrap(void *block, const_dnnl_memory_desc_t descriptor) {
    dnnl_memory_t memory = NULL;
    dnnl_status_t status = inferpool_dnnl_memory_wrap(pool, block, descriptor, engine, &memory);
    assert((status == dnnl_success) == (memory != NULL));
    dnnl_memory_destroy(memory);
    return status;
}

static void wrapping_checks_capacity(void) {
    void *block;
    float foreign[256];
    dnnl_memory_desc_t plain = image(1, 3, 8, dnnl_nchw), part;
    assert(!inferpool_allocate(pool, 1024, 0, INFERPOOL_UNTAGGED, &block));
    assert(wrap(block, plain) == dnnl_success);
    assert(wrap(block, image(1, 4, 8, dnnl_nchw)) == dnnl_success);
    assert(wrap(block, image(0, 4, 8, dnnl_nchw)) == dnnl_success);
    assert(wrap(block, image(1, 3, 8, dnnl_nChw8c)) == dnnl_invalid_arguments);
    assert(wrap(block, image(1, 3, 8, dnnl_format_tag_any)) == dnnl_invalid_arguments);
    assert(wrap(block, image(DNNL_RUNTIME_DIM_VAL, 3, 8, dnnl_nchw)) == dnnl_invalid_arguments);
    assert(wrap(block, NULL) == dnnl_invalid_arguments);
    assert(wrap(foreign, plain) == dnnl_invalid_arguments);

    dnnl_dims_t dims = {1, 3, 8, 8}, offsets = {99, 0, 0, 0};
    assert(!dnnl_memory_desc_create_submemory(&part, image(100, 3, 8, dnnl_nchw), dims, offsets));
    assert(wrap(block, part) == dnnl_invalid_arguments);

    assert(!inferpool_free(pool, block));
    assert(wrap(block, plain) == dnnl_invalid_arguments);
}

static void padding_is_zero_in_a_reused_block(void) {
    for (int round = 0; round < 2; round++) {
        dnnl_memory_t memory;
        void *data;
        assert(!inferpool_dnnl_memory_create(pool, image(1, 3, 8, dnnl_nChw8c), engine, &memory));
        assert(tagged_bytes() == 2048);
        assert(!dnnl_memory_get_data_handle(memory, &data));
        for (int i = 0; i < 512; i++)
            assert(i % 8 < 3 || ((float *)data)[i] == 0);
        memset(data, 0x7f, 2048);
        assert(!inferpool_dnnl_memory_destroy(pool, memory));
        assert(tagged_bytes() == 0);
    }
}

static void refusals_and_empty_memory(void) {
    dnnl_memory_t memory = NULL;
    assert(inferpool_dnnl_memory_create(pool, image(64, 64, 64, dnnl_nchw), engine, &memory) ==
           dnnl_out_of_memory);
    assert(!memory && strstr(inferpool_last_error(), "refused"));
    assert(!inferpool_dnnl_memory_destroy(pool, memory));
    assert(!inferpool_dnnl_memory_create(pool, image(0, 3, 8, dnnl_nchw), engine, &memory));
    assert(!inferpool_dnnl_memory_destroy(pool, memory));
}

static dnnl_primitive_desc_t convolution(dnnl_scratchpad_mode_t mode) {
    dnnl_primitive_attr_t attributes;
    dnnl_primitive_desc_t description;
    dnnl_dims_t ones = {1, 1}, zeros = {0, 0};
    assert(!dnnl_primitive_attr_create(&attributes));
    assert(!dnnl_primitive_attr_set_scratchpad_mode(attributes, mode));
    assert(!dnnl_convolution_forward_primitive_desc_create(
        &description, engine, dnnl_forward_inference, dnnl_convolution_direct,
        image(1, 4, 8, dnnl_nchw), image(6, 4, 3, dnnl_oihw), NULL, image(1, 6, 6, dnnl_nchw), ones,
        zeros, zeros, zeros, attributes));
    return description;
}

static void scratchpads(void) {
    dnnl_memory_t memory;
    dnnl_primitive_desc_t description = convolution(dnnl_scratchpad_mode_user);
    size_t size = dnnl_memory_desc_get_size(
        dnnl_primitive_desc_query_md(description, dnnl_query_scratchpad_md, 0));
    assert(!inferpool_dnnl_scratchpad_create(pool, description, &memory));
    assert(size > 0 && tagged_bytes() == size);
    assert(!inferpool_dnnl_memory_destroy(pool, memory));
    assert(inferpool_dnnl_scratchpad_create(pool, convolution(dnnl_scratchpad_mode_library),
                                            &memory) == dnnl_invalid_arguments);
    assert(inferpool_dnnl_scratchpad_create(pool, NULL, &memory) == dnnl_invalid_arguments);
    assert(tagged_bytes() == 0);
}

int main(void) {
    const char *settings[] = {"limit", "16MiB", NULL};
    assert(!inferpool_create(settings, &pool));
    assert(!dnnl_engine_create(&engine, dnnl_cpu, 0));
    wrapping_checks_capacity();
    padding_is_zero_in_a_reused_block();
    refusals_and_empty_memory();
    scratchpads();
    puts("passed");
    return 0;
}
