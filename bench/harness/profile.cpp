#include "profile.hpp"

#include <dlfcn.h>
#include <signal.h>
#include <ucontext.h>
#include <unistd.h>

#include <cstring>
#include <map>

namespace {

constexpr long period_ns = 97'000;
constexpr std::size_t most_samples = 4096, fewest_samples = 100;

thread_local Interruptions *noted = nullptr;

void note(int, siginfo_t *, [[maybe_unused]] void *context) {
    if (!noted || noted->size() == noted->capacity()) return;
#ifdef __x86_64__
    const greg_t next = static_cast<ucontext_t *>(context)->uc_mcontext.gregs[REG_RIP];
    noted->push_back(reinterpret_cast<const std::uint8_t *>(next));
#endif
}

/// An interrupt arrives after a `pause` or a `syscall`, or on a `syscall` that is to be restarted.
bool is_waiting(const std::uint8_t *next) {
    constexpr std::uint8_t pause[] = {0xf3, 0x90}, syscall[] = {0x0f, 0x05};
    const auto is = [](const std::uint8_t *at, const std::uint8_t *code) {
        return at[0] == code[0] && at[1] == code[1];
    };
    const bool starts_page = reinterpret_cast<std::uintptr_t>(next) % 4096 < 2;
    return is(next, syscall) || (!starts_page && (is(next - 2, pause) || is(next - 2, syscall)));
}

bool is_in(const char *library, const std::uint8_t *next) {
    Dl_info found;
    return dladdr(next, &found) && std::strstr(found.dli_fname, library);
}

}  // namespace

Sampler::Sampler(Interruptions &into) {
    into.reserve(most_samples);
    noted = &into;
    struct sigaction action = {};
    action.sa_sigaction = note;
    action.sa_flags = SA_SIGINFO | SA_RESTART;
    sigevent event{};
    event.sigev_notify = SIGEV_THREAD_ID;
    event.sigev_signo = SIGPROF;
    event._sigev_un._tid = gettid();
    has_timer_ = sigaction(SIGPROF, &action, nullptr) == 0 &&
                 timer_create(CLOCK_MONOTONIC, &event, &timer_) == 0;
    const itimerspec every{{0, period_ns}, {0, period_ns}};
    if (has_timer_) timer_settime(timer_, 0, &every, nullptr);
}

Sampler::~Sampler() {
    if (has_timer_) timer_delete(timer_);
    noted = nullptr;
}

Figures shares(const Interruptions &samples) {
    if (samples.size() < fewest_samples) return {};
    std::map<const std::uint8_t *, double> places;
    for (const std::uint8_t *next : samples) places[next] += 1.0 / samples.size();
    double driver = 0, libc = 0, waiting = 0;
    for (const auto &[next, share] : places) {
        if (is_waiting(next)) {
            waiting += share;
        } else if (is_in("libcuda.so", next)) {
            driver += share;
        } else if (is_in("libc.so", next) || is_in("libpthread.so", next) ||
                   is_in("ld-linux", next)) {
            libc += share;
        }
    }
    return {{"driver_share", driver}, {"libc_share", libc}, {"waiting_share", waiting}};
}
