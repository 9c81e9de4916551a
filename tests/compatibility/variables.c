// The released environment variables, and what their values mean. Add to this file, and change
// nothing that is here.
#define _POSIX_C_SOURCE 200809L

#include <assert.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "pinlane.h"

#define OK(call) assert((call) == PINLANE_OK)
#define MIB ((size_t)1 << 20)

static int failures;

// Variables are read once, so each value gets a process of its own.
static bool is_child_with(const char *name, const char *value) {
    const pid_t child = fork();
    assert(child >= 0);
    return child == 0 && setenv(name, value, 1) == 0;
}

static int child_status(void) {
    int status;
    const pid_t child = wait(&status);
    assert(child > 0);
    return status;
}

#define WITH(name, value, holds)                                                \
    do {                                                                        \
        if (is_child_with(name, value)) _exit(!(holds));                        \
        if (child_status() != 0) {                                              \
            fprintf(stderr, "%s=%s no longer gives %s\n", name, value, #holds); \
            ++failures;                                                         \
        }                                                                       \
    } while (0)

static pinlane_pinned_config pinned(void) {
    pinlane_pinned_config config;
    OK(pinlane_pinned_config_init(&config, sizeof config));
    OK(pinlane_pinned_get_config(NULL, &config));
    return config;
}

static pinlane_table_cache_stats tables(void) {
    pinlane_table_cache_stats stats;
    OK(pinlane_table_cache_stats_init(&stats, sizeof stats));
    OK(pinlane_table_cache_get_stats(NULL, &stats));
    return stats;
}

// A new scratch buffer's first byte, or -1 at the limit.
static int scratch(size_t bytes) {
    void *buffer;
    unsigned char first;
    OK(pinlane_card_bind_worker(0, NULL));
    if (pinlane_scratch_alloc(NULL, bytes, 0, &buffer) == PINLANE_ERROR_LIMIT) return -1;
    OK(pinlane_download(NULL, &first, buffer, 1, 0));
    return first;
}

static void of_the_library(void) {
    WITH("PINLANE_PINNED_MAX_IDLE", "3MiB", pinned().max_idle_bytes == 3 * MIB);
    WITH("PINLANE_PINNED_MAX_BUFFER", "4m", pinned().max_buffer_bytes == 4 * MIB);
    WITH("PINLANE_PINNED_LIMIT", "1.5 GB", pinned().limit_bytes == 1500000000);
    WITH("PINLANE_PINNED_LIMIT", "4096", pinned().limit_bytes == 4096);
    WITH("PINLANE_PINNED_LIMIT", "", pinned().limit_bytes == SIZE_MAX);
    WITH("PINLANE_PINNED_BACKING", "huge-pages", pinned().backing == PINLANE_BACKING_HUGE_PAGES);
    WITH("PINLANE_PINNED_BACKING", "no-stall", pinned().backing == PINLANE_BACKING_NO_STALL);
    WITH("PINLANE_PINNED_BACKING", "host-alloc", pinned().backing == PINLANE_BACKING_HOST_ALLOC);
    WITH("PINLANE_PINNED_BACKING", "NO_STALL", pinned().backing == PINLANE_BACKING_NO_STALL);
    WITH("PINLANE_TABLES_LINGER", "5MiB", tables().linger_limit_bytes == 5 * MIB);
    WITH("PINLANE_SCRATCH_LIMIT", "2MiB", scratch(3 * MIB) == -1 && scratch(MIB) != -1);
    WITH("PINLANE_SCRATCH_DEBUG", "1", scratch(1) == 0xFF);
    WITH("PINLANE_CAPTURE_SAFE", "1", pinlane_is_capture_safe());

    const char *const words[] = {"0", "1", "off", "on", "false", "true", "no", "yes"};
    for (size_t i = 0; i < sizeof words / sizeof *words; ++i) {
        WITH("PINLANE_PINNED_DEBUG", words[i], pinned().debug == i % 2);
    }
}

// The simulated driver aborts on a value that it cannot parse, which shows that it reads a
// variable.
static void of_the_simulated_driver(void) {
    const char *const names[] = {
        "CARDS",
        "CARD_BYTES",
        "NUMA_NODES",
        "DRIVER_VERSION",
        "NO_VMM",
        "NO_HOST_VMM",
        "NO_REGISTER",
        "NO_READ_ONLY_REGISTER",
        "STUB",
        "PIN_LIMIT",
        "FAIL",
        "LATENCY_US",
        "ABORT_ON_VIOLATION",
    };
    for (size_t i = 0; i < sizeof names / sizeof *names; ++i) {
        char name[64];
        snprintf(name, sizeof name, "PINLANE_SIM_%s", names[i]);
        if (is_child_with(name, "?")) {
            const struct rlimit no_core_file = {0, 0};
            setrlimit(RLIMIT_CORE, &no_core_file);
            close(STDERR_FILENO);
            _exit(pinlane_card_bind_worker(0, NULL));
        }
        const int status = child_status();
        if (!WIFSIGNALED(status) || WTERMSIG(status) != SIGABRT) {
            fprintf(stderr, "%s is no longer read\n", name);
            ++failures;
        }
    }
}

int main(void) {
    of_the_library();
    of_the_simulated_driver();
    return failures != 0;
}
