// How much is pinned for buffers of awkward sizes, and how often.
#include "scenario.hpp"

using namespace together;

namespace {

constexpr std::size_t frame_bytes = 72'000'000, frame_threads = 8;

void send_frame(const Side &side, const DeviceBuffer &device, const Stream &stream) {
    void *const frame = side.take(frame_bytes);
    upload(device, frame, frame_bytes, stream);
    stream.synchronize();
    side.free(frame);
}

struct Traffic {
    std::size_t frames;
    /// The 99th percentile of a bystander's empty kernels, from launch to end.
    double launch_seconds;
};

Traffic send_frames(const Side &side, const Kernels &kernels, double seconds) {
    const DeviceBuffer device(frame_bytes);
    const Stream bystander;
    const Repeaters senders(frame_threads,
                            [&](const Stream &stream) { send_frame(side, device, stream); });
    std::vector<double> launches;
    for (const Stopwatch all; all.seconds() < seconds || senders.rounds() < 3 * frame_threads;) {
        const Stopwatch watch;
        kernels.spin(bystander, 0ns);
        bystander.synchronize();
        launches.push_back(watch.seconds());
        std::this_thread::sleep_for(100us);
    }
    return {senders.rounds(), quantile(launches, 0.99)};
}

}  // namespace

TEST(large_frames_on_eight_threads_neither_pile_up_nor_stall_a_bystander) {
    bind_with_fast_pinning();
    const Kernels kernels;
    const Traffic plain = send_frames(Plain(), kernels, scaled(0.5, 0.0));
    const Traffic ours = send_frames(Pinlane(), kernels, scaled(1.5, 0.5));
    const std::size_t live = frame_threads * frame_bytes,
                      peak = Pinlane().stats().peak_locked_bytes;
    SAY("%zu frames, peak %.0f MiB for %.0f live, a bystander's p99 %s; CUDA: p99 %s", ours.frames,
        mib(peak), mib(live), time_text(ours.launch_seconds).c_str(),
        time_text(plain.launch_seconds).c_str());
    CHECK(peak <= 2 * live);
    if (on_gpu()) CHECK(ours.launch_seconds < 1e-3);
}

TEST(the_first_wait_holds_up_another_stream_no_longer_than_cudas_free_does) {
    testkit::bind();
    const Kernels kernels;
    const Stream busy, bystander;
    const auto worst_launch = [&](const Side &side, auto after_the_free) {
        void *const buffer = side.take(MiB);
        kernels.spin(busy, 300ms);
        std::thread freer([&] {
            testkit::bind();
            side.free(buffer);
            after_the_free();
        });
        double worst = 0;
        while (cuStreamQuery(busy) == CUDA_ERROR_NOT_READY) {
            const Stopwatch watch;
            kernels.spin(bystander, 0ns);
            bystander.synchronize();
            worst = std::max(worst, watch.seconds());
        }
        freer.join();
        return worst;
    };
    const double plain = worst_launch(Plain(), [] {});
    const double ours = worst_launch(Pinlane(), [] { pinlane::pinned_pool::global().trim(); });
    SAY("beside a 300 ms kernel, a bystander's worst launch %s; CUDA: %s", time_text(ours).c_str(),
        time_text(plain).c_str());
    // The first trim may have given up on the buffer before the kernel ended.
    pinlane::pinned_pool::global().trim();
    CHECK_EQ(Pinlane().stats().locked_bytes, 0);
    if (on_gpu()) CHECK(ours < 1.1 * plain);
}

TEST(a_large_frame_now_and_then_is_pinned_once_and_gone_soon_after_the_last) {
    constexpr std::size_t frames = 16;
    testkit::bind();
    const DeviceBuffer device(frame_bytes);
    const Stream stream;
    const auto median_seconds = [&](const Side &side, std::size_t count) {
        std::vector<double> times;
        while (times.size() < count) {
            std::this_thread::sleep_for(50ms);
            const Stopwatch watch;
            send_frame(side, device, stream);
            times.push_back(watch.seconds());
        }
        return quantile(times, 0.5);
    };
    const Pinlane side;
    const double plain = median_seconds(Plain(), 3), ours = median_seconds(side, frames);
    const std::size_t pins = side.stats().pin_calls;
    SAY("%zu pins for %zu frames, %s a frame; CUDA: a pin each, %s", pins, frames,
        time_text(ours).c_str(), time_text(plain).c_str());
    // On a busy machine, a simulated frame may not be back in time for the next.
    CHECK(pins <= scaled<std::size_t>(1, frames / 2));

    const Stopwatch since_last;
    testkit::eventually([&] { return side.stats().locked_bytes == 0; });
    SAY("unpinned %s after the last", time_text(since_last.seconds()).c_str());
    if (on_gpu()) CHECK(since_last.seconds() < 3);
}

TEST(fine_size_classes_lock_little_more_than_is_asked_for) {
    constexpr auto bytes = static_cast<std::size_t>(16.8 * MiB);
    setenv("PINLANE_PINNED_SIZE_CLASSES", "fine", 1);
    testkit::bind();
    std::vector<pinlane::pinned_buffer<char>> buffers;
    while (buffers.size() < scaled<std::size_t>(40, 8)) buffers.emplace_back(bytes);
    const double ratio = mib(Pinlane().stats().locked_bytes) / mib(buffers.size() * bytes);
    SAY("%.3f times the bytes; CUDA: whole pages", ratio);
    CHECK(ratio >= 1 && ratio <= 1.13);
}
