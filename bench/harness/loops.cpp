// The workloads that take and free without a pause. Each thread has a stream of its own.
#include <algorithm>
#include <array>
#include <atomic>

#include "script.hpp"
#include "suite.hpp"
#include "timing.hpp"

namespace {

/// A new allocator, and the streams that it has been told of.
struct Rig {
    Rig(const Contender &contender, int thread_count, int stream_count)
        : allocator(contender.make()),
          is_on_device(contender.is_on_device()),
          usual_bytes(is_on_device ? 256 * KiB : 64 * KiB),
          threads(is_simulated() ? std::min(thread_count, 4) : thread_count) {
        for (int number = 0; number < stream_count; ++number) {
            allocator->expect(streams.emplace_back(numbered_stream(number)));
        }
    }

    Figures time(const std::function<Rounds(int thread)> &prepare) const {
        return time_rounds(threads, prepare, [this] { return allocator->peak_bytes(); });
    }

    std::unique_ptr<Allocator> allocator;
    bool is_on_device;
    std::size_t usual_bytes;
    int threads;
    std::vector<CUstream> streams;
};

Figures one_size(const Rig &rig) {
    return rig.time([&](int thread) -> Rounds {
        const CUstream stream = rig.streams[thread];
        rig.allocator->alloc_and_free(rig.usual_bytes, stream, 1);
        return [&rig, stream](int times) {
            rig.allocator->alloc_and_free(rig.usual_bytes, stream, times);
            return times;
        };
    });
}

Figures streams_in_turn(const Rig &rig) {
    return rig.time([&](int) -> Rounds {
        return [&rig, next = std::size_t{0}](int times) mutable {
            for (int done = 0; done < times; ++done) {
                rig.allocator->alloc_and_free(rig.usual_bytes, rig.streams[next], 1);
                if (++next == rig.streams.size()) next = 0;
            }
            return times;
        };
    });
}

Figures scripted(const Rig &rig, const std::function<Script(int thread)> &script) {
    return rig.time([&](int thread) -> Rounds {
        auto player = std::make_shared<Player>(script(thread), *rig.allocator, rig.streams[thread]);
        return [player](int times) { return player->play(times); };
    });
}

Figures mixed(const Rig &rig) {
    return scripted(rig, [&](int thread) { return mixed_sizes(256 / rig.threads, thread + 1); });
}

/// Buffers on their way from one thread to one other.
class Conveyor {
  public:
    bool is_full() const { return put_ - taken_ == buffers_.size(); }
    bool is_empty() const { return put_ == taken_; }

    void put(const Buffer &buffer) {
        buffers_[put_ % buffers_.size()] = buffer;
        put_.store(put_ + 1, std::memory_order_release);
    }

    Buffer take() {
        const Buffer buffer = buffers_[taken_ % buffers_.size()];
        taken_.store(taken_ + 1, std::memory_order_release);
        return buffer;
    }

  private:
    std::array<Buffer, 64> buffers_;
    alignas(128) std::atomic<std::size_t> put_{0};
    alignas(128) std::atomic<std::size_t> taken_{0};
};

/// The threads form a ring, and each frees what the one before it took, on the taker's stream.
Figures handed_over(const Rig &rig) {
    std::vector<Conveyor> conveyors(rig.threads);
    const auto take = [&](int taker) {
        if (conveyors[taker].is_full()) return false;
        conveyors[taker].put(rig.allocator->alloc(rig.usual_bytes, rig.streams[taker]));
        return true;
    };
    const auto free = [&](int taker) {
        if (conveyors[taker].is_empty()) return false;
        rig.allocator->free(conveyors[taker].take(), rig.streams[taker]);
        return true;
    };
    const Figures figures = rig.time([&](int thread) -> Rounds {
        while (take(thread)) continue;
        return [&, thread, previous = (thread + rig.threads - 1) % rig.threads](int times) {
            int freed = 0;
            for (int tried = 0; tried < times; ++tried) {
                take(thread);
                freed += free(previous);
            }
            return freed;
        };
    });
    for (int taker = 0; taker < rig.threads; ++taker) {
        while (free(taker)) continue;
    }
    return figures;
}

/// Each buffer is freed while an upload from it, or into it, is still queued.
Figures copies_in_flight(const Rig &rig) {
    constexpr std::size_t bytes = 64 * KiB, most_in_flight = 16;
    static void *const host = host_alloc(bytes), *const device = device_alloc(bytes);
    return rig.time([&](int thread) -> Rounds {
        return [&rig, stream = rig.streams[thread], queued = std::size_t{0}](int times) mutable {
            for (int done = 0; done < times; ++done) {
                const Buffer buffer = rig.allocator->alloc(bytes, stream);
                const void *to = rig.is_on_device ? buffer.data : device;
                const void *from = rig.is_on_device ? host : buffer.data;
                check(cuMemcpyHtoDAsync(address(to), from, bytes, stream), "queue a copy");
                rig.allocator->free(buffer, stream);
                if (++queued % most_in_flight == 0) check(cuStreamSynchronize(stream), "copy");
            }
            return times;
        };
    });
}

void add(Suite &suite, const Contender &contender, const std::string &workload, int threads,
         const std::function<Figures(const Rig &)> &measure, int streams = 0) {
    const std::string name = (contender.is_on_device() ? "scratch-" : "pinned-") + workload + "-" +
                             std::to_string(threads) + "t";
    suite.push_back({name, contender.name, contender.guarantee, [=] {
                         const Rig rig(contender, threads, std::max(threads, streams));
                         const Figures figures = measure(rig);
                         check(cuCtxSynchronize(), "finish a workload");
                         return figures;
                     }});
}

}  // namespace

void add_warm_loops(Suite &suite, const Contender &contender) {
    for (const int threads : {1, 16}) add(suite, contender, "warm", threads, one_size);
}

void add_all_loops(Suite &suite, const Contender &contender) {
    add_warm_loops(suite, contender);
    add(suite, contender, "warm", 64, one_size);
    for (const int threads : {1, 16}) add(suite, contender, "mixed", threads, mixed);
    add(suite, contender, "handover", 4, handed_over);
    if (contender.guarantee != Guarantee::idle) {
        add(suite, contender, "inflight", 4, copies_in_flight);
    }
    if (contender.is_on_device()) {
        add(suite, contender, "random", 1,
            [](const Rig &rig) { return scripted(rig, [](int) { return random_allocations(); }); });
    }
}

void add_scaling(Suite &suite, const Contender &contender) {
    for (const int live : {1000, 10'000}) {
        add(suite, contender, "live" + std::to_string(live), 1, [=](const Rig &rig) {
            return scripted(rig, [=](int) { return many_live(scaled(live)); });
        });
    }
    if (contender.guarantee != Guarantee::idle) {
        for (const int streams : {16, 160}) {
            add(suite, contender, "streams" + std::to_string(streams), 1, streams_in_turn, streams);
        }
    }
    add(suite, contender, "warm", 160, one_size);
}
