// pinlane's copies of pageable memory, beside the driver's and beside a copy of pinned memory.
#include <algorithm>
#include <array>
#include <cstring>

#include "pinlane_suite.hpp"
#include "timing.hpp"

namespace {

constexpr std::size_t largest = 640 * MiB;

/// Made once, and left for the end of the process.
struct Memory {
    std::size_t bytes = scaled(largest);
    void *pageable = std::memset(new char[bytes], 0x5a, bytes);
    void *pinned = std::memset(host_alloc(bytes), 0x5a, bytes);
    void *device = device_alloc(bytes);
};

enum class Direction { upload, download };

struct Way {
    const char *figure;
    std::function<void()> copy;
    std::vector<double> times = {};
};

/// The time until a copy has arrived. Short ones are repeated.
double time_ns(const Way &way) {
    const Stopwatch watch;
    int copies = 0;
    do {
        way.copy();
        ++copies;
    } while (watch.seconds() < 0.002);
    return 1e9 * watch.seconds() / copies;
}

Figures copies(Direction direction, std::size_t bytes) {
    static const Memory memory;
    const CUstream stream = numbered_stream(0);
    const bool is_upload = direction == Direction::upload;
    const auto wait = [&] { check(cuStreamSynchronize(stream), "copy"); };
    const auto by_pinlane = [&] {
        check_status(
            is_upload ? pinlane_upload(nullptr, memory.device, memory.pageable, bytes, stream)
                      : pinlane_download(nullptr, memory.pageable, memory.device, bytes, stream));
        // A download has arrived when the call returns.
        if (is_upload) wait();
    };
    const auto by_driver = [&](void *host) {
        check(is_upload ? cuMemcpyHtoDAsync(address(memory.device), host, bytes, stream)
                        : cuMemcpyDtoHAsync(host, address(memory.device), bytes, stream),
              "queue a copy");
        wait();
    };
    std::array<Way, 3> ways{{{"ns", by_pinlane},
                             {"pageable_ns", [&] { by_driver(memory.pageable); }},
                             {"pinned_ns", [&] { by_driver(memory.pinned); }}}};
    time_ns(ways[0]);

    // A shared host's memory bandwidth drifts, so the ways take turns, in a changing order.
    const Stopwatch all;
    for (int round = 0; round < 5 || (round < 9 && all.seconds() < 0.6); ++round) {
        for (std::size_t turn = 0; turn < ways.size(); ++turn) {
            Way &way = ways[(round + turn) % ways.size()];
            way.times.push_back(time_ns(way));
        }
    }
    const auto [fastest, slowest] = std::minmax_element(ways[0].times.begin(), ways[0].times.end());
    Figures figures{{"bytes", bytes}, {"fastest_ns", *fastest}, {"slowest_ns", *slowest}};
    for (const Way &way : ways) figures.emplace_back(way.figure, median(way.times));
    return figures;
}

}  // namespace

void add_copies(Suite &suite) {
    for (const Direction direction : {Direction::upload, Direction::download}) {
        for (const std::size_t bytes :
             {4 * KiB, 64 * KiB, MiB, 4 * MiB, 16 * MiB, 64 * MiB, 256 * MiB, largest}) {
            const std::string size = bytes < MiB ? std::to_string(bytes / KiB) + "KiB"
                                                 : std::to_string(bytes / MiB) + "MiB";
            suite.push_back({(direction == Direction::upload ? "upload-" : "download-") + size,
                             "pinlane copy", Guarantee::pageable,
                             [=] { return copies(direction, scaled(bytes)); }});
        }
    }
}
