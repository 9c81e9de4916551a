// Thrust sorts on two streams at once, with its temporary storage from the scratch pool.
#include <thrust/execution_policy.h>
#include <thrust/reduce.h>
#include <thrust/sort.h>

#include <algorithm>
#include <numeric>
#include <pinlane/pinned.hpp>
#include <pinlane/thrust.hpp>
#include <random>
#include <vector>

#include "example.hpp"

namespace {

using example::require;
using Keys = std::vector<unsigned int>;

constexpr std::size_t count = 1 << 18;

Keys random_keys(unsigned int seed) {
    Keys keys(count);
    std::generate(keys.begin(), keys.end(), std::mt19937(seed));
    return keys;
}

class Sorter {
  public:
    explicit Sorter(const pinlane::scratch_pool &pool) : pool_(pool) {}

    /// Only queues the sort. Its storage is back in the pool before it has run.
    void start(unsigned int seed) {
        expected_ = random_keys(seed);
        pinlane::upload(keys_.data(), expected_.data(), count, stream_.get());
        const auto policy = pinlane::thrust_policy(thrust::cuda::par_nosync, stream_.get(), pool_);
        thrust::sort(policy, keys_.data(), keys_.data() + count);
    }

    void finish() {
        const auto policy = pinlane::thrust_policy(thrust::cuda::par, stream_.get(), pool_);
        const unsigned int sum = thrust::reduce(policy, keys_.data(), keys_.data() + count, 0u);
        require(sum == std::accumulate(expected_.begin(), expected_.end(), 0u), "the sum is wrong");
        Keys sorted(count);
        pinlane::download(sorted.data(), keys_.data(), count, stream_.get());
        std::sort(expected_.begin(), expected_.end());
        require(sorted == expected_, "the keys are not sorted");
    }

  private:
    const pinlane::scratch_pool &pool_;
    example::Stream stream_;
    pinlane::scratch_buffer<unsigned int> keys_{count, stream_.get()};
    Keys expected_;
};

void sort_on_two_streams() {
    const pinlane::scratch_pool pool;
    Sorter left(pool), right(pool);
    const auto round = [&](unsigned int seed) {
        left.start(seed);
        right.start(~seed);
        left.finish();
        right.finish();
        return pool.stats();
    };
    // While the pool warms up, one stream may take over the other's unused block.
    for (unsigned int seed = 0; seed < 3; ++seed) round(seed);
    const pinlane::scratch_stats warm = round(3), last = round(4);
    std::printf("%s\n", pool.report().c_str());
    require(last.hits > warm.hits, "Thrust did not use the pool");
    require(last.misses == warm.misses, "a warm round allocated from the driver");
    require(last.live_buffers == 0, "temporary storage was not given back");
}

void sort_at_a_limit() {
    pinlane::scratch_config config;
    config.limit_bytes = 2 << 20;
    const pinlane::scratch_pool small(config);
    const example::Stream stream;
    const pinlane::scratch_buffer<unsigned int> keys(8 * count, stream.get(), pinlane::zeroed);
    try {
        const auto policy = pinlane::thrust_policy(thrust::cuda::par_nosync, stream.get(), small);
        thrust::sort(policy, keys.data(), keys.data() + keys.size());
    } catch (const std::bad_alloc &refusal) {
        std::printf("%s\n", refusal.what());
        return example::check(cudaGetLastError());
    }
    throw std::runtime_error("8 MiB of keys were sorted in 2 MiB");
}

}  // namespace

int main() {
    return example::run({
        {"warm sorts are right and make no driver allocation", sort_on_two_streams},
        {"a full pool throws std::bad_alloc", sort_at_a_limit},
    });
}
