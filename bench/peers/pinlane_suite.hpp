// pinlane's measurements all go through the C interface of the shared library.
#pragma once

#include <pinlane.h>

#include <stdexcept>

#include "suite.hpp"

inline void check_status(pinlane_status status) {
    if (status != PINLANE_OK) throw std::runtime_error(pinlane_last_error());
}

void add_tables(Suite &suite);
void add_copies(Suite &suite);
