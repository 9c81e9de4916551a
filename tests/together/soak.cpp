// Drives all four pieces from 32 threads, with every byte checked, and then sees that everything
// has been given back. It needs only the driver API, so it runs on the simulated driver and a GPU.
//
//     soak [--seconds N] [--seed N]
//
// The seed fixes each worker's choices, though not how the threads interleave.
#define TESTKIT_NO_MAIN

#include <malloc.h>

#include <array>
#include <cmath>
#include <condition_variable>
#include <fstream>

#include "worker.hpp"

using namespace together;
using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

namespace {

constexpr std::size_t thread_count = 32;
// Low enough that both pools meet their limits often. The cards divide the second between them.
constexpr std::size_t pinned_limit = 64 * MiB, scratch_limit = 96 * MiB;

/// Ends the process if a thread stays in one action for a minute, and says what each is doing.
class Watchdog {
  public:
    ~Watchdog() {
        stopping_ = true;
        thread_.join();
    }

    /// The main thread is number `thread_count`. A null `action` is not watched.
    void begin(std::size_t thread, const char *action) {
        threads_[thread].since = Clock::now();
        threads_[thread].action = action;
    }

  private:
    struct Watched {
        std::atomic<const char *> action{nullptr};
        std::atomic<Clock::time_point> since{};

        double seconds() const { return action ? Seconds(Clock::now() - since.load()).count() : 0; }
    };

    void watch() const {
        const auto hangs = [](const Watched &thread) { return thread.seconds() > 60; };
        while (std::none_of(threads_.begin(), threads_.end(), hangs)) {
            if (stopping_) return;
            std::this_thread::sleep_for(std::chrono::milliseconds(50));
        }
        for (const Watched &thread : threads_) {
            const char *action = thread.action;
            if (action) std::fprintf(stderr, "%5.1f s in %s\n", thread.seconds(), action);
        }
        testkit::fail(__FILE__, __LINE__, "no thread hangs");
    }

    std::array<Watched, thread_count + 1> threads_;
    std::atomic<bool> stopping_{false};
    std::thread thread_{[this] { watch(); }};
};

struct Totals {
    std::atomic<std::uint64_t> actions{0}, refusals{0}, threads{0};
};

/// One worker's random choices, made on one short-lived thread after another.
class Driver {
  public:
    Driver(Rig &rig, std::size_t number, std::uint64_t seed, Watchdog &watchdog, Totals &totals)
        : rig_(rig),
          card_(rig.cards[number % rig.cards.size()]),
          number_(number),
          random_(seed * thread_count + number),
          watchdog_(watchdog),
          totals_(totals) {}

    void run_until(Clock::time_point end) {
        do {
            std::thread([&] { live(end); }).join();
            ++totals_.threads;
        } while (Clock::now() < end);
        worker_.settle();
        watchdog_.begin(number_, nullptr);
    }

  private:
    /// The thread ends with work queued and downloads unchecked.
    void live(Clock::time_point end) {
        CHECK_CU(cuCtxSetCurrent(card_.context));
        worker_.open_stream(any<StreamKind>());
        for (std::size_t left = 1 + below(300); left > 0 && Clock::now() < end; --left) {
            try {
                act();
            } catch (const pinlane::bad_alloc &refusal) {
                // The limits are ours, and far below what the machine has.
                if (refusal.status() == PINLANE_ERROR_OUT_OF_MEMORY) throw;
                ++totals_.refusals;
                worker_.settle();
            }
            ++totals_.actions;
        }
        CHECK_EQ(testkit::current_context(), card_.context);
        worker_.close_stream();
    }

    void act() {
        const auto begin = [&](const char *action) { watchdog_.begin(number_, action); };
        const std::size_t draw = below(1000);
        if (draw < 650) {
            begin("sending");
            worker_.send(any_trip());
        } else if (draw < 850) {
            begin("receiving");
            while (worker_.receive(any_sink()) && below(4) != 0) {
            }
        } else if (draw < 950) {
            begin("ending other threads' buffers and tables");
            rig_.clear_strays();
        } else if (draw < 980) {
            begin("replacing the stream");
            worker_.open_stream(any<StreamKind>());
        } else if (draw < 985) {
            begin("sending through pools that end with the trip");
            worker_.send(any_trip(), pinlane::pinned_pool::sharing_limit_with(rig_.pinned),
                         pinlane::scratch_pool(), pinlane::table_cache());
        } else {
            begin("trimming, collecting or changing settings");
            keep_house();
        }
        begin("checking downloads");
        worker_.settle(below(8));
    }

