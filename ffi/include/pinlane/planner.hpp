// The lane planner: how many slots and lanes fit on each card, and leases on those lanes.
#ifndef PINLANE_PLANNER_HPP
#define PINLANE_PLANNER_HPP

#include <chrono>
#include <optional>
#include <vector>

#include "core.hpp"

namespace pinlane {

using card_plan = pinlane_card_plan;
using lanes_stats = pinlane_lanes_stats;
using slot = pinlane_slot;

/// What a plan makes the most of. `planner::throughput` sets the fourth policy.
enum class policy : pinlane_policy {
    most_lanes = PINLANE_POLICY_MOST_LANES,
    most_slots = PINLANE_POLICY_MOST_SLOTS,
    lane_each = PINLANE_POLICY_LANE_EACH,
};

/// One of the things that a program allocates on a card.
enum class part : pinlane_part {
    engine = PINLANE_PART_ENGINE,
    lane = PINLANE_PART_LANE,
    shared = PINLANE_PART_SHARED,
};

/// The parts that the program has already allocated on a card.
struct resident {
    std::size_t slots = 0;
    std::size_t lanes = 0;
    bool shared = false;
};

/// What a plan may use on one card. A number of bytes converts to it.
class card_budget {
  public:
    card_budget(std::uint64_t bytes) : raw_(detail::initialised(pinlane_card_budget_init)) {
        raw_.bytes = bytes;
    }

    /// A fraction of `total`, but never more than `available` less a margin.
    static card_budget from_memory(std::uint64_t total, std::uint64_t available,
                                   double fraction = PINLANE_DEFAULT_BUDGET_FRACTION,
                                   std::uint64_t margin = PINLANE_DEFAULT_BUDGET_MARGIN) {
        card_budget budget(0);
        check(pinlane_card_budget_from_memory(total, available, fraction, margin, &budget.raw_));
        return budget;
    }

    /// `from_memory` for a real card as it is now. It leaves no context behind.
    static card_budget for_card(std::size_t card, double fraction = PINLANE_DEFAULT_BUDGET_FRACTION,
                                std::uint64_t margin = PINLANE_DEFAULT_BUDGET_MARGIN) {
        card_budget budget(0);
        check(pinlane_card_budget_for_card(card, fraction, margin, &budget.raw_));
        return budget;
    }

    /// `for_card` for each of the machine's cards, in CUDA's order.
    static std::vector<card_budget> for_all_cards(
        double fraction = PINLANE_DEFAULT_BUDGET_FRACTION,
        std::uint64_t margin = PINLANE_DEFAULT_BUDGET_MARGIN) {
        std::size_t count = 0;
        check(pinlane_card_count(&count));
        std::vector<card_budget> budgets;
        for (std::size_t card = 0; card < count; ++card) {
            budgets.push_back(for_card(card, fraction, margin));
        }
        return budgets;
    }

    /// Also keeps the reserve and what is yet to be allocated within this much free memory.
    card_budget &free_bytes(std::uint64_t bytes) noexcept {
        raw_.free_bytes = bytes;
        return *this;
    }

    /// Caps the slots on this card; 0 leaves it out.
    card_budget &max_slots(std::size_t slots) noexcept {
        raw_.max_slots = slots;
        return *this;
    }

    /// Names the parts that exist. They count against the budget, but not against free memory.
    card_budget &resident(pinlane::resident parts) noexcept {
        raw_.resident_slots = parts.slots;
        raw_.resident_lanes = parts.lanes;
        raw_.resident_shared = parts.shared;
        return *this;
    }

    const pinlane_card_budget &get() const noexcept { return raw_; }

  private:
    pinlane_card_budget raw_;
};

/// How many slots and lanes each card gets, and why.
class plan {
  public:
    /// Takes over a handle from the C interface.
    explicit plan(pinlane_plan *raw) noexcept : raw_(raw) {}

    std::size_t card_count() const noexcept { return pinlane_plan_card_count(get()); }
    std::size_t slot_count() const noexcept { return pinlane_plan_slot_count(get()); }
    std::size_t lane_count() const noexcept { return pinlane_plan_lane_count(get()); }

