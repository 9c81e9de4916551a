// The card, as every program of the suite uses it: card 0, in its primary context.
#pragma once

#include <cuda.h>

#include <cstddef>

constexpr std::size_t KiB = 1024, MiB = 1024 * KiB, GiB = 1024 * MiB;

[[noreturn]] void fail(CUresult result, const char *doing);

inline void check(CUresult result, const char *doing) {
    if (result != CUDA_SUCCESS) fail(result, doing);
}

inline CUdeviceptr address(const void *pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }
inline void *pointer(CUdeviceptr address) { return reinterpret_cast<void *>(address); }

/// Starts the card if need be, and makes it the calling thread's.
void use_card();

/// Streams are made on first use and never destroyed, which some peers require.
CUstream numbered_stream(std::size_t number);

void *host_alloc(std::size_t bytes);
void *device_alloc(std::size_t bytes);

/// Launches a one-thread kernel that runs for this long.
void launch_spin(CUstream stream, unsigned long long nanoseconds);
