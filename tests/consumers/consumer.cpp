// A C++17 program that uses each piece, with no CUDA header. It must compile without exceptions.
#undef NDEBUG
#include <algorithm>
#include <cassert>
#include <pinlane.hpp>
#include <vector>

namespace {

void planner() {
    const pinlane::plan plan = pinlane::planner(2020, 1480).plan({9880});
    assert(plan.slot_count() == 3 && plan.lane_count() == 2 && !plan.explain().empty());

    const pinlane::lanes<std::vector<float>> lanes(plan.lane_count(),
                                                   [] { return std::vector<float>(8); });
    assert(lanes.with(pinlane::pick::any(), [](std::vector<float> &lane) { return lane.size(); }) ==
           8);
}

void pinned() {
    pinlane::pinned_vector<float> frame(1000, 2.0f);
    pinlane::resize_for_overwrite(frame, 5000);
    assert(frame[999] == 2.0f && pinlane::is_pinned(frame.data(), 5000 * sizeof(float)));

    const pinlane::scratch_buffer<float> on_card(1000, nullptr);
    std::vector<float> pageable(1000);
    pinlane::upload(on_card.data(), frame.data(), 1000, nullptr);
    pinlane::download(pageable.data(), on_card.data(), 1000, nullptr);
    assert(pageable[999] == 2.0f);

    const pinlane::pinned_pool pool;
    pool.alloc<int>(16).free_idle();
    pinlane::pinned_memory_resource resource(pool);
    const std::pmr::vector<int> counts(16, &resource);
    assert(pool.stats().hits == 1);
}

void tables() {
    const std::vector<float> gains(1000, 1.5f);
    const auto first = pinlane::shared_table(gains), second = pinlane::shared_table(gains);
    assert(first.data() == second.data() && first.size() == 1000);

    const auto ones = [](int *data, std::size_t count) { std::fill_n(data, count, 1); };
    assert(pinlane::shared_table<int>({"ones", 1}, 64, ones).size() == 64);
}

void scratch() {
    const pinlane::scratch_buffer<double> torque(4096, nullptr, pinlane::zeroed);
    assert(torque.data() != nullptr && torque.size() == 4096);
}

}  // namespace

int main() {
    planner();
    pinlane::bind_worker(0);
    pinned();
    tables();
    scratch();
}
