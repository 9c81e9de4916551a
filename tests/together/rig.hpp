// All four pieces, set up as one program has them, for the soak and the fault sweep.
#ifndef PINLANE_TOGETHER_RIG_HPP
#define PINLANE_TOGETHER_RIG_HPP

#include <algorithm>
#include <deque>
#include <pinlane.hpp>
#include <random>

#include "testkit.hpp"

// One of the test's own driver calls. An injected fault may land on it, and does nothing then.
#define DRIVER(call)                                                               \
    do {                                                                           \
        CUresult driver_status = call;                                             \
        if (driver_status != CUDA_SUCCESS && together::may_fault) {                \
            driver_status = call;                                                  \
        }                                                                          \
        testkit::check_eq(driver_status, CUDA_SUCCESS, __FILE__, __LINE__, #call); \
    } while (false)

namespace together {

using testkit::device_address;
using testkit::KiB;
using testkit::MiB;
using Byte = unsigned char;

inline bool may_fault = false;

constexpr std::size_t largest_bytes = 12 * MiB, lane_bytes = MiB, shared_bytes = 128 * KiB;

/// What a buffer should hold: a stretch of one random array, so that stale bytes never look right.
struct Contents {
    static constexpr std::size_t offsets = MiB;

    static const std::shared_ptr<const std::vector<std::uint64_t>> &noise() {
        static const auto words = [] {
            std::vector<std::uint64_t> made((largest_bytes + offsets) / 8);
            std::generate(made.begin(), made.end(), std::mt19937_64());
            return std::make_shared<const std::vector<std::uint64_t>>(std::move(made));
        }();
        return words;
    }

    const Byte *data() const { return reinterpret_cast<const Byte *>(noise()->data()) + offset; }
    void write_to(void *host) const { std::memcpy(host, data(), bytes); }

    std::size_t offset, bytes;
};

/// Device memory that the test takes from the driver itself.
class DriverMemory {
  public:
    explicit DriverMemory(std::size_t bytes) { DRIVER(cuMemAlloc(&address_, bytes)); }
    DriverMemory(const DriverMemory &) = delete;
    ~DriverMemory() { DRIVER(cuMemFree(address_)); }

    CUdeviceptr get() const { return address_; }

  private:
    CUdeviceptr address_ = 0;
};

/// A queue between threads.
template <class T>
class Mailbox {
  public:
    void post(T item) {
        const std::lock_guard<std::mutex> lock(mutex_);
        items_.push_back(std::move(item));
    }
    std::optional<T> fetch() {
        const std::lock_guard<std::mutex> lock(mutex_);
        if (items_.empty()) return std::nullopt;
        std::optional<T> first(std::move(items_.front()));
        items_.pop_front();
        return first;
    }

  private:
    std::mutex mutex_;
    std::deque<T> items_;
};

/// A scratch buffer on its way to another thread's stream, and the event after its last work.
struct Parcel {
    Byte *data;
    Contents contents;
    CUevent ready;
};

struct Card {
    explicit Card(CUcontext its_context) : context(its_context) {}

    CUcontext context;
    pinlane::lanes<DriverMemory> lanes;
    pinlane::shared_part<pinlane::table<Byte>> shared_part;
    Mailbox<Parcel> parcels;
};

struct Limits {
    std::size_t pinned_bytes, scratch_bytes;
};

struct Rig {
    Rig(const std::vector<CUcontext> &contexts, Limits its_limits)
        : limits(its_limits), pinned(pinned_settings()), scratch(scratch_settings()) {
        Contents{0, shared_bytes}.write_to(shared.data());
        const std::vector<pinlane::card_budget> budgets(contexts.size(), 20 * lane_bytes);
        const pinlane::plan plan = pinlane::planner(lane_bytes, 4 * lane_bytes).plan(budgets);
        for (CUcontext context : contexts) {
            DRIVER(cuCtxSetCurrent(context));
            const std::size_t lanes = plan.card(cards.size()).lanes;
            Card &card = cards.emplace_back(context);
            while (card.lanes.stats().lanes < lanes) card.lanes.emplace(lane_bytes);
        }
    }

    pinlane::pinned_config pinned_settings() const {
        pinlane::pinned_config settings;
        settings.limit_bytes = limits.pinned_bytes;
        return settings;
    }
    pinlane::scratch_config scratch_settings() const {
        pinlane::scratch_config settings;
        settings.limit_bytes = limits.scratch_bytes;
        return settings;
    }

    /// Ends what was left for another thread to end.
    void clear_strays() {
        while (stray_buffers.fetch() || stray_tables.fetch()) {
        }
    }

    /// Asks each pool for all that it can give back.
    void trim() const {
        pinlane::collect();
        tables.trim();
        scratch.trim();
        pinned.trim();
    }

    std::string report() const {
        return pinned.report() + "\n" + scratch.report() + "\n" + tables.report() + "\n";
    }

    const Limits limits;
    const pinlane::pinned_pool pinned;
    const pinlane::scratch_pool scratch;
    const pinlane::table_cache tables;
    std::deque<Card> cards;
    /// Host memory that many threads register at once.
    std::vector<Byte> shared = std::vector<Byte>(shared_bytes);
    /// Still in use on the card, for any thread to give a plain free.
    Mailbox<pinlane::pinned_buffer<Byte>> stray_buffers;
    Mailbox<pinlane::table<Byte>> stray_tables;
    std::atomic<std::uint64_t> checked_bytes{0};
};

/// The contexts of the first two cards, or of the only one.
inline std::vector<CUcontext> start_cards() {
    int count = 0;
    CHECK_CU(cuInit(0));
    CHECK_CU(cuDeviceGetCount(&count));
    std::vector<CUcontext> contexts;
    for (int card = 0; card < std::min(count, 2); ++card) contexts.push_back(testkit::bind(card));
    return contexts;
}

inline void synchronize(const std::vector<CUcontext> &contexts) {
    for (CUcontext context : contexts) {
        DRIVER(cuCtxSetCurrent(context));
        DRIVER(cuCtxSynchronize());
    }
}

/// What the simulated driver says that the process holds.
struct Holdings {
    static Holdings now() {
        Holdings held{SIM(pinned_bytes)(), 0, SIM(live_events)(), SIM(live_streams)()};
        int cards = 0;
        CHECK_CU(cuDeviceGetCount(&cards));
        for (int card = 0; card < cards; ++card) held.device_bytes += SIM(device_bytes)(card);
        return held;
    }

    std::string text() const {
        return std::to_string(pinned_bytes) + " B pinned, " + std::to_string(device_bytes) +
               " B on the cards, " + std::to_string(events) + " events, " +
               std::to_string(streams) + " streams";
    }

    std::size_t pinned_bytes, device_bytes, events, streams;
};

}  // namespace together

#endif  // PINLANE_TOGETHER_RIG_HPP