    card_plan card(std::size_t index) const {
        card_plan layout = detail::initialised(pinlane_card_plan_init);
        check(pinlane_plan_card(get(), index, &layout));
        return layout;
    }

    /// Slots go round the cards, and all that make a lane come before any that shares one.
    pinlane::slot slot(std::size_t index) const {
        pinlane::slot place;
        check(pinlane_plan_slot(get(), index, &place));
        return place;
    }

    /// The predicted throughput of all cards, as a multiple of a lone slot's.
    double throughput(double lane_share, double slowdown) const {
        double predicted = 0;
        check(pinlane_plan_throughput(get(), lane_share, slowdown, &predicted));
        return predicted;
    }

    /// The plan in words, with a bar for each card.
    std::string explain(bool binary_units = false) const {
        return detail::text_of([&](char *buffer, std::size_t capacity, std::size_t *length) {
            return pinlane_plan_explain(get(), binary_units, buffer, capacity, length);
        });
    }

    /// A new plan, after allocating `failed` on card `index` has failed with `built` in place.
    [[nodiscard]] plan replan(std::size_t index, resident built, part failed) const {
        pinlane_plan *next = nullptr;
        check(pinlane_plan_replan(get(), index, built.slots, built.lanes, built.shared,
                                  static_cast<pinlane_part>(failed), &next));
        return plan(next);
    }

    pinlane_plan *get() const noexcept { return raw_.get(); }

  private:
    detail::handle<pinlane_plan, pinlane_plan_destroy> raw_;
};

/// Plans slots and lanes: `planner(engine, lane).shared(bytes).plan({budget, budget})`.
class planner {
  public:
    planner(std::uint64_t engine_bytes, std::uint64_t lane_bytes)
        : raw_(detail::initialised(pinlane_planner_config_init)) {
        raw_.engine_bytes = engine_bytes;
        raw_.lane_bytes = lane_bytes;
    }

    /// The part that a card holds once.
    planner &shared(std::uint64_t bytes) noexcept {
        raw_.shared_bytes = bytes;
        return *this;
    }

    /// What to leave of every budget for the rest of the program.
    planner &reserve(std::uint64_t bytes) noexcept {
        raw_.reserve_bytes = bytes;
        return *this;
    }

    /// Rounds each part up to a multiple of this.
    planner &granularity(std::uint64_t bytes) noexcept {
        raw_.granularity = bytes;
        return *this;
    }

    /// Caps the slots of all cards together.
    planner &max_slots(std::size_t slots) noexcept {
        raw_.max_slots = slots;
        return *this;
    }

    planner &max_slots_per_card(std::size_t slots) noexcept {
        raw_.max_slots_per_card = slots;
        return *this;
    }

    planner &policy(pinlane::policy chosen) noexcept {
        raw_.policy = static_cast<pinlane_policy>(chosen);
        return *this;
    }

    /// Plans for the best throughput, given the share of its time that a lone slot spends in its
    /// lane, and how much longer that takes beside a second lane.
    planner &throughput(double lane_share, double slowdown) noexcept {
        raw_.policy = PINLANE_POLICY_THROUGHPUT;
        raw_.lane_share = lane_share;
        raw_.slowdown = slowdown;
        return *this;
    }

    [[nodiscard]] pinlane::plan plan(const std::vector<card_budget> &cards) const {
        std::vector<pinlane_card_budget> budgets;
        for (const card_budget &card : cards) budgets.push_back(card.get());
        pinlane_plan *made = nullptr;
        check(pinlane_plan_create(&raw_, budgets.data(), budgets.size(), &made));
        return pinlane::plan(made);
    }

    const pinlane_planner_config &get() const noexcept { return raw_; }

  private:
    pinlane_planner_config raw_;
};

/// Which lane a slot asks for.
struct pick {
    pinlane_pick kind;
    std::size_t lane;

