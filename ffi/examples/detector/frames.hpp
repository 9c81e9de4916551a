// The 16-bit images that the detector delivers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "crew.hpp"

struct Frames {
    std::size_t count, height, width;
    std::shared_ptr<const std::uint16_t> data;  // Ordinary, pageable memory.

    std::size_t pixels() const { return height * width; }
    const std::uint16_t *operator[](std::size_t frame) const {
        return data.get() + frame * pixels();
    }
};

/// Faint noise with a few bright spots, the same on every run.
Frames generate_frames(Crew &crew, std::size_t count, std::size_t height, std::size_t width);

/// Maps a NumPy file of uint16 with shape (frames, height, width) or (height, width).
Frames read_npy(const std::string &path);
