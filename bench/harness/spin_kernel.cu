// Built as a fat binary, so that no program needs a CUDA runtime beside the one its peer brings.

__device__ unsigned long long nanoseconds_now() {
    unsigned long long time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
}

extern "C" __global__ void spin(unsigned long long nanoseconds) {
    const unsigned long long end = nanoseconds_now() + nanoseconds;
    while (nanoseconds_now() < end) {
    }
}
