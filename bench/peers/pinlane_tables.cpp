// pinlane's table cache, which has no peer.
#include <atomic>
#include <cstdint>
#include <cstring>

#include "pinlane_suite.hpp"
#include "timing.hpp"

namespace {

/// As an allocator, it builds a new table for every take.
class Tables final : public DirectAllocator<Tables> {
  public:
    Tables() { check_status(pinlane_table_cache_create(&cache_)); }

    ~Tables() override {
        trim(nullptr);
        check_status(pinlane_table_cache_destroy(cache_));
    }

    Buffer get(std::uint64_t number, std::size_t bytes) {
        const auto fill = [](void *, void *data, std::size_t size) -> pinlane_status {
            std::memset(data, 1, size);
            return PINLANE_OK;
        };
        const pinlane_table_key key{&number, sizeof number, 0, 0};
        pinlane_table *table;
        check_status(pinlane_table_from_key(cache_, &key, bytes, fill, nullptr, &table));
        return {const_cast<void *>(pinlane_table_ptr(table)), bytes, table};
    }

    Buffer alloc(std::size_t bytes, CUstream) override { return get(built_++, bytes); }

    void free(const Buffer &buffer, CUstream) override {
        check_status(pinlane_table_release_idle(static_cast<pinlane_table *>(buffer.token)));
    }

    void trim(CUstream) override { check_status(pinlane_table_cache_trim(cache_, 0)); }

    std::size_t peak_bytes() override {
        pinlane_table_cache_stats stats;
        check_status(pinlane_table_cache_stats_init(&stats, sizeof stats));
        check_status(pinlane_table_cache_get_stats(cache_, &stats));
        return stats.peak_held_bytes;
    }

  private:
    pinlane_table_cache *cache_ = nullptr;
    std::atomic<std::uint64_t> built_{0};
};

/// Gets each of `count` live tables in turn by its key, and releases it.
Figures hits(std::size_t count, int threads) {
    constexpr std::size_t bytes = 4 * KiB;
    Tables tables;
    std::vector<Buffer> held(count);
    for (Buffer &table : held) table = tables.alloc(bytes, nullptr);
    const auto prepare = [&](int thread) -> Rounds {
        return [&, next = thread * count / threads](int times) mutable {
            for (int done = 0; done < times; ++done) {
                tables.free(tables.get(next, bytes), nullptr);
                if (++next == count) next = 0;
            }
            return times;
        };
    };
    const Figures figures = time_rounds(threads, prepare, [&] { return tables.peak_bytes(); });
    for (const Buffer &table : held) tables.free(table, nullptr);
    return figures;
}

}  // namespace

void add_tables(Suite &suite) {
    const auto cache = contender<Tables>("pinlane tables", Guarantee::idle);
    for (const int threads : {1, 16}) {
        for (const std::size_t count : {100, 1000}) {
            const std::string name =
                "tables" + std::to_string(count) + "-" + std::to_string(threads) + "t";
            suite.push_back(
                {name, cache.name, cache.guarantee, [=] { return hits(count, threads); }});
        }
    }
    add_stall(suite, cache);
}
