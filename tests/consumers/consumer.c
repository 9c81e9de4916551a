// A C99 program that uses each piece, with no CUDA header.
#include <pinlane.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REQUIRE(condition)                                                                     \
    do {                                                                                       \
        if (!(condition)) {                                                                    \
            fprintf(stderr, "line %d: %s (%s)\n", __LINE__, #condition, pinlane_last_error()); \
            exit(1);                                                                           \
        }                                                                                      \
    } while (0)
#define CALL(call) REQUIRE((call) == PINLANE_OK)

static void pinned(void) {
    void *buffer = NULL;
    CALL(pinlane_pinned_alloc(NULL, 100000, &buffer));
    memset(buffer, 7, 100000);
    CALL(pinlane_pinned_free(buffer));
    REQUIRE(pinlane_pinned_free(buffer) == PINLANE_ERROR_DOUBLE_FREE);
    REQUIRE(pinlane_pinned_alloc(NULL, 1, NULL) == PINLANE_ERROR_INVALID_ARGUMENT);

    pinlane_registration *registration = NULL;
    void *own = calloc(1, 8192);
    CALL(pinlane_host_register(own, 8192, 0, &registration));
    CALL(pinlane_host_unregister(registration));
    free(own);
}

static void tables(void) {
    const float weights[] = {0.25f, 0.5f, 0.25f};
    pinlane_table *first = NULL, *second = NULL;
    CALL(pinlane_table_from_content(NULL, weights, sizeof weights, &first));
    CALL(pinlane_table_from_content(NULL, weights, sizeof weights, &second));
    REQUIRE(pinlane_table_ptr(first) && pinlane_table_ptr(first) == pinlane_table_ptr(second));
    CALL(pinlane_table_release(first));
    CALL(pinlane_table_release(second));
}

static void scratch(void) {
    void *buffer = NULL;
    CALL(pinlane_scratch_alloc(NULL, 4096, NULL, &buffer));
    REQUIRE(buffer);
    CALL(pinlane_scratch_free(buffer, NULL));
}

static void planner(void) {
    pinlane_planner_config config;
    pinlane_card_budget budget;
    pinlane_plan *plan = NULL;
    CALL(pinlane_planner_config_init(&config, sizeof config));
    CALL(pinlane_card_budget_init(&budget, sizeof budget));
    config.engine_bytes = 2020;
    config.lane_bytes = 1480;
    budget.bytes = 9880;
    CALL(pinlane_plan_create(&config, &budget, 1, &plan));
    REQUIRE(pinlane_plan_slot_count(plan) == 3 && pinlane_plan_lane_count(plan) == 2);
    CALL(pinlane_plan_destroy(plan));
}

int main(void) {
    planner();
    pinned();
    tables();
    scratch();
    return 0;
}
