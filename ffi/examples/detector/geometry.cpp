#include "geometry.hpp"

#include <cmath>

Geometry::Geometry(std::size_t rows, std::size_t columns)
    : height(rows), width(columns), mask(pixels()) {
    for (Stage &stage : stages) {
        stage.bins.resize(pixels());
        stage.corrections.resize(pixels());
    }
}

void Geometry::calibrate(Crew &crew, std::size_t pass) {
    const float shift = 0.07f * static_cast<float>(pass);
    const float beam_x = 0.48f + shift, beam_y = 0.51f - shift;
    crew.share_out(height, [&](std::size_t first_row, std::size_t end_row) {
        for (std::size_t y = first_row; y < end_row; ++y) {
            const float dy = static_cast<float>(y) / static_cast<float>(height) - beam_y;
            for (std::size_t x = 0, i = y * width; x < width; ++x, ++i) {
                const float dx = static_cast<float>(x) / static_cast<float>(width) - beam_x;
                const float radius = std::sqrt(dx * dx + dy * dy);  // Below 1.
                const bool in_module_gap = x % 1040 >= 1028 || y % 550 >= 512;
                const bool behind_beam_stop = radius < 0.02f;
                const auto bin = static_cast<std::uint16_t>(radius * bin_count);

                mask[i] = in_module_gap || behind_beam_stop;
                stages[0].bins[i] = bin / 8;
                stages[0].corrections[i] = 1 + 0.5f * dx * dx;  // Polarisation.
                stages[1].bins[i] = bin;
                stages[1].corrections[i] = 1 + 1.5f * radius * radius;  // Solid angle.
            }
        }
    });
    ++version;
}

Sums Geometry::reference(const std::uint16_t *frame) const {
    Sums sums{};
    for (std::size_t s = 0; s < stage_count; ++s) {
        const Stage &stage = stages[s];
        for (std::size_t i = 0; i < pixels(); ++i) {
            if (mask[i]) continue;
            sums[s * bin_count + stage.bins[i]] +=
                static_cast<std::uint32_t>(frame[i] * stage.corrections[i]);
        }
    }
    return sums;
}

std::size_t Geometry::table_bytes() const {
    return pixels() * (sizeof mask[0] + stage_count * (sizeof(std::uint16_t) + sizeof(float)));
}
