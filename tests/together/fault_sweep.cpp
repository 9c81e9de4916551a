// Fails each driver call of a scenario in turn, in a fresh process each time. The scenario must
// meet a clear error or none, never a wrong byte or a violation, and must work when it is run
// again. Afterwards the driver may hold nothing but what the pools count as set aside.
//
// Of a staged copy's calls it fails a sample, unless SWEEP_EVERY_CALL is set.
#include <functional>

#include "worker.hpp"

using namespace together;

namespace {

constexpr std::chrono::microseconds late(300);

struct Scenario {
    StreamKind stream;
    std::vector<Trip> trips;
    pinlane_backing backing = PINLANE_BACKING_HUGE_PAGES;
    Limits limits{256 * MiB, 256 * MiB};
};

Trip trip(Source source, Ending ending, Route route, Sink sink, std::size_t bytes = 5000) {
    static std::size_t offset = 0;
    return {source, ending, route, sink, {++offset, bytes}, late};
}

/// Runs the scenario's steps, and goes on after each that fails, as a program would.
class Run {
  public:
    Run(Rig &rig, const Scenario &scenario) {
        Card &card = rig.cards.back();
        DRIVER(cuCtxSetCurrent(card.context));
        {
            Worker sender(rig, card), receiver(rig, card);
            step([&] { sender.open_stream(scenario.stream); });
            step([&] { receiver.open_stream(StreamKind::plain); });
            for (const Trip &each : scenario.trips) {
                step([&] { sender.send(each); });
                step([&] { receiver.receive(each.sink); });
            }
            // From here the thread is on another card, so calls have to enter the right one.
            sender.close_stream();
            DRIVER(cuCtxSetCurrent(rig.cards.front().context));
            step([&] { rig.clear_strays(); });
            step([&] { sender.settle(); });
            step([&] { receiver.settle(); });
        }
        step([&] { rig.trim(); });
    }

    std::size_t failures() const { return failures_; }

  private:
    void step(const std::function<void()> &body) {
        CUcontext before = nullptr, after = nullptr;
        DRIVER(cuCtxGetCurrent(&before));
        try {
            body();
        } catch (const pinlane::error &error) {
            expect_clear(error.status(), error.what());
        } catch (const pinlane::bad_alloc &error) {
            expect_clear(error.status(), error.what());
        }
        DRIVER(cuCtxGetCurrent(&after));
        CHECK_EQ(after, before);
        CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
        DRIVER(cuThreadExchangeStreamCaptureMode(&mode));
        CHECK_EQ(mode, CU_STREAM_CAPTURE_MODE_GLOBAL);
    }

    /// It names the driver's error, or else the memory that the fault has cost.
    void expect_clear(pinlane_status status, const std::string &message) {
        ++failures_;
        const auto says = [&](const char *words) { return message.find(words) != message.npos; };
        const bool clear = status == PINLANE_ERROR_DRIVER ? says("CUDA_ERROR_")
                           : status == PINLANE_ERROR_OUT_OF_MEMORY
                               ? says("memory") || says("MEMORY")
                           : status == PINLANE_ERROR_LIMIT ? says("set aside")
                                                           : false;
        if (!clear || !may_fault) {
            testkit::fail(__FILE__, __LINE__, pinlane_status_name(status) + (": " + message));
        }
    }

