// What it costs to get new memory and give it back: the caller's time, the excess, others' time.
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <fstream>
#include <thread>

#include "suite.hpp"
#include "timing.hpp"

namespace {

Figures cold_pin(const Contender &contender) {
    const CUstream stream = numbered_stream(0);
    std::vector<double> times;
    for (const Stopwatch all; times.size() < 3 || (times.size() < 7 && all.seconds() < 0.5);) {
        const auto allocator = contender.make();
        const Stopwatch watch;
        const Buffer buffer = allocator->alloc(scaled(GiB), stream);
        check(cuStreamSynchronize(stream), "wait for memory");
        times.push_back(1e9 * watch.seconds());
        allocator->free(buffer, stream);
        check(cuCtxSynchronize(), "wait for a free");
    }
    return {{"ns", median(times)}};
}

double resident_bytes() {
    double all_pages = 0, resident_pages = 0;
    std::ifstream("/proc/self/statm") >> all_pages >> resident_pages;
    return resident_pages * sysconf(_SC_PAGESIZE);
}

/// The contender's own count, unless the process has grown by more than that.
Figures locked_bytes(const Contender &contender) {
    const CUstream stream = numbered_stream(0);
    const auto allocator = contender.make();
    const double before = resident_bytes();
    const Buffer buffer = allocator->alloc(scaled(640 * MiB), stream);
    const double locked = std::max<double>(allocator->peak_bytes(), resident_bytes() - before);
    allocator->free(buffer, stream);
    check(cuCtxSynchronize(), "wait for a free");
    return {{"asked_bytes", buffer.bytes}, {"peak_bytes", locked}};
}

void grow_and_trim(Allocator &allocator, CUstream stream) {
    std::vector<Buffer> buffers(8);
    for (Buffer &buffer : buffers) buffer = allocator.alloc(scaled(16 * MiB), stream);
    for (const Buffer &buffer : buffers) allocator.free(buffer, stream);
    check(cuStreamSynchronize(stream), "wait for a free");
    allocator.trim(stream);
}

/// The longest that an empty kernel takes from launch to end while `work` and a long kernel run.
double worst_launch_ns(const std::function<void()> &work) {
    const CUstream busy = numbered_stream(1), own = numbered_stream(2);
    const auto launch = [own] {
        const Stopwatch watch;
        launch_spin(own, 0);
        check(cuStreamSynchronize(own), "run a kernel");
        return 1e9 * watch.seconds();
    };
    // Loading a kernel waits for the card, so it must not happen beside the long one.
    launch();

    std::atomic<bool> watching{false}, over{false};
    double worst = 0;
    std::thread bystander([&] {
        use_card();
        launch();
        for (watching = true; !over; sleep_seconds(100e-6)) worst = std::max(worst, launch());
    });
    while (!watching) std::this_thread::yield();
    launch_spin(busy, scaled(200'000'000));
    work();
    // Releases that were left to a background thread count too.
    while (cuStreamQuery(busy) == CUDA_ERROR_NOT_READY) sleep_seconds(0.005);
    over = true;
    bystander.join();
    return worst;
}

Figures stall(const Contender &contender) {
    constexpr double plainly_stalled_ns = 100e6;
    const CUstream stream = numbered_stream(0);
    const auto allocator = contender.make();
    allocator->expect(stream);
    std::vector<double> worst;
    while (worst.size() < 3 && (worst.empty() || median(worst) < plainly_stalled_ns)) {
        worst.push_back(worst_launch_ns([&] { grow_and_trim(*allocator, stream); }));
    }
    return {{"ns", median(worst)}, {"slowest_ns", *std::max_element(worst.begin(), worst.end())}};
}

void add(Suite &suite, const char *workload, const Contender &contender,
         Figures (*measure)(const Contender &)) {
    suite.push_back(
        {workload, contender.name, contender.guarantee, [=] { return measure(contender); }});
}

}  // namespace

void add_cold_pin(Suite &suite, const Contender &contender) {
    add(suite, "cold-pin", contender, cold_pin);
}

void add_locked_bytes(Suite &suite, const Contender &contender) {
    add(suite, "locked-bytes", contender, locked_bytes);
}

void add_stall(Suite &suite, const Contender &contender) { add(suite, "stall", contender, stall); }