    static constexpr pick any() noexcept { return {PINLANE_PICK_ANY, 0}; }
    /// This lane if it is free, and otherwise any, so that none idles while a slot waits.
    static constexpr pick prefer(std::size_t index) noexcept {
        return {PINLANE_PICK_PREFER, index};
    }
    static constexpr pick only(std::size_t index) noexcept { return {PINLANE_PICK_ONLY, index}; }
};

namespace detail {

template <class T>
void delete_part(void *made) noexcept {
    delete static_cast<T *>(made);
}

}  // namespace detail

/// The sole use of one lane. An exception that ends its scope abandons it.
template <class T>
class lease {
  public:
    /// Takes over a handle from the C interface.
    explicit lease(pinlane_lease *raw) noexcept : raw_(raw) {}
    lease(lease &&) noexcept = default;
    lease &operator=(lease &&) noexcept = default;
    ~lease() {
        if (std::uncaught_exceptions() > exceptions_) abandon();
    }

    T &operator*() const noexcept { return *operator->(); }
    T *operator->() const noexcept { return static_cast<T *>(pinlane_lease_buffers(get())); }

    std::size_t index() const noexcept { return pinlane_lease_index(get()); }

    /// Whether the last holder left in the middle of an evaluation.
    bool was_abandoned() const noexcept { return pinlane_lease_was_abandoned(get()); }

    /// Ends the lease now.
    void release() noexcept { raw_.reset(); }

    /// Ends the lease in the middle of an evaluation, and tells the next holder so.
    void abandon() noexcept { static_cast<void>(pinlane_lease_abandon(raw_.release())); }

    pinlane_lease *get() const noexcept { return raw_.get(); }

  private:
    detail::handle<pinlane_lease, pinlane_lease_release> raw_;
    int exceptions_ = std::uncaught_exceptions();
};

/// The lanes of one card, each a `T`, leased in the order of asking. Any thread may use them.
template <class T>
class lanes {
  public:
    lanes() {
        pinlane_lanes *made = nullptr;
        check(pinlane_lanes_create(&made));
        raw_.reset(made);
    }

    /// `count` lanes, each what `make()` returns.
    template <class Make>
    lanes(std::size_t count, Make &&make) : lanes() {
        while (count-- > 0) add(std::unique_ptr<T>(new T(make())));
    }

    /// Adds a lane, even while others are in use, and returns its number.
    template <class... Args>
    std::size_t emplace(Args &&...args) {
        return add(std::make_unique<T>(std::forward<Args>(args)...));
    }

    /// Waits for a lane. Keep the lease until the GPU has finished with the lane.
    [[nodiscard]] pinlane::lease<T> lease(pick which = pick::any()) const {
        pinlane_lease *granted = nullptr;
        check(pinlane_lanes_lease(get(), which.kind, which.lane, detail::forever, &granted));
        return pinlane::lease<T>(granted);
    }

    /// `lease`, but empty if no lane comes free in time.
    [[nodiscard]] std::optional<pinlane::lease<T>> try_lease(
        pick which, std::chrono::duration<double> timeout = {}) const {
        pinlane_lease *granted = nullptr;
        const pinlane_status status = pinlane_lanes_lease(get(), which.kind, which.lane,
                                                          detail::timeout_ns(timeout), &granted);
        return unless_timed_out(status, granted);
    }

    /// Calls `body(T &)` under a lease, and returns what it returns.
    template <class Body>
    auto with(pick which, Body &&body) const {
        return std::forward<Body>(body)(*lease(which));
    }

    /// Hands the lane over on the device: work queued on `stream` runs after the last holder's, and
    /// the lease may end at the last launch. Use the lane only on `stream`, which must outlive it.
    [[nodiscard]] pinlane::lease<T> lease_on(stream_ref stream, pick which = pick::any()) const {
        pinlane_lease *granted = nullptr;
        check(pinlane_lanes_lease_on(get(), stream.get(), which.kind, which.lane, detail::forever,
                                     &granted));
        return pinlane::lease<T>(granted);
    }

