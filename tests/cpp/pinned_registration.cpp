// Page-locking a C++ program's own memory.
#include <optional>
#include <pinlane.hpp>

#include "testkit.hpp"

using namespace std::chrono_literals;
using pinlane::registered_vector;
using pinlane::registration;
using testkit::KiB;
using testkit::MiB;

// Fails the test if memory goes back to the system while it is pinned.
template <class T>
struct Watchful : std::allocator<T> {
    template <class U>
    struct rebind {
        using other = Watchful<U>;
    };

    void deallocate(T *data, std::size_t count) {
        CHECK(!testkit::is_pinned(data));
        std::allocator<T>::deallocate(data, count);
    }
};

TEST(a_registered_vector_is_unpinned_before_it_moves_and_pinned_after) {
    const pinlane::pinned_pool pool;
    std::vector<int, Watchful<int>> frame;
    registered_vector view(frame, pool);
    for (const std::size_t count : {KiB, 64 * KiB, MiB}) {
        view.resize(count);
        if (count == KiB) view[0] = 7;
        CHECK(view[0] == 7 && frame.size() == count);
        CHECK(pinlane::is_pinned(frame.data(), view.size_bytes()));
        CHECK_EQ(pool.stats().registered_bytes, frame.capacity() * sizeof(int));
    }
    CHECK(pool.stats().pin_calls == 3 && pool.stats().unpin_calls == 2);
}

SIM_TEST(a_size_that_a_registered_vector_has_had_costs_no_driver_call) {
    std::vector<char> frame(MiB);
    registered_vector view(frame);
    const auto calls = SIM(calls)(nullptr);
    for (const std::size_t count : {MiB, KiB, std::size_t{0}, MiB}) view.resize(count);
    CHECK_EQ(SIM(calls)(nullptr), calls);
}

TEST(a_registered_vector_that_creeps_up_moves_rarely) {
    const pinlane::pinned_pool pool;
    std::vector<char> frame(100 * KiB);
    registered_vector view(frame, pool);
    for (std::size_t count = 100 * KiB; count < 200 * KiB; count += KiB) view.resize(count);
    CHECK_EQ(pool.stats().pin_calls, 3);
}

TEST(a_registered_vector_waits_for_its_copy_before_it_moves) {
    testkit::bind();
    const testkit::Stream stream;
    const testkit::DeviceBuffer device(MiB, 7);
    std::vector<char> frame(MiB);
    registered_vector view(frame);
    testkit::Gate gate(stream);
    CHECK_CU(cuMemcpyDtoHAsync(view.data(), device.get(), MiB, stream));
    gate.open_after(50ms);
    view.resize(4 * MiB);
    CHECK(gate.is_open() && view[0] == 7 && view[MiB - 1] == 7);
}

TEST(a_vector_that_cannot_be_pinned_again_keeps_its_elements_and_a_later_call_tries_again) {
    pinlane::pinned_config config;
    config.limit_bytes = MiB;
    const pinlane::pinned_pool pool(config);
    std::vector<char> frame(KiB, 7);
    registered_vector view(frame, pool);
    CHECK_THROWS(std::bad_alloc, view.resize(2 * MiB));
    CHECK(frame == std::vector<char>(KiB, 7) && !testkit::is_pinned(frame.data()));
    pool.configure(pinlane::pinned_config());
    view.resize(KiB);
    CHECK(testkit::is_pinned(frame.data()));
}

TEST(memory_stays_pinned_until_the_last_registration_inside_it_ends) {
    std::vector<float> array(4 * KiB);
    std::optional<registration> whole(std::in_place, array.data(), 2 * KiB);
    registration part(array.data() + 10, 10);
    CHECK_THROWS(pinlane::error, registration(array.data(), 4 * KiB));
    whole.reset();
    CHECK(pinlane::is_pinned(array.data(), 2 * KiB * sizeof(float)));
    registration moved = std::move(part);
    part.unregister();
    CHECK(testkit::is_pinned(array.data()));
    moved.unregister();
    CHECK(!testkit::is_pinned(array.data()));
}

TEST(const_elements_are_registered_as_a_source_only) {
    testkit::bind();
    const testkit::DeviceBuffer memory(MiB);
    char *const device = static_cast<char *>(memory.data());
    std::vector<char> source(MiB, 7);
    const registration read_only(std::as_const(source).data(), MiB);
    pinlane::upload(device, source.data(), MiB, nullptr);
    CHECK(memory.read<char>() == source);
    CHECK_THROWS(pinlane::error, pinlane::download(source.data(), device, MiB, nullptr));
}