    void keep_house() {
        const std::size_t keep_bytes = below(2) * below(32 * MiB);
        switch (below(7)) {
            case 0:
                return rig_.pinned.trim(keep_bytes);
            case 1:
                return rig_.scratch.trim(keep_bytes);
            case 2:
                return rig_.tables.trim(keep_bytes);
            case 3:
                return rig_.tables.set_linger_bytes(keep_bytes);
            case 4:
                return pinlane::collect();
            default:
                return rig_.pinned.configure(any_settings());
        }
    }

    pinlane::pinned_config any_settings() {
        pinlane::pinned_config settings;
        settings.limit_bytes = pinned_limit >> below(2);
        settings.max_idle_bytes = (4 * MiB) << below(6);
        settings.max_buffer_bytes = MiB << below(7);
        settings.backing = static_cast<pinlane_backing>(below(3));
        settings.at_limit = static_cast<pinlane_at_limit>(below(3));
        settings.timeout_ns = below(20'000'000);
        return settings;
    }

    Trip any_trip() {
        Source source = below(2) == 0 ? Source::pinned : any<Source>();
        // Ending a registration waits for the whole card, and a card that is idle proves little.
        const bool registers = source == Source::registered || source == Source::registered_by_many;
        if (registers && below(8) != 0) source = Source::pageable;
        const Contents contents{below(Contents::offsets), any_size()};
        const std::chrono::microseconds delay(below(8) == 0 ? below(1000) : 0);
        return {source, any<Ending>(), any<Route>(), any_sink(), contents, delay};
    }

    Sink any_sink() {
        const std::size_t draw = below(100);
        return draw < 80 ? Sink::pinned : draw < 99 ? Sink::pageable : Sink::registered;
    }

    /// Mostly small, and now and then large enough to be staged on several threads.
    std::size_t any_size() {
        if (below(100) == 0) return largest_bytes - below(4 * MiB);
        return 1 + below(std::size_t{16} << below(below(10) == 0 ? 19 : 15));
    }

    template <class Choice>
    Choice any() {
        return static_cast<Choice>(below(static_cast<std::size_t>(Choice::count)));
    }
    std::size_t below(std::size_t bound) { return random_() % bound; }

