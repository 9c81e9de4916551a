// Each piece beside a green context: a call is refused or correct, and no memory comes back early.
#include <pinlane.hpp>

#include "testkit.hpp"

#define CHECK_OK(call) CHECK_EQ(call, PINLANE_OK)
#define CHECK_REFUSED(call)                    \
    CHECK_EQ(call, PINLANE_ERROR_UNSUPPORTED); \
    CHECK(std::strstr(pinlane_last_error(), "green contexts") != nullptr)

namespace {

constexpr std::size_t bytes = 4096;
constexpr std::uint64_t no_wait = 0;
const std::uint8_t content[bytes] = {1};

// A green context on card 0, and a stream of it.
class Green {
  public:
    Green() {
        CUdevResource whole, part, rest;
        CUdevResourceDesc description = nullptr;
        unsigned int groups = 1;
        CHECK_CU(cuDeviceGetDevResource(0, &whole, CU_DEV_RESOURCE_TYPE_SM));
        CHECK_CU(cuDevSmResourceSplitByCount(&part, &groups, &whole, &rest, 0, 16));
        CHECK_CU(cuDevResourceGenerateDesc(&description, &part, 1));
        CHECK_CU(cuGreenCtxCreate(&green_, description, 0, CU_GREEN_CTX_DEFAULT_STREAM));
        CHECK_CU(cuGreenCtxStreamCreate(&stream, green_, CU_STREAM_NON_BLOCKING, 0));
    }
    Green(const Green &) = delete;
    ~Green() {
        testkit::bind();
        CHECK_CU(cuStreamSynchronize(stream));
        CHECK_CU(cuStreamDestroy(stream));
        CHECK_CU(cuGreenCtxDestroy(green_));
    }

    void bind() const {
        CUcontext context = nullptr;
        CHECK_CU(cuCtxFromGreenCtx(&context, green_));
        CHECK_CU(cuCtxSetCurrent(context));
    }

    CUstream stream = nullptr;

  private:
    CUgreenCtx green_ = nullptr;
};

void *take_pinned() {
    void *buffer = nullptr;
    CHECK_OK(pinlane_pinned_alloc(nullptr, bytes, &buffer));
    return buffer;
}

pinlane_table *take_table() {
    pinlane_table *table = nullptr;
    CHECK_OK(pinlane_table_from_content(nullptr, content, bytes, &table));
    return table;
}

// Statistics call no driver, so a trim that keeps everything first asks about the fences.
pinlane::pinned_stats pinned() {
    CHECK_OK(pinlane_pinned_trim(nullptr, SIZE_MAX));
    return pinlane::pinned_pool::global().stats();
}

pinlane::table_cache_stats tables() { return pinlane::table_cache::global().stats(); }

}  // namespace

TEST(nothing_is_taken_in_a_green_context_or_on_its_stream) {
    testkit::bind();
    CHECK_OK(pinlane_pinned_free_idle(take_pinned()));
    pinlane_table *const held = take_table(), *table = nullptr;
    const testkit::Stream ordinary;
    const Green green;
    void *buffer = nullptr;
    pinlane_fence *fence = nullptr;
    CHECK_REFUSED(pinlane_scratch_alloc(nullptr, bytes, green.stream, &buffer));
    CHECK_REFUSED(pinlane_fence_create(green.stream, &fence));
    CHECK_REFUSED(pinlane_stream_attach(green.stream));

    green.bind();
    const std::vector<std::uint8_t> own(bytes);
    pinlane_registration *registration = nullptr;
    CHECK_REFUSED(pinlane_pinned_alloc(nullptr, bytes, &buffer));
    CHECK_REFUSED(pinlane_host_register(own.data(), bytes, 0, &registration));
    CHECK_REFUSED(pinlane_table_from_content(nullptr, content, bytes, &table));
    CHECK_REFUSED(pinlane_scratch_alloc(nullptr, bytes, nullptr, &buffer));
    CHECK_OK(pinlane_scratch_alloc(nullptr, bytes, ordinary, &buffer));
    CHECK_OK(pinlane_scratch_free(buffer, ordinary));
    CHECK_OK(pinlane_table_release_idle(held));
}

