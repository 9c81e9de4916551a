// CUB's caching device allocator.
#include <cub/util_allocator.cuh>
#include <mutex>
#include <stdexcept>

#include "suite.hpp"

namespace {

void check_runtime(cudaError_t error) {
    if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

class Cub final : public DirectAllocator<Cub> {
  public:
    Buffer alloc(std::size_t bytes, CUstream stream) override {
        void *data = nullptr;
        check_runtime(cache_.DeviceAllocate(0, &data, bytes, stream));
        return {data, bytes};
    }

    void free(const Buffer &buffer, CUstream) override {
        check_runtime(cache_.DeviceFree(0, buffer.data));
    }

    std::size_t peak_bytes() override {
        const std::lock_guard lock(cache_.mutex);
        return cache_.cached_bytes[0].free + cache_.cached_bytes[0].live;
    }

  private:
    // Powers of two from 256 B to 1 GiB, all kept. By default it keeps only 6 MiB.
    cub::CachingDeviceAllocator cache_{2, 8, 30};
};

}  // namespace

Suite peer_suite() {
    Suite suite;
    add_all_loops(suite, contender<Cub>("CUB", Guarantee::stream_ordered));
    return suite;
}
