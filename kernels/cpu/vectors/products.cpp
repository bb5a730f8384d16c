// Register-blocked products for few query rows. Loops over a block are unrolled so that it stays in
// registers.
#include <algorithm>
#include <cmath>

#include "kernels/cpu/vectors/vectors.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/vectors/products.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include <hwy/contrib/math/math-inl.h>

HWY_BEFORE_NAMESPACE();
namespace mla::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using RowTag = hn::CappedTag<float, kBlockRows>;
using Vector = hn::Vec<RowTag>;
constexpr RowTag kTag;
constexpr ptrdiff_t kWidth = static_cast<ptrdiff_t>(hn::MaxLanes(kTag));

// Fetches lines in even shares.
class Fetcher {
 public:
  Fetcher(Lines lines, ptrdiff_t shares)
      : left_(lines), share_(ceil_div(std::ssize(lines), std::max<ptrdiff_t>(shares, 1))) {}

  HWY_INLINE void fetch_share() {
    const size_t count = std::min(share_, left_.size());
    for (const uint8_t* line : left_.first(count)) fetch_line(line);
    left_ = left_.subspan(count);
  }

 private:
  Lines left_;
  size_t share_;
};

// Eight independent sums cover the latency of two FMA pipes and fit sixteen registers.
void score_tokens(const float* keys, int tokens, int dim, const float* queries, float* scores, Lines ahead) {
  constexpr ptrdiff_t kVectors = kWidth == kBlockRows ? 1 : 2;
  constexpr ptrdiff_t kTokens = kTokenGroup / kVectors;
  constexpr ptrdiff_t kRows = kVectors * kWidth;
  Fetcher fetcher(ahead, tokens / kTokens * (kBlockRows / kRows) * (dim / kBlock));
  for (ptrdiff_t token = 0; token < tokens; token += kTokens) {
    for (ptrdiff_t row = 0; row < kBlockRows; row += kRows) {
      Vector sums[kTokens * kVectors];
      for (Vector& sum : sums) sum = hn::Zero(kTag);
      for (ptrdiff_t first = 0; first < dim; first += kBlock) {
        fetcher.fetch_share();
#pragma GCC unroll 4
        for (ptrdiff_t column = first; column < first + kBlock; ++column) {
#pragma GCC unroll 8
          for (ptrdiff_t i = 0; i < kTokens * kVectors; ++i) {
            const Vector query = hn::LoadU(kTag, queries + column * kBlockRows + row + i % kVectors * kWidth);
            sums[i] = hn::MulAdd(query, hn::Set(kTag, keys[(token + i / kVectors) * dim + column]), sums[i]);
          }
        }
      }
#pragma GCC unroll 8
      for (ptrdiff_t i = 0; i < kTokens * kVectors; ++i) {
        hn::StoreU(sums[i], kTag, scores + (token + i / kVectors) * kBlockRows + row + i % kVectors * kWidth);
      }
    }
  }
}

// Gives 0 for what would be subnormal, and for -inf.
HWY_INLINE Vector decay(Vector exponents) {
  const auto negligible = hn::Lt(exponents, hn::Set(kTag, -60.0F));
  return hn::IfThenZeroElse(negligible, hn::Exp(kTag, hn::IfThenZeroElse(negligible, exponents)));
}

// Exp turns a NaN into 0, which would hide a bad cache row.
HWY_INLINE Vector weight_of(Vector exponents) {
  return hn::IfThenElse(hn::IsNaN(exponents), exponents, decay(exponents));
}

bool soften_scores(float* scores, int tokens, float* peaks, float* totals, float* rescales) {
  bool rescaled = false;
  for (ptrdiff_t row = 0; row < kBlockRows; row += kWidth) {
    const Vector old_peak = hn::LoadU(kTag, peaks + row);
    Vector peak = old_peak;
    for (ptrdiff_t token = 0; token < tokens; ++token)
      peak = hn::Max(hn::LoadU(kTag, scores + token * kBlockRows + row), peak);
    const Vector rescale = decay(hn::Sub(old_peak, peak));
    Vector added = hn::Zero(kTag);
    for (ptrdiff_t token = 0; token < tokens; ++token) {
      float* place = scores + token * kBlockRows + row;
      const Vector weight = weight_of(hn::Sub(hn::LoadU(kTag, place), peak));
      hn::StoreU(weight, kTag, place);
      added = hn::Add(added, weight);
    }
    hn::StoreU(hn::MulAdd(hn::LoadU(kTag, totals + row), rescale, added), kTag, totals + row);
    hn::StoreU(peak, kTag, peaks + row);
    hn::StoreU(rescale, kTag, rescales + row);
    rescaled = rescaled || !hn::AllTrue(kTag, hn::Eq(peak, old_peak));
  }
  return rescaled;
}

