// A custom op that returns 1,024 sevens, and never expects its allocation to fail.
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/op_kernel.h"

namespace {

struct Sevens : tensorflow::OpKernel {
    using OpKernel::OpKernel;

    void Compute(tensorflow::OpKernelContext *context) override {
        tensorflow::Tensor *output = nullptr;
        context->allocate_output(0, {1024}, &output).IgnoreError();
        output->flat<float>().setConstant(7);
    }
};

} // namespace

REGISTER_OP("Sevens").Output("sevens: float").SetIsStateful();
REGISTER_KERNEL_BUILDER(Name("Sevens").Device(tensorflow::DEVICE_CPU), Sevens);
