// PyTorch's caching allocators, with no interpreter and no tensors in the way.
#include <ATen/Context.h>
#include <ATen/core/CachingHostAllocator.h>
#include <c10/cuda/CUDAAllocatorConfig.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAStream.h>

#include "suite.hpp"

namespace {

namespace device_cache = c10::cuda::CUDACachingAllocator;

void start_torch() { at::globalContext().lazyInitDevice(at::kCUDA); }

/// With no threads it pins by cudaHostAlloc, which is the default.
void set_register_threads(int threads) {
    c10::CachingAllocator::setAllocatorSettings(
        threads == 0 ? "pinned_use_cuda_host_register:False"
                     : "pinned_use_cuda_host_register:True,pinned_num_register_threads:" +
                           std::to_string(threads));
    if (device_cache::CUDAAllocatorConfig::pinned_use_cuda_host_register() != (threads != 0)) {
        throw std::runtime_error("PyTorch did not take the setting of its register mode");
    }
}

template <bool fenced>
class Pinned final : public DirectAllocator<Pinned<fenced>> {
  public:
    explicit Pinned(int register_threads = 0) {
        start_torch();
        set_register_threads(register_threads);
        cache_ = at::getHostAllocator(at::kCUDA);
        deleter_ = cache_->allocate(1).get_deleter();
        cache_->empty_cache();
        cache_->reset_peak_stats();
    }

    ~Pinned() override { trim(nullptr); }

    Buffer alloc(std::size_t bytes, CUstream) override {
        at::DataPtr owner = cache_->allocate(bytes);
        return {owner.get(), bytes, owner.release_context()};
    }

    void free(const Buffer &buffer, CUstream stream) override {
        if (fenced && !cache_->record_event(buffer.data, buffer.token,
                                            c10::cuda::getStreamFromExternal(stream, 0).unwrap())) {
            throw std::runtime_error("PyTorch did not know its own buffer");
        }
        deleter_(buffer.token);
    }

    void trim(CUstream) override { cache_->empty_cache(); }
    std::size_t peak_bytes() override { return cache_->get_stats().allocated_bytes.peak; }

  private:
    at::HostAllocator *cache_;
    c10::DeleterFnPtr deleter_;
};

class Device final : public DirectAllocator<Device> {
  public:
    Device() {
        start_torch();
        device_cache::resetPeakStats(0);
    }

    ~Device() override { trim(nullptr); }

    Buffer alloc(std::size_t bytes, CUstream stream) override {
        return {device_cache::raw_alloc_with_stream(bytes, stream), bytes};
    }

    void free(const Buffer &buffer, CUstream) override { device_cache::raw_delete(buffer.data); }
    void trim(CUstream) override { device_cache::emptyCache(); }

    std::size_t peak_bytes() override {
        constexpr auto all = static_cast<std::size_t>(c10::CachingAllocator::StatType::AGGREGATE);
        return device_cache::getDeviceStats(0).reserved_bytes[all].peak;
    }
};

}  // namespace

Suite peer_suite() {
    const auto pinned = contender<Pinned<false>>("PyTorch pinned", Guarantee::idle);
    const auto fenced = contender<Pinned<true>>("PyTorch pinned, fenced", Guarantee::fenced);
    const auto device = contender<Device>("PyTorch device", Guarantee::own_stream);
    const auto registering = [](int threads) {
        const std::string name = "PyTorch register mode, " + std::to_string(threads) + " threads";
        return contender<Pinned<false>>(name, Guarantee::idle, threads);
    };
    Suite suite;
    for (const Contender &each : {pinned, fenced, device}) add_all_loops(suite, each);
    for (const Contender &each : {pinned, device}) add_stall(suite, each);
    for (const Contender &each : {pinned, registering(8), registering(16)})
        add_cold_pin(suite, each);
    add_locked_bytes(suite, registering(8));
    return suite;
}
