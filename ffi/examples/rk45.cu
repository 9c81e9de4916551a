// A Dormand-Prince (RK45) solver whose 21 temporaries come from the scratch pool at every step.
//
// Each cell holds a spin that precesses about the z axis at its own rate, so the exact answer is
// known. The program solves on one mesh, trims the pool, and solves on a larger one. It fails if a
// result is wrong, or if any step after a mesh's first takes memory from the driver.
#include <cuda_runtime.h>

#include <algorithm>
#include <cmath>
#include <pinlane/scratch.hpp>
#include <vector>

namespace {

constexpr int stages = 7, steps = 100, threads = 256;
constexpr float dt = 0.05f;

// Row s has the weights of the slopes before stage s. The last row is the step itself.
constexpr float weights[stages][stages - 1] = {
    {},
    {1.f / 5},
    {3.f / 40, 9.f / 40},
    {44.f / 45, -56.f / 15, 32.f / 9},
    {19372.f / 6561, -25360.f / 2187, 64448.f / 6561, -212.f / 729},
    {9017.f / 3168, -355.f / 33, 46732.f / 5247, 49.f / 176, -5103.f / 18656},
    {35.f / 384, 0, 500.f / 1113, 125.f / 192, -2187.f / 6784, 11.f / 84},
};

using Components = std::array<pinlane::scratch_buffer<float>, 3>;

struct Field {
    float *x, *y, *z;
};

struct Stage {
    int earlier;
    float weights[stages - 1];
    Field slopes[stages];
};

void check(cudaError_t status) {
    if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

void require(bool condition, const char *otherwise) {
    if (!condition) throw std::runtime_error(otherwise);
}

Field field_of(const Components &parts) {
    return {parts[0].data(), parts[1].data(), parts[2].data()};
}

__host__ __device__ float rate_of(int cell) { return 1.f + static_cast<float>(cell % 97) / 97; }

__global__ void tilt(Field spin) {
    const int cell = blockIdx.x * blockDim.x + threadIdx.x;
    spin.x[cell] = 0.6f;
    spin.z[cell] = 0.8f;
}

/// Writes this stage's slope. The last stage's trial spin is the new spin.
__global__ void evaluate(Field spin, Stage stage) {
    const int cell = blockIdx.x * blockDim.x + threadIdx.x;
    float x = spin.x[cell], y = spin.y[cell], z = spin.z[cell];
    for (int k = 0; k < stage.earlier; ++k) {
        x += dt * stage.weights[k] * stage.slopes[k].x[cell];
        y += dt * stage.weights[k] * stage.slopes[k].y[cell];
        z += dt * stage.weights[k] * stage.slopes[k].z[cell];
    }
    const Field slope = stage.slopes[stage.earlier];
    slope.x[cell] = -rate_of(cell) * y;
    slope.y[cell] = rate_of(cell) * x;
    slope.z[cell] = 0;
    if (stage.earlier == stages - 1) {
        spin.x[cell] = x;
        spin.y[cell] = y;
        spin.z[cell] = z;
    }
}

/// The slopes go back to the pool on return, while their kernels are still queued.
void step(const pinlane::scratch_pool &pool, Field spin, int cells, cudaStream_t stream) {
    std::array<Components, stages> slopes;
    Stage stage{};
    for (int s = 0; s < stages; ++s) {
        slopes[s] = pool.alloc_many<float, 3>(cells, stream, "slopes");
        stage.slopes[s] = field_of(slopes[s]);
        stage.earlier = s;
        std::copy_n(weights[s], stages - 1, stage.weights);
        evaluate<<<cells / threads, threads, 0, stream>>>(spin, stage);
    }
}

void check_against_exact_answer(const Components &spin, int cells, cudaStream_t stream) {
    std::vector<float> found(cells);
    for (int axis = 0; axis < 3; ++axis) {
        check(cudaMemcpyAsync(found.data(), spin[axis].data(), spin[axis].size_bytes(),
                              cudaMemcpyDeviceToHost, stream));
        check(cudaStreamSynchronize(stream));
        for (int cell = 0; cell < cells; ++cell) {
            const float angle = rate_of(cell) * dt * steps;
            const float exact[] = {0.6f * std::cos(angle), 0.6f * std::sin(angle), 0.8f};
            require(std::fabs(found[cell] - exact[axis]) < 1e-4f, "a spin is wrong");
        }
    }
}

void solve(const pinlane::scratch_pool &pool, int cells, cudaStream_t stream) {
    const Components spin = pool.alloc_many<float, 3>(cells, stream, pinlane::zeroed, "spin");
    tilt<<<cells / threads, threads, 0, stream>>>(field_of(spin));
    step(pool, field_of(spin), cells, stream);
    const std::uint64_t warm_misses = pool.stats().misses;
    for (int done = 1; done < steps; ++done) step(pool, field_of(spin), cells, stream);
    check(cudaGetLastError());

    require(pool.stats().misses == warm_misses, "the steady state allocated from the driver");
    check_against_exact_answer(spin, cells, stream);
    std::printf("%d cells, %d steps\n%s\n\n", cells, steps, pool.report().c_str());
}

void run() {
    cudaStream_t stream = nullptr;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    {
        const pinlane::attached_stream attached(stream);
        pinlane::scratch_config config;
        config.limit_buffers = 3 + 3 * stages;  // One leaked buffer would fail the next step.
        const pinlane::scratch_pool pool(config);
        for (const int cells : {1024, 640 * 1024}) {
            solve(pool, cells, stream);
            pool.trim();
            require(pool.stats().idle_bytes == 0, "the trim left memory idle");
        }
    }
    check(cudaStreamDestroy(stream));
}

}  // namespace

int main() {
    try {
        run();
        std::puts("every spin is right, and only each mesh's first step allocated");
        return 0;
    } catch (const std::exception &error) {
        std::fprintf(stderr, "rk45: %s\n", error.what());
        return 1;
    }
}
