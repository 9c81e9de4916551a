// Runs a peer's measurements and prints JSON lines. run.py is the way to start it.
//
// usage: PROGRAM FILTER FIRST [CONTENDER...]
// It runs those whose "workload/contender" matches the regular expression FILTER, from number FIRST
// on, and skips the CONTENDERs. Any failure ends the process; run.py then starts it again.
#include <dlfcn.h>
#include <regex.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "suite.hpp"
#include "timing.hpp"

namespace {

constexpr unsigned seconds_for_one = 10;

const char *name_of(Guarantee guarantee) {
    constexpr const char *names[] = {"pageable", "idle", "fenced", "own stream", "stream-ordered"};
    return names[static_cast<int>(guarantee)];
}

void print_machine() {
    char card[128];
    int version = 0;
    check(cuDeviceGetName(card, sizeof card, 0), "name the card");
    check(cuDriverGetVersion(&version), "give its version");
    std::printf(R"({"card": "%s", "cuda": "%d.%d", "cores": %d, "simulated": %s})"
                "\n",
                card, version / 1000, version % 1000 / 10, cores(),
                is_simulated() ? "true" : "false");
}

void print(const Measurement &measurement, const Figures &figures, const char *rest = "") {
    std::printf(R"({"workload": "%s", "contender": "%s", "guarantee": "%s")",
                measurement.workload.c_str(), measurement.contender.c_str(),
                name_of(measurement.guarantee));
    for (const auto &[name, value] : figures) std::printf(R"(, "%s": %.10g)", name, value);
    std::printf("%s}\n", rest);
}

void run(const Measurement &measurement, std::size_t number) {
    print(measurement, {{"starting", number}});
    alarm(is_simulated() ? 10 * seconds_for_one : seconds_for_one);
    const Stopwatch watch;
    Figures figures = measurement.run();
    figures.emplace_back("took_seconds", watch.seconds());
    alarm(0);
    print(measurement, figures);
}

}  // namespace

bool is_simulated() {
    static const bool simulated = dlsym(RTLD_DEFAULT, "pinlane_sim_calls") != nullptr;
    return simulated;
}

int main(int argc, char **argv) {
    regex_t filter;
    if (argc < 3 || regcomp(&filter, argv[1], REG_EXTENDED | REG_ICASE | REG_NOSUB) != 0) {
        std::fprintf(stderr, "usage: %s REGULAR_EXPRESSION FIRST [CONTENDER...]\n", argv[0]);
        return 2;
    }
    std::setvbuf(stdout, nullptr, _IOLBF, BUFSIZ);
    const Suite suite = peer_suite();
    bool has_card = false;
    for (std::size_t number = std::atoi(argv[2]); number < suite.size(); ++number) {
        const Measurement &measurement = suite[number];
        const std::string name = measurement.workload + "/" + measurement.contender;
        if (regexec(&filter, name.c_str(), 0, nullptr, 0) != 0) continue;
        if (std::find(argv + 3, argv + argc, measurement.contender) != argv + argc) {
            print(measurement, {}, R"(, "skipped": "it failed in earlier workloads")");
            continue;
        }
        if (!std::exchange(has_card, true)) {
            use_card();
            print_machine();
        }
        run(measurement, number);
    }
    // The peers' static destructors take time, and have nothing to do with the results.
    std::_Exit(0);
}
