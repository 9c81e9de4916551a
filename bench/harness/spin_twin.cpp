// Takes the place of spin.cpp on the simulated driver, which runs no kernels.
#include <chrono>
#include <cstdint>
#include <thread>

#include "gpu.hpp"

void launch_spin(CUstream stream, unsigned long long nanoseconds) {
    const auto sleep = [](void *time) {
        std::this_thread::sleep_for(std::chrono::nanoseconds(reinterpret_cast<intptr_t>(time)));
    };
    check(cuLaunchHostFunc(stream, sleep, reinterpret_cast<void *>(nanoseconds)), "launch");
}
