// The scratch pool from C99: the core calls, and bad arguments.
#undef NDEBUG
#include <assert.h>
#include <pinlane.h>
#include <string.h>

static int refused(pinlane_status status, const char *words) {
    return status == PINLANE_ERROR_INVALID_ARGUMENT && strstr(pinlane_last_error(), words);
}

static void nothing_is_null(void) {
    void *buffer = &buffer;
    assert(pinlane_scratch_alloc(NULL, 0, NULL, &buffer) == PINLANE_OK && buffer == NULL);
    assert(pinlane_scratch_free(NULL, NULL) == PINLANE_OK);
    assert(pinlane_scratch_alloc_many(NULL, 0, 8, NULL, 0, NULL, 0, NULL) == PINLANE_OK);
    assert(pinlane_scratch_pool_destroy(NULL) == PINLANE_OK);
}

static void foreign_pointers_and_second_frees_are_refused(void) {
    void *buffer = NULL;
    assert(pinlane_scratch_alloc(NULL, 4096, NULL, &buffer) == PINLANE_OK);
    assert(pinlane_scratch_free(&buffer, NULL) == PINLANE_ERROR_FOREIGN_POINTER);
    assert(pinlane_scratch_free((char *)buffer + 256, NULL) == PINLANE_ERROR_FOREIGN_POINTER);
    assert(pinlane_scratch_free(buffer, NULL) == PINLANE_OK);
    assert(pinlane_scratch_free(buffer, NULL) == PINLANE_ERROR_DOUBLE_FREE);
}

static void a_failed_take_leaves_the_output_alone(void) {
    pinlane_scratch_config config;
    pinlane_scratch_stats stats;
    pinlane_scratch_pool *pool = NULL;
    void *out[3] = {NULL, NULL, NULL};
    assert(pinlane_scratch_config_init(&config, sizeof config) == PINLANE_OK);
    config.debug = 2;
    assert(refused(pinlane_scratch_pool_create(&config, &pool), "`debug`"));
    config.debug = 0;
    config.limit_bytes = 4 << 20;
    assert(pinlane_scratch_pool_create(&config, &pool) == PINLANE_OK);

    assert(pinlane_scratch_alloc_many(pool, 3, 2 << 20, NULL, 0, "m", 0, out) ==
           PINLANE_ERROR_LIMIT);
    assert(pinlane_scratch_alloc(pool, SIZE_MAX, NULL, out) == PINLANE_ERROR_OUT_OF_MEMORY);
    assert(pinlane_scratch_alloc(NULL, SIZE_MAX / 2, NULL, out) != PINLANE_OK);
    assert(refused(pinlane_scratch_alloc(pool, 1, NULL, NULL), "`out`"));
    assert(refused(pinlane_scratch_alloc_many(pool, 3, 1, NULL, 2, NULL, 0, out), "`flags`"));
    assert(refused(pinlane_scratch_alloc_many(pool, SIZE_MAX, 1, NULL, 0, NULL, 0, out), "`out`"));
    assert(refused(pinlane_scratch_report(pool, 2, NULL, 0, NULL), "`format`"));
    assert(out[0] == NULL && out[1] == NULL && out[2] == NULL);

    assert(pinlane_scratch_stats_init(&stats, sizeof stats) == PINLANE_OK);
    assert(pinlane_scratch_get_stats(pool, &stats) == PINLANE_OK);
    assert(stats.live_buffers == 0 && stats.idle_bytes == 4 << 20);
    assert(pinlane_scratch_pool_destroy(pool) == PINLANE_OK);
}

int main(void) {
    assert(pinlane_card_bind_worker(0, NULL) == PINLANE_OK);
    nothing_is_null();
    foreign_pointers_and_second_frees_are_refused();
    a_failed_take_leaves_the_output_alone();
    return 0;
}
