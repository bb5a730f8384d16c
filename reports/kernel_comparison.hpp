// The part of the closing table that sets other people's kernels beside the built-in ones.
#pragma once

#include "tuning/tune.hpp"

namespace mla {

// For shapes of one geometry. It is empty where only built-in kernels have times.
std::string kernels_text(const std::vector<const Outcome*>& shapes, const std::vector<Outcome>& inexact);

// Each kernel's best finalist, by its name.
Json kernels_json(const Outcome& shape, const std::vector<Outcome>& inexact);

}  // namespace mla
