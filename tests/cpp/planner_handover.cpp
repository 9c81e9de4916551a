// The parts of pinlane/planner.hpp that need a card.
#include <pinlane/planner.hpp>

#include "testkit.hpp"

using pinlane::pick;
using testkit::DeviceBuffer;

constexpr std::size_t bytes = 4096;

TEST(a_lane_handed_over_by_a_stalled_stream_is_used_after_it_on_the_device) {
    testkit::bind();
    const pinlane::lanes<DeviceBuffer> lanes(1, [] { return DeviceBuffer(bytes); });
    const DeviceBuffer seen(bytes);
    const testkit::Stream first, second;
    testkit::Gate gate(first);

    // Even a holder that throws hands over what it has launched.
    const auto write_and_throw = [&](DeviceBuffer &lane) {
        CHECK_CU(cuMemsetD8Async(lane.get(), 0xAA, bytes, first));
        throw std::range_error("after a launch");
    };
    CHECK_THROWS(std::range_error, lanes.with(first.get(), pick::any(), write_and_throw));
    {
        const auto lane = lanes.lease_on(second.get());
        CHECK(lane.was_abandoned());
        CHECK(!lanes.try_lease_on(first.get(), pick::any()));
        CHECK_CU(cuMemcpyDtoDAsync(seen.get(), lane->get(), bytes, second));
        CHECK_CU(cuMemsetD8Async(lane->get(), 0xBB, bytes, second));
    }
    CHECK(!lanes.try_lease(pick::any(), std::chrono::milliseconds(30)));
    CHECK(!second.is_idle());

    gate.open();
    CHECK(lanes.lease()->read() == std::vector<std::uint8_t>(bytes, 0xBB));
    CHECK(seen.read() == std::vector<std::uint8_t>(bytes, 0xAA));
}

SIM_TEST(only_reading_a_cards_budget_starts_cuda_and_it_leaves_no_context) {
    const pinlane::planner planner(testkit::GiB, testkit::GiB);
    CHECK_EQ(planner.plan({4 * testkit::GiB}).slot_count(), 2);
    CHECK_EQ(SIM(calls)(nullptr), 0);

    CHECK_EQ(planner.plan({pinlane::card_budget::for_card(1, 0.5)}).slot_count(), 4);
    CHECK_EQ(planner.plan(pinlane::card_budget::for_all_cards(0.5)).slot_count(), 8);
    CHECK_EQ(SIM(active_contexts)(0) + SIM(active_contexts)(1), 0);
    CHECK_THROWS(pinlane::error, pinlane::card_budget::for_card(2));
}
