// The little of CUDA's driver API that every run needs.
#pragma once

#include <cuda.h>

#include <cstddef>
#include <memory>
#include <stdexcept>
#include <string>

inline void check(CUresult result, const char *doing) {
    if (result == CUDA_SUCCESS) return;
    const char *name = "an unknown error";
    cuGetErrorName(result, &name);
    throw std::runtime_error(std::string("CUDA failed ") + doing + ": " + name);
}

inline CUdeviceptr address(const void *device_pointer) {
    return reinterpret_cast<CUdeviceptr>(device_pointer);
}

struct DeviceFree {
    void operator()(const void *memory) const { cuMemFree(address(memory)); }
};

template <class T>
using DeviceArray = std::unique_ptr<T[], DeviceFree>;

template <class T>
DeviceArray<T> device_array(std::size_t count) {
    CUdeviceptr memory = 0;
    check(cuMemAlloc(&memory, count * sizeof(T)), "to allocate device memory");
    return DeviceArray<T>(reinterpret_cast<T *>(memory));
}

/// A card's primary context, which is the one that the CUDA runtime uses too.
class Card {
  public:
    explicit Card(int ordinal) {
        check(cuDeviceGet(&device_, ordinal), "to find a card");
        check(cuDevicePrimaryCtxRetain(&context_, device_), "to start a card");
    }
    Card(const Card &) = delete;
    Card &operator=(const Card &) = delete;
    ~Card() { cuDevicePrimaryCtxRelease(device_); }

    void make_current() const { check(cuCtxSetCurrent(context_), "to select a card"); }

    std::string name() const {
        char text[128];
        check(cuDeviceGetName(text, sizeof text, device_), "to name a card");
        return text;
    }

    /// Leaves the card current.
    std::size_t used_bytes() const {
        std::size_t free = 0, total = 0;
        make_current();
        check(cuMemGetInfo(&free, &total), "to measure device memory");
        return total - free;
    }

  private:
    CUdevice device_ = 0;
    CUcontext context_ = nullptr;
};
