#include "array_copies.h"

#include <dlfcn.h>

#include <cstring>

#include "kit/patching.h"
#include "symbols.h"

namespace {

using Release = void(void *data, size_t bytes, void *owner);

struct {
    void *(*new_tensor)(int type, const int64_t *shape, int rank, void *data, size_t bytes,
                        Release *release, void *owner);
    void *(*allocate_tensor)(int type, const int64_t *shape, int rank, size_t bytes);
    void *(*tensor_data)(const void *tensor);
    size_t (*item_bytes)(int type); /* 0 for the types that are not plain data */
} tensorflow;

const inferpool_pool *array_pool;

void *new_unshared_tensor(int type, const int64_t *shape, int rank, void *data, size_t bytes,
                          Release *release, void *owner) {
    if (bytes == 0 || !inferpool_owns(array_pool, data) || tensorflow.item_bytes(type) == 0)
        return tensorflow.new_tensor(type, shape, rank, data, bytes, release, owner);
    void *tensor = tensorflow.allocate_tensor(type, shape, rank, bytes);
    std::memcpy(tensorflow.tensor_data(tensor), data, bytes);
    release(data, bytes, owner);
    return tensor;
}

} // namespace

void copy_arrays_of(const inferpool_pool *pool) {
    array_pool = pool;
    bind(tensorflow.new_tensor, "TF_NewTensor");
    bind(tensorflow.allocate_tensor, "TF_AllocateTensor");
    bind(tensorflow.tensor_data, "TF_TensorData");
    bind(tensorflow.item_bytes, "TF_DataTypeSize");
    /* Which of these exist and convert arrays depends on the release. */
    for (const char *soname : {"libtensorflow_cc.so.2", "lib_pywrap_tensorflow_common.so",
                               "_pywrap_tensorflow_internal.so"})
        if (void *library = dlopen(soname, RTLD_LAZY | RTLD_NOLOAD))
            kit_redirect_import(library, "TF_NewTensor", as_slot(tensorflow.new_tensor),
                                as_slot(new_unshared_tensor));
}