    /// `lease_on`, but empty if no lane comes free in time.
    [[nodiscard]] std::optional<pinlane::lease<T>> try_lease_on(
        stream_ref stream, pick which, std::chrono::duration<double> timeout = {}) const {
        pinlane_lease *granted = nullptr;
        const pinlane_status status = pinlane_lanes_lease_on(
            get(), stream.get(), which.kind, which.lane, detail::timeout_ns(timeout), &granted);
        return unless_timed_out(status, granted);
    }

    /// Calls `body(T &)` under a lease on `stream`, and returns what it returns.
    template <class Body>
    auto with(stream_ref stream, pick which, Body &&body) const {
        return std::forward<Body>(body)(*lease_on(stream, which));
    }

    lanes_stats stats() const {
        lanes_stats counts = detail::initialised(pinlane_lanes_stats_init);
        check(pinlane_lanes_get_stats(get(), &counts));
        return counts;
    }

    pinlane_lanes *get() const noexcept { return raw_.get(); }

  private:
    std::size_t add(std::unique_ptr<T> lane) {
        std::size_t index = 0;
        check(pinlane_lanes_add(get(), lane.get(), detail::delete_part<T>, &index));
        static_cast<void>(lane.release());
        return index;
    }

    static std::optional<pinlane::lease<T>> unless_timed_out(pinlane_status status,
                                                             pinlane_lease *granted) {
        if (status == PINLANE_ERROR_TIMEOUT) return std::nullopt;
        check(status);
        return pinlane::lease<T>(granted);
    }

    detail::handle<pinlane_lanes, pinlane_lanes_destroy> raw_;
};

/// One slot's share in its card's shared part, which is destroyed with the last share.
template <class T>
class share {
  public:
    /// Takes over a handle from the C interface.
    explicit share(pinlane_share *raw) noexcept : raw_(raw) {}

    /// The part without its lock, for what no slot changes.
    const T &operator*() const noexcept { return *operator->(); }
    const T *operator->() const noexcept { return static_cast<T *>(pinlane_share_ptr(get())); }

    /// Calls `body(T &)` with the sole use of the part, and returns what it returns.
    template <class Body>
    auto with_lock(Body &&body) const {
        using result = std::decay_t<std::invoke_result_t<Body &, T &>>;
        if constexpr (std::is_void_v<result>) {
            locked([&](T &value) { body(value); });
        } else {
            std::optional<result> returned;
            locked([&](T &value) { returned.emplace(body(value)); });
            return std::move(*returned);
        }
    }

    pinlane_share *get() const noexcept { return raw_.get(); }

  private:
    template <class Body>
    void locked(Body body) const {
        detail::callback_guard guard;
        auto call = [&](void *value) { return guard.run([&] { body(*static_cast<T *>(value)); }); };
        using call_type = decltype(call);
        const auto enter = [](void *user, void *value) {
            return (*static_cast<call_type *>(user))(value);
        };
        guard.check(pinlane_share_with_lock(get(), enter, &call));
    }

    detail::handle<pinlane_share, pinlane_share_release> raw_;
};

/// The place for one card's shared part, a `T`. Any thread may use it.
template <class T>
class shared_part {
  public:
    shared_part() {
        pinlane_shared_part *made = nullptr;
        check(pinlane_shared_part_create(&made));
        raw_.reset(made);
    }

    /// Takes a share in the part, which is what `make()` returns if nobody has one. If that
    /// throws, the exception comes out here and the next slot tries.
    template <class Make>
    [[nodiscard]] share<T> join(Make &&make) const {
        detail::callback_guard guard;
        auto call = [&](void **made) { return guard.run([&] { *made = new T(make()); }); };
        using call_type = decltype(call);
        const auto enter = [](void *user, void **made) {
            return (*static_cast<call_type *>(user))(made);
        };
        pinlane_share *joined = nullptr;
        guard.check(pinlane_shared_part_join(get(), enter, detail::delete_part<T>, &call, &joined));
        return share<T>(joined);
    }

    pinlane_shared_part *get() const noexcept { return raw_.get(); }

  private:
    detail::handle<pinlane_shared_part, pinlane_shared_part_destroy> raw_;
};

}  // namespace pinlane

#endif  // PINLANE_PLANNER_HPP
