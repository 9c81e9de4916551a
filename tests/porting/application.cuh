// The program that the snippets of docs/porting.md are part of. It includes nothing of pinlane's.
#include <cuda_runtime.h>

#include <cstdint>
#include <functional>
#include <vector>

void CHECK(cudaError_t status);

extern cudaStream_t stream;
extern dim3 grid, block;
extern float *device;
extern size_t pixels, bytes, engine_bytes, lane_bytes;
extern std::uint64_t calibration_version;
extern std::vector<float> decompressed, volume, mask;

struct Buffers {};

void decode(float *frame);
void evaluate(Buffers &buffers, cudaStream_t on);
void run_workers(size_t count, std::function<void(size_t, cudaStream_t)> work);
__global__ void apply(float *values, const float *factors);
