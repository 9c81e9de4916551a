#include <cstdlib>
#include <stdexcept>

#include "gpu.hpp"

void launch_spin(CUstream stream, unsigned long long nanoseconds) {
    static const CUfunction kernel = [] {
        const char *path = std::getenv("BENCH_SPIN_KERNEL");
        if (!path) throw std::runtime_error("BENCH_SPIN_KERNEL must name spin_kernel's fat binary");
        CUmodule module = nullptr;
        CUfunction found = nullptr;
        check(cuModuleLoad(&module, path), "load the kernel");
        check(cuModuleGetFunction(&found, module, "spin"), "find the kernel");
        return found;
    }();
    void *arguments[] = {&nanoseconds};
    check(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, arguments, nullptr), "launch");
}
