// A call on generated data. These few numbers make all of it again, whatever its size, so they are what the
// case file of a wrong result holds.
#pragma once

#include <variant>

#include "dispatch/table.hpp"
#include "harness/inputs/operands.hpp"

namespace mla {

struct GeneratedCall {
  Problem problem;
  uint64_t seed = 0;
  std::vector<int32_t> sampled;  // the sequences that are judged
  QueryKind kind = QueryKind::kNormal;
  std::optional<Mode> timed_in;       // for the output of timed calls
  std::optional<mla_step> edge_step;  // of an edge call, as is `form`
  IndexForm form = IndexForm::kBlockTable;

  mla_step step() const { return edge_step.value_or(problem.step()); }
};

Json generated_call_json(const GeneratedCall& call);
// Rejects a call whose parts do not agree.
GeneratedCall generated_call_from_json(const Json& object);

// In a case file's metadata: the call, and the hash of the tensors that were saved with it.
inline constexpr const char* kGeneratedKey = "generated";
inline constexpr const char* kTensorsHashKey = "tensors_hash";

// The content of a case file. Where they are small and dense it has the tensors too, for a debugger's eyes.
std::string case_file_of(const GeneratedCall& call);

// A case file of either kind.
using AnyCase = std::variant<Case, GeneratedCall>;
AnyCase read_any_case(const std::filesystem::path& path);

}  // namespace mla
