// A sampling profiler that needs no tool and no privilege: a timer interrupts each thread.
#pragma once

#include <time.h>

#include <cstdint>
#include <vector>

#include "suite.hpp"

/// The instructions at which a thread was interrupted.
using Interruptions = std::vector<const std::uint8_t *>;

/// While it exists, samples the thread that made it, whether that runs or sleeps.
class Sampler {
  public:
    explicit Sampler(Interruptions &into);
    Sampler(const Sampler &) = delete;
    Sampler &operator=(const Sampler &) = delete;
    ~Sampler();

  private:
    timer_t timer_{};
    bool has_timer_;
};

/// `driver_share` of the samples are in the driver's code, `libc_share` in the C library's, and
/// `waiting_share` in a system call or a spin. Nothing if there are too few to tell.
Figures shares(const Interruptions &samples);
