// RMM's pool, over device memory and over pinned memory, and its arena.
#include <rmm/mr/arena_memory_resource.hpp>
#include <rmm/mr/cuda_memory_resource.hpp>
#include <rmm/mr/pinned_host_memory_resource.hpp>
#include <rmm/mr/pool_memory_resource.hpp>

#include "suite.hpp"

namespace {

constexpr std::size_t alignment = 256;

template <class Resource, class Upstream>
class Rmm final : public DirectAllocator<Rmm<Resource, Upstream>> {
  public:
    explicit Rmm(std::size_t initial_bytes)
        : resource_(Upstream{}, initial_bytes), initial_bytes_(initial_bytes) {}

    Buffer alloc(std::size_t bytes, CUstream stream) override {
        return {resource_.allocate(cuda::stream_ref{stream}, bytes, alignment), bytes};
    }

    void free(const Buffer &buffer, CUstream stream) override {
        resource_.deallocate(cuda::stream_ref{stream}, buffer.data, buffer.bytes, alignment);
    }

    std::size_t peak_bytes() override {
        if constexpr (requires { resource_.pool_size(); }) {
            return resource_.pool_size();
        } else {
            return initial_bytes_;  // An arena cannot grow.
        }
    }

  private:
    Resource resource_;
    std::size_t initial_bytes_;
};

}  // namespace

Suite peer_suite() {
    using namespace rmm::mr;
    using Pool = Rmm<pool_memory_resource, cuda_memory_resource>;
    using Arena = Rmm<arena_memory_resource, cuda_memory_resource>;
    using PinnedPool = Rmm<pool_memory_resource, pinned_host_memory_resource>;
    Suite suite;
    add_all_loops(suite, contender<Pool>("RMM pool", Guarantee::stream_ordered, 256 * MiB));
    add_all_loops(suite, contender<Arena>("RMM arena", Guarantee::stream_ordered, 4 * GiB));
    // Stream order does not hold the CPU back, so for pinned memory it is no fence.
    add_all_loops(suite, contender<PinnedPool>("RMM pinned pool", Guarantee::idle, 32 * MiB));
    return suite;
}
