// The table that the demo prints.
#pragma once

#include "pipeline.hpp"

/// A size in decimal units, as in "235 MB".
std::string size_text(std::size_t bytes);

/// A column for each run. Times are left out on the simulated driver, where they mean nothing.
void print_table(const std::vector<Measurement> &runs);