TEST(a_plain_free_in_a_green_context_waits_for_its_work) {
    testkit::bind();
    void *const buffer = take_pinned();
    pinlane_table *const table = take_table();
    {
        const Green green;
        green.bind();
        const testkit::Gate gate(green.stream);
        CHECK_OK(pinlane_pinned_free(buffer));
        CHECK_OK(pinlane_table_release(table));
        CHECK_OK(pinlane_collect());
        CHECK_EQ(pinned().waiting_bytes, bytes);
        CHECK_EQ(tables().waiting_bytes, bytes);
    }
    // The next fence on all work must not name the context that has gone.
    CHECK_OK(pinlane_pinned_free(take_pinned()));
    CHECK_OK(pinlane_collect());
    testkit::eventually([] { return pinned().waiting_bytes + tables().waiting_bytes == 0; });
    CHECK_EQ(pinned().set_aside_bytes + tables().set_aside_bytes, 0);
}

TEST(memory_freed_on_a_green_stream_is_set_aside) {
    testkit::bind();
    const Green green;
    const testkit::Stream ordinary;
    const pinlane::scratch_pool pool;
    for (const bool is_current : {false, true}) {
        testkit::bind();
        void *const freed = take_pinned(), *const marked = take_pinned(), *scratch = nullptr;
        pinlane_table *const table = take_table();
        CHECK_OK(pinlane_scratch_alloc(pool.get(), bytes, ordinary, &scratch));
        if (is_current) green.bind();
        const CUstream stream = is_current ? nullptr : green.stream;
        CHECK_REFUSED(pinlane_pinned_free_async(freed, stream));
        CHECK_REFUSED(pinlane_pinned_mark_used(marked, stream));
        CHECK_OK(pinlane_pinned_free_idle(marked));
        CHECK_REFUSED(pinlane_table_release_async(table, stream));
        CHECK_REFUSED(pinlane_scratch_free(scratch, stream));
    }
    testkit::eventually([] { return pinned().set_aside_bytes == 4 * bytes; });
    testkit::eventually([] { return tables().set_aside_bytes == 2 * bytes; });
    CHECK_EQ(pool.stats().set_aside_bytes, 2 * bytes);
}

TEST(a_copy_on_a_green_stream_has_ended_when_it_is_refused_its_fence) {
    testkit::bind();
    const testkit::DeviceBuffer device(bytes);
    void *const host = std::memset(take_pinned(), 7, bytes);
    const Green green;
    green.bind();
    testkit::Gate gate(green.stream);
    gate.open_after(std::chrono::milliseconds(50));
    pinlane_fence *fence = nullptr;
    CHECK_REFUSED(pinlane_upload_async(nullptr, device.data(), host, bytes, green.stream, &fence));
    CHECK(gate.is_open());
    std::memset(host, 0, bytes);
    CHECK_OK(pinlane_download(nullptr, host, device.data(), bytes, green.stream));
    CHECK_EQ(static_cast<std::uint8_t *>(host)[bytes - 1], 7);
    CHECK_OK(pinlane_pinned_free_idle(host));
}

TEST(a_lane_that_a_green_stream_held_waits_for_its_work) {
    testkit::bind();
    const Green green;
    green.bind();
    pinlane_lanes *lanes = nullptr;
    pinlane_lease *lease = nullptr;
    int buffers = 0;
    std::size_t index = 0;
    CHECK_OK(pinlane_lanes_create(&lanes));
    CHECK_OK(pinlane_lanes_add(lanes, &buffers, nullptr, &index));
    CHECK_OK(pinlane_lanes_lease_on(lanes, green.stream, PINLANE_PICK_ANY, 0, no_wait, &lease));
    testkit::Gate gate(green.stream);
    CHECK_OK(pinlane_lease_release(lease));
    const auto lease_now = [&] {
        return pinlane_lanes_lease(lanes, PINLANE_PICK_ANY, 0, no_wait, &lease);
    };
    CHECK_EQ(lease_now(), PINLANE_ERROR_TIMEOUT);
    gate.open();
    testkit::eventually([&] { return lease_now() == PINLANE_OK; });
    CHECK_OK(pinlane_lease_release(lease));
    CHECK_OK(pinlane_lanes_destroy(lanes));
}
