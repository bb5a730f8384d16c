#include "harness/inputs/generated_call.hpp"

#include <algorithm>

#include "harness/worker/messages.hpp"

namespace mla {
namespace {

constexpr size_t kMostJudgedSequences = 1024;

void check_generated_call(const GeneratedCall& call) {
  const Problem& problem = call.problem;
  const std::vector<int32_t> lengths = problem.kv_lens();
  const int32_t unit = call.form == IndexForm::kWholePages ? problem.geometry.page_size : 1;
  const auto fits = [&](int32_t length) {
    return (length == 0 || length >= problem.q_len) && length <= problem.kv_len && length % unit == 0;
  };
  if (std::ssize(lengths) != problem.batch || !std::ranges::all_of(lengths, fits))
    reject("its lengths do not suit its batch, kv_len, q_len and index form");
  if (int64_t{problem.kv_len} * problem.geometry.cp_size > MLA_MAX_KV_LEN)
    reject("its ranks together hold too many tokens");
  const bool names_lists = call.form == IndexForm::kPaddedLists || call.form == IndexForm::kCutLists;
  if (call.edge_step && names_lists != is_sparse(problem.geometry))
    reject("its index form does not suit its layer");
  const auto exists = [&](int32_t sequence) { return sequence >= 0 && sequence < problem.batch; };
  if (call.sampled.empty() || call.sampled.size() > kMostJudgedSequences ||
      !std::ranges::all_of(call.sampled, exists))
    reject("`sampled` must list 1 to {} of its sequences", kMostJudgedSequences);
  const mla_step step = call.step();
  const int32_t longest = step.max_kv_len == MLA_ANY_LENGTH ? step.kv_capacity : step.max_kv_len;
  if (step.batch != problem.batch || step.q_len != problem.q_len || longest < std::ranges::max(lengths) ||
      longest > step.kv_capacity || step.kv_capacity > MLA_MAX_KV_LEN || step.total_kv_len < 0)
    reject("its step does not hold its sequences");
  if (call.kind == QueryKind::kCoarse && problem.geometry.precision != MLA_PRECISION_FAST)
    reject("a coarse Q needs precision fast");
}

}  // namespace

Json generated_call_json(const GeneratedCall& call) {
  Json object = problem_json(call.problem);
  object["seed"] = call.seed;
  object["sampled"] = call.sampled;
  object["coarse"] = call.kind == QueryKind::kCoarse;
  if (call.timed_in) object["mode"] = kModes.of(*call.timed_in);
  if (call.edge_step) {
    object["step"] = step_json(*call.edge_step);
    object["form"] = kIndexForms.of(call.form);
  }
  return object;
}

GeneratedCall generated_call_from_json(const Json& object) {
  GeneratedCall call{problem_from_json(object), object.at("seed"), object.at("sampled"),
                     object.at("coarse") ? QueryKind::kCoarse : QueryKind::kNormal};
  if (object.contains("mode")) call.timed_in = kModes.parse(object.at("mode").get<std::string>());
  if (object.contains("step")) {
    call.edge_step = step_from_json(object.at("step"));
    call.form = kIndexForms.parse(object.at("form").get<std::string>());
  }
  check_generated_call(call);
  return call;
}

}  // namespace mla
