// What a kernel can compute, as words: each op, cache format and type of Q, each option of the table of
// fields, and q_len_16. Whatever it does not name it is never given, so a new field is safe from the start.
#pragma once

#include <bitset>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "mla/types.h"

namespace mla {

class Features {
 public:
  // Separated by spaces, as in "mla bf16 fp8 q_bf16 window". Rejects an unknown word.
  explicit Features(std::string_view words);

  // "does not support chunk", or nothing.
  std::optional<std::string> refusal(const mla_geometry& geometry) const;
  std::optional<std::string> refusal(const mla_geometry& geometry, const mla_step& step) const;

  std::vector<std::string> words() const;

 private:
  std::bitset<128> named_;
};

}  // namespace mla
