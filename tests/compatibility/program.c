// Stands for programs that were built against the released header, which is the one beside this
// file. They must run unchanged against every later library.
#include <assert.h>
#include <string.h>

#include "pinlane.h"

#define OK(call) assert((call) == PINLANE_OK)
#define MIB ((size_t)1 << 20)

// Structs are followed by bytes that a library which knows a longer version must leave alone.
static unsigned char arena[16][1024] __attribute__((aligned(16)));
static size_t sizes[16], used;

static void *guarded(size_t size) {
    assert(used < 16 && size < sizeof arena[0]);
    sizes[used] = size;
    return memset(arena[used++], 0xA5, sizeof arena[0]);
}

static void nothing_was_written_past_a_struct(void) {
    for (size_t i = 0; i < used; ++i) {
        for (size_t at = sizes[i]; at < sizeof arena[0]; ++at) assert(arena[i][at] == 0xA5);
    }
}

#define GROWABLE(type, name)            \
    type *name = guarded(sizeof(type)); \
    OK(type##_init(name, sizeof(type)))

static void cards(void) {
    GROWABLE(pinlane_card_properties, card);
    OK(pinlane_card_bind_worker(1, NULL));
    OK(pinlane_card_current_properties(card));
    assert(card->index == 1 && card->name[0] && card->free_memory <= card->total_memory);
}

static void pinned(void) {
    GROWABLE(pinlane_pinned_config, config);
    GROWABLE(pinlane_pinned_stats, stats);
    pinlane_pinned_pool *pool;
    void *buffer, *refused;
    char report[2048];
    config->limit_bytes = 4 * MIB;
    OK(pinlane_pinned_pool_create(config, &pool));
    OK(pinlane_pinned_get_config(pool, config));
    assert(config->limit_bytes == 4 * MIB && config->at_limit == PINLANE_AT_LIMIT_FAIL);
    OK(pinlane_pinned_alloc(pool, 3 * MIB, &buffer));
    assert(pinlane_pinned_alloc(pool, 3 * MIB, &refused) == PINLANE_ERROR_LIMIT);
    OK(pinlane_pinned_get_stats(pool, stats));
    assert(stats->asked_bytes == 3 * MIB && stats->pin_calls == 1);
    OK(pinlane_pinned_report(pool, PINLANE_FORMAT_JSON, report, sizeof report, NULL));
    assert(strstr(report, "\"asked_bytes\""));
    OK(pinlane_pinned_free(buffer));
    OK(pinlane_pinned_pool_destroy(pool));
}

static void scratch_and_copies(void) {
    GROWABLE(pinlane_scratch_config, config);
    GROWABLE(pinlane_scratch_stats, stats);
    pinlane_scratch_pool *pool;
    pinlane_registration *registration;
    pinlane_fence *fence;
    void *device[2], *refused;
    char sent[64] = "there and back", received[64] = "";
    config->limit_buffers = 2;
    OK(pinlane_scratch_pool_create(config, &pool));
    OK(pinlane_scratch_alloc_many(pool, 2, 256, 0, PINLANE_SCRATCH_ZEROED, "pair", 0, device));
    assert(pinlane_scratch_alloc(pool, 1, 0, &refused) == PINLANE_ERROR_LIMIT);
    OK(pinlane_scratch_get_stats(pool, stats));
    assert(stats->live_buffers == 2 && stats->live_bytes == 512);

    OK(pinlane_upload(NULL, device[0], sent, sizeof sent, 0));
    OK(pinlane_host_register(received, sizeof received, 0, &registration));
    OK(pinlane_download_async(NULL, received, device[0], sizeof received, 0, &fence));
    OK(pinlane_fence_wait(fence));
    assert(strcmp(received, sent) == 0);
    OK(pinlane_fence_destroy(fence));
    OK(pinlane_host_unregister(registration));
    for (int i = 0; i < 2; ++i) OK(pinlane_scratch_free(device[i], 0));
    OK(pinlane_scratch_pool_destroy(pool));
}

static pinlane_status copy_text(void *text, void *data, size_t bytes) {
    memcpy(data, text, bytes);
    return PINLANE_OK;
}

static void tables(void) {
    GROWABLE(pinlane_table_cache_stats, stats);
    const pinlane_table_key key = {"gain", 4, 1, 0};
    pinlane_table *table[2];
    char text[8] = "gains", received[8] = "";
    for (int i = 0; i < 2; ++i) {
        OK(pinlane_table_from_key(NULL, &key, sizeof text, copy_text, text, &table[i]));
    }
    OK(pinlane_download(NULL, received, pinlane_table_ptr(table[1]), sizeof received, 0));
    OK(pinlane_table_cache_get_stats(NULL, stats));
    assert(strcmp(received, text) == 0 && stats->handles == 2 && stats->builds == 1);
    for (int i = 0; i < 2; ++i) OK(pinlane_table_release(table[i]));
}

static void planner(void) {
    GROWABLE(pinlane_planner_config, config);
    GROWABLE(pinlane_card_plan, card);
    pinlane_slot *slot = guarded(sizeof *slot);
    // In an array, the library must step by this header's size and not by its own.
    pinlane_card_budget *budgets = guarded(2 * sizeof *budgets);
    pinlane_plan *plan;
    for (int i = 0; i < 2; ++i) OK(pinlane_card_budget_init(&budgets[i], sizeof *budgets));
    budgets[0].bytes = 5;
    budgets[1].bytes = 12;
    config->engine_bytes = 2;
    config->lane_bytes = 3;
    OK(pinlane_plan_create(config, budgets, 2, &plan));
    OK(pinlane_plan_card(plan, 1, card));
    assert(card->slots == 3 && card->lanes == 2 && card->next_lane_needs == 3);
    OK(pinlane_plan_slot(plan, 3, slot));
    assert(slot->card == 1 && slot->index_on_card == 2 && !slot->makes_lane);
    OK(pinlane_plan_destroy(plan));
}

static void lanes(void) {
    GROWABLE(pinlane_lanes_stats, stats);
    pinlane_lanes *set;
    pinlane_lease *lease, *refused;
    int buffers;
    OK(pinlane_lanes_create(&set));
    OK(pinlane_lanes_add(set, &buffers, NULL, NULL));
    OK(pinlane_lanes_lease_on(set, 0, PINLANE_PICK_ONLY, 0, UINT64_MAX, &lease));
    assert(pinlane_lanes_lease(set, PINLANE_PICK_ANY, 0, 0, &refused) == PINLANE_ERROR_TIMEOUT);
    OK(pinlane_lanes_get_stats(set, stats));
    assert(pinlane_lease_buffers(lease) == &buffers && stats->leased == 1 && stats->timeouts == 1);
    OK(pinlane_lease_release(lease));
    OK(pinlane_lanes_destroy(set));
}

int main(void) {
    cards();
    pinned();
    scratch_and_copies();
    tables();
    planner();
    lanes();
    nothing_was_written_past_a_struct();
    return 0;
}
