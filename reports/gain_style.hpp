#pragma once

#include "base/terminal.hpp"

namespace mla {

// For a ratio of speeds. One that is about as small as the noise gets no colour.
inline Style gain_style(double gain) {
  constexpr double kClearGain = 1.03;
  return gain >= kClearGain ? Style::kGood : gain <= 1 / kClearGain ? Style::kWarning : Style::kPlain;
}

}  // namespace mla
