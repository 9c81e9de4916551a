// Thrust's temporary storage from the scratch pool, in place of a cudaMalloc and a cudaFree in
// every algorithm. It names nothing of Thrust's, so it works with whichever copy a file includes.
//
//     thrust::sort(pinlane::thrust_policy(thrust::cuda::par_nosync, stream), keys, keys + count);
#ifndef PINLANE_THRUST_HPP
#define PINLANE_THRUST_HPP

#include "scratch.hpp"

namespace pinlane {

/// Temporary storage for algorithms that run on `stream`, and on no other. The pool must outlive
/// it.
class thrust_allocator {
  public:
    using value_type = char;

    explicit thrust_allocator(stream_ref stream,
                              const scratch_pool &pool = scratch_pool::global()) noexcept
        : stream_(stream.get()), pool_(pool.get()) {}

    char *allocate(std::size_t bytes) const {
        // Never null: CUB takes that for a question about the size, and skips the work.
        void *raw = nullptr;
        check(pinlane_scratch_alloc_many(pool_, 1, bytes == 0 ? 1 : bytes, stream_, 0, "thrust", 0,
                                         &raw));
        return static_cast<char *>(raw);
    }
    void deallocate(char *data, std::size_t) const noexcept {
        static_cast<void>(pinlane_scratch_free(data, stream_));
    }

  private:
    CUstream_st *stream_;
    pinlane_scratch_pool *pool_;
};

/// `base`, which is thrust::cuda::par or par_nosync, with its work and its storage on one stream.
template <class Policy>
auto thrust_policy(const Policy &base, stream_ref stream,
                   const scratch_pool &pool = scratch_pool::global()) {
    return base(thrust_allocator(stream, pool)).on(stream.get());
}

}  // namespace pinlane

#endif  // PINLANE_THRUST_HPP
