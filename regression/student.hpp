// Student's t distribution, for whole degrees of freedom.
#pragma once

#include <cmath>
#include <numbers>

namespace mla {

// The chance of a value above t >= 0. It is a finite series in the angle atan(t / sqrt(degrees)).
inline double student_tail(double t, int degrees) {
  const double angle = std::atan(t / std::sqrt(degrees));
  const double cosine = std::cos(angle);
  const bool odd = degrees % 2 == 1;
  double sum = 0;
  double term = odd ? cosine : 1;
  for (int power = odd ? 1 : 0; power <= degrees - 2; power += 2) {
    sum += term;
    term *= cosine * cosine * (power + 1) / (power + 2);
  }
  const double inside = odd ? (angle + std::sin(angle) * sum) * 2 / std::numbers::pi : std::sin(angle) * sum;
  return (1 - inside) / 2;
}

// The t whose tail is `chance`, which is under a half.
inline double student_bound(double chance, int degrees) {
  double low = 1e-9;
  double high = 1e12;
  while (high / low > 1 + 1e-9) {
    const double middle = std::sqrt(low * high);
    (student_tail(middle, degrees) > chance ? low : high) = middle;
  }
  return high;
}

}  // namespace mla
