// ONNX Runtime on the pool through its C API, for a host that the malloc library cannot reach.
// Usage: host MODEL COLUMNS ROWS...  Runs a model with one float input "x" of [rows, columns]
// and an output "y", once for each ROWS. INFERPOOL_LIMIT and the other variables apply.
#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <vector>

#include <inferpool.h>
#include <onnxruntime_c_api.h>

static const OrtApi *ort;
static inferpool_pool *pool;
static OrtMemoryInfo *cpu;

static void check(OrtStatus *status) {
    if (status) {
        std::fprintf(stderr, "%s\n", ort->GetErrorMessage(status));
        std::exit(1);
    }
}

// ONNX Runtime crashes on a null block, but turns an exception into the run's error.
static void *allocate(OrtAllocator *, size_t size) {
    void *block = nullptr;
    if (inferpool_allocate(pool, size, 64, INFERPOOL_UNTAGGED, &block) != INFERPOOL_OK)
        throw std::runtime_error(inferpool_last_error());
    return block;
}

static OrtSession *open_session(OrtEnv *env, const char *model) {
    OrtSessionOptions *options;
    OrtSession *session;
    check(ort->CreateSessionOptions(&options));
    check(ort->AddSessionConfigEntry(options, "session.use_env_allocators", "1"));
    // A pattern is one block for the whole run, and larger than what is ever live.
    check(ort->DisableMemPattern(options));
    // An exception from inside a parallel loop hangs the process, and a few operators allocate
    // there. With more threads, give no limit, or fall back to malloc instead of throwing.
    check(ort->SetIntraOpNumThreads(options, 1));
    check(ort->CreateSession(env, model, options, &session));
    ort->ReleaseSessionOptions(options);
    return session;
}

static void run(OrtSession *session, int64_t rows, int64_t columns) {
    std::vector<float> ones(rows * columns, 1);
    const int64_t shape[] = {rows, columns};
    const char *input_name = "x", *output_name = "y";
    OrtValue *input, *output = nullptr;
    check(ort->CreateTensorWithDataAsOrtValue(cpu, ones.data(), ones.size() * sizeof(float), shape,
                                              2, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, &input));
    if (OrtStatus *failure =
            ort->Run(session, nullptr, &input_name, &input, 1, &output_name, 1, &output)) {
        std::printf("failed: %s\n", ort->GetErrorMessage(failure));
        ort->ReleaseStatus(failure);
    } else {
        void *values;
        check(ort->GetTensorMutableData(output, &values));
        std::printf("y[0] = %g, in a block of %zu bytes\n", *static_cast<float *>(values),
                    inferpool_usable_size(pool, values));
        ort->ReleaseValue(output);
    }
    ort->ReleaseValue(input);
}

int main(int count, char **arguments) {
    if (count < 4 || inferpool_default(&pool) != INFERPOOL_OK) {
        std::fprintf(stderr, "%s\n",
                     count < 4 ? "usage: host MODEL COLUMNS ROWS..." : inferpool_last_error());
        return 2;
    }
    ort = OrtGetApiBase()->GetApi(ORT_API_VERSION);
    OrtEnv *env;
    check(ort->CreateEnv(ORT_LOGGING_LEVEL_FATAL, "host", &env));
    check(ort->DisableTelemetryEvents(env));
    check(ort->CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &cpu));

    OrtAllocator allocator{};
    allocator.version = 17; // later versions add calls that the pool does not need
    allocator.Alloc = allocate;
    allocator.Free = [](OrtAllocator *, void *block) { inferpool_free(pool, block); };
    allocator.Info = [](const OrtAllocator *) -> const OrtMemoryInfo * { return cpu; };
    check(ort->RegisterAllocator(env, &allocator));

    OrtSession *session = open_session(env, arguments[1]);
    for (int i = 3; i < count; i++)
        run(session, std::atoll(arguments[i]), std::atoll(arguments[2]));
    ort->ReleaseSession(session);
    ort->ReleaseEnv(env);
    ort->ReleaseMemoryInfo(cpu);
}
