// The C++ test kit, and the simulated driver as a C++ program meets it.

// Stream 0 is the per-thread stream in this file, which takes the _ptsz and _ptds symbols.
#define CUDA_API_PER_THREAD_DEFAULT_STREAM

#include "testkit.hpp"

using namespace testkit;

TEST(work_waits_behind_a_gate) {
    bind();
    Stream stream;
    DeviceBuffer device(4 * KiB);
    Gate gate(stream);
    CHECK_CU(cuMemsetD32Async(device.get(), 0x01020304, KiB, stream));
    CHECK(!stream.is_idle());
    CHECK_EQ(device.read()[0], 0);

    gate.open_after(std::chrono::milliseconds(20));
    stream.synchronize();
    CHECK(gate.is_open());
    CHECK_EQ(device.read<std::uint32_t>(), std::vector<std::uint32_t>(KiB, 0x01020304));
}

TEST(stream_zero_is_the_per_thread_stream_in_a_per_thread_build) {
    bind();
    unsigned long long zero = 0, per_thread = 0, legacy = 0;
    CHECK_CU(cuStreamGetId(nullptr, &zero));
    CHECK_CU(cuStreamGetId(CU_STREAM_PER_THREAD, &per_thread));
    CHECK_CU(cuStreamGetId(CU_STREAM_LEGACY, &legacy));
    CHECK_EQ(zero, per_thread);
    CHECK(zero != legacy);
}

TEST(a_check_that_does_not_hold_ends_the_process) {
    const auto fails = [](auto check) {
        return !succeeds_in_fork([&] {
            close(STDERR_FILENO);
            check();
        });
    };
    CHECK(fails([] { CHECK(false); }));
    CHECK(fails([] { CHECK_EQ(-1, ~0u); }));
    CHECK(fails([] { CHECK_CU(CUDA_ERROR_UNKNOWN); }));
    CHECK(fails([] { CHECK_THROWS(int, std::this_thread::yield()); }));
    CHECK(!fails([] { CHECK_THROWS(int, throw 1); }));
}

SIM_TEST(settings_and_controls_reach_the_driver) {
    sim::set("CARD_BYTES", "4MiB");
    bind(1);
    DeviceBuffer device(3 * MiB);
    CUdeviceptr more = 0;
    CHECK_EQ(cuMemAlloc(&more, 1), CUDA_ERROR_OUT_OF_MEMORY);
    CHECK_EQ(SIM(device_bytes)(1), 4 * MiB);
    CHECK_EQ(SIM(calls)("cuMemAlloc"), 2);
}

SIM_TEST(a_violation_ends_the_process) {
    bind();
    CHECK(!succeeds_in_fork([] {
        close(STDERR_FILENO);
        cuCtxSynchronize();
    }));
    CHECK_EQ(SIM(take_violations)(), 1);
}
