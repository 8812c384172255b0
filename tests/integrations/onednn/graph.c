/* A library for the tests: compiles and runs one-op graphs with a given allocator. */
#include <inferpool_dnnl.h>

#define TRY(call)                                                                                  \
    do {                                                                                           \
        if (call)                                                                                  \
            return __LINE__;                                                                       \
    } while (0)

dnnl_graph_allocator_t header_allocator(void) {
    dnnl_graph_allocator_t allocator = NULL;
    inferpool_dnnl_graph_allocator_create(&allocator);
    return allocator;
}

static int make_convolution(dnnl_graph_op_t *op) {
    const int64_t ones[] = {1, 1}, zeros[] = {0, 0};
    TRY(dnnl_graph_op_create(op, 9, dnnl_graph_op_convolution, "convolution"));
    TRY(dnnl_graph_op_set_attr_s64(*op, dnnl_graph_op_attr_strides, ones, 2));
    TRY(dnnl_graph_op_set_attr_s64(*op, dnnl_graph_op_attr_dilations, ones, 2));
    TRY(dnnl_graph_op_set_attr_s64(*op, dnnl_graph_op_attr_pads_begin, zeros, 2));
    TRY(dnnl_graph_op_set_attr_s64(*op, dnnl_graph_op_attr_pads_end, zeros, 2));
    TRY(dnnl_graph_op_set_attr_str(*op, dnnl_graph_op_attr_data_format, "NCX", 3));
    TRY(dnnl_graph_op_set_attr_str(*op, dnnl_graph_op_attr_weights_format, "OIX", 3));
    return 0;
}

/* One input is a ReLU and two are a convolution. The result is last in `shapes` and `data`.
 * Returns 0, or the line that failed. */
int run_partition(dnnl_graph_allocator_t allocator, size_t inputs, const int64_t (*shapes)[4],
                  void **data) {
    dnnl_engine_t engine;
    dnnl_stream_t stream;
    dnnl_graph_op_t op;
    dnnl_graph_partition_t partition;
    dnnl_graph_compiled_partition_t compiled;
    dnnl_graph_logical_tensor_t logical[3];
    const dnnl_graph_logical_tensor_t *ports[] = {&logical[0], &logical[1], &logical[2]};
    dnnl_graph_tensor_t tensors[3];

    TRY(dnnl_graph_make_engine_with_allocator(&engine, dnnl_cpu, 0, allocator));
    TRY(dnnl_stream_create(&stream, engine, dnnl_stream_default_flags));
    TRY(inputs == 2 ? make_convolution(&op)
                    : (int)dnnl_graph_op_create(&op, 9, dnnl_graph_op_relu, "relu"));
    for (size_t i = 0; i <= inputs; i++) {
        dnnl_dims_t dims = {shapes[i][0], shapes[i][1], shapes[i][2], shapes[i][3]};
        TRY(dnnl_graph_logical_tensor_init_with_dims(&logical[i], i, dnnl_f32, 4, dims,
                                                     dnnl_graph_layout_type_strided,
                                                     dnnl_graph_tensor_property_variable));
        TRY((i < inputs ? dnnl_graph_op_add_input : dnnl_graph_op_add_output)(op, &logical[i]));
        TRY(dnnl_graph_tensor_create(&tensors[i], &logical[i], engine, data[i]));
    }
    TRY(dnnl_graph_partition_create_with_op(&partition, op, dnnl_cpu));
    TRY(dnnl_graph_compiled_partition_create(&compiled, partition));
    TRY(dnnl_graph_partition_compile(partition, compiled, inputs, ports, 1, ports + inputs,
                                     engine));
    const_dnnl_graph_tensor_t *bound = (const_dnnl_graph_tensor_t *)tensors;
    TRY(dnnl_graph_compiled_partition_execute(compiled, stream, inputs, bound, 1, bound + inputs));
    TRY(dnnl_stream_wait(stream));

    for (size_t i = 0; i <= inputs; i++)
        dnnl_graph_tensor_destroy(tensors[i]);
    dnnl_graph_compiled_partition_destroy(compiled);
    dnnl_graph_partition_destroy(partition);
    dnnl_graph_op_destroy(op);
    dnnl_stream_destroy(stream);
    /* The engine stays: oneDNN's cache of compiled partitions may still point to it. */
    return 0;
}
