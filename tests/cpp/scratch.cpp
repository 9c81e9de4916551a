// The scratch pool from C++.
#include <pinlane.hpp>

#include "testkit.hpp"

using pinlane::scratch_buffer;
using pinlane::scratch_pool;
using testkit::MiB;

static_assert(!std::is_copy_constructible_v<scratch_buffer<float>>);
static_assert(std::is_nothrow_move_constructible_v<scratch_buffer<float>>);

static bool contains(const std::string &text, const std::string &part) {
    return text.find(part) != std::string::npos;
}

static void queue_fill(const scratch_buffer<std::uint8_t> &buffer, std::uint8_t value) {
    const CUdeviceptr address = testkit::device_address(buffer.data());
    CHECK_CU(cuMemsetD8Async(address, value, buffer.size(), buffer.stream()));
}

TEST(a_stream_gets_its_buffer_back_at_once_and_zeroed_on_request) {
    testkit::bind();
    testkit::Stream stream;
    testkit::Gate gate(stream);
    scratch_buffer<std::uint8_t> first(4096, stream.get());
    queue_fill(first, 7);
    const void *address = first.data();
    first.free();
    CHECK(first.data() == nullptr && first.empty());

    scratch_buffer<std::uint8_t> second(4096, stream.get(), pinlane::zeroed);
    CHECK(second.data() == address);
    gate.open();
    stream.synchronize();
    CHECK(testkit::read_device(second.data(), 4096) == std::vector<std::uint8_t>(4096));
}

TEST(a_buffer_freed_on_another_stream_waits_for_that_one) {
    testkit::bind();
    testkit::Stream main, side;
    scratch_pool pool;
    testkit::Gate gate(side);
    auto buffer = pool.alloc<float>(1024, main.get());
    const float *address = buffer.data();
    buffer.free(side.get());
    CHECK_EQ(pool.stats().waiting_bytes, 4096);
    CHECK(pool.alloc<float>(1024, main.get()).data() != address);
}

TEST(moving_onto_a_buffer_frees_it_and_empties_the_source) {
    testkit::bind();
    scratch_pool pool;
    auto kept = pool.alloc<float>(64, nullptr), other = pool.alloc<float>(128, nullptr);
    kept = std::move(other);
    CHECK(other.data() == nullptr);
    CHECK_EQ(kept.size_bytes(), 512);
    CHECK_EQ(pool.stats().live_bytes, 512);
}

TEST(components_come_all_or_none_and_the_error_names_the_holders) {
    testkit::bind();
    pinlane::scratch_config config;
    config.limit_buffers = 5;
    scratch_pool pool(config);
    const auto field = pool.alloc_many<float, 3>(256, nullptr, std::string("field"));
    const std::string site = "scratch.cpp:" + std::to_string(__LINE__ + 1) + " holds 1";
    const auto energy = pool.alloc<float>(256, nullptr);
    std::string message;
    try {
        pool.alloc_many<float, 3>(256, nullptr, pinlane::zeroed, "torque");
    } catch (const pinlane::bad_alloc &error) {
        CHECK_EQ(error.status(), PINLANE_ERROR_LIMIT);
        message = error.what();
    }
    CHECK(contains(message, "field holds 3 (3 KiB)") && contains(message, site));
    CHECK_EQ(pool.stats().live_buffers, 4);
    CHECK(contains(pool.report(), site));
    CHECK(contains(pool.report(PINLANE_FORMAT_JSON), "\"live_buffers\":4,"));
    CHECK_THROWS(std::bad_alloc, pool.alloc<double>(SIZE_MAX / 2, nullptr));
}

TEST(trimming_leaves_buffers_that_are_out) {
    testkit::bind();
    scratch_pool pool;
    pool.alloc<std::uint8_t>(64 * MiB, nullptr);
    const auto kept = pool.alloc<std::uint8_t>(4096, nullptr);
    queue_fill(kept, 9);
    CHECK_CU(cuStreamSynchronize(nullptr));
    pool.trim();
    testkit::eventually([&] { return pool.stats().held_bytes == 2 * MiB; });
    CHECK_EQ(testkit::read_device(kept.data(), 4096).back(), 9);
}

TEST(a_static_buffer_outlives_its_pool_and_main) {
    static scratch_buffer<std::uint8_t> of_own_pool, of_global_pool;
    testkit::bind();
    of_own_pool = scratch_pool().alloc<std::uint8_t>(4096, nullptr);
    of_global_pool = scratch_buffer<std::uint8_t>(4096, nullptr);
    queue_fill(of_own_pool, 3);
    CHECK_EQ(testkit::read_device(of_own_pool.data(), 4096).back(), 3);
}

TEST(the_process_wide_pool_takes_its_settings_before_its_first_use) {
    testkit::bind();
    pinlane::scratch_config config;
    config.debug = 1;
    scratch_pool::configure_global(config);
    const scratch_buffer<float> buffer(16, nullptr);
    const float value = testkit::read_device<float>(buffer.data(), 16).back();
    CHECK(value != value);
    CHECK_THROWS(pinlane::error, scratch_pool::configure_global(pinlane::scratch_config()));
}

SIM_TEST(an_attached_stream_records_no_event) {
    testkit::bind();
    testkit::Stream stream;
    const pinlane::attached_stream attached(stream.get());
    for (int step = 0; step < 100; ++step)
        scratch_pool::global().alloc_many<float, 3>(99, attached);
    CHECK_EQ(SIM(calls)("cuEventRecord"), 0);
    CHECK_EQ(SIM(calls)("cuMemCreate"), 1);
}
