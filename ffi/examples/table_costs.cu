// What a shared table costs, each figure beside its yardstick from the same run. It fails if a
// table is wrong or was built twice, and never because of a time.
#include <cuda_runtime.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <numeric>
#include <pinlane.hpp>
#include <thread>
#include <vector>

namespace {

constexpr std::size_t pixels = 18'000'000;  // 72 MB of 32-bit values
constexpr int rounds = 5, calls = 50'000;

void require(bool holds, const char *what) {
    if (!holds) throw std::runtime_error(what);
}

void cuda(cudaError_t status) { require(status == cudaSuccess, cudaGetErrorString(status)); }

template <class Work>
double seconds(Work &&work) {
    const auto start = std::chrono::steady_clock::now();
    work();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double median(std::vector<double> values) {
    std::sort(values.begin(), values.end());
    return values[values.size() / 2];
}

template <class Work>
double median_ms(Work &&work) {
    std::vector<double> times(rounds);
    for (double &time : times) time = 1e3 * seconds(work);
    return median(times);
}

// The time of one call as a thread sees it while `threads` threads make them.
template <class Call>
double median_ns(int threads, Call &&call) {
    std::vector<double> times(threads * rounds);
    std::vector<std::thread> workers;
    std::atomic<int> arrivals{0};
    for (int worker = 0; worker < threads; ++worker) {
        workers.emplace_back([&, worker] {
            pinlane::bind_worker(0);
            call();
            for (int round = 0; round < rounds; ++round) {
                ++arrivals;
                while (arrivals < threads * (round + 1)) std::this_thread::yield();
                times[worker * rounds + round] = 1e9 / calls * seconds([&] {
                                                     for (int i = 0; i < calls; ++i) call();
                                                 });
            }
        });
    }
    for (std::thread &worker : workers) worker.join();
    return median(times);
}

__global__ void count_up(unsigned *table, std::size_t count) {
    const std::size_t at = blockIdx.x * std::size_t{blockDim.x} + threadIdx.x;
    if (at < count) table[at] = static_cast<unsigned>(at);
}

std::vector<unsigned> download(const pinlane::table<unsigned> &table) {
    std::vector<unsigned> values(table.size());
    cuda(cudaMemcpy(values.data(), table.data(), table.size_bytes(), cudaMemcpyDeviceToHost));
    return values;
}

void keyed_hits(const std::vector<unsigned> &expected) {
    const pinlane::table_cache cache;
    const auto request = [&] {
        return cache.table_from_key_on_device<unsigned>(
            {"pixel-to-bin map", 1}, pixels,
            [](unsigned *table, std::size_t count, cudaStream_t stream) {
                count_up<<<static_cast<unsigned>((count + 255) / 256), 256, 0, stream>>>(table,
                                                                                         count);
                cuda(cudaGetLastError());
            });
    };
    const auto held = request();
    require(download(held) == expected, "the table built on the device is wrong");

    const auto pointer = std::make_shared<int>();
    std::printf("%-26s %10s %22s %7s\n", "keyed hit and release", "pinlane", "copying a shared_ptr",
                "ratio");
    for (const int threads : {1, 32}) {
        const double hit = median_ns(threads, request);
        const double copy = median_ns(threads, [&] { return std::shared_ptr<int>(pointer); });
        std::printf("  %2d thread(s) %19.0f ns %19.0f ns %7.2f\n", threads, hit, copy, hit / copy);
    }
    require(cache.stats().builds == 1, "a hit built the table again");
}

void content_hits(const std::vector<unsigned> &host) {
    const std::size_t bytes = host.size() * sizeof host[0];
    void *plain = nullptr;
    cuda(cudaMalloc(&plain, bytes));
    const double upload = median_ms([&] {
        cuda(cudaMemcpy(plain, host.data(), bytes, cudaMemcpyHostToDevice));
        cuda(cudaStreamSynchronize(nullptr));
    });
    cuda(cudaFree(plain));

    const pinlane::table_cache cache;
    const double miss = median_ms([&] { cache.table_from_content(host); });
    const auto held = cache.table_from_content(host);
    const double hit = median_ms([&] { cache.table_from_content(host); });
    require(download(held) == host, "the uploaded table is wrong");
    require(cache.stats().hits == rounds, "a hit uploaded the table again");

    std::printf("%-26s %10s %22s %7s\n", "72 MB by content", "pinlane", "pageable upload", "ratio");
    std::printf("  hit  %27.2f ms %19.2f ms %7.2f\n", hit, upload, hit / upload);
    std::printf("  miss %27.2f ms %19.2f ms %7.2f\n", miss, upload, miss / upload);
}

}  // namespace

int main() try {
    pinlane::bind_worker(0);
    std::printf("%s, %u CPU threads\n", pinlane::current_card().name,
                std::thread::hardware_concurrency());
    std::vector<unsigned> host(pixels);
    std::iota(host.begin(), host.end(), 0u);
    keyed_hits(host);
    content_hits(host);
} catch (const std::exception &error) {
    std::fprintf(stderr, "table_costs: %s\n", error.what());
    return 1;
}
