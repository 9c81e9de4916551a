// Timing that is bounded by the clock and not by a count: one call takes from 10 ns to 20 ms.
#pragma once

#include <chrono>
#include <functional>
#include <vector>

#include "suite.hpp"

class Stopwatch {
  public:
    double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

  private:
    using Clock = std::chrono::steady_clock;
    Clock::time_point start_ = Clock::now();
};

/// The cores that this process may use.
int cores();

void sleep_seconds(double seconds);

double quantile(std::vector<double> values, double share);

inline double median(std::vector<double> values) { return quantile(std::move(values), 0.5); }

/// Tries a round (a take and a free, say) this many times, and returns how many it completed.
using Rounds = std::function<int(int times)>;

/// Runs rounds on `threads` threads. Each thread calls `prepare` with its number, and also destroys
/// the result. Timing starts once `peak_bytes` has stopped growing.
///
/// `ns` is a round's mean time as one thread sees it, in the median of several windows. `p99_ns` is
/// from rounds timed singly afterwards, so it includes a reading of the clock. The profile's shares
/// are from windows of their own.
Figures time_rounds(int threads, const std::function<Rounds(int thread)> &prepare,
                    const std::function<std::size_t()> &peak_bytes);
