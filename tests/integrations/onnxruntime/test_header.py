"""The shim's own declarations agree with ONNX Runtime's header."""

import os
import re
from pathlib import Path

import pytest

from support import run
from support.onnx_sessions import SHIM_SOURCES

pytestmark = pytest.mark.matrix

FUNCTIONS = {
    "message_of": "GetErrorMessage",
    "acquire_env": "CreateEnv",
    "create_domain": "CreateCustomOpDomain",
    "add_operator": "CustomOpDomain_Add",
    "add_domain": "AddCustomOpDomain",
    "create_cpu_memory_info": "CreateCpuMemoryInfo",
    "allocate_output": "KernelContext_GetOutput",
    "release_env": "ReleaseEnv",
    "release_status": "ReleaseStatus",
    "register_allocator": "RegisterAllocator",
    "unregister_allocator": "UnregisterAllocator",
    "parallel_for": "KernelContext_ParallelFor",
    "create_status": "CreateStatus",
    "code_of": "GetErrorCode",
    "register_arena": "CreateAndRegisterAllocator",
    "register_provider_arena": "CreateAndRegisterAllocatorV2",
    "register_device_allocator": "CreateSharedAllocator",
    "create_options": "CreateSessionOptions",
    "copy_options": "CloneSessionOptions",
    "release_options": "ReleaseSessionOptions",
    "disable_patterns": "DisableMemPattern",
    "disable_arena": "DisableCpuMemArena",
    "set_log_level": "SetSessionLogSeverityLevel",
    "set_threads": "SetIntraOpNumThreads",
    "add_entry": "AddSessionConfigEntry",
    "read_entry": "GetSessionConfigEntry",
    "add_cuda": "SessionOptionsAppendExecutionProvider_CUDA",
    "add_cuda_v2": "SessionOptionsAppendExecutionProvider_CUDA_V2",
    "add_rocm": "SessionOptionsAppendExecutionProvider_ROCM",
    "add_tensorrt": "SessionOptionsAppendExecutionProvider_TensorRT",
    "add_tensorrt_v2": "SessionOptionsAppendExecutionProvider_TensorRT_V2",
    "add_migraphx": "SessionOptionsAppendExecutionProvider_MIGraphX",
    "add_cann": "SessionOptionsAppendExecutionProvider_CANN",
    "add_provider": "SessionOptionsAppendExecutionProvider",
    "add_dnnl": "SessionOptionsAppendExecutionProvider_Dnnl",
    "add_openvino": "SessionOptionsAppendExecutionProvider_OpenVINO",
    "add_devices": "SessionOptionsAppendExecutionProvider_V2",
    "provider_of_device": "EpDevice_EpName",
    "disable_telemetry": "DisableTelemetryEvents",
    "load_file": "CreateSession",
    "load_bytes": "CreateSessionFromArray",
    "load_file_sharing_weights": "CreateSessionWithPrepackedWeightsContainer",
    "load_bytes_sharing_weights": "CreateSessionFromArrayWithPrepackedWeightsContainer",
    "release_session": "ReleaseSession",
    "run": "Run",
    "run_bound": "RunWithBinding",
    "bind_input": "BindInput",
    "clear_inputs": "ClearBoundInputs",
    "release_binding": "ReleaseIoBinding",
    "run_async": "RunAsync",
    "create_run_options": "CreateRunOptions",
    "set_run_verbosity": "RunOptionsSetRunLogVerbosityLevel",
    "set_run_log_level": "RunOptionsSetRunLogSeverityLevel",
    "set_run_tag": "RunOptionsSetRunTag",
    "add_run_adapter": "RunOptionsAddActiveLoraAdapter",
    "set_run_stream": "RunOptionsSetSyncStream",
    "add_run_entry": "AddRunConfigEntry",
    "set_terminate": "RunOptionsSetTerminate",
    "unset_terminate": "RunOptionsUnsetTerminate",
    "release_run_options": "ReleaseRunOptions",
    "wrap_tensor": "CreateTensorWithDataAsOrtValue",
    "is_tensor": "IsTensor",
    "data_of": "GetTensorMutableData",
    "layout_of": "GetTensorTypeAndShape",
    "element_type_of": "GetTensorElementType",
    "rank_of": "GetDimensionsCount",
    "lengths_of": "GetDimensions",
    "release_layout": "ReleaseTensorTypeAndShapeInfo",
    "memory_of": "GetTensorMemoryInfo",
    "device_kind_of": "MemoryInfoGetDeviceType",
    "release_value": "ReleaseValue",
}
FIELDS = {
    ("ApiBase", "OrtApiBase"): {"table_of_version": "GetApi", "version_text": "GetVersionString"},
    ("Allocator", "OrtAllocator"): {
        "version": "version",
        "allocate": "Alloc",
        "free": "Free",
        "info": "Info",
    },
    ("Operator", "OrtCustomOp"): {
        "version": "version",
        "create_kernel": "CreateKernel",
        "name": "GetName",
        "provider": "GetExecutionProviderType",
        "input_type": "GetInputType",
        "input_count": "GetInputTypeCount",
        "output_type": "GetOutputType",
        "output_count": "GetOutputTypeCount",
        "compute": "KernelCompute",
        "destroy_kernel": "KernelDestroy",
        "input_kind": "GetInputCharacteristic",
        "output_kind": "GetOutputCharacteristic",
    },
}
CONSTANTS = {
    "device_allocator": "OrtDeviceAllocator",
    "default_memory": "OrtMemTypeDefault",
    "log_warnings": "ORT_LOGGING_LEVEL_WARNING",
    "float32": "ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT",
    "int32": "ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32",
    "int64": "ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64",
    "boolean": "ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL",
    "float64": "ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE",
    "log_fatal": "ORT_LOGGING_LEVEL_FATAL",
    "failure": "ORT_FAIL",
    "cpu": "OrtMemoryInfoDeviceType_CPU",
    "required": "INPUT_OUTPUT_REQUIRED",
}

