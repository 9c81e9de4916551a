#include "gpu.hpp"

#include <mutex>
#include <stdexcept>
#include <string>
#include <vector>

void fail(CUresult result, const char *doing) {
    const char *name = "an unknown error";
    cuGetErrorName(result, &name);
    throw std::runtime_error(std::string("CUDA failed to ") + doing + ": " + name);
}

void use_card() {
    static const CUcontext context = [] {
        CUcontext primary = nullptr;
        check(cuInit(0), "start");
        check(cuDevicePrimaryCtxRetain(&primary, 0), "start the card");
        return primary;
    }();
    check(cuCtxSetCurrent(context), "select the card");
}

CUstream numbered_stream(std::size_t number) {
    static std::mutex mutex;
    static std::vector<CUstream> streams;
    const std::lock_guard lock(mutex);
    while (streams.size() <= number) {
        check(cuStreamCreate(&streams.emplace_back(), CU_STREAM_NON_BLOCKING), "make a stream");
    }
    return streams[number];
}

void *host_alloc(std::size_t bytes) {
    void *memory = nullptr;
    check(cuMemHostAlloc(&memory, bytes, CU_MEMHOSTALLOC_PORTABLE), "pin memory");
    return memory;
}

void *device_alloc(std::size_t bytes) {
    CUdeviceptr memory = 0;
    check(cuMemAlloc(&memory, bytes), "allocate device memory");
    return pointer(memory);
}