    Rig &rig_;
    Card &card_;
    Worker worker_{rig_, card_};
    std::size_t number_;
    std::mt19937_64 random_;
    Watchdog &watchdog_;
    Totals &totals_;
};

void check_that_the_pools_are_empty(const Rig &rig) {
    const pinlane::pinned_stats pinned = rig.pinned.stats();
    CHECK_EQ(pinned.live_bytes + pinned.waiting_bytes + pinned.idle_bytes, 0);
    CHECK_EQ(pinned.locked_bytes + pinned.registered_bytes + pinned.pageable_bytes, 0);
    CHECK_EQ(pinned.set_aside_bytes, 0);
    CHECK(pinned.peak_locked_bytes <= pinned_limit);

    const pinlane::scratch_stats scratch = rig.scratch.stats();
    CHECK_EQ(scratch.live_buffers + scratch.held_bytes, 0);
    CHECK(scratch.peak_held_bytes <= scratch_limit);

    const pinlane::table_cache_stats tables = rig.tables.stats();
    CHECK_EQ(tables.handles + tables.held_bytes + tables.set_aside_bytes, 0);
    for (const Card &card : rig.cards) CHECK_EQ(card.lanes.stats().leased, 0);
}

void soak(const std::vector<CUcontext> &contexts, double seconds, std::uint64_t seed,
          Watchdog &watchdog) {
    Totals totals;
    Rig rig(contexts, {pinned_limit, scratch_limit / contexts.size()});
    const auto end = Clock::now() + std::chrono::duration_cast<Clock::duration>(Seconds(seconds));
    watchdog.begin(thread_count, nullptr);
    std::vector<std::thread> threads;
    for (std::size_t number = 0; number < thread_count; ++number) {
        threads.emplace_back(
            [&, number] { Driver(rig, number, seed, watchdog, totals).run_until(end); });
    }
    for (std::thread &thread : threads) thread.join();

    watchdog.begin(thread_count, "giving everything back");
    rig.clear_strays();
    for (Card &card : rig.cards) {
        CHECK_CU(cuCtxSetCurrent(card.context));
        for (Worker last(rig, card); last.receive(Sink::pageable);) {
        }
    }
    synchronize(contexts);
    // A fence that is recorded now takes a moment to pass, even on an idle card.
    for (int round = 0; round < 2; ++round) {
        rig.trim();
        synchronize(contexts);
    }
    std::printf("%s", rig.report().c_str());
    std::printf(
        "%.1f s, seed %s: %s actions on %s threads, %s refused at a limit, %s MiB checked\n",
        seconds, testkit::show(seed).c_str(), testkit::show(totals.actions.load()).c_str(),
        testkit::show(totals.threads.load()).c_str(), testkit::show(totals.refusals.load()).c_str(),
        testkit::show(rig.checked_bytes / MiB).c_str());
    std::fflush(stdout);
    CHECK(rig.checked_bytes > 0);
    check_that_the_pools_are_empty(rig);
}

/// What any driver and the system can tell, in MiB.
struct Footprint {
    static Footprint after_trimming(const std::vector<CUcontext> &contexts) {
        pinlane::collect();
        pinlane::pinned_pool().trim();  // Any trim destroys the spare events.
        Footprint now;
        for (CUcontext context : contexts) {
            std::size_t available = 0, total = 0;
            CHECK_CU(cuCtxSetCurrent(context));
            CHECK_CU(cuMemGetInfo(&available, &total));
            now.device += static_cast<double>(total - available) / MiB;
        }
        malloc_trim(0);
        double all_pages = 0, resident_pages = 0;
        CHECK(std::ifstream("/proc/self/statm") >> all_pages >> resident_pages);
        now.resident = resident_pages * getpagesize() / MiB;
        return now;
    }

    double device = 0, resident = 0;
};

}  // namespace

int main(int argc, char **argv) {
    double seconds = 3;
    std::uint64_t seed = 1;
    for (int index = 1; index < argc; index += 2) {
        const std::string option = argv[index];
        std::istringstream value(index + 1 < argc ? argv[index + 1] : "");
        const bool known =
            option == "--seconds" ? bool(value >> seconds) : option == "--seed" && value >> seed;
        if (known && value.eof() && seconds > 0) continue;
        std::fprintf(stderr, "usage: soak [--seconds N] [--seed N]\n");
        return 2;
    }
    setenv("PINLANE_SIM_ABORT_ON_VIOLATION", "1", 1);
    // Else the C library keeps large blocks that were freed, which would hide a leak.
    mallopt(M_MMAP_THRESHOLD, MiB);
    Watchdog watchdog;
    watchdog.begin(thread_count, "starting");
    const std::vector<CUcontext> contexts = start_cards();

    // A real driver keeps what it has once needed for streams, events and staging, so the footprint
    // is taken after a first, short soak.
    soak(contexts, std::clamp(seconds / 20, 0.5, 10.0), ~seed, watchdog);
    const Footprint before = Footprint::after_trimming(contexts);
    soak(contexts, seconds, seed, watchdog);
    const Footprint after = Footprint::after_trimming(contexts);
    std::printf("device memory %.0f -> %.0f MiB, resident host memory %.0f -> %.0f MiB\n",
                before.device, after.device, before.resident, after.resident);

    if (testkit::sim::is_active()) CHECK_EQ(Holdings::now().text(), Holdings{}.text());
    constexpr double allowance = 64;  // For the driver's and the C library's own caches.
    CHECK(after.device <= before.device + allowance);
#ifndef __SANITIZE_ADDRESS__  // It keeps freed memory, and looks for leaks itself.
    CHECK(after.resident <= before.resident + allowance);
#endif
    std::puts("no wrong byte, no hang, nothing left behind");
}
