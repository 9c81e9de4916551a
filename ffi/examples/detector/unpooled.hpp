// Pinned buffers and tables straight from the driver, for the runs without pinlane.
#pragma once

#include <algorithm>
#include <mutex>

#include "pipeline.hpp"
#include "stopwatch.hpp"

/// Pins and unpins, and keeps count.
class Pinner {
  public:
    void *pin(std::size_t bytes) {
        void *memory = nullptr;
        count(seconds_in([&] { check(cuMemHostAlloc(&memory, bytes, 0), "to pin host memory"); }));
        return memory;
    }

    void unpin(void *memory) {
        count(seconds_in([&] { cuMemFreeHost(memory); }));
    }

    PinCalls calls() const {
        const std::lock_guard lock(mutex_);
        return calls_;
    }

  private:
    void count(double seconds) {
        const std::lock_guard lock(mutex_);
        ++calls_.count;
        calls_.seconds += seconds;
    }

    mutable std::mutex mutex_;
    PinCalls calls_;
};

using PinnedBuffer = std::unique_ptr<void, std::function<void(void *)>>;

/// One copy of the geometry on the current card.
class DeviceTables {
  public:
    DeviceTables(const Geometry &geometry, CUstream stream) : mask_(upload(geometry.mask, stream)) {
        for (std::size_t s = 0; s < stage_count; ++s) {
            bins_[s] = upload(geometry.stages[s].bins, stream);
            corrections_[s] = upload(geometry.stages[s].corrections, stream);
        }
        check(cuStreamSynchronize(stream), "to upload the tables");
    }

    void point_to(Buffers &buffers) const {
        buffers.mask = mask_.get();
        for (std::size_t s = 0; s < stage_count; ++s) {
            buffers.bins[s] = bins_[s].get();
            buffers.corrections[s] = corrections_[s].get();
        }
    }

  private:
    template <class T>
    static DeviceArray<T> upload(const std::vector<T> &table, CUstream stream) {
        DeviceArray<T> copy = device_array<T>(table.size());
        check(
            cuMemcpyHtoDAsync(address(copy.get()), table.data(), table.size() * sizeof(T), stream),
            "to upload a table");
        return copy;
    }

    DeviceArray<std::uint8_t> mask_;
    std::array<DeviceArray<std::uint16_t>, stage_count> bins_;
    std::array<DeviceArray<float>, stage_count> corrections_;
};

/// An engine with a lane of its own.
class UnpooledEngine : public Engine {
  public:
    UnpooledEngine(const Worker &worker, std::size_t pixels, PinnedBuffer frame, PinnedBuffer sums,
                   std::shared_ptr<const DeviceTables> tables)
        : stream_(worker.stream),
          pixels_(pixels),
          frame_(std::move(frame)),
          sums_(std::move(sums)),
          tables_(std::move(tables)),
          lane_(pixels) {
        buffers_.staged_frame = static_cast<std::uint16_t *>(frame_.get());
        buffers_.staged_sums = static_cast<Sums *>(sums_.get());
        tables_->point_to(buffers_);
    }

    const Sums &process(const std::uint16_t *frame) override {
        std::copy_n(frame, pixels_, buffers_.staged_frame);
        integrate(buffers_, lane_, pixels_, stream_);
        return *buffers_.staged_sums;
    }

  private:
    CUstream stream_;
    std::size_t pixels_;
    PinnedBuffer frame_, sums_;
    std::shared_ptr<const DeviceTables> tables_;
    Lane lane_;
    Buffers buffers_{};
};
