// The pools that codebases write for themselves, and two yardsticks.
#include <array>
#include <atomic>
#include <cstdlib>
#include <deque>
#include <mutex>
#include <unordered_map>

#include "suite.hpp"

namespace {

constexpr int classes = 40;

int size_class(std::size_t bytes) { return bytes <= 256 ? 8 : 64 - __builtin_clzll(bytes - 1); }

/// Gets a pool's blocks from the driver, and frees them all in the end.
class Blocks {
  public:
    explicit Blocks(bool on_device) : on_device_(on_device) {}
    Blocks(const Blocks &) = delete;
    Blocks &operator=(const Blocks &) = delete;
    ~Blocks() {
        for (void *block : all_) on_device_ ? cuMemFree(address(block)) : cuMemFreeHost(block);
    }

    void *add(std::size_t buffer_bytes) {
        const std::size_t bytes = std::size_t{1} << size_class(buffer_bytes);
        void *block = on_device_ ? device_alloc(bytes) : host_alloc(bytes);
        bytes_ += bytes;
        const std::lock_guard lock(mutex_);
        return all_.emplace_back(block);
    }

    std::size_t bytes() const { return bytes_; }

  private:
    bool on_device_;
    std::mutex mutex_;
    std::vector<void *> all_;
    std::atomic<std::size_t> bytes_{0};
};

/// A stack of blocks for each power of two; on the device, for each stream too. It is told the size
/// at a free, and checks nothing.
template <bool on_device>
class MutexPool final : public DirectAllocator<MutexPool<on_device>> {
  public:
    Buffer alloc(std::size_t bytes, CUstream stream) override {
        {
            const std::lock_guard lock(mutex_);
            if (std::vector<void *> &idle = stack(bytes, stream); !idle.empty()) {
                void *block = idle.back();
                idle.pop_back();
                return {block, bytes};
            }
        }
        return {blocks_.add(bytes), bytes};
    }

    void free(const Buffer &buffer, CUstream stream) override {
        const std::lock_guard lock(mutex_);
        stack(buffer.bytes, stream).push_back(buffer.data);
    }

    std::size_t peak_bytes() override { return blocks_.bytes(); }

  private:
    using Stacks = std::array<std::vector<void *>, classes>;

    std::vector<void *> &stack(std::size_t bytes, CUstream stream) {
        return (on_device ? by_stream_[stream] : shared_)[size_class(bytes)];
    }

    Blocks blocks_{on_device};
    std::mutex mutex_;
    Stacks shared_;
    std::unordered_map<CUstream, Stacks> by_stream_;
};

/// Each block has an event, recorded at a free. A take gets the oldest, if its event has passed.
class EventPool final : public DirectAllocator<EventPool> {
  public:
    ~EventPool() override {
        for (const std::deque<Buffer> &queue : queues_) {
            for (const Buffer &buffer : queue) cuEventDestroy(event_of(buffer));
        }
    }

    Buffer alloc(std::size_t bytes, CUstream) override {
        {
            const std::lock_guard lock(mutex_);
            std::deque<Buffer> &queue = queues_[size_class(bytes)];
            if (!queue.empty() && cuEventQuery(event_of(queue.front())) == CUDA_SUCCESS) {
                const Buffer oldest = queue.front();
                queue.pop_front();
                return {oldest.data, bytes, oldest.token};
            }
        }
        CUevent event = nullptr;
        check(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING), "make an event");
        return {blocks_.add(bytes), bytes, event};
    }

    void free(const Buffer &buffer, CUstream stream) override {
        check(cuEventRecord(event_of(buffer), stream), "record an event");
        const std::lock_guard lock(mutex_);
        queues_[size_class(buffer.bytes)].push_back(buffer);
    }

    std::size_t peak_bytes() override { return blocks_.bytes(); }

  private:
    static CUevent event_of(const Buffer &buffer) { return static_cast<CUevent>(buffer.token); }

    Blocks blocks_{false};
    std::mutex mutex_;
    std::array<std::deque<Buffer>, classes> queues_;
};

/// The floor. It always asks for 1 KiB, which glibc serves from the thread's own cache.
class Malloc final : public DirectAllocator<Malloc> {
  public:
    Buffer alloc(std::size_t bytes, CUstream) override { return {std::malloc(KiB), bytes}; }
    void free(const Buffer &buffer, CUstream) override { std::free(buffer.data); }
};

}  // namespace

Suite peer_suite() {
    Suite suite;
    const auto floor = contender<Malloc>("malloc", Guarantee::pageable);
    add_warm_loops(suite, floor);
    // What a bystander sees when nothing is in its way.
    add_stall(suite, floor);
    add_all_loops(suite, contender<MutexPool<false>>("one-mutex pool", Guarantee::idle));
    add_all_loops(suite, contender<EventPool>("one-mutex pool with events", Guarantee::fenced));
    add_all_loops(suite,
                  contender<MutexPool<true>>("one-mutex pool by stream", Guarantee::own_stream));
    return suite;
}
