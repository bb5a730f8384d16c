#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <optional>

namespace mla {

// Tells the tokens that one block id stands for from the prompts' lengths and their counts of ids.
class BlockSizeEvidence {
 public:
  void add(int32_t prompt_tokens, int64_t ids);

  // The size that gives nine in ten prompts their count of ids, with or without one for a last partial block.
  std::optional<int32_t> fitting_size() const;
  bool fits(int32_t power_of_two) const;
  // Whether every id would name some of its prompt.
  bool allows(int32_t size) const { return size <= most_; }

 private:
  static constexpr int kMostDoublings = 20;

  struct Votes {
    int64_t fitting = 0;
    int64_t covering = 0;  // of those, the prompts with an id for every token

    auto operator<=>(const Votes&) const = default;
  };

  std::array<Votes, kMostDoublings + 1> by_power_of_two_{};
  int64_t prompts_ = 0;
  // Between these lie the sizes at which the ids of every prompt just cover it.
  int64_t least_ = 1;
  int64_t most_ = INT32_MAX;
};

}  // namespace mla
