// Stands for C++ programs written against a release, and uses every public name of pinlane.hpp. It
// must compile and run against every later version: add to it, and change nothing that is here.
#include <cassert>
#include <cstring>
#include <pinlane.hpp>
// Each piece's header keeps its name.
#include <pinlane/core.hpp>
#include <pinlane/cuda.hpp>
#include <pinlane/pinned.hpp>
#include <pinlane/planner.hpp>
#include <pinlane/registration.hpp>
#include <pinlane/scratch.hpp>
#include <pinlane/tables.hpp>

using namespace std::chrono_literals;
using std::size_t;

namespace {

constexpr size_t MiB = size_t{1} << 20;
CUstream_st *const stream = nullptr;

template <class... T>
constexpr bool move_without_throwing =
    ((std::is_nothrow_move_constructible_v<T> && std::is_nothrow_move_assignable_v<T>) && ...);
static_assert(
    move_without_throwing<
        pinlane::attached_stream, pinlane::fence, pinlane::pinned_pool, pinlane::pinned_buffer<int>,
        pinlane::registration, pinlane::registered_vector<int>, pinlane::scratch_pool,
        pinlane::scratch_buffer<int>, pinlane::table_cache, pinlane::table<int>, pinlane::plan,
        pinlane::lanes<int>, pinlane::lease<int>, pinlane::shared_part<int>, pinlane::share<int>>);
static_assert(std::is_same_v<pinlane::pinned_buffer<int>::value_type, int>);
static_assert(std::is_same_v<pinlane::scratch_buffer<int>::value_type, int>);
static_assert(std::is_same_v<pinlane::table<int>::value_type, int>);
static_assert(std::is_convertible_v<pinlane::error *, std::runtime_error *>);
static_assert(std::is_convertible_v<pinlane::bad_alloc *, std::bad_alloc *>);

template <class Thrown, class Call>
pinlane_status thrown_by(Call call) {
    try {
        call();
    } catch (const Thrown &thrown) {
        assert(std::strlen(thrown.what()) > 0);
        return thrown.status();
    }
    return PINLANE_OK;
}

template <class Elements>
bool has_ints(const Elements &elements, size_t count) {
    return elements.data() && !elements.empty() && elements.size() == count &&
           elements.size_bytes() == count * sizeof(int);
}

int first_on_card(const int *device) {
    int value = -1;
    pinlane::download(&value, device, 1, stream);
    return value;
}

void errors() {
    const auto fail = [] { pinlane::check(pinlane_card_count(nullptr)); };
    assert(thrown_by<pinlane::error>(fail) == PINLANE_ERROR_INVALID_ARGUMENT);
    const pinlane::error_handler before = pinlane::set_error_handler(
        [](pinlane_status status, const char *why) { throw pinlane::bad_alloc(status, why); });
    assert(thrown_by<pinlane::bad_alloc>(fail) == PINLANE_ERROR_INVALID_ARGUMENT);
    pinlane::set_error_handler(before);
    assert(pinlane::error(PINLANE_ERROR_LIMIT, "mine").status() == PINLANE_ERROR_LIMIT);
}

void cards_and_streams() {
    assert(pinlane::bind_worker(pinlane::card_count() + 1) == 1);
    const pinlane::card_properties card = pinlane::current_card();
    assert(card.index == 1);

    const pinlane::attached_stream attached(stream);
    assert(attached.get() == stream && pinlane::stream_ref().get() == stream);
    const pinlane::fence fence = pinlane::fence::after(attached);
    fence.wait();
    assert(fence.get() && fence.has_passed() && pinlane::fence().has_passed());
    pinlane_fence *raw = nullptr;
    pinlane::check(pinlane_fence_create(stream, &raw));
    assert(pinlane::fence(raw).get() == raw);

    pinlane::set_capture_safe(true);
    assert(pinlane::is_capture_safe());
    pinlane::collect();
    pinlane::release_graph_buffers();
    pinlane::set_capture_safe(false);
}

void pinned_pools() {
    pinlane::pinned_config config = pinlane::pinned_pool::global().config();
    config.limit_bytes = 2 * MiB;
    const pinlane::pinned_pool pool(config), unlimited;
    const pinlane::pinned_pool sharer = pinlane::pinned_pool::sharing_limit_with(pool);
    pinlane::pinned_pool::sharing_limit_with(unlimited, pinlane::pinned_config()).configure(config);
    assert(unlimited.get() && unlimited.config().limit_bytes == 2 * MiB);

    pool.prewarm(2 * MiB, 1);
    pinlane::pinned_buffer<char> all = pool.alloc<char>(2 * MiB);
    const auto refusal = [&](pinlane::at_limit answer) {
        return thrown_by<pinlane::bad_alloc>([&] { sharer.alloc<char>(1, answer); });
    };
    assert(refusal(pinlane::at_limit::fail()) == PINLANE_ERROR_LIMIT);
    assert(refusal(pinlane::at_limit::wait(1ms)) == PINLANE_ERROR_TIMEOUT);
    assert(!sharer.alloc<char>(1, pinlane::at_limit::pageable()).is_pinned());
    const pinlane::at_limit patient = pinlane::at_limit::wait(0.5s);
    assert(patient.choice == PINLANE_AT_LIMIT_WAIT && patient.timeout_ns == 500'000'000);

    all.free_idle();
    pool.trim(MiB);
    pool.trim();
    const pinlane::pinned_stats stats = pool.stats();
    assert(stats.hits == 1 && stats.locked_bytes == 0);
    assert(pool.report()[0] != '{' && pool.report(PINLANE_FORMAT_JSON)[0] == '{');
}

void pinned_buffers() {
    pinlane::pinned_buffer<int> buffer(3), none;
    for (int &element : buffer) element = 7;
    assert(has_ints(buffer, 3) && buffer[2] == 7 && buffer.get() == buffer.data() && none.empty());
    assert(pinlane::is_pinned(buffer.data()) && pinlane::is_pinned(buffer.data(), 12));
    buffer.mark_used(stream);
    buffer.free_async(stream);
    pinlane::pinned_buffer<int>(1).free();
    pinlane::check(pinlane_pinned_free(pinlane::pinned_buffer<int>(1).release()));

    const pinlane::pinned_pool pool;
    const pinlane::pinned_allocator<char> allocator = pool;
    pinlane::pinned_vector<int> global(3), own(3, 7, pinlane::pinned_allocator<int>(allocator));
    pinlane::resize_for_overwrite(own, 5);
    assert(own.size() == 5 && own[2] == 7 && allocator.pool() == pool.get());
    assert(allocator == global.get_allocator() && !(allocator != global.get_allocator()));
    pinlane::pinned_memory_resource of_all, of_pool(pool);
    const std::pmr::vector<int> one(1, &of_all), other(1, &of_pool);
    assert(pinlane::is_pinned(one.data()) && pinlane::is_pinned(other.data()));
}

void registration_and_copies() {
    const pinlane::pinned_pool pool;
    std::vector<int> sent{1, 2, 3, 4}, received;
    assert(has_ints(pinlane::registered_vector(sent, pool), 4));
    pinlane::registration whole(std::as_const(sent).data(), sent.size()), none;
    pinlane::registration part(&std::as_const(sent)[1], 1, pool);
    assert(whole.get() && part.get() && !none.get());
    pinlane::registered_vector view(received);
    view.reserve(8);
    view.resize(4);

    const pinlane::scratch_buffer<int> device(4, stream);
    pinlane::upload(device.data(), &sent[0], 1, stream);
    pool.upload(device.data() + 1, &sent[1], 1, stream);
    pinlane::upload_async(device.data() + 2, &sent[2], 1, stream).wait();
    pool.upload_async(device.data() + 3, &sent[3], 1, stream).wait();
    pinlane::download(&view[0], device.data(), 1, stream);
    pool.download(&view[1], device.data() + 1, 1, stream);
    pinlane::download_async(&view[2], device.data() + 2, 1, stream).wait();
    pool.download_async(&view[3], device.data() + 3, 1, stream).wait();
    assert(std::vector<int>(view.begin(), view.end()) == sent);
    whole.unregister();
    part.unregister();
    assert(!pinlane::is_pinned(sent.data()));
}

void scratch() {
    const pinlane::scratch_pool pool, global = pinlane::scratch_pool::global();
    const pinlane::zeroed_t zeroed = pinlane::zeroed;
    auto plain = pool.alloc<int>(3, stream), clear = pool.alloc<int>(3, stream, zeroed, "clear");
    auto [x, y] = pool.alloc_many<int, 2>(3, stream, std::string("pair"));
    auto [z] = pool.alloc_many<int, 1>(3, stream, zeroed);
    assert(has_ints(x, 3) && first_on_card(clear.data()) == 0 && first_on_card(z.get()) == 0);
    const pinlane::scratch_stats stats = pool.stats();
    assert(stats.live_buffers == 5 && pool.get() && !global.get());
    assert(pool.report().find("pair") != std::string::npos);
    assert(pool.report(PINLANE_FORMAT_JSON)[0] == '{');

    pinlane::scratch_buffer<int> named(1, stream, pinlane::scratch_label::here());
    pinlane::scratch_buffer<int> both(1, stream, zeroed, "both"), none;
    none.swap(both);
    assert(both.empty() && none.stream() == stream);
    assert(thrown_by<pinlane::bad_alloc>([&] { global.alloc<int>(1, stream, "third"); }));
    x.free();
    y.free(stream);
    pinlane::check(pinlane_scratch_free(plain.release(), stream));
    pool.trim(MiB);
    pool.trim();
    assert(pool.stats().live_buffers == 2);
}

void tables() {
    const auto source = std::make_shared<const std::vector<int>>(3, 7);
    const pinlane::table_key key{"gains", 2};
    assert(key.name == "gains" && key.version == 2);
    const auto on_host = [](int *host, size_t count) { host[count - 3] = 7; };
    const auto on_device = [&](int *device, size_t count, CUstream_st *own) {
        pinlane::upload(device, source->data(), count, own);
    };
    const pinlane::table_cache cache;
    cache.set_linger_bytes(MiB);
    pinlane::table<int> all[] = {
        cache.table_from_content(*source),
        cache.table_from_content(source->data(), 3),
        cache.table_from_source(source),
        cache.table_from_key<int>(key, 3, on_host),
        cache.table_from_key_on_device<int>({"bins"}, 3, on_device),
        pinlane::shared_table(*source),
        pinlane::shared_table(source->data(), 3),
        pinlane::shared_table(source),
        pinlane::shared_table<int>(key, 3, on_host),
        pinlane::shared_table_on_device<int>({"bins", 1}, 3, on_device),
    };
    for (const auto &table : all) assert(has_ints(table, 3) && first_on_card(table.data()) == 7);
    pinlane_table *raw = nullptr;
    pinlane::check(pinlane_table_share(all[0].get(), &raw));
    assert(pinlane::table<int>(raw) && !pinlane::table<int>());
    all[0].share().release();
    all[1].release_async(stream);
    all[2].release_idle();
    cache.trim(MiB);
    cache.trim();
    const pinlane::table_cache_stats stats = cache.stats();
    assert(stats.handles == 3 && cache.get() && pinlane::table_cache::global().stats().hits == 1);
    assert(cache.report()[0] != '{' && cache.report(PINLANE_FORMAT_JSON)[0] == '{');
}

void planning() {
    using pinlane::card_budget, pinlane::part, pinlane::policy;
    pinlane::planner planner(20, 30);
    planner.shared(10).reserve(10).granularity(10).max_slots(9).max_slots_per_card(8);
    assert(planner.get().lane_bytes == 30 && planner.plan({140}).slot_count() == 3);
    assert(planner.policy(policy::most_slots).plan({140}).slot_count() == 4);
    assert(planner.policy(policy::lane_each).plan({140}).slot_count() == 2);
    assert(planner.throughput(0.2, 0).plan({140}).throughput(0.2, 0) > 3);

    pinlane::resident built;
    built.slots = built.lanes = 1;
    built.shared = true;
    const card_budget small = card_budget(900).free_bytes(800).max_slots(1).resident(built);
    const pinlane::plan plan = planner.policy(policy::most_lanes).plan({small, 140});
    const pinlane::card_plan card = plan.card(1);
    const pinlane::slot slot = plan.slot(3);
    assert(plan.card_count() == 2 && plan.lane_count() == 3 && card.slots == 3 && slot.card == 1);
    assert(plan.get() && plan.explain()[0] == '4' && plan.explain(true)[0] == '4');
    assert(plan.replan(1, {2, 1, true}, part::lane).card(1).lanes == 1);
    assert(plan.replan(1, built, part::engine).card(1).slots == 1);
    assert(plan.replan(1, {}, part::shared).card(1).slots == 0);
    assert(pinlane::plan(nullptr).card_count() == 0);

    assert(card_budget::from_memory(100, 100).get().bytes == 80);
    assert(card_budget::from_memory(100, 100, 0.5, 10).get().free_bytes == 90);
    assert(card_budget::for_card(1).get().bytes == card_budget::for_all_cards()[1].get().bytes);
    assert(card_budget::for_card(1, 0.5, 0).get().bytes ==
           card_budget::for_all_cards(0.5, 0)[1].get().bytes);
}

void running() {
    using pinlane::pick;
    pinlane::lanes<std::string> lanes(1, [] { return std::string("made"); }), none;
    assert(lanes.emplace("added") == 1 && none.get());
    pinlane::lease<std::string> lease = lanes.lease(pick::only(1));
    assert(*lease == "added" && lease->size() == 5 && lease.index() == 1 && lease.get());
    assert(!lanes.try_lease(pick::only(1)) && !lanes.try_lease_on(stream, pick::only(1), 1ms));
    assert(lanes.try_lease(pick::any(), 1s));
    assert(lanes.try_lease_on(stream, pick::prefer(1)));
    lease.abandon();
    assert(lanes.lease_on(stream, pick::only(1)).was_abandoned());
    lanes.lease().release();
    lanes.lease_on(stream).release();
    const auto length = [](std::string &lane) { return lane.size(); };
    const pick first = pick::only(0);
    assert(first.kind == PINLANE_PICK_ONLY && first.lane == 0);
    assert(lanes.with(first, length) == 4 && lanes.with(stream, first, length) == 4);
    const pinlane::lanes_stats stats = lanes.stats();
    assert(stats.timeouts == 2 && !pinlane::lease<int>(nullptr).get());

    const pinlane::shared_part<std::string> place;
    const pinlane::share<std::string> share = place.join([] { return std::string("one"); });
    share.with_lock([](std::string &shared) { shared += "s"; });
    assert(*share == "ones" && share->size() == share.with_lock(length));
    assert(place.get() && share.get() && !pinlane::share<int>(nullptr).get());
}

}  // namespace

int main() {
    pinlane::scratch_config two_buffers;
    two_buffers.limit_buffers = 2;
    pinlane::scratch_pool::configure_global(two_buffers);
    assert(pinlane::scratch_pool(two_buffers).get());
    errors();
    cards_and_streams();
    pinned_pools();
    pinned_buffers();
    registration_and_copies();
    scratch();
    tables();
    planning();
    running();
}