# Two types with the same `widths` are passed in the same way.
PRELUDE = """
#include <onnxruntime_c_api.h>
#include "ort.h"
template <typename T> constexpr size_t width = sizeof(T);
template <> constexpr size_t width<void> = 1;
template <typename... T> constexpr size_t digits() {
    size_t number = 0;
    return ((number = 10 * number + width<T>), ...);
}
template <typename R, typename... A> constexpr size_t widths(R (*)(A...)) {
    return digits<R, A...>();
}
template <size_t S, typename R, typename... A> constexpr size_t widths(ort::Function<S, R, A...>) {
    return digits<R, A...>();
}
constexpr size_t widths(uint32_t) { return 4; }
"""


def claims():
    for ours, theirs in FUNCTIONS.items():
        yield f"ort::{ours}.slot * sizeof(void *) == offsetof(OrtApi, {theirs})"
        yield f"widths(ort::{ours}) == widths(OrtApi{{}}.{theirs})"
    for (our_type, their_type), fields in FIELDS.items():
        for ours, theirs in fields.items():
            yield f"offsetof(ort::{our_type}, {ours}) == offsetof({their_type}, {theirs})"
            yield f"widths(ort::{our_type}{{}}.{ours}) == widths({their_type}{{}}.{theirs})"
    yield "sizeof(ort::Allocator) >= sizeof(OrtAllocator)"
    yield "sizeof(ort::Operator) >= sizeof(OrtCustomOp)"
    for ours, theirs in CONSTANTS.items():
        yield f"ort::{ours} == {theirs}"


def test_slots_layouts_and_constants():
    declared = re.findall(r"(\w+)\{\};", (SHIM_SOURCES / "ort.h").read_text())
    assert set(declared) - {"later"} == set(FUNCTIONS)
    (header,) = Path(os.environ["ORT_HEADERS"]).rglob("onnxruntime_c_api.h")
    source = PRELUDE + "".join(f"static_assert({claim});\n" for claim in claims())
    folders = [f"-I{header.parent}", f"-I{SHIM_SOURCES}"]
    run(["c++", "-std=c++17", "-fsyntax-only", *folders, "-x", "c++", "-"], input=source)
