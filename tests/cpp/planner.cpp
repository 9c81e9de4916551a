// pinlane/planner.hpp: plans, leases and the shared part. Needs no driver.
#undef NDEBUG
#include <cassert>
#include <pinlane/planner.hpp>
#include <thread>

namespace {

using pinlane::pick;

constexpr std::uint64_t MB = 1'000'000;

pinlane::planner refinement() {
    return pinlane::planner(2020 * MB, 1480 * MB).shared(1730 * MB).reserve(910 * MB);
}

bool has(const pinlane::plan &plan, std::size_t slots, std::size_t lanes) {
    return plan.slot_count() == slots && plan.lane_count() == lanes;
}

template <class Exception, class Body>
bool throws(const char *words, Body body) {
    try {
        static_cast<void>(body());
    } catch (const Exception &exception) {
        return std::string(exception.what()).find(words) != std::string::npos;
    }
    return false;
}

/// Can be neither copied nor moved, as is usual for what owns device memory.
struct counted {
    explicit counted(int &count) : alive(count) { ++alive; }
    counted(const counted &) = delete;
    ~counted() { --alive; }
    int &alive;
    int uses = 0;
};

void a_plan_gives_its_layout_and_explains_it() {
    const pinlane::plan plan = refinement().plan({12'520 * MB, 18'900 * MB});
    assert(plan.card_count() == 2 && has(plan, 8, 6));
    const pinlane::card_plan card = plan.card(0);
    assert(card.slots == 3 && card.lanes == 2 && card.limit == PINLANE_PLAN_LIMIT_BUDGET);
    assert(card.budget_bytes == 12'520 * MB && card.unused_bytes == 860 * MB);
    assert(card.reserve_bytes == 910 * MB && card.shared_bytes == 1730 * MB);
    assert(card.engines_bytes == 6060 * MB && card.lanes_bytes == 2960 * MB);
    assert(card.next_slot_needs == 1160 * MB && card.next_lane_needs == 620 * MB);
    const pinlane::slot last = plan.slot(7);
    assert(last.card == 1 && last.index_on_card == 4 && last.lane == 0 && !last.makes_lane);
    assert(plan.throughput(1, 0) == 6);
    assert(plan.explain().find("3 slots on 2 lanes in 12.52 GB") != std::string::npos);
    assert(plan.explain(true).find("11.66 GiB") != std::string::npos);
}

void every_setting_reaches_the_planner() {
    pinlane::card_budget t4 = 12'520 * MB;
    assert(has(refinement().policy(pinlane::policy::most_slots).plan({t4}), 4, 1));
    assert(has(refinement().policy(pinlane::policy::lane_each).plan({t4}), 2, 2));
    assert(has(refinement().throughput(0.2, 0.09).plan({t4}), 4, 1));
    assert(has(refinement().granularity(1000 * MB).plan({t4}), 2, 1));
    assert(has(refinement().max_slots(5).plan({t4, t4}), 5, 4));
    assert(has(refinement().max_slots_per_card(1).plan({t4, t4}), 2, 2));
    assert(has(refinement().plan({pinlane::card_budget::from_memory(15'650 * MB, ~0ULL)}), 3, 2));
    assert(has(refinement().plan({t4.free_bytes(7290 * MB)}), 1, 1));
    assert(has(refinement().plan({t4.resident({1, 1, true})}), 3, 2));
    assert(has(refinement().plan({t4.max_slots(2)}), 2, 2));
}

void a_failed_allocation_moves_slots_to_another_card() {
    const pinlane::plan plan = refinement().max_slots(6).plan({18'900 * MB, 18'900 * MB});
    const pinlane::plan next = plan.replan(0, {1, 1, true}, pinlane::part::lane);
    assert(next.card(0).slots == 1 && next.card(1).slots == 5 && plan.card(0).slots == 3);
}

void bad_requests_throw_with_the_figures() {
    assert(throws<pinlane::error>("140 MB", [] { return refinement().plan({6000 * MB}); }));
    const pinlane::plan plan = refinement().plan({12'520 * MB});
    assert(throws<pinlane::error>("slots are 0 to 2", [&] { return plan.slot(3); }));
    assert(throws<pinlane::error>("cards are 0 to 0", [&] { return plan.card(1); }));
    assert(throws<pinlane::error>("no lane", [] { return pinlane::lanes<int>().lease(); }));
}

void slots_take_turns_on_lanes_that_outlive_their_handle() {
    int alive = 0;
    std::optional<pinlane::lease<counted>> last;
    {
        pinlane::lanes<counted> lanes(2, [&] { return counted(alive); });
        std::vector<std::thread> slots;
        for (std::size_t slot = 0; slot < 5; ++slot) {
            slots.emplace_back([&, slot] {
                for (int round = 0; round < 200; ++round) {
                    lanes.with(pick::prefer(slot % 2), [](counted &lane) {
                        const int before = lane.uses;
                        std::this_thread::yield();
                        lane.uses = before + 1;
                    });
                }
            });
        }
        for (std::thread &slot : slots) slot.join();
        assert(lanes.stats().leases == 1000);
        last = lanes.lease(pick::only(1));
        assert(last->index() == 1 && (*last)->uses + lanes.lease()->uses == 1000);
        assert(!lanes.try_lease(pick::only(1), std::chrono::milliseconds(1)));
        assert(lanes.try_lease(pick::prefer(1), std::chrono::hours::max()));
    }
    assert(alive == 2);
    last.reset();
    assert(alive == 0);
}

void a_holder_that_throws_abandons_its_lane() {
    pinlane::lanes<int> lanes;
    assert(lanes.emplace(7) == 0);
    const auto failing = [](int &) { throw std::range_error("launch failed"); };
    assert(throws<std::range_error>("launch failed", [&] { lanes.with(pick::any(), failing); }));
    assert(lanes.lease().was_abandoned());
    assert(!lanes.lease().was_abandoned());
    assert(lanes.with(pick::any(), [](int &lane) { return lane; }) == 7);
}

void the_shared_part_is_made_once_and_passes_exceptions_on() {
    int alive = 0;
    const pinlane::shared_part<counted> place;
    const auto failing = [](auto &...) -> counted { throw std::range_error("no room"); };
    assert(throws<std::range_error>("no room", [&] { return place.join(failing); }));
    {
        const auto first = place.join([&] { return counted(alive); });
        const auto second = place.join(failing);
        assert(throws<std::range_error>("no room",
                                        [&] { first.with_lock([&](counted &) { failing(); }); }));
        assert(first.with_lock([](counted &part) { return ++part.uses; }) == 1);
        assert(second->uses == 1 && alive == 1);
    }
    assert(alive == 0);
}

}  // namespace

int main() {
    a_plan_gives_its_layout_and_explains_it();
    every_setting_reaches_the_planner();
    a_failed_allocation_moves_slots_to_another_card();
    bad_requests_throw_with_the_figures();
    slots_take_turns_on_lanes_that_outlive_their_handle();
    a_holder_that_throws_abandons_its_lane();
    the_shared_part_is_made_once_and_passes_exceptions_on();
}
