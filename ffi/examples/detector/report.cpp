#include "report.hpp"

#include <cstdio>

namespace {

std::string figure(double value, int decimals, const char *unit) {
    char text[64];
    std::snprintf(text, sizeof text, "%.*f%s", decimals, value, unit);
    return text;
}

}  // namespace

std::string size_text(std::size_t bytes) {
    const auto value = static_cast<double>(bytes);
    if (value >= 1e9) return figure(value / 1e9, 2, " GB");
    if (value >= 1e6) return figure(value / 1e6, value >= 1e8 ? 0 : 1, " MB");
    return figure(value / 1e3, 1, " kB");
}

void print_table(const std::vector<Measurement> &runs) {
    const auto row = [&](const char *label, auto cell) {
        std::printf("%-34s", label);
        for (const Measurement &run : runs) std::printf("%20s", std::string(cell(run)).c_str());
        std::printf("\n");
    };
    using Run = const Measurement &;

    row("", [](Run run) { return run.name; });
    if (!kernels_are_simulated) {
        row("wall time", [](Run run) { return figure(run.seconds, 2, " s"); });
        row("  of which the first step",
            [](Run run) { return figure(run.first_step_seconds, 2, " s"); });
    }
    row("pin and unpin calls, first step",
        [](Run run) { return std::to_string(run.cold_pin_calls); });
    row("  once warm", [](Run run) { return std::to_string(run.warm_pin_calls); });
    row("  at the end", [](Run run) { return std::to_string(run.final_pin_calls); });
    if (!kernels_are_simulated) {
        row("thread-seconds in them", [](Run run) { return figure(run.pin_seconds, 2, ""); });
    }
    row("peak device memory", [](Run run) { return size_text(run.peak_device_bytes); });
    row("  of which tables", [](Run run) { return size_text(run.peak_table_bytes); });
    row("sums against the CPU's", [](Run run) {
        if (run.wrong_frames == 0) return std::string("identical");
        return std::to_string(run.wrong_frames) + " of " + std::to_string(run.frames) + " DIFFER";
    });
}
