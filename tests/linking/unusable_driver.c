// Run where CUDA cannot start, with the name of the status to expect and words of its message.
#include <assert.h>
#include <pinlane.h>
#include <stdio.h>
#include <string.h>

static const char *expected_status, *expected_words;

static bool refused(pinlane_status status) {
    const char *name = pinlane_status_name(status), *message = pinlane_last_error();
    if (strcmp(name, expected_status) == 0 && strstr(message, expected_words)) return true;
    fprintf(stderr, "got %s: %s\n", name, message);
    return false;
}

static void every_piece_that_needs_a_card_is_refused(void) {
    static char host[4096];
    size_t cards = 7;
    void *buffer = NULL;
    pinlane_registration *registration = NULL;
    pinlane_table *table = NULL;
    assert(refused(pinlane_card_count(&cards)));
    assert(refused(pinlane_pinned_alloc(NULL, 1, &buffer)));
    assert(refused(pinlane_host_register(host, sizeof host, 0, &registration)));
    assert(refused(pinlane_table_from_content(NULL, host, sizeof host, &table)));
    assert(refused(pinlane_scratch_alloc(NULL, 1, NULL, &buffer)));
    assert(cards == 7 && !buffer && !registration && !table);
}

static void the_planner_works(void) {
    pinlane_planner_config config;
    pinlane_card_budget budget;
    pinlane_plan *plan = NULL;
    assert(pinlane_planner_config_init(&config, sizeof config) == PINLANE_OK);
    assert(pinlane_card_budget_init(&budget, sizeof budget) == PINLANE_OK);
    assert(refused(pinlane_card_budget_for_card(0, 0.8, 0, &budget)));
    config.engine_bytes = 2;
    config.lane_bytes = 3;
    budget.bytes = 12;
    assert(pinlane_plan_create(&config, &budget, 1, &plan) == PINLANE_OK);
    assert(pinlane_plan_slot_count(plan) == 3 && pinlane_plan_lane_count(plan) == 2);
    assert(pinlane_plan_destroy(plan) == PINLANE_OK);
}

int main(int argc, char **argv) {
    assert(argc == 3);
    expected_status = argv[1];
    expected_words = argv[2];
    every_piece_that_needs_a_card_is_refused();
    the_planner_works();
    return 0;
}