template <ptrdiff_t Vectors>
HWY_INLINE void add_value_block(const float* weights, const float* values, int tokens, ptrdiff_t stride,
                                ptrdiff_t v_dim, float* sums) {
  constexpr ptrdiff_t kRows = 4;
  Vector block[kRows * Vectors];
#pragma GCC unroll 16
  for (ptrdiff_t i = 0; i < kRows * Vectors; ++i)
    block[i] = hn::LoadU(kTag, sums + i / Vectors * v_dim + i % Vectors * kWidth);
  for (ptrdiff_t token = 0; token < tokens; ++token) {
#pragma GCC unroll 16
    for (ptrdiff_t i = 0; i < kRows * Vectors; ++i) {
      block[i] = hn::MulAdd(hn::Set(kTag, weights[token * kBlockRows + i / Vectors]),
                            hn::LoadU(kTag, values + token * stride + i % Vectors * kWidth), block[i]);
    }
  }
#pragma GCC unroll 16
  for (ptrdiff_t i = 0; i < kRows * Vectors; ++i)
    hn::StoreU(block[i], kTag, sums + i / Vectors * v_dim + i % Vectors * kWidth);
}

void add_values(const float* weights, const float* values, int tokens, int stride, int v_dim, int rows,
                float* sums, Lines ahead) {
  // As many sums as the registers hold beside the operands: AVX-512 has 32, and the others at least 16.
  constexpr ptrdiff_t kMost = kWidth == 16 ? 4 : 3;
  Fetcher fetcher(ahead, ceil_div(rows, 4) * (v_dim / (kMost * kWidth)));
  for (ptrdiff_t column = 0; column < v_dim;) {
    const ptrdiff_t left = (v_dim - column) / kWidth;
    const bool wide = left >= kMost && left != kMost + 1;
    for (ptrdiff_t row = 0; row < rows; row += 4) {
      fetcher.fetch_share();
      if (wide) {
        add_value_block<kMost>(weights + row, values + column, tokens, stride, v_dim,
                               sums + row * v_dim + column);
      } else {
        add_value_block<2>(weights + row, values + column, tokens, stride, v_dim,
                           sums + row * v_dim + column);
      }
    }
    column += (wide ? kMost : 2) * kWidth;
  }
}

float exponentiate(float* values, int count, float peak) {
  Vector totals = hn::Zero(kTag);
  ptrdiff_t index = 0;
  for (; index + kWidth <= count; index += kWidth) {
    const Vector weights = weight_of(hn::Sub(hn::LoadU(kTag, values + index), hn::Set(kTag, peak)));
    hn::StoreU(weights, kTag, values + index);
    totals = hn::Add(totals, weights);
  }
  float total = hn::GetLane(hn::SumOfLanes(kTag, totals));
  for (; index < count; ++index) {
    values[index] = std::exp(values[index] - peak);
    total += values[index];
  }
  return total;
}

void add_rectified(const float* scores, int tokens, const float* weights, float* logits) {
  for (ptrdiff_t token = 0; token < tokens; ++token) {
    Vector sum = hn::Zero(kTag);
    for (ptrdiff_t row = 0; row < kBlockRows; row += kWidth) {
      const Vector rectified = hn::Max(hn::LoadU(kTag, scores + token * kBlockRows + row), hn::Zero(kTag));
      sum = hn::MulAdd(rectified, hn::LoadU(kTag, weights + row), sum);
    }
    logits[token] += hn::GetLane(hn::SumOfLanes(kTag, sum));
  }
}

}  // namespace mla::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mla::cpu {

HWY_EXPORT(score_tokens);
HWY_EXPORT(soften_scores);
HWY_EXPORT(add_values);
HWY_EXPORT(exponentiate);
HWY_EXPORT(add_rectified);

void add_rectified(const float* scores, int tokens, const float* weights, float* logits) {
  HWY_DYNAMIC_DISPATCH(add_rectified)(scores, tokens, weights, logits);
}

void score_tokens(const float* keys, int tokens, int dim, const float* queries, float* scores, Lines ahead) {
  HWY_DYNAMIC_DISPATCH(score_tokens)(keys, tokens, dim, queries, scores, ahead);
}

bool soften_scores(float* scores, int tokens, float* peaks, float* totals, float* rescales) {
  return HWY_DYNAMIC_DISPATCH(soften_scores)(scores, tokens, peaks, totals, rescales);
}

void add_values(const float* weights, const float* values, int tokens, int stride, int v_dim, int rows,
                float* sums, Lines ahead) {
  HWY_DYNAMIC_DISPATCH(add_values)(weights, values, tokens, stride, v_dim, rows, sums, ahead);
}

float exponentiate(float* values, int count, float peak) {
  return HWY_DYNAMIC_DISPATCH(exponentiate)(values, count, peak);
}

}  // namespace mla::cpu
#endif
