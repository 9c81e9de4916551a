// The calls that most programs start with, used with no set-up and no CUDA header.
#include <assert.h>
#include <pinlane.h>
#include <string.h>

// A program that has declared them for itself still compiles: C rejects a second, different type.
pinlane_status pinlane_stream_attach(struct CUstream_st *);
pinlane_status pinlane_stream_detach(struct CUstream_st *);
pinlane_status pinlane_pinned_alloc(pinlane_pinned_pool *, size_t, void **);
pinlane_status pinlane_pinned_free(void *);
pinlane_status pinlane_pinned_free_async(void *, struct CUstream_st *);
pinlane_status pinlane_pinned_free_idle(void *);
pinlane_status pinlane_pinned_trim(pinlane_pinned_pool *, size_t);
pinlane_status pinlane_host_register(const void *, size_t, uint32_t, pinlane_registration **);
pinlane_status pinlane_host_unregister(pinlane_registration *);
pinlane_status pinlane_table_from_content(pinlane_table_cache *, const void *, size_t,
                                          pinlane_table **);
const void *pinlane_table_ptr(const pinlane_table *);
pinlane_status pinlane_table_release(pinlane_table *);
pinlane_status pinlane_scratch_alloc(pinlane_scratch_pool *, size_t, struct CUstream_st *, void **);
int32_t pinlane_scratch_free(void *, struct CUstream_st *);
const char *pinlane_last_error(void);

#define OK(call) assert((call) == PINLANE_OK)

static void pinned_buffers_go_back_in_three_ways(void) {
    void *buffers[3], *empty = &empty;
    for (int i = 0; i < 3; ++i) {
        OK(pinlane_pinned_alloc(NULL, 5000, &buffers[i]));
        memset(buffers[i], i, 5000);
    }
    OK(pinlane_pinned_free(buffers[0]));
    OK(pinlane_pinned_free_async(buffers[1], 0));
    OK(pinlane_pinned_free_idle(buffers[2]));
    assert(pinlane_pinned_free(buffers[2]) != PINLANE_OK && *pinlane_last_error());
    assert(pinlane_pinned_free(&empty) != PINLANE_OK);
    OK(pinlane_pinned_trim(NULL, 0));
    OK(pinlane_pinned_alloc(NULL, 0, &empty));
    assert(empty == NULL);
}

static void registrations_and_tables_are_handles_even_when_empty(size_t bytes) {
    char data[100] = "mask", same[100] = "mask";
    pinlane_registration *registration = NULL;
    pinlane_table *first = NULL, *second = NULL;
    OK(pinlane_host_register(data, bytes, 0, &registration));
    OK(pinlane_table_from_content(NULL, data, bytes, &first));
    OK(pinlane_table_from_content(NULL, same, bytes, &second));
    assert(registration && first && pinlane_table_ptr(first) == pinlane_table_ptr(second));
    assert((pinlane_table_ptr(first) == NULL) == (bytes == 0));
    OK(pinlane_table_release(first));
    OK(pinlane_table_release(second));
    OK(pinlane_host_unregister(registration));
}

static void scratch_comes_back_on_the_default_stream(void) {
    void *first = NULL, *second = NULL;
    OK(pinlane_stream_attach(0));
    OK(pinlane_scratch_alloc(NULL, 5000, 0, &first));
    OK(pinlane_scratch_free(first, 0));
    assert(pinlane_scratch_free(first, 0) != PINLANE_OK);
    OK(pinlane_scratch_alloc(NULL, 5000, 0, &second));
    assert(first && second == first);
    OK(pinlane_scratch_free(second, 0));
    OK(pinlane_stream_detach(0));
}

int main(void) {
    pinned_buffers_go_back_in_three_ways();
    registrations_and_tables_are_handles_even_when_empty(100);
    registrations_and_tables_are_handles_even_when_empty(0);
    scratch_comes_back_on_the_default_stream();
    return 0;
}
