// The planner from C99: bad arguments, and callers built against other versions of the header.
#undef NDEBUG
#include <assert.h>
#include <pinlane.h>
#include <string.h>

static int refused(pinlane_status status, const char *words) {
    return status == PINLANE_ERROR_INVALID_ARGUMENT && strstr(pinlane_last_error(), words);
}

static pinlane_planner_config small_parts(void) {
    pinlane_planner_config config;
    assert(pinlane_planner_config_init(&config, sizeof config) == PINLANE_OK);
    config.engine_bytes = 20;
    config.lane_bytes = 15;
    return config;
}

static void bad_requests_leave_the_output_alone(void) {
    pinlane_planner_config config = small_parts();
    pinlane_card_budget card;
    pinlane_plan *plan = NULL, *next = NULL;
    assert(pinlane_card_budget_init(&card, sizeof card) == PINLANE_OK);
    assert(pinlane_plan_create(&config, &card, 1, &plan) == PINLANE_ERROR_DOES_NOT_FIT);
    card.bytes = 100;
    assert(refused(pinlane_plan_create(NULL, &card, 1, &plan), "`config`"));
    assert(refused(pinlane_plan_create(&config, NULL, 1, &plan), "`cards`"));
    assert(refused(pinlane_plan_create(&config, NULL, 0, &plan), "no card"));
    assert(refused(pinlane_plan_create(&config, &card, SIZE_MAX, &plan), "overflow"));
    assert(refused(pinlane_plan_create(&config, &card, 1, NULL), "`out`"));
    assert(refused(pinlane_card_budget_from_memory(1, 1, 80, 0, &card), "0.8"));
    config.policy = 9;
    assert(refused(pinlane_plan_create(&config, &card, 1, &plan), "`policy` is 9"));
    assert(plan == NULL && pinlane_plan_slot_count(plan) == 0);

    config.policy = PINLANE_POLICY_MOST_LANES;
    assert(pinlane_plan_create(&config, &card, 1, &plan) == PINLANE_OK);
    assert(refused(pinlane_plan_replan(plan, 0, 0, 0, false, 9, &next), "`failed` is 9"));
    assert(pinlane_plan_destroy(plan) == PINLANE_OK && pinlane_plan_destroy(next) == PINLANE_OK);
}

static void budgets_from_a_newer_header_are_read_with_its_stride(void) {
    const pinlane_planner_config config = small_parts();
    struct {
        pinlane_card_budget known;
        uint64_t newer;
    } cards[2];
    pinlane_plan *plan = NULL;
    for (int card = 0; card < 2; ++card) {
        assert(pinlane_card_budget_init(&cards[card].known, sizeof cards[card]) == PINLANE_OK);
        cards[card].known.bytes = card == 0 ? 35 : 100;
    }
    assert(pinlane_plan_create(&config, &cards[0].known, 2, &plan) == PINLANE_OK);
    assert(pinlane_plan_slot_count(plan) == 4 && pinlane_plan_lane_count(plan) == 3);
    assert(pinlane_plan_destroy(plan) == PINLANE_OK);
    cards[1].known.struct_size = sizeof cards[1].known;
    assert(refused(pinlane_plan_create(&config, &cards[0].known, 2, &plan), "`cards[1]`"));
}

static void count(void *part) { ++*(int *)part; }

static void lanes_own_their_buffers_only_once_added(void) {
    int destroyed = 0;
    pinlane_lanes *lanes = NULL;
    pinlane_lease *lease = NULL, *second = NULL;
    assert(refused(pinlane_lanes_add(NULL, &destroyed, count, NULL), "`lanes`"));
    assert(pinlane_lanes_create(&lanes) == PINLANE_OK);
    assert(pinlane_lanes_add(lanes, &destroyed, count, NULL) == PINLANE_OK);
    assert(refused(pinlane_lanes_lease(lanes, 9, 0, 0, &lease), "`pick` is 9"));
    assert(refused(pinlane_lanes_lease(lanes, PINLANE_PICK_ONLY, 1, 0, &lease), "no lane 1"));
    assert(pinlane_lanes_lease(lanes, PINLANE_PICK_ANY, 0, UINT64_MAX, &lease) == PINLANE_OK);
    assert(pinlane_lanes_lease(lanes, PINLANE_PICK_ANY, 0, 1000, &second) == PINLANE_ERROR_TIMEOUT);
    assert(pinlane_lease_buffers(lease) == &destroyed && pinlane_lease_buffers(second) == NULL);
    assert(pinlane_lease_release(lease) == PINLANE_OK && pinlane_lease_release(NULL) == PINLANE_OK);
    assert(destroyed == 0 && pinlane_lanes_destroy(lanes) == PINLANE_OK && destroyed == 1);
}

static pinlane_status make_from(void *user, void **part) {
    *part = user;
    return user ? PINLANE_OK : 42;
}

static void a_failed_maker_is_reported_and_the_next_one_tries(void) {
    int destroyed = 0;
    pinlane_shared_part *place = NULL;
    pinlane_share *share = NULL;
    assert(pinlane_shared_part_create(&place) == PINLANE_OK);
    assert(refused(pinlane_shared_part_join(place, NULL, count, NULL, &share), "`make`"));
    assert(pinlane_shared_part_join(place, make_from, count, NULL, &share) ==
           PINLANE_ERROR_CALLBACK);
    assert(strstr(pinlane_last_error(), "status 42"));
    assert(pinlane_shared_part_join(place, make_from, count, &destroyed, &share) == PINLANE_OK);
    assert(refused(pinlane_share_with_lock(share, NULL, NULL), "`body`"));
    assert(pinlane_shared_part_destroy(place) == PINLANE_OK);
    assert(pinlane_share_ptr(share) == &destroyed && destroyed == 0);
    assert(pinlane_share_release(share) == PINLANE_OK && destroyed == 1);
}

int main(void) {
    bad_requests_leave_the_output_alone();
    budgets_from_a_newer_header_are_read_with_its_stride();
    lanes_own_their_buffers_only_once_added();
    a_failed_maker_is_reported_and_the_next_one_tries();
    return 0;
}
