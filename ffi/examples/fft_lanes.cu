// Slots that share lanes of cuFFT buffers under a small budget.
//
// An evaluation propagates a wave through a stack of slices, each a forward FFT, a filter and an
// inverse FFT, and then scores the result on the CPU. The program measures the throughput model's
// inputs, runs the same evaluations in each layout, and prints measured beside predicted
// throughput. It fails unless every result is identical, byte for byte, to a lone slot's.
//
// nvcc: -lcufft
#include <cuda_runtime.h>
#include <cufft.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <deque>
#include <future>
#include <pinlane/planner.hpp>

namespace {

// One such transform fills only part of a large card, so lanes side by side do overlap.
constexpr int side = 256;
constexpr int points = side * side;
constexpr std::size_t grid_bytes = points * sizeof(cufftComplex);
constexpr int threads = 1024, blocks = points / threads;
constexpr int slices = 60;
constexpr int distinct_waves = 8;
constexpr std::chrono::milliseconds time_per_layout{700};

void check(cudaError_t status) {
    if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

void check(cufftResult status) {
    if (status != CUFFT_SUCCESS) throw std::runtime_error("cuFFT error " + std::to_string(status));
}

/// Points of one modulus, with phases that depend on `seed`.
__global__ void scatter_phases(cufftComplex *grid, unsigned seed, float modulus) {
    const unsigned point = blockIdx.x * blockDim.x + threadIdx.x;
    unsigned hash = (point + seed * points) * 2654435761u;
    hash = (hash ^ (hash >> 15)) * 2246822519u;
    float sine, cosine;
    sincospif(static_cast<float>(hash >> 16) / 32768, &sine, &cosine);
    grid[point] = make_cuFloatComplex(modulus * cosine, modulus * sine);
}

__global__ void multiply(cufftComplex *grid, const cufftComplex *filter) {
    const unsigned point = blockIdx.x * blockDim.x + threadIdx.x;
    grid[point] = cuCmulf(grid[point], filter[point]);
}

__global__ void copy_grid(cufftComplex *to, const cufftComplex *from) {
    const unsigned point = blockIdx.x * blockDim.x + threadIdx.x;
    to[point] = from[point];
}

/// Owns a CUDA object.
template <class Handle, auto Destroy>
struct owner {
    owner() = default;
    owner(const owner &) = delete;
    ~owner() {
        if (made) Destroy(raw);
    }
    /// Takes the status of the call that wrote `raw`.
    template <class Status>
    void adopt(Status status) {
        check(status);
        made = true;
    }
    operator Handle() const { return raw; }

    Handle raw{};
    bool made = false;
};

struct device_buffer : owner<cufftComplex *, cudaFree> {
    explicit device_buffer(std::size_t bytes) { adopt(cudaMalloc(&raw, bytes)); }
};

struct stream : owner<cudaStream_t, cudaStreamDestroy> {
    stream() { adopt(cudaStreamCreateWithFlags(&raw, cudaStreamNonBlocking)); }
    void wait() const { check(cudaStreamSynchronize(raw)); }
};

/// A transform that leaves its work area to us, so that the planner can count it.
struct transform : owner<cufftHandle, cufftDestroy> {
    transform() {
        adopt(cufftCreate(&raw));
        check(cufftSetAutoAllocation(raw, 0));
        check(cufftMakePlan2d(raw, side, side, CUFFT_C2C, &work_bytes));
        work_bytes = std::max<std::size_t>(work_bytes, 256);
    }
    std::size_t work_bytes = 0;
};

/// The shared part. Its modulus undoes the scaling of the two transforms.
struct filter : device_buffer {
    filter() : device_buffer(grid_bytes) {
        scatter_phases<<<blocks, threads>>>(raw, distinct_waves, 1.0f / points);
        check(cudaDeviceSynchronize());
    }
};

/// A lane: a grid, a work area, and the graph of all the slices on them.
class lane {
  public:
    explicit lane(const pinlane::shared_part<filter> &card)
        : filter_(card.join([] { return filter(); })) {
        const stream setup;
        check(cufftSetWorkArea(fft_, work_.raw));
        check(cufftSetStream(fft_, setup));
        // One slice outside the capture, in which cuFFT loads its kernels.
        check(cudaMemsetAsync(grid_.raw, 0, grid_bytes, setup));
        queue_slice(setup);
        setup.wait();

        check(cudaStreamBeginCapture(setup, cudaStreamCaptureModeRelaxed));
        for (int slice = 0; slice < slices; ++slice) queue_slice(setup);
        owner<cudaGraph_t, cudaGraphDestroy> graph;
        graph.adopt(cudaStreamEndCapture(setup, &graph.raw));
        slices_.adopt(cudaGraphInstantiate(&slices_.raw, graph.raw, 0ULL));
        check(cudaGraphLaunch(slices_, setup));
        setup.wait();
        check(cufftSetStream(fft_, nullptr));
    }

    void propagate(cufftComplex *wave, cudaStream_t on) {
        copy_grid<<<blocks, threads, 0, on>>>(grid_, wave);
        check(cudaGraphLaunch(slices_, on));
        copy_grid<<<blocks, threads, 0, on>>>(wave, grid_);
        check(cudaGetLastError());
    }

  private:
    void queue_slice(cudaStream_t on) {
        check(cufftExecC2C(fft_, grid_, grid_, CUFFT_FORWARD));
        multiply<<<blocks, threads, 0, on>>>(grid_, filter_->raw);
        check(cufftExecC2C(fft_, grid_, grid_, CUFFT_INVERSE));
    }

    pinlane::share<filter> filter_;
    transform fft_;
    device_buffer grid_{grid_bytes}, work_{fft_.work_bytes};
    owner<cudaGraphExec_t, cudaGraphExecDestroy> slices_;
};

struct engine {
    engine() { result.adopt(cudaMallocHost(&result.raw, grid_bytes)); }
    stream queue;
    device_buffer wave{grid_bytes};
    owner<cufftComplex *, cudaFreeHost> result;
};

/// Runs `work`, and returns how many seconds it took.
template <class Work>
double seconds(Work work) {
    const auto start = std::chrono::steady_clock::now();
    work();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

enum class handover { on_host, on_device };

/// A plan, built.
class layout {
  public:
    explicit layout(const pinlane::plan &plan)
        : lanes_(plan.lane_count(), [&] { return lane(filter_); }), engines_(plan.slot_count()) {
        for (std::size_t slot = 0; slot < engines_.size(); ++slot) {
            picks_.push_back(pinlane::pick::prefer(plan.slot(slot).lane));
        }
    }

    /// Leaves the result in the slot's engine, and returns how long the lane was held.
    double evaluate(std::size_t slot, int wave, handover how) {
        engine &own = engines_[slot];
        scatter_phases<<<blocks, threads, 0, own.queue>>>(own.wave, wave, 1);
        const auto launch = [&](lane &buffers) {
            return seconds([&] {
                buffers.propagate(own.wave, own.queue);
                if (how == handover::on_host) own.queue.wait();
            });
        };
        const double held = how == handover::on_host
                                ? lanes_.with(picks_[slot], launch)
                                : lanes_.with(own.queue.raw, picks_[slot], launch);
        check(cudaMemcpyAsync(own.result.raw, own.wave.raw, grid_bytes, cudaMemcpyDeviceToHost,
                              own.queue));
        own.queue.wait();
        return held;
    }

    const cufftComplex *result(std::size_t slot) const { return engines_[slot].result; }

    /// How long an evaluation takes in a lane while every lane is kept busy on the card.
    double seconds_on_card(int rounds) {
        const auto keep_busy = [&](std::size_t slot) {
            engine &own = engines_[slot];
            scatter_phases<<<blocks, threads, 0, own.queue>>>(own.wave, 0, 1);
            const auto held = lanes_.lease(picks_[slot]);
            for (int round = 0; round < rounds; ++round) held->propagate(own.wave, own.queue);
            own.queue.wait();
        };
        return on_every_slot(keep_busy) / rounds;
    }

    /// Runs `work(slot)` on a thread for each slot, and returns how many seconds all took.
    template <class Work>
    double on_every_slot(Work work) {
        return seconds([&] {
            std::vector<std::future<void>> running;
            for (std::size_t slot = 0; slot < engines_.size(); ++slot) {
                running.push_back(std::async(std::launch::async, work, slot));
            }
            for (std::future<void> &slot : running) slot.get();
        });
    }

  private:
    pinlane::shared_part<filter> filter_;
    pinlane::lanes<lane> lanes_;
    std::deque<engine> engines_;
    std::vector<pinlane::pick> picks_;
};

/// The work on the CPU: the wave's mean intensity, which propagation keeps at 1.
double intensity(const cufftComplex *wave) {
    double mean = 0;
    for (int point = 0; point < points; ++point) {
        mean +=
            (wave[point].x * wave[point].x + wave[point].y * wave[point].y - mean) / (point + 1);
    }
    return mean;
}

using results = std::vector<std::vector<cufftComplex>>;

results reference_results(const pinlane::plan &one_slot) {
    layout lone(one_slot);
    results all;
    for (int wave = 0; wave < distinct_waves; ++wave) {
        lone.evaluate(0, wave, handover::on_host);
        all.emplace_back(lone.result(0), lone.result(0) + points);
    }
    if (std::memcmp(all[0].data(), all[1].data(), grid_bytes) == 0) {
        throw std::runtime_error("different waves gave the same result");
    }
    return all;
}

struct measurement {
    double per_second;
    double lane_share;
    int wrong;
};

measurement measure(const pinlane::plan &plan, handover how, const results &reference) {
    layout built(plan);
    std::atomic<int> next{0}, done{0}, wrong{0};
    std::vector<double> held(plan.slot_count());
    const auto end = std::chrono::steady_clock::now() + time_per_layout;
    const double wall = built.on_every_slot([&](std::size_t slot) {
        for (int job = next++; job < distinct_waves || std::chrono::steady_clock::now() < end;
             job = next++, ++done) {
            const int wave = job % distinct_waves;
            held[slot] += built.evaluate(slot, wave, how);
            const bool kept_intensity = std::abs(intensity(built.result(slot)) - 1) < 0.01;
            wrong += !kept_intensity ||
                     std::memcmp(built.result(slot), reference[wave].data(), grid_bytes) != 0;
        }
    });
    return {done / wall, held[0] / wall, wrong.load()};
}

bool compare_layouts() {
    const std::uint64_t lane_bytes = grid_bytes + transform().work_bytes;
    const auto planner = [&] {
        return pinlane::planner(grid_bytes, lane_bytes).shared(grid_bytes);
    };
    const std::uint64_t budget = grid_bytes + 3 * grid_bytes + 2 * lane_bytes;
    const pinlane::plan one_slot = planner().max_slots(1).plan({budget});
    const pinlane::plan lane_each = planner().policy(pinlane::policy::lane_each).plan({budget});
    const pinlane::plan greedy = planner().plan({budget});
    const pinlane::plan one_lane =
        planner().policy(pinlane::policy::most_slots).plan({budget - lane_bytes});
    std::printf("%s\n\n", greedy.explain(true).c_str());

    const results reference = reference_results(one_slot);
    const measurement lone = measure(one_slot, handover::on_host, reference);
    const int rounds = 1 + static_cast<int>(lone.per_second / 4);
    const double alone = layout(one_slot).seconds_on_card(rounds);
    const double side_by_side = layout(lane_each).seconds_on_card(rounds);
    const double slowdown = std::clamp(side_by_side / alone - 1, 0.0, 1.0);
    // Handed over on the device, a lane is taken only while the card works in it.
    const double device_share = std::min(alone * lone.per_second, 1.0);
    std::printf("in a lane: %.0f us alone, %.0f us beside another; slow-down %.3f\n", alone * 1e6,
                side_by_side * 1e6, slowdown);
    std::printf("lane share: %.3f with a host lock, %.3f with hand-over on the device\n\n",
                lone.lane_share, device_share);

    std::printf("%-18s %-10s %5s %5s %8s %9s %9s  %s\n", "layout", "hand-over", "slots", "lanes",
                "evals/s", "measured", "predicted", "results");
    int wrong = 0;
    const auto report = [&](const char *name, const pinlane::plan &plan, handover how,
                            measurement run) {
        const bool on_host = how == handover::on_host;
        std::printf("%-18s %-10s %5zu %5zu %8.0f %8.2fx %8.2fx  %s\n", name,
                    on_host ? "host lock" : "device", plan.slot_count(), plan.lane_count(),
                    run.per_second, run.per_second / lone.per_second,
                    plan.throughput(on_host ? lone.lane_share : device_share, slowdown),
                    run.wrong == 0 ? "identical" : "DIFFERENT");
        wrong += run.wrong;
    };
    const auto both_ways = [&](const char *name, const pinlane::plan &plan) {
        for (const handover how : {handover::on_host, handover::on_device}) {
            report(name, plan, how, measure(plan, how, reference));
        }
    };
    report("one slot", one_slot, handover::on_host, lone);
    both_ways("one shared lane", one_lane);
    both_ways("a lane each", lane_each);
    both_ways("greedy plan", greedy);
    both_ways("throughput policy", planner().throughput(lone.lane_share, slowdown).plan({budget}));
    return wrong == 0;
}

}  // namespace

int main() try {
    cudaDeviceProp card;
    check(cudaGetDeviceProperties(&card, 0));
    check(cudaSetDevice(0));
    std::printf("%s: evaluations of %d slices of %d x %d\n", card.name, slices, side, side);
    return compare_layouts() ? EXIT_SUCCESS : EXIT_FAILURE;
} catch (const std::exception &error) {
    std::fprintf(stderr, "fft_lanes: %s\n", error.what());
    return EXIT_FAILURE;
}
