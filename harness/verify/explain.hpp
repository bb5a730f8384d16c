// Says where a wrong result is wrong, and why if it can. It runs only after a failure.
#pragma once

#include "harness/inputs/generated_call.hpp"

namespace mla {

// A judged output, with what it was held against.
struct Judged {
  const Observed& observed;
  const Expected& expected;
  const Gate& gate;
  const Verdict& verdict;
};

// Each takes the place of the verdict's fault, and is empty for a pass.
std::string explain(const GeneratedCall& call, const Judged& judged);
std::string explain(const Case& data, const Judged& judged);

}  // namespace mla
