// The tables that follow from where the detector stands, and the sums that they must give.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "crew.hpp"
#include "kernels.hpp"

/// A coarse stage that estimates the background, and a fine one that integrates.
constexpr std::size_t stage_count = 2;

using Sums = std::array<unsigned long long, stage_count * bin_count>;

struct Geometry {
    struct Stage {
        std::vector<std::uint16_t> bins;
        std::vector<float> corrections;
    };

    Geometry(std::size_t rows, std::size_t columns);

    /// Moves the beam for `pass`. The tables keep their addresses and get other contents, which is
    /// what defeats a cache keyed by address.
    void calibrate(Crew &crew, std::size_t pass);

    /// The CPU's answer for one frame.
    Sums reference(const std::uint16_t *frame) const;

    std::size_t pixels() const { return height * width; }
    std::size_t table_bytes() const;

    std::size_t height, width;
    std::uint64_t version = 0;  // Changes whenever the tables do.
    std::vector<std::uint8_t> mask;
    std::array<Stage, stage_count> stages;
};
