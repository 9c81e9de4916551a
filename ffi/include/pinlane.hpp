// pinlane for C++17: move-only types over the C interface. Header-only; needs no CUDA header.
#ifndef PINLANE_HPP
#define PINLANE_HPP

#include "pinlane/core.hpp"
#include "pinlane/cuda.hpp"
#include "pinlane/pinned.hpp"
#include "pinlane/planner.hpp"
#include "pinlane/registration.hpp"
#include "pinlane/scratch.hpp"
#include "pinlane/tables.hpp"

#endif  // PINLANE_HPP
