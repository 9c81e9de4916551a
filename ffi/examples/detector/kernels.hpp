// What the GPU does with a frame. kernels.cu has the kernels, and kernels_twin.cpp their CPU twins
// for the simulated driver, which runs none.
#pragma once

#include <cuda.h>

#include <cstddef>
#include <cstdint>

constexpr std::size_t bin_count = 1024;

/// One stage's work. Every pointer is to device memory.
struct StageJob {
    std::size_t pixels;
    const std::uint16_t *frame;
    const std::uint8_t *mask;
    const std::uint16_t *bins;
    const float *corrections;  // Each is below 4.
    std::uint32_t *corrected;
    unsigned long long *sums;  // Integers, so that the order of adding cannot change them.
};

/// Queues the correction of each unmasked pixel, and its addition to its radial bin.
void launch_stage(const StageJob &job, CUstream stream);

extern const bool kernels_are_simulated;
