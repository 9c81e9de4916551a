#include "timing.hpp"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <future>
#include <thread>

#include "profile.hpp"

namespace {

constexpr int windows = 5, quiet_windows = 3, sampled_windows = 4;
constexpr double longest_window_seconds = 0.1, longest_warm_up_seconds = 1.5;
constexpr int largest_batch = 1024;
constexpr double batch_seconds = 20e-6;
constexpr std::size_t most_samples = 200'000;

enum class Phase { batches, sampled_batches, single_rounds, over };

// Apart by two cache lines, which the processor fetches in pairs.
struct alignas(128) Worker {
    std::atomic<std::uint64_t> rounds{0};
    std::vector<double> samples;
    Interruptions interruptions;
    std::promise<void> prepared;
    std::thread thread;

    void count(int done) {
        rounds.store(rounds.load(std::memory_order_relaxed) + done, std::memory_order_relaxed);
    }
};

/// Threads that run without a pause, while their owner reads their counters.
class Crew {
  public:
    Crew(int threads, const std::function<Rounds(int)> &prepare) : workers_(threads) {
        std::promise<void> start;
        const std::shared_future<void> started = start.get_future().share();
        for (int number = 0; number < threads; ++number) {
            Worker &worker = workers_[number];
            const std::future<void> prepared = worker.prepared.get_future();
            worker.thread = std::thread([this, &worker, &prepare, number, started] {
                use_card();
                worker.samples.reserve(most_samples / workers_.size());
                const Rounds rounds = prepare(number);
                worker.prepared.set_value();
                started.wait();
                run_batches(worker, rounds, Phase::batches);
                if (phase_ == Phase::sampled_batches) {
                    const Sampler sampler(worker.interruptions);
                    run_batches(worker, rounds, Phase::sampled_batches);
                }
                run_single_rounds(worker, rounds);
            });
            prepared.wait();
        }
        start.set_value();
    }

    /// The nanoseconds of a round over the next window, which stretches for slow rounds.
    double window() const {
        // With more threads than cores, it must span many of the scheduler's slices.
        const double seconds = is_simulated() ? 0.001 : workers_.size() > 16 ? 0.025 : 0.012;
        const Stopwatch watch;
        const std::uint64_t before = total_rounds();
        std::uint64_t done = 0;
        do {
            sleep_seconds(seconds);
            done = total_rounds() - before;
        } while (done == 0 ||
                 (done < 4 * workers_.size() && watch.seconds() < longest_window_seconds));
        return 1e9 * watch.seconds() * workers_.size() / done;
    }

    /// Has the threads sampled for a while.
    void sample() {
        phase_ = Phase::sampled_batches;
        for (int done = 0; done < sampled_windows; ++done) window();
    }

    /// Only after `finish`.
    Interruptions interruptions() const {
        Interruptions all;
        for (const Worker &worker : workers_) {
            all.insert(all.end(), worker.interruptions.begin(), worker.interruptions.end());
        }
        return all;
    }

    /// Times single rounds for a while, ends the threads and returns those times.
    std::vector<double> finish() {
        phase_ = Phase::single_rounds;
        window();
        window();
        phase_ = Phase::over;
        std::vector<double> samples;
        for (Worker &worker : workers_) {
            worker.thread.join();
            samples.insert(samples.end(), worker.samples.begin(), worker.samples.end());
        }
        return samples;
    }

  private:
    void run_batches(Worker &worker, const Rounds &rounds, Phase phase) const {
        for (int batch = 1; phase_ == phase;) {
            const Stopwatch watch;
            worker.count(rounds(batch));
            batch = watch.seconds() < batch_seconds ? std::min(2 * batch, largest_batch)
                                                    : std::max(batch / 2, 1);
        }
    }

    void run_single_rounds(Worker &worker, const Rounds &rounds) const {
        while (phase_ == Phase::single_rounds) {
            const Stopwatch watch;
            const int done = rounds(1);
            const double seconds = watch.seconds();
            if (done > 0 && worker.samples.size() < worker.samples.capacity()) {
                worker.samples.push_back(1e9 * seconds);
            }
            worker.count(done);
        }
    }

    std::uint64_t total_rounds() const {
        std::uint64_t total = 0;
        for (const Worker &worker : workers_) total += worker.rounds;
        return total;
    }

    std::vector<Worker> workers_;
    alignas(128) std::atomic<Phase> phase_{Phase::batches};
};

}  // namespace

int cores() {
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
}

void sleep_seconds(double seconds) {
    std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
}

double quantile(std::vector<double> values, double share) {
    const auto place = values.begin() + static_cast<std::ptrdiff_t>(share * values.size());
    std::nth_element(values.begin(), place, values.end());
    return *place;
}

Figures time_rounds(int threads, const std::function<Rounds(int thread)> &prepare,
                    const std::function<std::size_t()> &peak_bytes) {
    Crew crew(threads, prepare);
    const Stopwatch warming;
    // One pin can outlast a window, and shows in the footprint only when it ends.
    for (int quiet = 0; quiet < quiet_windows && warming.seconds() < longest_warm_up_seconds;) {
        const std::size_t before = peak_bytes();
        crew.window();
        quiet = peak_bytes() == before ? quiet + 1 : 0;
    }

    std::vector<double> times(windows);
    for (double &time : times) time = crew.window();
    if (threads <= cores()) crew.sample();
    const std::vector<double> samples = crew.finish();

    const auto [fastest, slowest] = std::minmax_element(times.begin(), times.end());
    Figures figures{{"ns", median(times)}, {"fastest_ns", *fastest}, {"slowest_ns", *slowest}};
    if (!samples.empty()) figures.emplace_back("p99_ns", quantile(samples, 0.99));
    if (const std::size_t peak = peak_bytes()) figures.emplace_back("peak_bytes", peak);
    for (const auto &share : shares(crew.interruptions())) figures.push_back(share);
    return figures;
}