    std::size_t failures_ = 0;
};

void check_that_only_what_is_set_aside_is_left(const Rig &rig) {
    const pinlane::pinned_stats pinned = rig.pinned.stats();
    const pinlane::scratch_stats scratch = rig.scratch.stats();
    const pinlane::table_cache_stats tables = rig.tables.stats();
    const Holdings now = Holdings::now();
    // A buffer that is set aside keeps its whole block: the idle rest, and in scratch its event.
    const std::size_t events = std::min(now.events, scratch.held_bytes / (2 * MiB));
    const Holdings counted{pinned.locked_bytes + pinned.registered_bytes,
                           scratch.held_bytes + tables.held_bytes, events, 0};
    const bool as_counted = now.text() == counted.text() &&
                            pinned.live_bytes + pinned.waiting_bytes == 0 &&
                            scratch.live_bytes + scratch.waiting_bytes == 0 &&
                            tables.handles + tables.waiting_bytes == 0 &&
                            (pinned.locked_bytes == 0 || pinned.set_aside_bytes > 0) &&
                            (scratch.held_bytes == 0 || scratch.set_aside_bytes > 0) &&
                            (tables.held_bytes == 0 || tables.set_aside_bytes > 0);
    if (as_counted) return;
    testkit::fail(__FILE__, __LINE__,
                  "the driver has " + now.text() + ", not " + counted.text() + "\n" + rig.report());
}

/// What a child tells its parent.
struct Outcome {
    bool was_injected;
    std::size_t failures;
};

void run_with_fault(const Scenario &scenario, std::uint64_t nth, CUresult code, Outcome &outcome) {
    const std::vector<CUcontext> contexts = start_cards();
    Rig rig(contexts, scenario.limits);
    pinlane::pinned_config settings = rig.pinned_settings();
    settings.backing = scenario.backing;
    settings.at_limit = PINLANE_AT_LIMIT_WAIT;
    settings.timeout_ns = 5'000'000'000;
    rig.pinned.configure(settings);

    may_fault = true;
    SIM(fail)(nullptr, nth, code, 0);
    outcome.failures = Run(rig, scenario).failures();
    SIM(clear_faults)();
    outcome.was_injected = SIM(faults_injected)() > 0;
    // What failed in the background is reported by the next trim.
    pinlane_collect();
    pinlane_pinned_trim(rig.pinned.get(), SIZE_MAX);
    may_fault = false;

    const std::uint64_t checked = rig.checked_bytes;
    Run(rig, scenario);
    CHECK(rig.checked_bytes > checked);

    rig.cards.clear();
    synchronize(contexts);
    rig.trim();
    check_that_only_what_is_set_aside_is_left(rig);
}

void sweep(const Scenario &scenario, CUresult code = CUDA_ERROR_UNKNOWN) {
    alarm(0);           // Each child has a time limit of its own.
    Contents::noise();  // Once, for all the children.
    // A staged copy makes the same few calls for each of its many pieces.
    const bool thin = scenario.trips[0].contents.bytes >= 8 * MiB && !getenv("SWEEP_EVERY_CALL");
    void *const page =
        mmap(nullptr, sizeof(Outcome), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(page != MAP_FAILED);
    Outcome &outcome = *static_cast<Outcome *>(page);
    std::size_t faults = 0, reported = 0, broken = 0;
    for (std::uint64_t nth = 1; broken < 5; nth += thin ? 17 : 1) {
        outcome = {true, 0};
        if (!testkit::succeeds_in_fork([&] { run_with_fault(scenario, nth, code, outcome); })) {
            std::fprintf(stderr, "that was with driver call %s failing\n",
                         testkit::show(nth).c_str());
            ++broken;
        }
        if (!outcome.was_injected) break;
        ++faults;
        reported += outcome.failures > 0;
    }
    std::printf("        %zu faults, of which %zu came out as errors\n", faults, reported);
    CHECK_EQ(broken, 0);
    CHECK(reported > 0);
}

std::vector<Trip> pinned_trips() {
    return {trip(Source::pinned, Ending::plain, Route::direct, Sink::pinned),
            trip(Source::pinned, Ending::on_stream, Route::direct, Sink::pinned),
            trip(Source::pinned, Ending::idle, Route::direct, Sink::pinned),
            trip(Source::pinned, Ending::by_another_thread, Route::other_worker, Sink::pinned)};
}

std::vector<Trip> one_of_each_piece() {
    return {trip(Source::pinned, Ending::on_stream, Route::lane_on_stream, Sink::pinned),
            trip(Source::table_by_key, Ending::plain, Route::lane_on_stream, Sink::registered)};
}

}  // namespace

SIM_TEST(pinned_buffers_on_a_plain_stream) { sweep({StreamKind::plain, pinned_trips()}); }

SIM_TEST(pinned_buffers_on_an_attached_stream) {
    sweep({StreamKind::attached, pinned_trips(), PINLANE_BACKING_NO_STALL});
}

SIM_TEST(registered_and_pageable_memory) {
    sweep({StreamKind::plain,
           {trip(Source::registered, Ending::plain, Route::direct, Sink::pageable),
            trip(Source::registered_by_many, Ending::plain, Route::direct, Sink::registered),
            trip(Source::pageable, Ending::plain, Route::direct, Sink::pageable)}});
}

SIM_TEST(staged_copies_on_the_per_thread_stream) {
    sweep({StreamKind::per_thread,
           {trip(Source::pageable, Ending::plain, Route::direct, Sink::pageable, 8 * MiB)}});
}

SIM_TEST(tables_of_every_kind) {
    sweep({StreamKind::attached,
           {trip(Source::table_by_content, Ending::plain, Route::direct, Sink::pageable),
            trip(Source::table_by_key, Ending::on_stream, Route::direct, Sink::pageable, 4 * KiB),
            trip(Source::table_on_device, Ending::idle, Route::direct, Sink::pageable),
            trip(Source::table_by_source, Ending::by_another_thread, Route::direct, Sink::pageable),
            trip(Source::shared_part, Ending::plain, Route::direct, Sink::pageable)}});
}

SIM_TEST(lanes_handed_over_both_ways) {
    sweep({StreamKind::legacy,
           {trip(Source::pageable, Ending::plain, Route::lane_on_stream, Sink::pinned),
            trip(Source::pageable, Ending::plain, Route::lane_on_stream, Sink::pinned),
            trip(Source::pageable, Ending::plain, Route::lane_on_host, Sink::pinned)}});
}

SIM_TEST(pools_at_their_limits) {
    // There is room for two buffers, so that one can be set aside and the program go on.
    const auto large = [](Ending ending) {
        return trip(Source::pinned, ending, Route::other_worker, Sink::pageable, 2 * MiB);
    };
    sweep({StreamKind::plain,
           {large(Ending::on_stream), large(Ending::plain), large(Ending::on_stream)},
           PINLANE_BACKING_HUGE_PAGES,
           {4 * MiB, 4 * MiB}});
}

SIM_TEST(every_piece_out_of_memory) {
    sweep({StreamKind::plain, one_of_each_piece()}, CUDA_ERROR_OUT_OF_MEMORY);
}

SIM_TEST(every_piece_on_an_old_driver) {
    setenv("PINLANE_SIM_DRIVER_VERSION", "12000", 1);
    setenv("PINLANE_SIM_NO_VMM", "1", 1);
    sweep({StreamKind::plain, one_of_each_piece(), PINLANE_BACKING_HOST_ALLOC});
}
